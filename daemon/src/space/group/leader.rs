//! What only the leader does: keep space time, stamp entries with it, and log its passing.

use std::sync::Arc;
use std::time::Duration;

use harness_board::{CheckedBatch, Load};
use harness_proto::board::command::Entry;
use harness_proto::wire::message::{Applied, Barrier, Proposed};
use harness_proto::{NodeId, Result, SpaceTime, Span};
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use openraft::vote::RaftLeaderId;
use openraft::{ReadPolicy, ServerState};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::propose::holds_paths;
use super::{RETRY, RaftGroup, no_quorum};
use crate::consensus::{BoardEntry, Types};
use crate::runtime::{block_in_place, wall_clock};

/// While leases are live, an election loses at most this much space time besides the outage.
const TICK: Span = Span::seconds(2);
/// A larger batch takes long enough to check to hold up heartbeats.
const LARGE_BATCH_BYTES: usize = 128 << 10;

/// Space time in one term: the applied time at its start, plus the leader's monotonic time since.
#[derive(Clone, Copy)]
pub struct Clock {
    term: CommittedLeaderIdOf<Types>,
    base: SpaceTime,
    origin: Instant,
}

impl Clock {
    fn now(&self) -> SpaceTime {
        self.base + self.origin.elapsed().into()
    }
}

impl RaftGroup {
    /// Appends the batch that `member` hands in, and waits for it to be applied here.
    pub async fn propose(&self, member: NodeId, batch: String) -> Proposed {
        let check = || harness_board::check_batch(&batch);
        let checked = match if batch.len() > LARGE_BATCH_BYTES { block_in_place(check) } else { check() } {
            Ok(checked) => checked,
            Err(refusal) => {
                let time = self.replica.read(|board| board.now());
                return Proposed::Applied(Applied { index: 0, time, verdicts: Err(refusal) });
            }
        };
        let is_own = member == self.transport.members.net.id();
        let turn = match checked.load {
            // This node's own heavy requests have had their turn in its own lane.
            Load::Heavy if is_own => None,
            Load::Heavy => Some(self.members_lane.enter(member).await),
            Load::Light => {
                self.members_lane.note_light_work();
                if !is_own {
                    self.own_lane.note_light_work();
                }
                None
            }
        };
        let proposed = self.append(self.replica.read(|board| board.rules()), Some((&batch, checked))).await;
        drop(turn);
        if let Proposed::Applied(Applied { index, verdicts: Ok(outcomes), .. }) = &proposed
            && outcomes.iter().any(holds_paths)
        {
            self.wait_for_followers(*index).await;
        }
        proposed
    }

    /// Appends an entry that only moves time. Says whether it was applied.
    async fn append_tick(&self) -> bool {
        matches!(self.append(self.replica.read(|board| board.rules()), None).await, Proposed::Applied(_))
    }

    /// Appends an entry that raises the version of the board's rules, if every voter supports a newer one.
    pub(super) async fn raise_rules(&self) {
        if let Some(rules) = self.replica.read(|board| board.raisable_rules()) {
            let _ = timeout(TICK.duration(), self.append(rules, None)).await;
        }
    }

    async fn append(&self, rules: u32, batch: Option<(&str, CheckedBatch<'_>)>) -> Proposed {
        let Some(clock) = (*self.clock.borrow()).filter(|_| self.leads_a_majority()) else { return Proposed::Declined };
        let (text, checked) = batch.unzip();
        let entry = Arc::new(Entry { rules, time: clock.now(), wall: wall_clock(), batch: text.map(Into::into) });
        let (responder, response) = ProgressResponder::complete_only();
        // A stamp means nothing in another term, whose clock may have started lower.
        if self.raft.write(BoardEntry(entry.clone())).with_leader(clock.term).responder(responder).await.is_err() {
            return Proposed::Unknown;
        }
        // Raft goes first, so that the signature is checked while the disks are busy.
        tokio::task::yield_now().await;
        let is_small = text.is_some_and(|text| text.len() <= LARGE_BATCH_BYTES);
        let verified = checked.filter(|_| is_small).and_then(|checked| checked.verify().ok());
        let _offer = verified.map(|batch| self.replica.verified.offer(entry, batch));
        response.await.ok().and_then(|written| written.ok()?.data).map_or(Proposed::Unknown, Proposed::Applied)
    }

    /// Confirms leadership with a majority, and logs any expiry that is due before anyone is told of it.
    pub async fn barrier(&self) -> Result<Barrier> {
        let read = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(|_| no_quorum())?;
        let time =
            self.clock.borrow().filter(|clock| clock.term == *read.committed_leader_id()).ok_or_else(no_quorum)?.now();
        if self.replica.read(|board| board.next_deadline()).is_some_and(|deadline| deadline <= time)
            && !self.append_tick().await
        {
            return Err(no_quorum());
        }
        Ok(Barrier { index: self.replica.position().index(), time })
    }

    pub(super) async fn lead_when_elected(self: Arc<Self>) {
        let mut server = self.raft.server_metrics();
        while let Ok(elected) = server.wait_until(|server| server.state == ServerState::Leader).await {
            info!(space_id = %self.transport.members.space, term = elected.vote.leader_id.term, "leading");
            let deposed = server.wait_until(|now| now.state != ServerState::Leader || now.vote != elected.vote);
            let raft_is_gone = tokio::select! {
                () = self.lead(elected.vote.leader_id.to_committed()) => false,
                deposed = deposed => deposed.is_err(),
            };
            self.clock.send_replace(None);
            // Raft has shut down. Its metrics still say Leader, so the loop would spin.
            if raft_is_gone {
                break;
            }
        }
    }

    async fn lead(&self, term: CommittedLeaderIdOf<Types>) {
        while self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_err() {
            sleep(RETRY).await;
        }
        let clock = Clock { term, base: self.replica.read(|board| board.now()), origin: Instant::now() };
        self.clock.send_replace(Some(clock));
        tokio::join!(self.tick(clock), self.manage_voters());
    }

    /// A space with no lease and no waiter writes nothing, until an item is to wake.
    async fn tick(&self, clock: Clock) {
        // The shortest TTL, so that a lease granted during a nap is seen before it is due.
        const NAP: Duration = Duration::from_millis(100);
        let mut applied = self.replica.watch_applied();
        loop {
            applied.mark_unchanged();
            let (due, wake) = self.replica.read(|board| {
                (board.next_deadline().map(|deadline| deadline.min(board.now() + TICK)), board.next_wake())
            });
            let until_wake = wake.map(|time| time.since(wall_clock()));
            match if until_wake == Some(Span(0)) { Some(clock.now()) } else { due } {
                // The wall clock may be set meanwhile.
                None if let Some(left) = until_wake => {
                    drop(timeout(left.min(TICK).duration(), applied.changed()).await)
                }
                None => drop(applied.changed().await),
                Some(due) if due > clock.now() => sleep(due.since(clock.now()).duration().min(NAP)).await,
                Some(due) => {
                    // A tick that is due though no time has passed is for waiters that the last entry left untried.
                    let is_heavy = due <= self.replica.read(|board| board.now());
                    let _turn = if is_heavy {
                        Some(self.members_lane.enter(self.transport.members.net.id()).await)
                    } else {
                        None
                    };
                    if timeout(TICK.duration(), self.append_tick()).await != Ok(true) {
                        sleep(NAP).await;
                    }
                }
            }
        }
    }
}
