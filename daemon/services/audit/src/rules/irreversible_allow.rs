use super::prelude::*;
use crate::text::irreversible::{Harm, reached_by};
use crate::text::power::Power;

pub const RULE: Rule = Rule {
    id: "irreversible-allow",
    kind: Kind::RiskyBashAllow,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "Commands that publish or destroy are approved in advance",
    description: "A rule covers a command, or a server's tool, that pushes, releases, deploys or deletes. What it does is outside the working tree, or in no commit, so no review can take it back.",
    remedy: "Have the host ask for these, and allow only the verbs that read.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    // A rule that gives more than this is another finding.
    for rule in setup
        .granted()
        .filter(|rule| rule.tool == Tool::Shell && !rule.is_whole() && Power::of(&rule.pattern).is_none())
    {
        let mut open =
            reached_by(&rule.pattern).into_iter().filter(|(_, line)| !setup.is_stopped(rule, &format!("{line} *")));
        let Some((harm, line)) = open.next() else { continue };
        let detail = format!("`{}` lets the agent {} unasked, by `{line}`", rule.written, harm.verb());
        hits.add(rule.place, &rule.written, detail).severity = rule.weigh(RULE.severity);
    }
    for rule in setup.granted().filter(|rule| rule.tool == Tool::Mcp) {
        if let Some(harm) = rule.pattern.rsplit_once("__").and_then(|(_, tool)| Harm::of_tool(tool)) {
            let detail = format!("`{}` lets the agent {} unasked", rule.written, harm.verb());
            let hit = hits.add(rule.place, &rule.written, detail);
            (hit.severity, hit.confidence) = (rule.weigh(RULE.severity), Confidence::Medium);
        }
    }
}
