//! Ending the tickets and grants of tokens that are gone.
//!
//! Only this node knows its tokens, and a revocation needs no quorum. So the board is brought into line afterwards.

use std::sync::Arc;
use std::time::Duration;

use harness_proto::Result;
use harness_proto::policy::token::EndTokens;
use tokio::time::{Instant, sleep, timeout};

use super::Space;
use crate::runtime::wall_clock;
use crate::space::Caller;

const TIME_LIMIT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(200);
/// For a ticket or a grant whose caller had given up, and that entered the log after its token was revoked.
const SWEEP_EVERY: Duration = Duration::from_secs(60);

impl Space {
    /// Returns once the board has no ticket or grant of a token that this node no longer has.
    pub async fn end_revoked(&self, deadline: Instant) -> Result<()> {
        self.board.catch_up(deadline).await?;
        let mut ids = self.replica.query(|board| board.tokens_in_use(self.net.id(), wall_clock()))?;
        for live in self.tokens.list(None) {
            ids.remove(&live.id);
        }
        if !ids.is_empty() {
            let caller = Caller::daemon(deadline.saturating_duration_since(Instant::now()))?;
            self.board.submit(&caller, EndTokens { ids }).await?;
        }
        Ok(())
    }

    /// Starts with a sweep, since a restore revokes every token, and a crash may have cut a revocation short.
    pub(super) async fn keep_ending_revoked(self: Arc<Self>) {
        let mut revocations = self.tokens.watch_revocations();
        loop {
            let is_led = self.board.group().is_ok_and(|group| group.is_led());
            if is_led && self.end_revoked(Instant::now() + TIME_LIMIT).await.is_ok() {
                let _ = timeout(SWEEP_EVERY, revocations.changed()).await;
            } else {
                sleep(RETRY).await;
            }
        }
    }
}
