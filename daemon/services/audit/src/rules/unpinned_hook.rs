use super::prelude::*;
use crate::text::package::{Package, Registry};

pub const RULE: Rule = Rule {
    id: "unpinned-hook",
    kind: Kind::UnpinnedDependency,
    severity: Severity::Low,
    confidence: Confidence::Medium,
    owasp: Owasp::SupplyChain,
    title: "A hook or a plugin fetches a package with no fixed version",
    remedy: "Give an exact version, or install the tool with the project.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for run in setup.hook_runs() {
        let Some(package) = Package::fetched_by(run.command).find(Package::is_unpinned) else { continue };
        // With a bare name, `npx` prefers the project's own copy, and a hook's tool usually has one.
        if package.spec != package.name || run.command.has("-y --yes") || run.command.program() == "uvx" {
            hits.add(run.place, &package.name, format!("a hook runs whatever `{}` is on the day", package.spec));
        }
    }
    let plugins =
        setup.settings.iter().filter_map(|(host, root)| Some(root.texts(host.description().audit.npm_plugins?)));
    for (spec, node) in plugins.flatten() {
        let package = Package::split(Registry::Npm, spec);
        if package.is_unpinned() && !spec.starts_with(['.', '/', '~', '{']) && !mentions(spec, "file:|#") {
            hits.add(node.place, &package.name, format!("the plugin is whatever `{spec}` is on the day"));
        }
    }
}
