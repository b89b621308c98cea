use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "unreadable-file",
    kind: Kind::Unreadable,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::AuditGaps,
    title: "A file could not be read, so it was not audited",
    remedy: "Mend the file. A host that refuses it also drops its deny rules and hooks.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for (place, cause) in &setup.faults {
        hits.add(*place, cause, cause.clone());
    }
}
