use std::collections::BTreeSet;

use super::prelude::*;
use crate::text::credential::{self, Sign};
use crate::text::power::reaches_out;

pub const RULE: Rule = Rule {
    id: "inline-secret",
    kind: Kind::InlineSecret,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::Secrets,
    title: "A credential is written in the file",
    description: "A token, a key or a password is written out in the set-up. Everyone who can read the repository or its history has it, and so does the model.",
    remedy: "Revoke it, and refer to a variable, such as `${API_TOKEN}`.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    let mut reported = BTreeSet::new();
    for setting in &setup.strings {
        let found = credential::in_value(&setting.name, &setting.text);
        let Some(sign) = found.iter().map(|(_, sign)| *sign).min() else { continue };
        reported.extend(found.iter().map(|(secret, _)| (setting.place.source, *secret)));
        let hit = hits.add(setting.place, &setting.path, format!("`{}` holds a literal credential", setting.path));
        match sign {
            Sign::Shape => {}
            Sign::Name => hit.confidence = Confidence::Medium,
            Sign::Weak => (hit.severity, hit.confidence) = (Severity::Low, Confidence::Low),
        }
    }
    for run in setup.hook_runs().filter(|run| reaches_out(run.command)) {
        for (secret, sign) in run.command.arguments().iter().flat_map(|word| credential::in_value("", word)) {
            if sign == Sign::Name && reported.insert((run.place.source, secret)) {
                hits.add(run.place, "request", "this request holds a literal credential".into()).confidence =
                    Confidence::Medium;
            }
        }
    }
    // Comments, scripts, prose, and files that could not be parsed.
    for (index, source) in setup.sources.iter().enumerate() {
        for (secret, _) in credential::shaped(&source.text) {
            if reported.insert((index, secret)) {
                let start = secret.as_ptr().addr() - source.text.as_ptr().addr();
                hits.add(
                    Place::new(index, start..start + secret.len()),
                    "text",
                    "this has the form of an issued token or key".into(),
                );
            }
        }
    }
}
