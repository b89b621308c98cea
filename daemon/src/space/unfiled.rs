//! The board's receipts that the ledger has yet to file, and the limit on how far it may fall behind.
//!
//! Their texts are in the store. Their summaries wait here, which saves the ledger from reading each text again.

use harness_proto::ledger::checkpoint::LogId;
use harness_proto::ledger::summary::Summary;
use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify};

/// Once the texts of those that wait add up to this, the ledger files them at once. If it is busy with the run before,
/// entries wait for it.
const FULL_BYTES: u64 = 1 << 20;
/// The ledger takes none while it fetches history. Past this they are dropped, and it reads their texts later.
const MAX_KEPT_BYTES: u64 = 4 * FULL_BYTES;

#[derive(Default)]
pub struct Unfiled {
    run: Mutex<Option<Run>>,
    wanted: Notify,
    filing: tokio::sync::Mutex<()>,
}

/// Consecutive leaves of one log.
pub struct Run {
    log: LogId,
    first: u64,
    summaries: Vec<Summary>,
    bytes: u64,
}

impl Unfiled {
    pub(super) fn push(&self, log: LogId, index: u64, summary: Summary) {
        let mut slot = self.run.lock();
        slot.take_if(|run| (run.log, run.end()) != (log, index) || run.bytes >= MAX_KEPT_BYTES);
        let run = slot.get_or_insert(Run { log, first: index, summaries: Vec::new(), bytes: 0 });
        run.bytes += summary.bytes;
        run.summaries.push(summary);
    }

    /// Holds entries back while the ledger is busy with one full run and the next is full too.
    pub(super) async fn apply_backpressure(&self) {
        if self.run.lock().as_ref().is_some_and(|run| run.bytes >= FULL_BYTES) {
            self.hurry();
            drop(self.filing.lock().await);
        }
    }

    /// Has the ledger file them now.
    pub fn hurry(&self) {
        self.wanted.notify_one();
    }

    pub async fn wanted(&self) {
        self.wanted.notified().await;
    }

    pub fn take(&self) -> Option<Run> {
        self.run.lock().take()
    }

    /// The ledger holds this while it commits receipts of the board's.
    pub async fn begin_filing(&self) -> MutexGuard<'_, ()> {
        self.filing.lock().await
    }
}

impl Run {
    pub fn has(&self, log: LogId, index: u64) -> bool {
        self.log == log && (self.first..self.end()).contains(&index)
    }

    /// Those from `index` on.
    pub fn starting_at(mut self, index: u64) -> Vec<Summary> {
        self.summaries.drain(..index.saturating_sub(self.first) as usize);
        self.summaries
    }

    fn end(&self) -> u64 {
        self.first + self.summaries.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use harness_proto::NodeId;
    use harness_proto::ledger::ReceiptKind;
    use harness_proto::ledger::receipt::Receipt;

    use super::*;

    const LOG: LogId = LogId::Board(uuid::Uuid::nil());
    /// Limits in receipts.
    const FULL: usize = 8;
    const MAX_KEPT: usize = FULL * (MAX_KEPT_BYTES / FULL_BYTES) as usize;

    fn push(unfiled: &Unfiled, indexes: std::ops::Range<usize>) {
        let node = (NodeId([1; 32]), "a".parse().unwrap());
        let receipt = Receipt::new(ReceiptKind::Run, Default::default(), node, Default::default());
        let summary = || Summary { bytes: FULL_BYTES / FULL as u64, ..Summary::new("", receipt.clone().into()) };
        indexes.for_each(|index| unfiled.push(LOG, index as u64, summary()));
    }

    #[tokio::test]
    async fn entries_wait_only_while_the_ledger_is_filing_and_a_full_run_behind() {
        let unfiled = Unfiled::default();
        let is_held_back = || unfiled.apply_backpressure().now_or_never().is_none();
        let filing = unfiled.begin_filing().await;
        push(&unfiled, 0..FULL - 1);
        assert!(!is_held_back() && unfiled.wanted().now_or_never().is_none());
        push(&unfiled, FULL - 1..FULL);
        assert!(is_held_back() && unfiled.wanted().now_or_never().is_some());
        drop(filing);
        assert!(!is_held_back());
    }

    #[test]
    fn a_run_starts_afresh_after_a_gap_and_at_its_limit() {
        let unfiled = Unfiled::default();
        push(&unfiled, 0..2);
        push(&unfiled, 5..8);
        let run = unfiled.take().unwrap();
        assert_eq!([1, 4, 5, 7, 8].map(|index| run.has(LOG, index)), [false, false, true, true, false]);
        assert_eq!(run.starting_at(6).len(), 2);
        push(&unfiled, 0..MAX_KEPT + 1);
        assert_eq!(unfiled.take().unwrap().first, MAX_KEPT as u64);
    }
}
