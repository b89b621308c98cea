//! Tells the board of this node's workers that have died, since they can't.

use std::sync::Arc;
use std::time::Duration;

use harness_config::Processes;
use harness_proto::Result;
use harness_proto::board::worker::{ReportWorker, StopReason, Worker, WorkerState, WorkerStatus};

use super::Space;
use crate::space::Caller;

const LOOK_EVERY: Duration = Duration::from_secs(2);

impl Space {
    pub(super) async fn watch_workers(self: Arc<Self>) {
        let is_ours = |worker: &&Worker| worker.node_id == self.net.id() && worker.status.state != WorkerState::Stopped;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for worker in self.replica.read(|board| board.workers().filter(is_ours).cloned().collect::<Vec<_>>()) {
                if worker.process.is_some_and(|process| Processes::default().find(process).is_none()) {
                    // With no quorum, the next look tries again.
                    let _ = self.report_death(worker).await;
                }
            }
        }
    }

    async fn report_death(&self, Worker { id, agent, process, status, .. }: Worker) -> Result<()> {
        let status = WorkerStatus {
            state: WorkerState::Stopped,
            reason: Some(StopReason::Died),
            message: Some("its process ended without a word".parse()?),
            hint: Some("Start it again. It then saves the work of its attempts.".parse()?),
            resumes_at: None,
            ..status
        };
        let caller = Caller { agent, ..Caller::daemon(LOOK_EVERY)? };
        self.board.submit(&caller, ReportWorker { id, process, status }).await.map(drop)
    }
}
