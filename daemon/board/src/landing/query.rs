//! Reading a queue for its lander, and the board for a report.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use harness_proto::api::{
    BoardReport, FinishedItem, GetReport, ListQueue, MAX_PAGE, Queue, QueuedItem, Stuck, StuckItem, Window,
};
use harness_proto::board::event::Event;
use harness_proto::board::landing::MAX_BATCH_ITEMS;
use harness_proto::board::work::{ItemState, Priority};
use harness_proto::board::worker::WorkerState;
use harness_proto::{EventKind, NodeId, RepoId, Result};

use super::landed;
use crate::items::{ItemRecord, Status, attempts_at};
use crate::table::Tables;
use crate::{Board, Reader, Shared};

/// How many landings one report may look at.
const MAX_EXAMINED: usize = 20_000;

impl<T: Tables> Board<T> {
    pub fn list_queue(&self, node: NodeId, ListQueue { queue, clone }: &ListQueue) -> Queue {
        let state = self.queues.get(queue);
        let presence = self.roster.member(node).map(|member| &member.presence);
        let can_land = |item: &ItemRecord| {
            let change = item.change.as_deref().filter(|change| change.work.queue.repo == queue.repo)?;
            let has_work = change.work.only_in.map_or(change.work.queue == *queue, |only| only == *clone);
            let is_able =
                presence?.lacks(&item.needs).is_none() && (!state.is_red() || item.priority == Priority::URGENT);
            (has_work && is_able).then(|| QueuedItem {
                item: self.view_item(item),
                change: change.clone(),
                checks: item.checks.clone(),
            })
        };
        let queued = self.items.notable().filter(|item| item.state() == ItemState::Landing);
        Queue { items: queued.filter_map(can_land).take(MAX_BATCH_ITEMS).collect(), state }
    }

    fn report_open_items(&self, repo: Option<&RepoId>, window: Window) -> BoardReport {
        let is_here = |theirs: Option<&RepoId>| repo.is_none() || theirs.is_none() || theirs == repo;
        let mut report = BoardReport {
            queues: self.queues.0.values().filter(|state| is_here(Some(&state.queue.repo))).cloned().collect(),
            workers: self.workers().filter(|worker| is_here(worker.status.intake.repo.as_ref())).cloned().collect(),
            paused: self.meta.paused.clone(),
            running: self
                .leases
                .iter()
                .filter(|lease| lease.item.is_some() && is_here(lease.hold.repo.as_ref()))
                .count(),
            ready: self.items.ready.count(|(theirs, ..)| is_here(theirs.as_ref())),
            ..BoardReport::default()
        };
        let notable = || self.items.notable().filter(|item| is_here(item.repo.as_ref()));
        let queued = || notable().filter(|item| item.status.is_queued());
        let stuck = || notable().filter_map(|item| Some((item, why_stuck(item)?)));
        let describe = |(item, why): (&ItemRecord, Stuck)| StuckItem {
            item: self.view_item(item),
            change: item.change.as_deref().cloned(),
            why,
            note: None,
        };
        report.landing = queued().count();
        report.queued = window.cut(queued()).map(|item| self.view_item(item)).collect();
        report.stuck_total = stuck().count();
        // An import may park hundreds, which must not bury a question or a review.
        let is_parked = |(_, why): &(&ItemRecord, Stuck)| *why == Stuck::Parked;
        let ordered = stuck().filter(|found| !is_parked(found)).chain(stuck().filter(is_parked));
        report.stuck = window.cut(ordered).map(describe).collect();
        report
    }
}

impl<S: Shared> Reader<S> {
    pub fn report(&self, ask: &GetReport) -> Result<BoardReport> {
        let GetReport { repo, since, window } = ask;
        let mut report =
            self.tables.with_board(|board| board.report_open_items(repo.as_ref(), window.unwrap_or_default()));
        report.workers.retain(|worker| worker.status.state != WorkerState::Stopped || worker.updated_at >= *since);
        self.report_costs(ask, &mut report)?;
        for stuck in report.stuck.iter_mut().filter(|stuck| matches!(stuck.why, Stuck::Parked | Stuck::Question)) {
            let last = self.tables.get(&attempts_at(&stuck.item.id).number(stuck.item.attempts.into()))?;
            stuck.note = last.and_then(|attempt| attempt.note);
        }
        if let Some(window) = window {
            return self.report_finished(ask, *window, &mut report).map(|()| report);
        }
        report.truncated |= report.stuck_total > report.stuck.len();
        let mut examined = 0;
        self.tables.walk(landed().all().descending(), |landed| {
            examined += 1;
            let is_full = report.landed.len() == MAX_PAGE || examined > MAX_EXAMINED;
            if landed.at < *since || is_full {
                report.truncated |= landed.at >= *since;
                return Ok(ControlFlow::Break(()));
            }
            report.landed.extend(repo.as_ref().is_none_or(|repo| *repo == landed.queue.repo).then_some(landed));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(report)
    }

    fn report_finished(&self, ask: &GetReport, window: Window, report: &mut BoardReport) -> Result<()> {
        let mut seen = BTreeSet::new();
        let mut done = Vec::new();
        // An item's latest such event says whether it is still done.
        report.truncated |= self.walk_events_since(ask.since, |event| {
            if matches!(event.kind, EventKind::Done | EventKind::Reopened)
                && let Some(id) = event.subject.item.clone()
                && seen.insert(id.clone())
                && event.kind == EventKind::Done
                && ask.repo.as_ref().zip(event.subject.repo.as_ref()).is_none_or(|(asked, its)| asked == its)
            {
                done.push((id, event));
            }
        })?;
        report.finished_total = done.len();
        for (id, Event { at, subject, .. }) in window.cut(done) {
            report.finished.push(FinishedItem {
                item: self.with_item(&id, Board::view_item)?,
                at,
                by: subject.holder.or(subject.by),
                note: subject.reason,
                landed: subject.landed,
                evidence: subject.evidence,
            });
        }
        Ok(())
    }
}

fn why_stuck(item: &ItemRecord) -> Option<Stuck> {
    let is_unpushed = || item.change.as_ref().is_some_and(|change| change.work.only_in != change.work.queue.clone);
    match item.status {
        Status::Asking => Some(Stuck::Question),
        Status::Review => Some(Stuck::Review),
        Status::Parked => Some(Stuck::Parked),
        Status::Open if item.unapproved.is_some() => Some(Stuck::Unapproved),
        Status::Open if !item.is_blocked() && item.clones.len() > 1 => Some(Stuck::Split),
        Status::Landing(_) if is_unpushed() => Some(Stuck::Unpushed),
        _ => None,
    }
}
