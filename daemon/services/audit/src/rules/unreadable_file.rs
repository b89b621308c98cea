use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "unreadable-file",
    kind: Kind::Unreadable,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::AuditGaps,
    title: "A file could not be read, so it was not audited",
    description: "A file can't be parsed as its host parses it, is over a limit, or is a link out of the repository. Any risk in it is unknown, and a host that refuses it applies none of its safeguards.",
    remedy: "Mend the file. A host that refuses it also drops its deny rules and hooks.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for (place, cause) in &setup.faults {
        hits.add(*place, cause, cause.clone());
    }
}
