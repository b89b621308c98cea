//! Getting over a storage failure: once there is room again, the daemon executes itself afresh.
//!
//! After a failed write, memory may hold what the disk doesn't. A new process trusts only the disk, as after a crash.
//! It keeps its pid and its socket, so callers wait for it and a service manager sees no change.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use harness_proto::{Code, Error, Result};
use harness_store::DataDir;
use harness_store::files::{Fault, fault_of};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{error, info, warn};

use crate::runtime::{blocking, descriptors};

/// Holds the pid of a restarted process.
const VARIABLE: &str = "HARNESSD_RESTARTED";
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Keeps a disk that fills again at once from causing a storm of restarts.
const MIN_UPTIME: Duration = Duration::from_secs(2);
/// A failure of unknown cause that comes this soon after a restart was not cured by it.
const CURED_AFTER: Duration = Duration::from_secs(600);

/// How this process was started.
pub struct Restart {
    program: PathBuf,
    folder: PathBuf,
    started: Instant,
}

impl Restart {
    /// Call this before the working directory changes, since the flags may name paths from there.
    pub fn prepare() -> Result<Self> {
        Ok(Self {
            program: std::env::current_exe().map_err(Error::internal)?,
            folder: std::env::current_dir().unwrap_or_else(|_| "/".into()),
            started: Instant::now(),
        })
    }

    /// Whether this process has restarted already.
    pub fn is_repeat() -> bool {
        std::env::var(VARIABLE).is_ok_and(|pid| pid == std::process::id().to_string())
    }

    /// Waits until `health` reports a storage failure that a restart can cure, and there is room. Then restarts.
    pub async fn when_needed(
        &self,
        dir: &Arc<DataDir>,
        socket: OwnedFd,
        health: impl Fn() -> Result<()>,
    ) -> Infallible {
        let failure = loop {
            sleep(LOOK_EVERY).await;
            match health() {
                Err(failure) if failure.code == Code::StorageFailed => break failure,
                _ => {}
            }
        };
        let is_curable = match fault_of(&failure) {
            Fault::NoRoom => true,
            Fault::Damage => false,
            Fault::Unknown => !Self::is_repeat() || self.started.elapsed() > CURED_AFTER || !has_room(dir).await,
        };
        if is_curable {
            warn!(%failure, "nothing will be acknowledged until there is room, and the storage is open again");
            sleep_until(self.started + MIN_UPTIME).await;
            while !has_room(dir).await {
                sleep(LOOK_EVERY).await;
            }
            info!("restarting, to open the storage again");
            error!(cause = %self.execute(socket), "can't restart");
        } else {
            error!(hint = failure.hint, "{failure}; a restart would not help");
        }
        std::future::pending().await
    }

    /// Returns only if it fails.
    fn execute(&self, socket: OwnedFd) -> io::Error {
        // A shell that failed to start the program would take the daemon with it.
        if let Err(cause) = self.program.metadata() {
            return cause;
        }
        let mut command = descriptors::command(&self.program);
        command.args(std::env::args_os().skip(1)).env(VARIABLE, std::process::id().to_string());
        command.current_dir(if self.folder.is_dir() { &self.folder } else { Path::new("/") }).stdin(socket).exec()
    }
}

async fn has_room(dir: &Arc<DataDir>) -> bool {
    let dir = dir.clone();
    blocking(move || dir.check_room()).await.is_ok()
}
