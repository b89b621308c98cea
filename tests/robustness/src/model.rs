//! One key's lease as if calls took turns, for Porcupine to find such an order in a history.
//!
//! A lease may expire at any time after its holder's deadline, so it does just when an answer needs that.

use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use crate::history::{Ask, Call, Micros, Outcome};

const SEARCH_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Key {
    lease: Option<Lease>,
    last_fence: u64,
    /// The latest expiry so far. No call that was answered earlier can come next.
    not_before: Micros,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Lease {
    holder: String,
    /// Unknown if its holder never heard of the grant, until a refusal names it.
    fence: Option<u64>,
    deadline: Micros,
}

/// A call whose outcome is unknown never ends, so it may take effect at any time, or last, which is as good as never.
pub fn linearize(calls: &[&Call]) -> CheckResult {
    let may_matter = |call: &&&Call| {
        !matches!((call.ask, &call.outcome), (_, Outcome::Refused) | (Ask::Check(_) | Ask::Renew(_), Outcome::Unknown))
    };
    let operation = |call: &&Call| {
        let answered = if call.outcome == Outcome::Unknown { Micros::MAX / 2 } else { call.answered };
        let op = Call { answered, ..Call::clone(call) };
        Operation::<Key> { client_id: None, call_time: op.sent, return_time: answered, op, metadata: None }
    };
    check_operations_timeout(&calls.iter().filter(may_matter).map(operation).collect::<Vec<_>>(), SEARCH_LIMIT)
}

impl Model for Key {
    type State = Self;
    type Op = Call;
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(before: &Self, call: &Call) -> (bool, Self) {
        let mut after = before.clone();
        (after.explains(call) && call.answered >= after.not_before, after)
    }
}

impl Key {
    fn explains(&mut self, call: &Call) -> bool {
        let (Ask::Steal(named) | Ask::Renew(named) | Ask::Release(named) | Ask::Check(named)) = call.ask else {
            return self.explains_claim(call);
        };
        let Some(lease) = self.lease.as_mut().filter(|lease| lease.fence == Some(named)) else {
            return matches!(call.outcome, Outcome::Stale | Outcome::Unknown);
        };
        match (call.ask, &call.outcome) {
            (_, Outcome::Stale) => self.expire(),
            (Ask::Steal(_), _) => return self.grant(call),
            (Ask::Renew(_), _) => lease.deadline = call.deadline(),
            (Ask::Release(_), _) => self.lease = None,
            _ => {}
        }
        true
    }

    fn explains_claim(&mut self, call: &Call) -> bool {
        let Outcome::Held(fence, holder) = &call.outcome else {
            self.expire();
            return self.grant(call);
        };
        let Some(lease) = self.lease.as_mut().filter(|lease| lease.holder == *holder) else { return false };
        let fits = lease.fence.map_or(*fence > self.last_fence, |known| known == *fence);
        (lease.fence, self.last_fence) = (Some(*fence), *fence);
        fits
    }

    fn expire(&mut self) {
        self.not_before = self.not_before.max(self.lease.take().map_or(0, |lease| lease.deadline));
    }

    fn grant(&mut self, call: &Call) -> bool {
        self.lease = Some(Lease { holder: call.agent.clone(), fence: call.granted(), deadline: call.deadline() });
        match call.granted() {
            Some(fence) => std::mem::replace(&mut self.last_fence, fence) < fence,
            None => call.outcome == Outcome::Unknown,
        }
    }
}
