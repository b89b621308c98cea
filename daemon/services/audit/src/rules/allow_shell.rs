use super::prelude::*;
use crate::read::Value;

pub const RULE: Rule = Rule {
    id: "allow-shell",
    kind: Kind::LoosePolicy,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::CommandInjection,
    title: "The policy gives tools a shell",
    remedy: "Set `allowShell` to false.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting("allowShell")
        && matches!(value, Value::Bool(true))
    {
        hits.add(place, "", "`allowShell` is true".into());
    }
}
