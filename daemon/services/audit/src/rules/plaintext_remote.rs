use super::prelude::*;
use crate::text::is_model_endpoint;
use crate::text::url::Url;

pub const RULE: Rule = Rule {
    id: "plaintext-remote",
    kind: Kind::PlaintextRemote,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::Authentication,
    title: "A server or a model is reached without TLS",
    description: "An MCP server or a model on another machine is reached by `http` or `ws`. Anyone on the network between can read the keys and change the answers.",
    remedy: "Use https.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for server in &setup.servers {
        let is_bridge = server.words.iter().any(|(word, _)| mentions(word, "remote|proxy|gateway"));
        let words =
            server.words.iter().filter(|(word, _)| is_bridge || word.ends_with("/mcp") || word.ends_with("/sse"));
        for (text, place) in server.url.iter().chain(words) {
            if let Some(host) = exposed(text) {
                let detail =
                    format!("anyone on the way to {host} can read and change what server `{}` says", server.name);
                hits.add(*place, &server.name, detail).severity =
                    if server.is_enabled { RULE.severity } else { Severity::Low };
            }
        }
    }
    for setting in setup.strings.iter().filter(|setting| is_model_endpoint(&setting.path)) {
        if let Some(host) = exposed(&setting.text) {
            hits.add(
                setting.place,
                &setting.path,
                format!("`{}` sends prompts and keys to {host} in the clear", setting.path),
            );
        }
    }
}

fn exposed(text: &str) -> Option<&str> {
    Url::all_in(text).next().filter(|url| url.is_plaintext() && url.is_remote()).map(|url| url.host)
}
