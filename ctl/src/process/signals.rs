//! The signals that this process passes on to its commands.

use harness_proto::{Error, Result};
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{broadcast, watch};

pub struct Signals {
    caught: broadcast::Sender<Signal>,
    stop: watch::Sender<bool>,
    /// An interrupt has asked that nothing more be started.
    winding_down: watch::Sender<bool>,
}

impl Signals {
    /// Catches no signals.
    pub fn none() -> Self {
        Self {
            caught: broadcast::Sender::new(16),
            stop: watch::Sender::new(false),
            winding_down: watch::Sender::new(false),
        }
    }

    /// From here on these signals no longer end or stop this process by themselves.
    pub fn catch(job_control: bool) -> Result<Self> {
        Self::none().listen(job_control, false)
    }

    /// The same, but the first interrupt is passed on to no command, and only makes [`Self::wind_down_requested`] return.
    pub fn catch_gently() -> Result<Self> {
        Self::none().listen(false, true)
    }

    fn listen(self, job_control: bool, is_gentle: bool) -> Result<Self> {
        let optional = [(SIGHUP, !ignores_hangups()), (SIGTSTP, job_control)]
            .into_iter()
            .filter_map(|(signal, wanted)| wanted.then_some(signal));
        for kind in [SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH].into_iter().chain(optional) {
            let mut stream = signal(SignalKind::from_raw(kind as i32)).map_err(Error::internal)?;
            let caught = self.caught.clone();
            let stop = self.stop.clone();
            let winding_down = self.winding_down.clone();
            tokio::spawn(async move {
                while stream.recv().await.is_some() {
                    if is_gentle && kind == SIGINT && !winding_down.send_replace(true) {
                        continue;
                    }
                    stop.send_modify(|stop| *stop |= Self::asks_to_stop(kind));
                    let _ = caught.send(kind);
                }
            });
        }
        Ok(self)
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Signal> {
        self.caught.subscribe()
    }

    pub fn asks_to_stop(signal: Signal) -> bool {
        matches!(signal, SIGINT | SIGTERM | SIGHUP | SIGQUIT)
    }

    pub fn asked_to_stop(&self) -> bool {
        *self.stop.borrow()
    }

    pub async fn wind_down_requested(&self) {
        let _ = self.winding_down.subscribe().wait_for(|asked| *asked).await.map(drop);
    }

    pub async fn stop_requested(&self) {
        let _ = self.stop.subscribe().wait_for(|stop| *stop).await.map(drop);
    }
}

/// Whether this process runs under `nohup`, where catching SIGHUP would expose the command to it again.
/// Safe code can find that out only on Linux.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (SIGHUP as u32 - 1) != 0)
}
