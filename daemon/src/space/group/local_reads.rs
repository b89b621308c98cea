//! What lets a follower answer an edit's guard without asking its leader.
//!
//! A follower trusts its replica only while it hears the leader without a break. In return the leader holds back the
//! answer to a lock of paths until each follower that may be doing so knows of the entry.

use std::time::{Duration, SystemTime};

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, timeout};

use super::RaftGroup;
use super::voters::matched;

/// A lock waits somewhat longer than this for a follower that has just died, whatever the heartbeat is.
const MAX_SILENCE: Duration = Duration::from_millis(300);

/// What a follower has had from its leaders.
#[derive(Clone, Copy)]
pub struct Heard {
    pub last: Instant,
    /// The end of the latest break.
    since: Instant,
    last_by_wall_clock: SystemTime,
    /// The highest entry that a leader has sent, or said is committed.
    index: u64,
}

impl Heard {
    /// The monotonic clock stands still while a laptop sleeps, and the wall clock can be set, so both must agree.
    fn is_within(&self, silence: Duration) -> bool {
        self.last.elapsed() < silence && self.last_by_wall_clock.elapsed().is_ok_and(|elapsed| elapsed < silence)
    }
}

impl RaftGroup {
    pub fn heard_from_leader(&self, index: u64) {
        let (mut heard, now) = (self.leader_heard.lock(), Instant::now());
        let unbroken = heard.filter(|earlier| earlier.is_within(self.allowed_silence()));
        *heard = Some(Heard {
            last_by_wall_clock: SystemTime::now(),
            last: now,
            since: unbroken.map_or(now, |earlier| earlier.since),
            index: heard.map_or(index, |earlier| earlier.index.max(index)),
        });
    }

    /// Whether this follower hears its leader steadily, and has applied every entry that it knows of, committed or not.
    pub fn is_keeping_up(&self) -> bool {
        let Some(heard @ Heard { last, since, index, .. }) = *self.leader_heard.lock() else { return false };
        let silence = self.allowed_silence();
        heard.is_within(silence)
            // What comes just after a break may have been queued during it, with newer entries behind it.
            && last - since > silence / 4
            && self.leader().is_some_and(|leader| leader != self.raft_id)
            && *self.replica.watch_applied().borrow() >= index
    }

    /// Waits until no follower would take itself to be keeping up without the committed entry `index`.
    pub(super) async fn wait_for_followers(&self, index: u64) {
        let committed = Instant::now();
        // A follower may have had one more heartbeat than it has answered.
        let patience = self.allowed_silence() * 7 / 4;
        let mut metrics = self.raft.metrics();
        loop {
            let shortest_silence = {
                let metrics = metrics.borrow_watched();
                let is_behind =
                    |id| id != self.raft_id && matched(id, &metrics) < Some(index) && self.transport.link(id).is_ok();
                let behind = metrics.heartbeat.iter().flatten().filter(|(id, _)| is_behind(**id));
                // A message that was sent since the commit has told its follower of it.
                let silences = behind.filter_map(|(_, answered)| Some(answered.as_ref()?.elapsed()));
                silences.filter(|silence| *silence > committed.elapsed()).min()
            };
            let Some(silence) = shortest_silence.filter(|silence| *silence < patience) else { return };
            if matches!(timeout(patience - silence, metrics.changed()).await, Ok(Err(_))) {
                return;
            }
        }
    }

    fn allowed_silence(&self) -> Duration {
        (2 * Duration::from_millis(self.raft.config().heartbeat_interval)).min(MAX_SILENCE)
    }
}
