use super::prelude::*;
use crate::read::Value;

pub const RULE: Rule = Rule {
    id: "no-audit-log",
    kind: Kind::LoosePolicy,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::AuditGaps,
    title: "The policy keeps no log of calls",
    remedy: "Set `auditLog` to true.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting("auditLog")
        && !matches!(value, Value::Bool(true))
    {
        hits.add(place, "", "`auditLog` is not true".into());
    }
}
