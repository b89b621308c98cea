use super::prelude::*;
use crate::read::Value;

pub const RULE: Rule = Rule {
    id: "no-call-budget",
    kind: Kind::LoosePolicy,
    severity: Severity::Low,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy does not limit a turn's calls",
    remedy: "Set `maxToolCallsPerTurn` to 8.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting("maxToolCallsPerTurn")
        && !matches!(value, Value::Number(limit) if *limit > 0.0)
    {
        hits.add(place, "", "`maxToolCallsPerTurn` is not a positive number".into());
    }
}
