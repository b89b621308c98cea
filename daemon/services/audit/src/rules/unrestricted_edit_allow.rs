use super::prelude::*;
use crate::text::is_home_or_root;

pub const RULE: Rule = Rule {
    id: "unrestricted-edit-allow",
    kind: Kind::WildcardAllow,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "Every edit is approved in advance",
    description: "A rule approves every edit. The agent can change scripts and CI that later run with no approval.",
    remedy: "Name the folders that may be edited, such as `Edit(src/**)`.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    let is_open = |rule: &&Permission| rule.tool == Tool::Edit && (rule.is_whole() || is_home_or_root(&rule.pattern));
    for rule in setup.granted().filter(is_open) {
        let detail = format!("`{}` changes any file unasked, scripts and CI included", rule.written);
        hits.add(rule.place, &rule.written, detail).severity = rule.weigh(RULE.severity);
    }
}
