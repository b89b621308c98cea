//! Receipts for what policy denied, at a rate that a flood of refused requests can't abuse.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::receipt::Receipt;
use harness_proto::policy::Denial;
use tokio::task::JoinHandle;

use super::Ledger;
use crate::runtime::{RateLimiter, wall_clock};

const RECEIPT_EVERY: Duration = Duration::from_secs(6);
const RECEIPT_BURST: u32 = 20;

pub struct DenialBudget {
    limiter: RateLimiter,
    suppressed: AtomicU64,
}

impl Default for DenialBudget {
    fn default() -> Self {
        Self { limiter: RateLimiter::new(RECEIPT_EVERY, RECEIPT_BURST), suppressed: AtomicU64::new(0) }
    }
}

impl Ledger {
    /// Starts writing the receipt, unless the budget is spent. The next receipt then counts this denial.
    pub fn record_denial(self: &Arc<Self>, denial: Denial) -> Option<JoinHandle<()>> {
        let DenialBudget { limiter, suppressed } = &self.denials;
        if !limiter.try_acquire() {
            suppressed.fetch_add(1, Ordering::Relaxed);
            return None;
        }
        let me = self.members.me().ok()?;
        let agent = Some(denial.principal.clone()).filter(|name| name.ends_with(&format!("@{}", me.name)));
        let denial = Some(Denial { suppressed: suppressed.swap(0, Ordering::Relaxed), ..denial });
        let receipt = Receipt::new(ReceiptKind::Denial, self.space, (me.id, me.name), wall_clock());
        let ledger = self.clone();
        Some(tokio::spawn(async move {
            if let Err(error) = ledger.record(Receipt { agent, denial, ..receipt }, None).await {
                tracing::warn!(%error, "a denial left no receipt");
            }
        }))
    }
}
