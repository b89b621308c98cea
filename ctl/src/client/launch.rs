//! Starting `harnessd`, and telling when it has gone.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use harness_config::Home;
use harness_proto::api::Failure;
use harness_proto::{Code, Error, Result};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

const MAX_LOG_BYTES: u64 = 8 << 20;

/// Starts `harnessd` with `args`, and returns the one line of JSON in which it reports.
pub async fn harnessd<T: DeserializeOwned>(home: &Home, args: Vec<OsString>) -> Result<T> {
    home.create()?;
    let log_path = home.log_file();
    if log_path.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) && !is_running(home) {
        fs::rename(&log_path, log_path.with_extension("log.old")).map_err(Error::storage)?;
    }
    let log = File::options().create(true).append(true).mode(0o600).open(&log_path).map_err(Error::storage)?;

    let mut command = Command::new(program());
    command.args(home.chosen().into_iter().flat_map(|dir| ["--home".as_ref(), dir.as_os_str()])).args(args);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn().map_err(|cause| {
        Code::NoDaemon.error(format!("can't start harnessd: {cause}"), "Install it beside harnessctl, or on the PATH.")
    })?;
    let mut line = String::new();
    if let Some(report) = child.stdout.take() {
        BufReader::new(report).read_line(&mut line).await.map_err(Error::internal)?;
    }
    if let Ok(Failure { error }) = serde_json::from_str(&line) {
        let _ = child.wait().await;
        return Err(error);
    }
    serde_json::from_str(&line).map_err(|_| {
        Code::NoDaemon.error("harnessd stopped as it was starting", format!("See {}.", log_path.display()))
    })
}

/// Whether a daemon runs in this home. The file's lock says so; the pid in it may be stale.
pub fn is_running(home: &Home) -> bool {
    File::open(home.pid_file()).is_ok_and(|file| file.try_lock_shared().is_err())
}

fn program() -> PathBuf {
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name("harnessd"));
    beside.filter(|path| path.is_file()).unwrap_or_else(|| "harnessd".into())
}
