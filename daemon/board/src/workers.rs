//! What each worker last said of itself, and the pause.

use std::collections::BTreeMap;

use harness_proto::board::event::Subject;
use harness_proto::board::worker::{Pause, ReportWorker, SetPause, Worker, WorkerState};
use harness_proto::{Agent, Error, EventKind, Name, NodeId, Result};

use crate::Board;
use crate::table::{Key, Lookup, Tables};

/// Past this, a node's stopped workers are forgotten, and then those that have been silent longest.
const MAX_PER_NODE: usize = 64;
const MAX_TEXT_BYTES: usize = 2048;

#[derive(Default)]
pub(crate) struct Workers(BTreeMap<(NodeId, Name), Worker>);

fn workers() -> Key<Worker> {
    Key::table("worker")
}

fn key_of((node, id): &(NodeId, Name)) -> Key<Worker> {
    workers().raw(&node.0).text(id.as_str())
}

impl Workers {
    pub fn load(tables: &impl Lookup) -> Result<Self> {
        let all = tables.list(workers().all(), usize::MAX)?;
        Ok(Self(all.into_iter().map(|worker| ((worker.node_id, worker.id.clone()), worker)).collect()))
    }
}

impl<T: Tables> Board<T> {
    /// Those of the space's members.
    pub fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.workers.0.values().filter(|worker| self.roster.member(worker.node_id).is_some())
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.meta.paused.is_some()
    }

    pub(crate) fn report_worker(
        &mut self,
        agent: &Agent,
        ReportWorker { id, process, status }: ReportWorker,
    ) -> Result<()> {
        for text in status.message.iter().chain(&status.hint) {
            Error::at_most(MAX_TEXT_BYTES, text.as_str().len(), "bytes in a worker's message")?;
        }
        let key = (agent.node, id.clone());
        let earlier = self.workers.0.get(&key);
        // Its node may have seen its process end before its own last word was applied.
        if earlier.is_some_and(|earlier| earlier.status.state == WorkerState::Stopped) {
            return Ok(());
        }
        let worker = Worker {
            id,
            agent: agent.name.clone(),
            node: self.roster.name_of(agent.node).parse()?,
            node_id: agent.node,
            process,
            started_at: earlier.map_or(self.meta.wall, |earlier| earlier.started_at),
            updated_at: self.meta.wall,
            status,
        };
        if earlier.is_none() {
            self.make_room_for(&worker);
        }
        if worker.status.state == WorkerState::Stopped {
            let subject = Subject {
                holder: Some(self.address_of(agent)),
                node: Some(worker.node.clone()),
                repo: worker.status.intake.repo.clone(),
                reason: worker.status.message.clone(),
                stop: worker.status.reason,
                ..Subject::default()
            };
            self.emit(EventKind::WorkerStopped, subject)?;
        }
        self.tables.put(key_of(&key), &worker)?;
        self.workers.0.insert(key, worker);
        Ok(())
    }

    /// A worker that is started again takes the place of the one that had stopped, which then no longer needs a person.
    fn make_room_for(&mut self, new: &Worker) {
        let is_stopped = |worker: &Worker| worker.status.state == WorkerState::Stopped;
        let job = |worker: &Worker| {
            (
                worker.agent.clone(),
                worker.status.host.clone(),
                worker.status.intake.label.clone(),
                worker.status.intake.jobs == 0,
            )
        };
        let mut others: Vec<_> = self.workers.0.values().filter(|worker| worker.node_id == new.node_id).collect();
        others.sort_by_key(|worker| std::cmp::Reverse((!is_stopped(worker), worker.updated_at)));
        let gone = others
            .into_iter()
            .enumerate()
            .filter(|(place, worker)| *place + 1 >= MAX_PER_NODE || (is_stopped(worker) && job(worker) == job(new)));
        for key in gone.map(|(_, worker)| (worker.node_id, worker.id.clone())).collect::<Vec<_>>() {
            self.tables.delete(key_of(&key));
            self.workers.0.remove(&key);
        }
    }

    pub(crate) fn set_pause(&mut self, agent: &Agent, SetPause { paused, note }: SetPause) -> Result<()> {
        Error::at_most(MAX_TEXT_BYTES, note.as_ref().map_or(0, |note| note.as_str().len()), "bytes in the note")?;
        let by = self.address_of(agent);
        self.meta.paused = paused.then(|| Pause { by: by.clone(), at: self.meta.wall, note: note.clone() });
        self.meta.resumes += u64::from(!paused);
        self.items.ready.announce_all();
        self.announce_work();
        let kind = if paused { EventKind::Paused } else { EventKind::Unpaused };
        self.emit(kind, Subject { by: Some(by), reason: note, ..Subject::default() })
    }
}
