use super::prelude::*;
use crate::text::is_home_or_root;

pub const RULE: Rule = Rule {
    id: "wide-filesystem",
    kind: Kind::BroadAccess,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::OverSharing,
    title: "A file server is given a whole home directory or disk",
    description: "A filesystem server is started on a home directory or a whole disk. The agent can reach the keys and the other projects there.",
    remedy: "Give it the project's folder.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for server in setup.servers.iter().filter(|server| server.is_for_files()) {
        for (folder, place) in server.words.iter().filter(|(word, _)| is_home_or_root(word)) {
            let detail = format!("server `{}` reaches all of `{folder}`, keys included", server.name);
            hits.add(*place, &server.name, detail);
        }
    }
}
