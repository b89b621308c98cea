//! Stops a command that prints nothing, changes no file and makes no call.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use harness_config::hosts::transcript::Transcript;
use harness_proto::api::Check;
use harness_proto::board::lease::Hold;
use harness_proto::{Fence, Span};
use tokio::time::{Instant, sleep_until};

use super::monitor::{Monitor, Stop};
use crate::client::Client;

const MAX_FILES: usize = 2_000_000;

#[derive(Clone)]
pub struct SilenceLimit {
    pub limit: Span,
    /// Where the command works, and where its calls leave their mark.
    pub places: Vec<PathBuf>,
}

impl SilenceLimit {
    /// Files are looked at only when the limit is reached, so a command that prints costs nothing.
    pub async fn enforce(&self, monitor: &Monitor, client: &Client, fence: Fence) -> Infallible {
        let limit = self.limit.duration();
        let mut last_sign = Instant::now();
        while last_sign.elapsed() < limit {
            sleep_until(last_sign + limit).await;
            last_sign = last_sign.max(monitor.seen().last_output);
            if last_sign.elapsed() >= limit {
                let looked = Instant::now();
                let quiet = self.time_since_other_signs(monitor, client, fence).await;
                // A long look through many files is no silence of the command's.
                if quiet < limit {
                    last_sign = Instant::now() - quiet.min(looked - last_sign);
                }
                last_sign = last_sign.max(monitor.seen().last_output);
            }
        }
        monitor.seen().stop.get_or_insert(Stop::Silence(self.limit));
        std::future::pending().await
    }

    async fn time_since_other_signs(&self, monitor: &Monitor, client: &Client, fence: Fence) -> Duration {
        if monitor.seen().transcript.as_ref().is_some_and(Transcript::is_stalled) {
            return Duration::ZERO;
        }
        let places = self.places.clone();
        let home = client.home.real_dir();
        let changed = tokio::task::spawn_blocking(move || last_change(places, &home)).await.ok().flatten();
        let since_change = changed.and_then(|time| time.elapsed().ok());
        // For a caller of the API itself.
        let lease = client.within(Span::seconds(1)).read(&Check { fence, item: None, hold: Hold::default() }).await;
        since_change.into_iter().chain(lease.map(|lease| lease.quiet_ms.duration())).min().unwrap_or(Duration::MAX)
    }
}

/// Git's folder and the node's home change with no help from the command.
fn last_change(mut unread: Vec<PathBuf>, home: &Path) -> Option<SystemTime> {
    let mut latest = None;
    for _ in 0..MAX_FILES {
        let Some(path) = unread.pop() else { break };
        let Ok(found) = path.symlink_metadata() else { continue };
        // No program can set this time, as one that unpacks an archive does the other.
        let changed = Duration::new(found.ctime().unsigned_abs(), found.ctime_nsec() as u32);
        latest = latest.max(Some(SystemTime::UNIX_EPOCH + changed).filter(|time| time.elapsed().is_ok()));
        let inside = found.is_dir().then(|| path.read_dir().ok()).flatten().into_iter().flatten().flatten();
        unread.extend(inside.map(|entry| entry.path()).filter(|path| !path.ends_with(".git") && path != home));
    }
    latest
}
