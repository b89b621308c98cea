//! When each host last ran its hook in a clone. A host may skip hooks in silence, and only this shows that it doesn't.

use std::fs::File;
use std::path::PathBuf;
use std::time::SystemTime;

use harness_config::hosts::AgentHost;

use crate::git::Repo;

/// The agent as which `doctor` runs a hook, which shows nothing about its host.
pub const PROBE_AGENT: &str = "doctor-probe";

/// The file's time is the record. A clone that can't be written to has none.
pub fn note(repo: &Repo, host: AgentHost) {
    let _ = File::create(path(repo, host));
}

pub fn last(repo: &Repo, host: AgentHost) -> Option<SystemTime> {
    path(repo, host).metadata().and_then(|file| file.modified()).ok()
}

fn path(repo: &Repo, host: AgentHost) -> PathBuf {
    repo.common_dir().join(format!("harness-seen-{host}"))
}
