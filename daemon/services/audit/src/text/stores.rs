//! The places in which a machine keeps credentials, and which of them a pattern of paths reaches.

use harness_config::hosts::AgentHost;

use super::{among, fits, is_home_or_root};

/// From a home directory, a typical file of each.
const IN_HOME: &str = ".ssh/id_ed25519 .aws/credentials .gnupg/private-keys-v1.d/key .kube/config .docker/config.json
    .azure/msal_token_cache.json .config/gcloud/credentials.db .config/gh/hosts.yml .netrc .npmrc .pypirc .pgpass
    .git-credentials .cargo/credentials.toml .terraform.d/credentials.tfrc.json .vault-token .password-store/key.gpg
    library/keychains/login.keychain-db .local/share/keyrings/login.keyring";
/// Names that mean credentials wherever they are.
const ANYWHERE: &str = ".ssh .aws .gnupg .password-store .git-credentials .netrc";
/// From the root of the disk, of a home or of the project, with any leading dot left out.
const ELSEWHERE: &str = "etc/shadow etc/ssh etc/ssl/private run/secrets var/run/secrets secrets credentials";
/// Tools' folders that hold much besides credentials.
const MIXED: &str = ".cargo .claude .codex .gemini .opencode";

pub struct Store {
    /// A typical file of it.
    pub file: String,
    /// The pattern is about this store, and doesn't only take it in with other folders.
    pub is_named: bool,
}

impl Store {
    pub fn reached_by(pattern: &str) -> Option<Self> {
        let plain = pattern.replace('\\', "/").to_ascii_lowercase();
        let plain = plain.trim_end_matches('/');
        if [".pub", "/known_hosts", ".ssh/config", ".aws/config"].iter().any(|public| plain.ends_with(public)) {
            return None;
        }
        // A repository keeps its ECS task definitions there.
        if plain.trim_start_matches("./").starts_with(".aws/") && plain.ends_with(".json") {
            return None;
        }
        let folder = plain.trim_end_matches(['/', '*']).trim_start_matches(['.', '/', '*', '~']);
        if pattern.contains('/') && among(folder, ELSEWHERE) {
            return Some(Self { file: pattern.trim_end_matches(['/', '*']).into(), is_named: true });
        }
        let below = below_home(plain)?;
        let top = below.split('/').next().unwrap_or_default().trim_end_matches('*');
        let reaches = |file: &&str| {
            // One star stays in its folder.
            let is_deep_enough = below.contains("**") || below.matches('/').count() >= file.matches('/').count();
            (among(top, ANYWHERE) && file.starts_with(top))
                || (fits(below, file) && is_deep_enough)
                || file.starts_with(&format!("{below}/"))
        };
        let of_hosts = AgentHost::descriptions().flat_map(|host| host.audit.credential_files).copied();
        let file = IN_HOME.split_ascii_whitespace().chain(of_hosts).find(reaches)?;
        let own =
            file.rsplit_once('/').map(|(folder, _)| folder).filter(|folder| !among(folder, MIXED)).unwrap_or(file);
        Some(Self { file: format!("~/{file}"), is_named: among(top, ANYWHERE) || below.starts_with(own) })
    }
}

/// The part of a path that is below a home directory.
fn below_home(path: &str) -> Option<&str> {
    let starts = || [0].into_iter().chain(path.match_indices('/').map(|(at, _)| at + 1));
    let named =
        starts().find(|at| among(path[*at..].split('/').next().unwrap_or_default().trim_end_matches('*'), ANYWHERE));
    let after_home = || starts().take(8).filter(|at| *at > 1 && is_home_or_root(&path[..*at])).last();
    named.or_else(after_home).map(|at| &path[at..])
}
