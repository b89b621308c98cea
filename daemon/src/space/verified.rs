//! The batches that a leader has verified while their entries were being synced, so that applying them needn't.

use std::sync::Arc;

use harness_board::VerifiedBatch;
use harness_proto::board::command::Entry;
use parking_lot::Mutex;

/// A batch is found by its entry's address, so it can't be taken for that of any other.
#[derive(Default)]
pub struct VerifiedAhead(Mutex<Vec<(Arc<Entry>, VerifiedBatch)>>);

/// Keeps a batch until its proposer stops waiting.
pub struct Offer<'a>(&'a VerifiedAhead, Arc<Entry>);

impl VerifiedAhead {
    pub fn offer(&self, entry: Arc<Entry>, batch: VerifiedBatch) -> Offer<'_> {
        self.0.lock().push((entry.clone(), batch));
        Offer(self, entry)
    }

    pub fn take(&self, entry: &Arc<Entry>) -> Option<VerifiedBatch> {
        self.0.lock().extract_if(.., |(offered, _)| Arc::ptr_eq(offered, entry)).next().map(|(_, batch)| batch)
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        self.0.take(&self.1);
    }
}
