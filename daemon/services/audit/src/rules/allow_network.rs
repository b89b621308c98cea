use super::prelude::*;
use crate::read::Value;

pub const RULE: Rule = Rule {
    id: "allow-network",
    kind: Kind::LoosePolicy,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy gives tools the network",
    remedy: "Set `allowNetwork` to false.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting("allowNetwork")
        && matches!(value, Value::Bool(true))
    {
        hits.add(place, "", "`allowNetwork` is true".into());
    }
}
