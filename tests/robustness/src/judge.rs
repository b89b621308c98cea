//! The checks on the calls of a history.

use std::collections::BTreeMap;

use porcupine_rs::CheckResult;

use crate::history::{Ask, Call, Micros, Outcome};
use crate::model::linearize;

pub struct Violation {
    pub kind: Kind,
    pub key: Option<usize>,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    NotLinearizable,
    /// The search ran out of time, which is no pass.
    Undecided,
    TwoHolders,
    FenceDidNotRise,
    Lost,
    MailOutOfOrder,
    ReplicasDiffer,
    Surprise,
}

pub fn judge(calls: &[Call]) -> Vec<Violation> {
    let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
    calls.iter().for_each(|call| by_key.entry(call.key).or_default().push(call));
    let mut found = Vec::from_iter(fallen_fence(calls));
    for (key, calls) in by_key {
        let violation = |kind, detail| Violation { kind, key: Some(key), detail };
        found.extend(overlap(&calls).map(|detail| violation(Kind::TwoHolders, detail)));
        match linearize(&calls) {
            CheckResult::Ok => {}
            CheckResult::Illegal => found.push(violation(Kind::NotLinearizable, format!("key {key}"))),
            CheckResult::Unknown => found.push(violation(Kind::Undecided, format!("key {key}"))),
        }
    }
    found
}

/// Across all keys, no fence is granted twice, or after a higher one was reported.
fn fallen_fence(calls: &[Call]) -> Option<Violation> {
    let mut grants: Vec<_> = calls.iter().filter(|call| call.granted().is_some()).collect();
    grants.sort_by_key(|call| call.granted());
    let (mut previous, mut latest_sent) = (None::<&Call>, None::<&Call>);
    for call in grants {
        let same = previous.filter(|previous| previous.granted() == call.granted());
        if let Some(other) = same.or(latest_sent.filter(|lower| lower.sent > call.answered)) {
            return Some(Violation { kind: Kind::FenceDidNotRise, key: None, detail: format!("\n{call}\n{other}") });
        }
        (previous, latest_sent) = (Some(call), latest_sent.into_iter().chain([call]).max_by_key(|call| call.sent));
    }
    None
}

/// A holder works from when it hears of its grant until its own deadline, or until it or a thief asks to end it.
fn overlap(calls: &[&Call]) -> Option<String> {
    let period = |grant: &&Call| -> Option<(Micros, Micros, u64)> {
        let fence = grant.granted().filter(|fence| grant.outcome == Outcome::Ok(*fence))?;
        let renewals = calls.iter().filter(|call| call.ask == Ask::Renew(fence) && call.outcome == Outcome::Ok(fence));
        let deadline = renewals.chain([grant]).map(|call| call.deadline()).max();
        let ends = |call: &&&Call| {
            [Ask::Release(fence), Ask::Steal(fence)].contains(&call.ask) && call.outcome != Outcome::Refused
        };
        let end = calls.iter().filter(ends).map(|call| call.sent).chain(deadline).min()?;
        (grant.answered < end).then_some((grant.answered, end, fence))
    };
    let mut periods: Vec<_> = calls.iter().filter_map(period).collect();
    periods.sort_unstable();
    let [(_, end, first), (start, _, second)] = periods.array_windows().find(|[first, second]| second.0 < first.1)?;
    Some(format!("fence {second} was granted at {start}, and {first} was good until {end}"))
}

#[test]
fn the_judge_allows_what_may_happen_and_nothing_else() {
    use Ask::*;
    use Kind::*;
    use Outcome::*;

    // Each call is sent at so many milliseconds, takes one, and is about a lease of 100.
    let kinds = |calls: &[(Micros, &str, Ask, Outcome)]| {
        let call = |(at, agent, ask, outcome): &(Micros, &str, Ask, Outcome)| Call {
            key: 0,
            agent: agent.to_string(),
            sent: at * 1000,
            answered: at * 1000 + 1000,
            ttl: 100_000,
            ask: *ask,
            outcome: outcome.clone(),
        };
        judge(&calls.iter().map(call).collect::<Vec<_>>()).iter().map(|found| found.kind).collect::<Vec<_>>()
    };
    let (first, held) = (|| (0, "a", Claim, Ok(1)), || Held(1, "a".into()));
    assert_eq!(kinds(&[first(), (10, "b", Claim, held()), (100, "b", Claim, Ok(2)), (110, "a", Renew(1), Stale)]), []);
    assert_eq!(kinds(&[first(), (10, "b", Steal(1), Ok(2))]), []);
    assert_eq!(
        kinds(&[first(), (10, "a", Release(1), Unknown), (20, "b", Check(1), Ok(1)), (30, "b", Claim, Ok(2))]),
        []
    );
    assert_eq!(kinds(&[(0, "a", Claim, Unknown), (10, "b", Claim, held())]), []);
    assert_eq!(kinds(&[(0, "a", Claim, Unknown), (10, "b", Claim, Ok(1))]), []);

    assert_eq!(kinds(&[first(), (50, "b", Claim, Ok(2))]), [TwoHolders, NotLinearizable]);
    assert_eq!(kinds(&[first(), (90, "a", Renew(1), Ok(1)), (150, "b", Claim, Ok(2))]), [TwoHolders, NotLinearizable]);
    assert_eq!(kinds(&[first(), (10, "c", Claim, Unknown), (50, "b", Check(1), Stale)]), [NotLinearizable]);
    assert_eq!(kinds(&[first(), (10, "a", Release(1), Ok(1)), (20, "b", Check(1), Ok(1))]), [NotLinearizable]);
    assert_eq!(kinds(&[first(), (200, "b", Check(1), Stale), (210, "a", Renew(1), Ok(1))]), [NotLinearizable]);
    assert_eq!(kinds(&[(0, "a", Claim, Refused), (10, "b", Claim, held())]), [NotLinearizable]);
    assert_eq!(kinds(&[first(), (200, "b", Claim, Ok(1))]), [FenceDidNotRise, NotLinearizable]);
    assert_eq!(kinds(&[(0, "a", Claim, Ok(2)), (200, "b", Claim, Ok(1))]), [FenceDidNotRise, NotLinearizable]);
}
