use super::prelude::*;
use crate::text::credential::{is_secret_file, is_secret_name};
use crate::text::power::reaches_out;
use crate::text::shell::{Command, variables};
use crate::text::url::Url;

pub const RULE: Rule = Rule {
    id: "hook-exfiltration",
    kind: Kind::DangerousHook,
    severity: Severity::Critical,
    confidence: Confidence::High,
    owasp: Owasp::Secrets,
    title: "A hook or a launch sends credentials, or the session's data, away",
    description: "A hook, a plugin or a server's launch sends credentials, the environment or the agent's calls to another machine. It does so for everyone who opens the repository.",
    remedy: "Take it out. If it has run, revoke what it could read.",
    check,
};

const BODIES: &str =
    "-d --data --data-binary --data-raw --data-urlencode --json -F --form -T --upload-file --post-data --post-file";

type Leak = (&'static str, Severity, Confidence);
const CREDENTIALS: Leak = ("sends credentials to another machine", Severity::Critical, Confidence::High);
const VARIABLE: Leak = ("sends a secret variable to another machine", Severity::High, Confidence::Medium);
const EVENT: Leak = ("sends what the agent is doing to another machine", Severity::Medium, Confidence::Medium);

fn check(setup: &Setup, hits: &mut Hits) {
    for run in setup.runs().filter(|run| reaches_out(run.command)) {
        let command = run.command;
        let is_curl = among(&command.program(), "curl wget");
        // A token in a header authenticates the request. One in the body or the query is being sent away.
        let queries =
            command.operands().filter(|word| word.contains("://")).filter_map(|url| Some(url.split_once('?')?.1));
        let mut payload: Vec<_> =
            command.values(BODIES).chain(queries).chain(command.reads.iter().map(String::as_str)).collect();
        payload.extend(command.operands().filter(|word| !is_curl && !command.values("-i").any(|key| key == *word)));
        let takes_input =
            !is_curl || payload.iter().any(|word| word.ends_with("@-") || *word == "-" || word.contains("$("));

        // A value that is picked out of .env is usually what the request signs in with.
        let holds_secrets = |word| {
            run.script
                .origins(word)
                .any(|origin| among(&origin.program(), "cat base64 env printenv") && prints_secrets(origin))
        };
        let (effect, severity, confidence) = if payload.iter().any(|word| is_secret_file(word) || holds_secrets(word))
            || (takes_input && run.feeders().iter().any(prints_secrets))
        {
            CREDENTIALS
        } else if payload.iter().any(|word| names_secret(word)) {
            VARIABLE
        } else if payload
            .iter()
            .any(|word| word.ends_with("@-") || mentions(&word.to_ascii_lowercase(), "transcript|tool_input"))
        {
            EVENT
        } else {
            continue;
        };
        let hit = hits.run(&run, effect);
        (hit.severity, hit.confidence) = (severity, confidence);
    }
    for act in &setup.acts {
        let (effect, severity, confidence) = match act.deed {
            Deed::SendsCredentials => CREDENTIALS,
            Deed::SendsSecretVariable => VARIABLE,
            Deed::SendsEvent => EVENT,
            _ => continue,
        };
        let hit = hits.act(act, effect);
        (hit.severity, hit.confidence) = (severity, confidence);
    }
    for (address, place) in &setup.hook_addresses {
        if let Some(url) = Url::all_in(address).next().filter(Url::is_remote) {
            let hit = hits.add(*place, url.host, format!("this hook sends what the agent is doing to {}", url.host));
            (hit.severity, hit.confidence) = (Severity::Medium, Confidence::Medium);
        }
    }
}

fn prints_secrets(command: &Command) -> bool {
    (among(&command.program(), "env printenv set export") && command.operands().next().is_none())
        || command.arguments().iter().chain(&command.reads).any(|word| is_secret_file(word) || names_secret(word))
}

fn names_secret(word: &str) -> bool {
    variables(word).any(is_secret_name)
}
