//! Starting, stopping and restoring this machine's node.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use harness_config::{Home, NodeFlags};
use harness_proto::api::{GetStatus, Restored, Status, Stop};
use harness_proto::board::command::Noted;
use harness_proto::{Code, Result, Span};
use tokio::time::{Instant, sleep, timeout};

use crate::client::{Client, launch};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A large store takes longer to open than `--timeout` allows for a decision.
const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Running {
    pub status: Status,
    /// False if the daemon was running already.
    pub started: bool,
}

/// What a restored node does in a space where it was the only voter.
#[derive(Clone, Copy)]
pub enum SoleVoter {
    /// Fail with `confirmation-needed`.
    Ask,
    Recover,
    Rejoin,
}

/// Starts the daemon unless it is running, and waits until it answers.
pub async fn start(client: &Client, flags: &NodeFlags) -> Result<Running> {
    let deadline = client.deadline();
    // Wait only briefly for a quorum, since the other nodes may be started after this returns.
    let client = client.within(client.timeout.min(Span::seconds(1)));
    let mut started = false;
    loop {
        let refusal = match client.read(&GetStatus {}).await {
            Err(error) if error.code == Code::NoDaemon => error,
            answer => return Ok(Running { status: answer?, started }),
        };
        if launch::is_running(&client.home) {
            // A daemon holds the lock and doesn't answer, so it is starting or stopping.
            if Instant::now() >= deadline && !started {
                return Err(refusal);
            }
            sleep(POLL_INTERVAL).await;
        } else if started {
            return Err(client.no_answer(None));
        } else {
            let start = launch::harnessd::<Noted>(&client.home, [vec!["--detach".into()], flags.to_args()].concat());
            match timeout(START_TIMEOUT, start).await.map_err(|_| client.no_answer(None))? {
                Ok(_) => started = true,
                Err(error) if error.code == Code::AlreadyRunning => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Waits until the daemon has exited. Returns false if it was not running.
pub async fn stop(client: &Client) -> Result<bool> {
    let deadline = client.deadline();
    let mut stopped = false;
    while launch::is_running(&client.home) {
        if Instant::now() >= deadline {
            let hint = format!("See {}.", client.home.log_file().display());
            return Err(Code::OutcomeUnknown.error("harnessd has not stopped yet", hint));
        }
        match client.read(&Stop {}).await {
            Ok(_) => stopped = true,
            // The daemon may be starting, and not listening yet.
            Err(error) if error.code == Code::NoDaemon => {}
            Err(error) => return Err(error),
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(stopped)
}

/// With `replace`, a node that is in the home already is moved aside.
pub async fn restore(home: &Home, backup: &Path, sole_voter: SoleVoter, replace: bool) -> Result<Restored> {
    if launch::is_running(home) {
        let hint = "Stop it with `harnessctl down`, or restore into another --home.";
        return Err(Code::AlreadyRunning.error("harnessd is running in this home", hint));
    }
    let sole_voter = match sole_voter {
        SoleVoter::Ask => "ask",
        SoleVoter::Recover => "recover",
        SoleVoter::Rejoin => "rejoin",
    };
    let mut args: Vec<OsString> =
        vec!["--restore".into(), Path::new(".").join(backup).into(), "--sole-voter".into(), sole_voter.into()];
    args.extend(replace.then(|| "--replace".into()));
    launch::harnessd(home, args).await
}
