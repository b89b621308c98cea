//! The limit on open files, which the daemon raises for itself alone.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::OnceLock;

use harness_proto::{Error, Result};
use rlimit::Resource;

/// More would only let idle connections take memory.
const WANTED: u64 = 16_384;

/// The soft limit that the process was started with.
static INHERITED: OnceLock<u64> = OnceLock::new();

/// Raises the soft limit as far as the system allows, and returns how many files may then be open.
pub fn raise_limit() -> Result<usize> {
    let (soft, _) = Resource::NOFILE.get().map_err(Error::internal)?;
    INHERITED.get_or_init(|| soft);
    let raised = rlimit::increase_nofile_limit(WANTED).unwrap_or_else(|cause| {
        tracing::warn!(%cause, limit = soft, "can't raise the limit on open files");
        soft
    });
    Ok(raised.min(WANTED) as usize)
}

/// A command that runs under the limit that the daemon was started with.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let Some(limit) = INHERITED.get().filter(|limit| **limit < WANTED) else { return Command::new(program) };
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(format!(r#"ulimit -S -n {limit}; exec "$0" "$@""#)).arg(program);
    shell
}
