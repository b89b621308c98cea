//! Deciding on product actions. The node records each decision, and carries out nothing.

use std::sync::Arc;

use harness_config::ruflo::Product;
use harness_proto::api::{AcceptedAction, SubmitAction};
use harness_proto::ledger::receipt::{ProductDecision, Receipt};
use harness_proto::policy::{self, Need};
use harness_proto::refusal::Reason;
use harness_proto::{Digest, Error, Name, RequestId, Result, SpaceId, Span, Timestamp};
use harness_ruflo::product::{Action, Authority, Observation, Verified, Verifier};
use harness_store::Store;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::quota::Quota;
use super::replay_cache::{Mark, ReplayCache};
use crate::access::{AccessRequest, Policy};
use crate::cluster::Space;
use crate::runtime::Tasks;
use crate::space::Caller;

const REFUSAL_RECEIPTS_PER_MINUTE: u32 = 60;
/// An envelope is fresh for minutes, but its idempotency key must outlast retries that are signed anew.
const REMEMBERED: Span = Span::days(7);

pub struct Actions {
    settings: Product,
    policy: Arc<Policy>,
    reserved: Arc<ReplayCache<Reservation>>,
    /// The quota of receipts for refusals, and how many refusals have gone without one since the last.
    refusals: Mutex<(Quota, u64)>,
}

#[derive(Serialize, Deserialize)]
struct Reservation {
    digest: Digest,
    /// The call that submitted the action. A retry of that call is not a replay.
    call: (SpaceId, Name, RequestId),
    at: Timestamp,
}

impl Actions {
    pub fn open(settings: Product, policy: Arc<Policy>, store: &Store, tasks: &Tasks) -> Arc<Self> {
        let reserved = ReplayCache::open(store, "ruflo-actions", tasks);
        Arc::new(Self { settings, policy, reserved, refusals: Mutex::default() })
    }

    /// `draft` is the start of the receipt, and its time is that of the decision.
    pub async fn decide(
        &self,
        space: &Space,
        caller: &Caller,
        call: SubmitAction,
        draft: Receipt,
    ) -> Result<AcceptedAction> {
        let Product { audience, tenant, keys, .. } = &self.settings;
        let mut decision = ProductDecision {
            envelope_digest: Digest::of(&call.signed),
            refusal: None,
            product_action: None,
            issuer: None,
            event_id: None,
            observation_digest: None,
            unrecorded: 0,
        };
        let judged = async {
            let verified = Verifier { audience: *audience, tenant, keys }.verify(&call.signed, draft.at)?;
            let envelope = &verified.envelope;
            decision.envelope_digest = verified.digest;
            decision.product_action = Some(envelope.action.to_string());
            (decision.issuer, decision.event_id) = (Some(envelope.issuer.to_string()), Some(envelope.event_id.clone()));
            if let Some(text) = &call.observation {
                let observation = Observation::parse(text)?.published_by(envelope, draft.at)?;
                decision.observation_digest = Some(observation.canonical_digest);
            }
            self.reserve(space, caller, &verified, draft.at).await.map(|at| (verified, at))
        };
        let (Verified { envelope, digest, .. }, at) = match judged.await {
            Ok(accepted) => accepted,
            Err(error) => return Err(self.refuse(space, error, decision, draft).await),
        };
        // A retry has the first try's time, so it makes the same receipt, or the one that a crash prevented.
        let receipt = space.ledger.record(Receipt { product: Some(decision), at, ..draft }, None).await?.id();
        Ok(AcceptedAction {
            action: envelope.action.to_string(),
            issuer: envelope.issuer.to_string(),
            replay_key: envelope.replay_key(),
            event_id: envelope.event_id,
            canonical_digest: digest,
            receipt,
        })
    }

    /// Both the configuration and the policy must allow it. The decision's own receipt records a refusal.
    fn policy_allows(&self, issuer: Authority, action: Action, space: &Space) -> Result<bool> {
        let request = AccessRequest::of_outsider(issuer.to_string(), Need::on(policy::Action::ProductAction, action));
        let is_listed = self.settings.allow.get(&issuer).is_some_and(|actions| actions.contains(&action));
        Ok(is_listed && self.policy.decide(Some(&space.name), &request).verdict.allowed)
    }

    /// Returns when the action was accepted.
    async fn reserve(&self, space: &Space, caller: &Caller, verified: &Verified, now: Timestamp) -> Result<Timestamp> {
        let capabilities = &self.settings.capabilities;
        let allowed =
            verified.authorize(|asked| self.policy_allows(asked.issuer, asked.action, space), capabilities, now)?;
        let call = (space.id, caller.agent.clone(), caller.request_id.clone());
        let mark = Mark::new(verified.envelope.issuer.as_str(), &allowed.replay_key);
        let reservation = Reservation { digest: allowed.digest, call: call.clone(), at: now };
        match self.reserved.reserve(mark, reservation, now + REMEMBERED).await? {
            None => Ok(now),
            Some(first) if first.digest == allowed.digest && first.call == call => Ok(first.at),
            Some(first) => Err(allowed.repeats(first.digest)),
        }
    }

    async fn refuse(&self, space: &Space, error: Error, decision: ProductDecision, draft: Receipt) -> Error {
        // A failure of ours decides nothing.
        let Some(reason) = Reason::of(&error) else { return error };
        let unrecorded = {
            let (quota, unrecorded) = &mut *self.refusals.lock();
            if !quota.take(REFUSAL_RECEIPTS_PER_MINUTE) {
                *unrecorded += 1;
                return error;
            }
            std::mem::take(unrecorded)
        };
        let product = Some(ProductDecision { refusal: Some(reason), unrecorded, ..decision });
        let receipt = space.ledger.record(Receipt { product, ..draft }, None).await;
        if receipt.is_err() {
            self.refusals.lock().1 += unrecorded + 1;
        }
        error.with(|details| details.receipt = receipt.ok().map(|signed| signed.id()))
    }
}
