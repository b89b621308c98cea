use super::prelude::*;
use crate::text::power::READERS;
use crate::text::shell::Script;
use crate::text::stores::Store;

pub const RULE: Rule = Rule {
    id: "credential-access",
    kind: Kind::CredentialAccess,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::Secrets,
    title: "The agent may reach the user's credentials unasked",
    description: "A rule or a setting opens a place in which the machine keeps keys or tokens, such as `~/.ssh`. Whatever the agent reads goes to the model's provider, and to anyone who misleads the agent.",
    remedy: "Take the rule out, or name the files that are needed.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    hits.risky_settings(setup, Effect::OpensCredentials);
    for rule in setup.granted() {
        let Some(store) = paths(rule).iter().find_map(|path| Store::reached_by(path)) else { continue };
        if store.is_named || !setup.is_stopped(rule, &store.file) {
            let hit = hits.add(
                rule.place,
                &rule.written,
                format!("`{}` reaches credentials in {}", rule.written, store.file),
            );
            hit.severity = rule.weigh(if store.is_named { RULE.severity } else { Severity::Medium });
        }
    }
    for server in setup.servers.iter().filter(|server| server.is_for_files()) {
        for (folder, place) in &server.words {
            if Store::reached_by(folder).is_some_and(|store| store.is_named) {
                hits.add(
                    *place,
                    &format!("{} {folder}", server.name),
                    format!("server `{}` is given `{folder}`", server.name),
                );
            }
        }
    }
}

/// The paths whose contents a rule gives the agent.
fn paths(rule: &Permission) -> Vec<String> {
    match rule.tool {
        Tool::Read | Tool::Edit => vec![rule.pattern.clone()],
        Tool::Shell => {
            let commands = Script::parse(&rule.pattern).commands.into_iter();
            let readers = commands
                .filter(|command| among(&command.program(), READERS) || among(&command.program(), "cp tar zip"));
            readers.flat_map(|command| command.words).collect()
        }
        _ => Vec::new(),
    }
}
