use std::collections::BTreeSet;

use super::prelude::*;
use crate::text::power::reads_any_file;
use crate::text::{covers, is_home_or_root};

pub const RULE: Rule = Rule {
    id: "no-secret-guard",
    kind: Kind::NoEnvDeny,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::Secrets,
    title: "Any file can be read unasked, and nothing guards .env",
    description: "A rule lets the agent read any file without approval, and no deny rule covers `.env`. The secrets in it can end up in a prompt or a request.",
    remedy: "Deny `Read(./.env)` and `Read(./.env.*)`, and narrow the rule.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    let guards: Vec<_> =
        setup.permissions.iter().filter(|rule| rule.decision != Decision::Allow && names_env(rule)).collect();
    let mut reported = BTreeSet::new();
    // A skill lists the tools that it uses, and has no deny rules of its own.
    for rule in setup.granted().filter(|rule| setup.instructions.binary_search(&rule.place.source).is_err()) {
        let reads = match rule.tool {
            Tool::All => rule.is_whole(),
            Tool::Read => rule.is_whole() || is_home_or_root(&rule.pattern) || covers(&rule.pattern, ".env"),
            Tool::Shell => rule.is_whole() || reads_any_file(&rule.pattern),
            _ => false,
        };
        let stops = |guard: &&Permission| {
            guard.scope.contains(&rule.scope) && (guard.tool == Tool::Read || guard.tool == rule.tool)
        };
        if reads && !guards.iter().any(stops) && reported.insert(rule.place.source) {
            hits.add(rule.place, ".env", format!("`{}` can read .env, and no deny rule covers it", rule.written));
        }
    }
}

fn names_env(rule: &Permission) -> bool {
    match rule.tool {
        Tool::Read => covers(&rule.pattern, ".env"),
        Tool::Shell => rule.pattern.split(' ').any(|word| word.contains(".env") && covers(word, ".env")),
        _ => false,
    }
}
