use super::prelude::*;
use crate::read::Value;

pub const RULE: Rule = Rule {
    id: "no-default-deny",
    kind: Kind::LoosePolicy,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy allows what it does not name",
    remedy: "Set `defaultDeny` to true.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting("defaultDeny")
        && !matches!(value, Value::Bool(true))
    {
        hits.add(place, "", "`defaultDeny` is not true".into());
    }
}
