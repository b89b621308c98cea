use super::prelude::*;
use crate::text::power::Power;

pub const RULE: Rule = Rule {
    id: "risky-bash-allow",
    kind: Kind::RiskyBashAllow,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::CommandInjection,
    title: "A shell rule's wildcard gives more than it seems to",
    description: "A shell rule looks narrow, but its wildcard leaves the agent the choice of what code to run, what to delete or where to connect.",
    remedy: "Allow the exact command, or fix more of it before the wildcard.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for rule in setup.granted().filter(|rule| rule.tool == Tool::Shell && !rule.is_whole()) {
        let Some(power) = Power::of(&rule.pattern) else { continue };
        let hit = hits.add(rule.place, &rule.written, format!("`{}` lets the agent {}", rule.written, power.effect()));
        hit.severity = rule.weigh(RULE.severity);
        if power <= Power::ChangesAccess {
            hit.confidence = Confidence::Medium;
        }
    }
}
