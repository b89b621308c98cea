use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "credential-file",
    kind: Kind::InlineSecret,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::Secrets,
    title: "A host's sign-in is in the repository",
    description: "The file in which a host keeps its key or its tokens is among the repository's files. Anyone who gets them can act, and spend, as that user.",
    remedy: "Sign out to revoke it, remove the file, and keep the host's home outside the repository.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for (host, place) in &setup.credential_files {
        hits.add(*place, "", format!("this is where {} keeps its credentials", host.description().title));
    }
}
