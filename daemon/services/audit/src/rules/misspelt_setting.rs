use super::prelude::*;
use crate::setup::Misspelling;

pub const RULE: Rule = Rule {
    id: "misspelt-setting",
    kind: Kind::BrokenGuard,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::AuditGaps,
    title: "A safeguard's name is misspelt, so the host does not apply it",
    description: "A key, an event or a tool's name is a letter or two from one that the host knows. The rules or hooks under it are not in force.",
    remedy: "Spell it as the host does, in the same case.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for Misspelling { written, meant, place } in &setup.misspellings {
        hits.add(*place, written, format!("the host knows `{meant}`, and not `{written}`"));
    }
}
