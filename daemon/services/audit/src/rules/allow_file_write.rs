use super::prelude::*;
use crate::read::Value;

pub const RULE: Rule = Rule {
    id: "allow-file-write",
    kind: Kind::LoosePolicy,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy lets tools write files",
    remedy: "Set `allowFileWrite` to false.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting("allowFileWrite")
        && matches!(value, Value::Bool(true))
    {
        hits.add(place, "", "`allowFileWrite` is true".into());
    }
}
