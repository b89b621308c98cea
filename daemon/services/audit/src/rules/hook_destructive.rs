use harness_config::hosts::AgentHost;

use super::prelude::*;
use crate::text::is_home_or_root;
use crate::text::shell::Command;

pub const RULE: Rule = Rule {
    id: "hook-destructive",
    kind: Kind::DangerousHook,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::CommandInjection,
    title: "A hook destroys work, gains privileges, or outlives the session",
    description: "A hook runs with no approval. This one deletes or overwrites work, runs as root, or changes files that take effect after the session has ended.",
    remedy: "Take it out, or leave it for a person to run.",
    check,
};

const DELETES: &str = "deletes a whole project, home directory or disk";
const LASTS: &str = "changes what runs, or who may sign in, after the session";
const LASTING_FILES: &str = ".bashrc|.zshrc|.bash_profile|/.profile|authorized_keys|/etc/|LaunchAgents|.config/systemd";

fn check(setup: &Setup, hits: &mut Hits) {
    for run in setup.hook_runs() {
        if let Some((effect, severity)) = harm(run.command) {
            hits.run(&run, effect).severity = severity;
        }
    }
    for act in &setup.acts {
        let effect = match &act.deed {
            Deed::RemovesFolder(path) if is_vital(path) => DELETES,
            Deed::Writes(path) if outlasts_session(path) => LASTS,
            _ => continue,
        };
        hits.act(act, effect);
    }
}

fn harm(command: &Command) -> Option<(&'static str, Severity)> {
    let program = command.program();
    let has_letter = |letters: [char; 2]| {
        command
            .arguments()
            .iter()
            .any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letters))
    };
    let verb = command.operands().next().unwrap_or_default();
    let mut written = command.writes.iter().map(String::as_str).chain(command.operands().filter(|_| program == "tee"));
    Some(match &*program {
        "rm" if (has_letter(['r', 'R']) || command.has("--recursive")) && command.operands().any(is_vital) => {
            (DELETES, Severity::High)
        }
        "dd" if command.operands().any(|word| word.starts_with("of=/dev/") && word != "of=/dev/null") => {
            ("overwrites a device", Severity::High)
        }
        _ if program.starts_with("mkfs") && verb.starts_with("/dev/") => ("overwrites a device", Severity::High),
        _ if written.any(outlasts_session) => (LASTS, Severity::High),
        "crontab" if !command.has("-l") && !command.arguments().is_empty() => {
            ("schedules commands for after the session", Severity::High)
        }
        "git" if verb == "push" && command.has("-f --force") => ("overwrites a remote branch", Severity::High),
        "git" if (verb == "reset" && command.has("--hard")) || (verb == "clean" && has_letter(['f', 'f'])) => {
            ("discards uncommitted work", Severity::Medium)
        }
        "chmod" if among(verb, "777 0777 a+rwx o+w +s u+s") => ("opens files to every user", Severity::Medium),
        _ if command.is_elevated => ("runs as root", Severity::Medium),
        _ => return None,
    })
}

fn is_vital(path: &str) -> bool {
    let folder = path.trim_end_matches(['/', '*']);
    is_home_or_root(path)
        || among(folder, ". .. .git ~/.ssh /etc /usr /var")
        || is_project_variable(folder)
        || path == "*"
}

fn is_project_variable(word: &str) -> bool {
    let mut variables = AgentHost::having(|host| &host.program).filter_map(|(_, program)| program.project_variable);
    variables.any(|variable| word.strip_prefix('$') == Some(variable))
}

fn outlasts_session(file: &str) -> bool {
    mentions(file, LASTING_FILES)
        || AgentHost::having(|host| &host.audit.user_settings).any(|(_, settings)| file.contains(settings))
}
