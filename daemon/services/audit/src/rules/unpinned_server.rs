use super::prelude::*;
use crate::text::package::{Package, Registry};

pub const RULE: Rule = Rule {
    id: "unpinned-server",
    kind: Kind::UnpinnedServer,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::SupplyChain,
    title: "An MCP server is fetched at launch with no fixed version",
    description: "A launcher such as `npx` or `uvx` fetches an MCP server with no exact version or commit. Whoever publishes its next release runs code on every user's machine.",
    remedy: "Give an exact version, commit or digest.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for server in &setup.servers {
        for package in server.packages().filter(Package::is_unpinned) {
            let detail = format!("server `{}` runs whatever `{}` is on the day", server.name, package.spec);
            let hit = hits.add(server.place_of(&package.spec), &format!("{} {}", server.name, package.name), detail);
            // An image is fetched once, and may well have been built here.
            if package.registry == Registry::Container {
                (hit.severity, hit.confidence) = (Severity::Low, Confidence::Medium);
            }
            if !server.is_enabled {
                hit.severity = Severity::Low;
            }
        }
    }
}
