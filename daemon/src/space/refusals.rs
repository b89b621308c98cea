//! What each of this node's attempts was last refused, so that one which ends for want of a file can wait for it.

use std::collections::BTreeMap;

use harness_proto::board::lease::{Hold, Refused};
use harness_proto::{Code, Error, Fence};
use parking_lot::Mutex;

/// Past this limit, those of the oldest leases are forgotten.
const MAX_KEPT: usize = 1024;

#[derive(Default)]
pub struct Refusals(Mutex<BTreeMap<Fence, Refused>>);

impl Refusals {
    /// Does nothing unless `refusal` names a lease that was in the way.
    pub fn note(&self, fence: Option<Fence>, hold: Hold, refusal: &Error) {
        let Some((fence, behind)) = fence.zip(refusal.details.fence).filter(|_| refusal.code == Code::Held) else {
            return;
        };
        let mut kept = self.0.lock();
        kept.insert(fence, Refused { hold, behind });
        if kept.len() > MAX_KEPT {
            kept.pop_first();
        }
    }

    pub fn of(&self, fence: Fence) -> Option<Box<Refused>> {
        self.0.lock().get(&fence).cloned().map(Box::new)
    }
}
