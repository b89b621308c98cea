//! What the clients asked and were told. Times are microseconds on the clients' monotonic clock.

use std::fmt;

pub type Micros = i64;

#[derive(Default)]
pub struct History {
    pub calls: Vec<Call>,
    pub acknowledged: Vec<Stored>,
    /// Answers that no call should get.
    pub surprises: Vec<String>,
    /// The faults, and their healing.
    pub notes: Vec<(Micros, String)>,
}

/// A call about one key, from its first sending to its last answer.
#[derive(Clone, Debug)]
pub struct Call {
    pub key: usize,
    /// `agent@node`.
    pub agent: String,
    pub sent: Micros,
    pub answered: Micros,
    /// Of the lease that it would grant or renew.
    pub ttl: Micros,
    pub ask: Ask,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ask {
    Claim,
    Steal(u64),
    Renew(u64),
    Release(u64),
    Check(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The caller's lease, or for a check anyone's, has this fence.
    Ok(u64),
    /// A repeated request had been granted this fence, and has lost it since.
    Lapsed(u64),
    Held(u64, String),
    Stale,
    /// The caller was told that nothing changed.
    Refused,
    Unknown,
}

/// What must never be lost once it is acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stored {
    Item(String),
    Receipt(String),
    /// A sender's letters to a node are numbered upwards.
    Mail {
        to: String,
        from: String,
        number: u64,
    },
}

impl Call {
    pub fn granted(&self) -> Option<u64> {
        match (self.ask, &self.outcome) {
            (Ask::Claim | Ask::Steal(_), Outcome::Ok(fence) | Outcome::Lapsed(fence)) => Some(*fence),
            _ => None,
        }
    }

    /// Until when its lease is sure. Space time is in whole milliseconds, so a holder allows for rounding.
    pub fn deadline(&self) -> Micros {
        self.sent + self.ttl - 2000
    }
}

impl History {
    /// The faults and the calls, or those about one key, in order of time.
    pub fn timeline(&self, key: Option<usize>) -> String {
        let calls = self.calls.iter().filter(|call| key.is_none_or(|key| key == call.key));
        let mut lines: Vec<_> = calls.map(|call| (call.sent, call.to_string())).collect();
        let end = lines.iter().map(|(sent, _)| *sent).max().unwrap_or(0);
        let notes = self.notes.iter().filter(|(at, _)| key.is_none() || *at <= end);
        lines.extend(notes.map(|(at, note)| (*at, format!("{at:>10} {note}"))));
        lines.sort();
        lines.into_iter().map(|(_, line)| line + "\n").collect()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, agent, sent, answered, ttl, ask, outcome } = self;
        write!(f, "{sent:>10} to {answered:>10}  key {key}  {agent}  {ask:?} for {ttl}: {outcome:?}")
    }
}
