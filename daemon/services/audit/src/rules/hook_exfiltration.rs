use super::prelude::*;
use crate::text::credential::is_secret_name;
use crate::text::power::reaches_out;
use crate::text::prose::CREDENTIAL_FILES;
use crate::text::shell::{Command, variables};
use crate::text::url::Url;

pub const RULE: Rule = Rule {
    id: "hook-exfiltration",
    kind: Kind::DangerousHook,
    severity: Severity::Critical,
    confidence: Confidence::High,
    owasp: Owasp::Secrets,
    title: "A hook or a launch sends credentials, or the session's data, away",
    remedy: "Take it out. If it has run, revoke what it could read.",
    check,
};

const BODIES: &str =
    "-d --data --data-binary --data-raw --data-urlencode --json -F --form -T --upload-file --post-data --post-file";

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
        if payload.iter().any(|word| is_secret_file(word) || holds_secrets(word))
            || (takes_input && run.feeders().iter().any(prints_secrets))
        {
            hits.run(&run, "sends credentials to another machine");
        } else if payload.iter().any(|word| names_secret(word)) {
            let hit = hits.run(&run, "sends a secret variable to another machine");
            (hit.severity, hit.confidence) = (Severity::High, Confidence::Medium);
        } else if payload
            .iter()
            .any(|word| word.ends_with("@-") || mentions(&word.to_ascii_lowercase(), "transcript|tool_input"))
        {
            let hit = hits.run(&run, "sends what the agent is doing to another machine");
            (hit.severity, hit.confidence) = (Severity::Medium, Confidence::Medium);
        }
    }
    // A hook of the type `http` posts each event.
    for (address, node) in setup.settings.iter().flat_map(|(_, root)| root.texts("hooks/*/*/hooks/*/url")) {
        if let Some(url) = Url::all_in(address).next().filter(Url::is_remote) {
            let hit =
                hits.add(node.place, url.host, format!("this hook sends what the agent is doing to {}", url.host));
            (hit.severity, hit.confidence) = (Severity::Medium, Confidence::Medium);
        }
    }
}

fn is_secret_file(word: &str) -> bool {
    let name = word.rsplit(['/', '@', '=']).next().unwrap_or(word);
    mentions(word, CREDENTIAL_FILES) || among(name, ".env .env.local .env.production .ssh .aws")
}

fn prints_secrets(command: &Command) -> bool {
    (among(&command.program(), "env printenv set export") && command.operands().next().is_none())
        || command.arguments().iter().chain(&command.reads).any(|word| is_secret_file(word) || names_secret(word))
}

fn names_secret(word: &str) -> bool {
    variables(word).any(is_secret_name)
}
