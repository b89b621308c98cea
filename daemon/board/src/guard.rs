//! Checks changes to files against the leases, and remembers the leases that each agent has lost.

use harness_proto::board::guard::{AcknowledgeLoss, GuardPoint, Inspect, Loss};
use harness_proto::board::lease::Hold;
use harness_proto::{Agent, Code, Error, EventKind, Fence, RepoPath, Result, Scope, Span, Timestamp};

use crate::Board;
use crate::hold_index::HoldSet;
use crate::leases::{Ending, LeaseRecord};
use crate::table::{Key, Tables};

const LOSSES_KEPT: usize = 4;
/// How long a lost lease keeps its agent from editing those files unawares.
const LOSS_MATTERS_FOR: Span = Span::days(1);
const PATHS_NAMED: usize = 10;

/// What the asking node knows that the board doesn't.
pub struct Inspector<'a> {
    pub agent: &'a Agent,
    pub wall: Timestamp,
    /// The replica may be out of date, so estimates of expiry stand in for the log.
    pub stale: bool,
    /// Whether this lease's holder is likely to have changed this file itself.
    pub has_written: &'a dyn Fn(Fence, &RepoPath) -> bool,
}

fn losses(agent: &Agent) -> Key<Vec<Loss>> {
    Key::table("lost").raw(&agent.node.0).text(agent.name.as_str())
}

impl<T: Tables> Board<T> {
    /// Refuses changes that the agent may not make. Returns each path that a lease of its own covers.
    pub fn inspect(&self, ask: &Inspect, inspector: &Inspector) -> Result<Vec<(Fence, RepoPath)>> {
        let is_live = |lease: &&LeaseRecord| !inspector.stale || inspector.wall < self.expiry_of(lease);
        let fenced =
            |fence| self.leases.get(fence).filter(is_live).filter(|lease| lease.confirmed).ok_or(Error::stale(fence));
        let fenced = ask.fence.map(fenced).transpose()?;
        let is_own = |lease: &LeaseRecord| match (&ask.landing, fenced) {
            (GuardPoint::Receive { .. }, Some(fenced)) => lease.holder == fenced.holder,
            (GuardPoint::Receive { pusher }, None) => {
                pusher.as_ref().is_some_and(|to| self.is_recipient(&lease.holder, to))
            }
            _ => lease.holder == *inspector.agent,
        };
        let is_neighbours_work = |lease: &LeaseRecord, path| {
            matches!(ask.landing, GuardPoint::Done { worktree } if lease.writes_in() == Some((inspector.agent.node, worktree)))
                && (inspector.has_written)(lease.fence, path)
        };

        let mut covered = Vec::new();
        let mut uncovered = Vec::new();
        let mut held = Vec::new();
        for path in &ask.paths {
            let file =
                Hold { repo: ask.repo.clone(), paths: [Scope::File { file: path.clone() }].into(), ..Hold::default() };
            let hold_set = HoldSet::new(None, &file, false);
            let holders =
                self.leases.holds.conflicts(&hold_set, None).filter_map(|conflict| self.leases.get(conflict.with));
            let (own, others): (Vec<_>, Vec<_>) = holders.filter(is_live).partition(|lease| is_own(lease));
            held.extend(others.into_iter().find(|lease| !is_neighbours_work(lease, path)).map(|lease| (lease, path)));
            match own.iter().find(|lease| lease.confirmed && !lease.shared) {
                Some(lease) => covered.push((lease.fence, path.clone())),
                None => uncovered.push((path, hold_set)),
            }
        }
        // A fence says exactly which lease the work is under, whatever others the agent has lost.
        if fenced.is_none() && matches!(ask.landing, GuardPoint::Edit | GuardPoint::Commit) && !uncovered.is_empty() {
            let is_working = || self.leases.of(inspector.agent).filter(is_live).any(|lease| lease.item.is_some());
            let concerns = |loss: &&Loss| {
                let lost = HoldSet::new(None, &loss.hold, false);
                uncovered.iter().any(|(_, hold_set)| lost.lacks(hold_set).is_none())
                    || (loss.item.is_some()
                        && (loss.hold.repo.is_none() || loss.hold.repo == ask.repo)
                        && !is_working())
            };
            let lapsed = self.leases.of(inspector.agent).filter(|lease| !is_live(lease));
            let mut losses = self.losses_of(inspector.agent, inspector.wall)?;
            losses.extend(lapsed.map(|lease| self.loss(lease, &Ending::new(EventKind::Expired))));
            if let Some(loss) = losses.iter().find(concerns) {
                let lost = loss.error();
                let Some(taken) = self.held_files_error(&held) else { return Err(lost) };
                let both = lost.code.error(format!("{lost}; {taken}"), &lost.hint);
                return Err(both.with(|details| *details = lost.details.clone()));
            }
        }
        match (self.held_files_error(&held), uncovered.first()) {
            (Some(refusal), _) => Err(refusal),
            (None, Some((path, _))) if ask.strict && ask.landing == GuardPoint::Edit => Err(Code::NotCovered.error(
                format!("this project is strict, and {} holds no lease on {path}", self.address_of(inspector.agent)),
                "Take it first, with the files_lock tool or `harnessctl lock --path PATH`.",
            )),
            _ => Ok(covered),
        }
    }

    pub fn losses_of(&self, agent: &Agent, wall: Timestamp) -> Result<Vec<Loss>> {
        let mut kept = self.tables.get(&losses(agent))?.unwrap_or_default();
        kept.retain(|loss| wall.since(loss.at) < LOSS_MATTERS_FOR);
        Ok(kept)
    }

    pub(crate) fn record_loss(&mut self, lease: &LeaseRecord, ending: &Ending) -> Result<()> {
        use EventKind::{Cancelled, Expired, Stolen, Voided};
        if !matches!(ending.kind, Cancelled | Expired | Stolen | Voided) || ending.by.as_ref() == Some(&lease.holder) {
            return Ok(());
        }
        let mut kept = self.losses_of(&lease.holder, self.meta.wall)?;
        kept.truncate(LOSSES_KEPT - 1);
        kept.insert(0, self.loss(lease, ending));
        self.tables.put(losses(&lease.holder), &kept)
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
            let item = lease.item.as_ref().and_then(|id| self.items.open(id));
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
