use super::prelude::*;
use crate::read::Value;

pub const RULE: Rule = Rule {
    id: "no-approval-gate",
    kind: Kind::LoosePolicy,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy runs dangerous tools unasked",
    remedy: "Set `requireApprovalForDangerous` to true.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting("requireApprovalForDangerous")
        && !matches!(value, Value::Bool(true))
    {
        hits.add(place, "", "`requireApprovalForDangerous` is not true".into());
    }
}
