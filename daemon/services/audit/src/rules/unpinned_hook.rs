use super::prelude::*;
use crate::text::package::Package;

pub const RULE: Rule = Rule {
    id: "unpinned-hook",
    kind: Kind::UnpinnedDependency,
    severity: Severity::Low,
    confidence: Confidence::Medium,
    owasp: Owasp::SupplyChain,
    title: "A hook or a plugin fetches a package with no fixed version",
    description: "A hook or a plugin is fetched with no exact version or commit. Whoever publishes its next release runs code on every user's machine.",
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
    for (package, place) in setup.plugins.iter().filter(|(package, _)| package.is_unpinned()) {
        hits.add(*place, &package.name, format!("the plugin is whatever `{}` is on the day", package.spec));
    }
}
