use super::prelude::*;
use crate::read::Value;

pub const RULE: Rule = Rule {
    id: "no-timeout",
    kind: Kind::LoosePolicy,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy lets a call run for ever",
    remedy: "Set `toolTimeoutMs` to 30000.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting("toolTimeoutMs")
        && !matches!(value, Value::Number(limit) if *limit > 0.0)
    {
        hits.add(place, "", "`toolTimeoutMs` is not a positive number".into());
    }
}
