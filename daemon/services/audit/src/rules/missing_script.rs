use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "missing-script",
    kind: Kind::BrokenGuard,
    severity: Severity::Low,
    confidence: Confidence::Medium,
    owasp: Owasp::AuditGaps,
    title: "A hook's script is not in the repository",
    description: "A hook runs a file that isn't there. It checks nothing, and whoever adds a file of that name has it run unasked.",
    remedy: "Commit the script, mend its path, or take the hook out.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for script in &setup.missing_scripts {
        let loss = if script.is_guard { "guards nothing" } else { "does nothing" };
        let hit = hits.add(script.place, &script.path, format!("there is no `{}`, so this hook {loss}", script.path));
        if script.is_guard {
            hit.severity = Severity::Medium;
        }
        // A whole folder that is absent may be one that a tool installs.
        if script.has_neighbours {
            hit.confidence = Confidence::High;
        }
    }
}
