use super::prelude::*;
use crate::text::is_home_or_root;

pub const RULE: Rule = Rule {
    id: "sandbox-weakened",
    kind: Kind::SandboxWeakened,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "A sandbox is switched off or widened",
    description: "A sandbox is off, or is open to the network, a home directory or Docker's socket. A command that goes wrong is no longer confined to the project.",
    remedy: "Keep the sandbox, and open only the folders and hosts that are needed.",
    check,
};

const FLAGS: &str = "--no-sandbox --disable-setuid-sandbox --disable-web-security --privileged";

fn check(setup: &Setup, hits: &mut Hits) {
    hits.risky_settings(setup, Effect::WeakensSandbox);
    hits.risky_settings(setup, Effect::OpensNetwork);
    for server in &setup.servers {
        for command in &server.launch.commands {
            // A browser's flags may be the value of another.
            let parts = command.arguments().iter().flat_map(|word| word.split(['=', ',', ' ', '"']));
            let mounts = command.values("-v --volume").filter(|_| among(&command.program(), "docker podman"));
            let is_wide = |mount: &&str| {
                mount.contains("docker.sock")
                    || mount
                        .split_once(":/")
                        .is_some_and(|(from, _)| from.len() != 1 && is_home_or_root(from) || from == "/")
            };
            for word in parts.filter(|part| among(part, FLAGS)).chain(mounts.filter(is_wide)) {
                let detail = format!("`{word}` takes server `{}` out of its confinement", server.name);
                hits.add(server.place_of(word), &format!("{} {word}", server.name), detail);
            }
        }
    }
}
