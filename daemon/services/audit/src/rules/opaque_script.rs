use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "opaque-script",
    kind: Kind::Unreadable,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::AuditGaps,
    title: "A hook's or a plugin's code could not be followed, so it was not audited",
    description: "Python or JavaScript that a host runs unasked is too large or too deeply nested to be followed, or is a link out of the repository. What it does is unknown.",
    remedy: "Run it from its source files, or review it and set this finding aside.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for (place, cause) in &setup.opaque_scripts {
        hits.add(*place, "", cause.clone());
    }
}
