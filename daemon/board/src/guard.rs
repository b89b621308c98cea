//! Checks changes to files against the leases, and remembers the leases that each agent has lost.

use std::cell::Cell;
use std::ops::Bound;

use harness_proto::board::guard::{AcknowledgeLoss, GuardPoint, Inspect, Loss};
use harness_proto::board::landing::QueueId;
use harness_proto::board::lease::{Hold, Process};
use harness_proto::{Agent, Code, Error, EventKind, Fence, NodeId, RepoPath, Result, Scope, Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::budget::{Budget, SEEK_STEPS, Terms};
use crate::holds::{HoldSet, Holders};
use crate::leases::{Ending, LeaseRecord};
use crate::table::{Bytes, Direction, Key, Lookup, Tables, prefixed};
use crate::{Board, Reader, Shared};

const LOSSES_KEPT: usize = 4;
/// How long a lost lease keeps its agent from editing those files unawares.
const LOSS_MATTERS_FOR: Span = Span::days(1);
const SWEEP_EVERY: Span = Span::seconds(3600);
const PATHS_NAMED: usize = 10;

/// What the asking node knows that the board doesn't.
pub struct Inspector<'a> {
    pub agent: &'a Agent,
    pub wall: Timestamp,
    /// The replica may be out of date, so estimates of expiry stand in for the log.
    pub stale: bool,
    /// Whether a lease of this node and process still keeps other agents out once its estimated expiry has passed.
    pub outlasts_expiry: &'a dyn Fn(NodeId, Option<Process>) -> bool,
    /// Whether this lease's holder is likely to have changed this file itself.
    pub has_written: &'a dyn Fn(Fence, &RepoPath) -> bool,
}

/// How far the search for losses that no longer matter has come.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LossSweep {
    ended: Timestamp,
    last_read: Option<Bytes>,
}

/// What has been found out so far about the files of one question.
#[derive(Default)]
struct Inspection {
    /// How many of the files have been looked at.
    done: usize,
    covered: Vec<(Fence, RepoPath)>,
    first_uncovered: Option<RepoPath>,
    held: Vec<(Fence, RepoPath)>,
    /// The agent's losses, newest first, each with whether it covered one of the files that the agent doesn't hold.
    losses: Vec<(Loss, HoldSet, bool)>,
}

fn losses(agent: &Agent) -> Key<Vec<Loss>> {
    Key::table("lost").raw(&agent.node.0).text(agent.name.as_str())
}

fn recent_losses(tables: &impl Lookup, agent: &Agent, wall: Timestamp) -> Result<Vec<Loss>> {
    let mut kept = tables.get(&losses(agent))?.unwrap_or_default();
    kept.retain(|loss| wall.since(loss.at) < LOSS_MATTERS_FOR);
    Ok(kept)
}

impl<S: Shared> Reader<S> {
    pub fn losses_of(&self, agent: &Agent, wall: Timestamp) -> Result<Vec<Loss>> {
        recent_losses(&self.tables, agent, wall)
    }

    /// Refuses changes that the agent may not make. Returns each path that a lease of its own covers.
    pub fn inspect(&self, ask: &Inspect, inspector: &Inspector) -> Result<Vec<(Fence, RepoPath)>> {
        let losses = self.losses_of(inspector.agent, inspector.wall)?;
        let mut found = self.tables.with_board(|board| board.begin_inspection(ask, inspector, losses));
        loop {
            if let Some(covered) = self.tables.with_board(|board| board.inspect(ask, inspector, &mut found))? {
                return Ok(covered);
            }
        }
    }
}

impl<T: Tables> Board<T> {
    /// `losses` are the agent's, as the tables have them.
    fn begin_inspection(&self, ask: &Inspect, inspector: &Inspector, mut losses: Vec<Loss>) -> Inspection {
        // A fence says exactly which lease the work is under, whatever others the agent has lost.
        if ask.fence.is_some() || !matches!(ask.landing, GuardPoint::Edit | GuardPoint::Commit) {
            return Inspection::default();
        }
        if inspector.stale {
            let lapsed = self.leases.of(inspector.agent).filter(|lease| !self.is_live(lease, inspector));
            let lapsed = lapsed.filter(|lease| inspector.wall.since(self.expiry_of(lease)) < LOSS_MATTERS_FOR);
            losses.extend(lapsed.map(|lease| self.loss(lease, &Ending::new(EventKind::Expired))));
        }
        let with_hold = |loss: Loss| {
            let lost = HoldSet::new(None, &loss.hold, false);
            (loss, lost, false)
        };
        Inspection { losses: losses.into_iter().map(with_hold).collect(), ..Inspection::default() }
    }

    /// Looks at as many more files as one budget allows, so that entries can be applied between calls.
    /// The answer comes after the last file.
    fn inspect(
        &self,
        ask: &Inspect,
        inspector: &Inspector,
        found: &mut Inspection,
    ) -> Result<Option<Vec<(Fence, RepoPath)>>> {
        let live = |fence| self.leases.get(fence).filter(|lease| self.is_live(lease, inspector));
        let fenced = |fence| live(fence).filter(|lease| lease.confirmed).ok_or(Error::stale(fence));
        let fenced = ask.fence.map(fenced).transpose()?;
        // The queue has settled whose files these are, and the fence shows that this is its lander.
        let is_landing = fenced.is_some_and(|lease| lease.hold.resources.iter().any(QueueId::is_turn));
        if is_landing && matches!(ask.landing, GuardPoint::Receive { .. }) {
            return Ok(Some(Vec::new()));
        }
        let is_own = |lease: &LeaseRecord| match (&ask.landing, fenced) {
            (GuardPoint::Receive { .. }, Some(fenced)) => lease.holder == fenced.holder,
            (GuardPoint::Receive { pusher }, None) => {
                pusher.as_ref().is_some_and(|to| self.is_recipient(&lease.holder, to))
            }
            _ => lease.holder == *inspector.agent,
        };
        let counts = |lease: &&LeaseRecord| {
            self.is_live(lease, inspector)
                || (!is_own(lease) && (inspector.outlasts_expiry)(lease.holder.node, lease.process))
        };
        let is_neighbours_work = |lease: &LeaseRecord, path| {
            matches!(ask.landing, GuardPoint::Done { worktree } if lease.writes_in() == Some((inspector.agent.node, worktree)))
                && (inspector.has_written)(lease.fence, path)
        };

        let budget = &mut Budget::new(Terms::Full);
        for path in &ask.paths[found.done..] {
            if budget.is_spent() {
                return Ok(None);
            }
            let file =
                Hold { repo: ask.repo.clone(), paths: [Scope::File { file: path.clone() }].into(), ..Hold::default() };
            let hold_set = HoldSet::new(None, &file, false);
            let (covering, read) = (Cell::new(None), Cell::new(0));
            let in_the_way = |holders: &Holders<Fence>| {
                let mut leases =
                    holders.keys().filter_map(|fence| self.leases.get(*fence)).filter(counts).inspect(|lease| {
                        read.update(|read| read + 1);
                        if is_own(lease) && lease.confirmed && !lease.shared {
                            covering.set(Some(lease.fence));
                        }
                    });
                leases.find(|lease| !is_own(lease) && !is_neighbours_work(lease, path)).map(|lease| lease.fence)
            };
            let conflict = self.leases.holds.conflict(&hold_set, budget, in_the_way).map_err(|_| budget.refusal())?;
            // A search that ran over has shown `in_the_way` holders that may not cover the file.
            budget.spend(0).map_err(|_| budget.refusal())?;
            budget.count(SEEK_STEPS * read.get());
            found.held.extend(conflict.map(|conflict| (conflict.with, path.clone())));
            found.done += 1;
            if let Some(fence) = covering.get() {
                found.covered.push((fence, path.clone()));
                continue;
            }
            found.first_uncovered.get_or_insert_with(|| path.clone());
            for (_, lost, covers_a_file) in &mut found.losses {
                *covers_a_file =
                    *covers_a_file || lost.lacks(&hold_set, budget).map_err(|_| budget.refusal())?.is_none();
            }
        }
        self.conclude(ask, inspector, found).map(|()| Some(std::mem::take(&mut found.covered)))
    }

    fn conclude(&self, ask: &Inspect, inspector: &Inspector, found: &Inspection) -> Result<()> {
        let held: Vec<_> =
            found.held.iter().filter_map(|(fence, path)| Some((self.leases.get(*fence)?, path))).collect();
        let is_working =
            || self.leases.of(inspector.agent).any(|lease| lease.item.is_some() && self.is_live(lease, inspector));
        let concerns = |(loss, _, covers_a_file): &&(Loss, _, bool)| {
            *covers_a_file
                || (loss.item.is_some() && (loss.hold.repo.is_none() || loss.hold.repo == ask.repo) && !is_working())
        };
        if let Some((loss, ..)) = found.first_uncovered.as_ref().and_then(|_| found.losses.iter().find(concerns)) {
            let lost = loss.error();
            let Some(taken) = self.held_files_error(&held) else { return Err(lost) };
            let both = lost.code.error(format!("{lost}; {taken}"), &lost.hint);
            return Err(both.with(|details| *details = lost.details.clone()));
        }
        match (self.held_files_error(&held), &found.first_uncovered) {
            (Some(refusal), _) => Err(refusal),
            (None, Some(path)) if ask.strict && ask.landing == GuardPoint::Edit => Err(Code::NotCovered.error(
                format!("this project is strict, and {} holds no lease on {path}", self.address_of(inspector.agent)),
                "Take it first, with the files_lock tool or `harnessctl lock --path PATH`.",
            )),
            _ => Ok(()),
        }
    }

    fn is_live(&self, lease: &LeaseRecord, inspector: &Inspector) -> bool {
        !inspector.stale || inspector.wall < self.expiry_of(lease)
    }

    pub(crate) fn record_loss(&mut self, lease: &LeaseRecord, ending: &Ending) -> Result<()> {
        use EventKind::{Cancelled, Expired, Stolen, Voided};
        if !matches!(ending.kind, Cancelled | Expired | Stolen | Voided) || ending.by.as_ref() == Some(&lease.holder) {
            return Ok(());
        }
        let mut kept = recent_losses(&self.tables, &lease.holder, self.meta.wall)?;
        kept.truncate(LOSSES_KEPT - 1);
        kept.insert(0, self.loss(lease, ending));
        self.tables.put(losses(&lease.holder), &kept)
    }

    /// Deletes the records of agents that never came back to learn of their losses, a few with each entry.
    pub(crate) fn forget_old_losses(&mut self) -> Result<()> {
        const STEP: usize = 64;
        let (wall, sweep) = (self.meta.wall, &mut self.meta.loss_sweep);
        if sweep.last_read.is_none() && wall.since(sweep.ended).max(sweep.ended.since(wall)) < SWEEP_EVERY {
            return Ok(());
        }
        let (first, end) = prefixed(Key::<()>::table("lost").into_bytes());
        let start = sweep.last_read.take().map_or(first, Bound::Excluded);
        let page = self.tables.scan_bytes((start, end), Direction::Ascending, STEP)?;
        *sweep = LossSweep { ended: wall, last_read: page.get(STEP - 1).map(|(key, _)| key.clone()) };
        for (key, record) in page {
            let kept: Vec<Loss> = serde_json::from_slice(&record).map_err(Error::storage)?;
            if kept.iter().all(|loss| wall.since(loss.at) >= LOSS_MATTERS_FOR) {
                self.tables.set_bytes(key, None);
            }
        }
        Ok(())
    }

    pub(crate) fn heed(&mut self, agent: &Agent, AcknowledgeLoss { fence }: AcknowledgeLoss) -> Result<()> {
        self.forget_losses(agent, |loss| fence.is_none_or(|fence| fence == loss.fence))
    }

    pub(crate) fn forget_losses(&mut self, agent: &Agent, which: impl Fn(&Loss) -> bool) -> Result<()> {
        let Some(mut kept) = self.tables.get(&losses(agent))? else { return Ok(()) };
        kept.retain(|loss| !which(loss));
        if kept.is_empty() {
            self.tables.delete(losses(agent));
            return Ok(());
        }
        self.tables.put(losses(agent), &kept)
    }

    fn loss(&self, lease: &LeaseRecord, ending: &Ending) -> Loss {
        Loss {
            fence: lease.fence,
            item: lease.item.clone(),
            hold: lease.hold.clone(),
            ended: ending.kind,
            by: ending.by.as_ref().map(|agent| self.address_of(agent)),
            reason: ending.note.clone(),
            at: self.meta.wall,
        }
    }

    fn held_files_error(&self, held: &[(&LeaseRecord, &RepoPath)]) -> Option<Error> {
        let (first, path) = held.first()?;
        let describe = |(lease, path): &(&LeaseRecord, _)| {
            let item = lease.item.as_ref().or(lease.queued.as_ref()).and_then(|id| self.items.open(id));
            let work = item.map(|item| format!(" for {} ({:.80})", item.id, item.title)).unwrap_or_default();
            format!("{path} is held by {}{work} under fence {}", self.address_of(&lease.holder), lease.fence)
        };
        let mut named: Vec<_> = held.iter().take(PATHS_NAMED).map(describe).collect();
        named.extend((held.len() > PATHS_NAMED).then(|| format!("and so are {} more", held.len() - PATHS_NAMED)));
        let hint = format!(
            "Leave it as it was, ask for it (mail_send, or `harnessctl send {} TEXT`), or wait for it \
             (files_lock with waitSeconds, or `harnessctl lock --path {} --wait 10m`).",
            self.address_of(&first.holder),
            shell_words::quote(path.as_str())
        );
        let paths = held.iter().take(PATHS_NAMED).map(|(_, path)| (*path).clone()).collect();
        Some(
            self.with_holder_details(first, Code::Held.error(named.join("; "), hint))
                .with(|details| details.paths = paths),
        )
    }
}
