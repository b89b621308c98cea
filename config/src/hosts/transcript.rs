//! What a host has printed so far: in plain words, and as its cost, its last message and any failure.

use std::time::{Duration, Instant, SystemTime};

use harness_proto::api::PriceList;
use harness_proto::board::work::TokenCounts;
use harness_proto::{Dollars, Span, Timestamp};

use super::unattended::{Failure, HostEvent, RetryWait, Trouble, Unattended, Usage};

/// A longer line holds a file or an image, which nothing here reads.
const MAX_LINE_BYTES: usize = 8 << 20;
const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// How long a host may wait for its provider before its item goes to somebody else. One that has begun has more to lose.
const PATIENCE: Duration = Duration::from_secs(20);
const PATIENCE_ONCE_BEGUN: Duration = Duration::from_secs(5 * 60);
/// A host may fetch a new key after the first refusal.
const REFUSALS_OF_A_KEY: u32 = 2;

pub struct Transcript {
    host: &'static Unattended,
    line: Vec<u8>,
    pub model: Option<String>,
    pub last_message: String,
    /// How much of that is kept.
    pub max_message_bytes: usize,
    is_speaking: bool,
    /// The model has answered at least once.
    pub has_begun: bool,
    /// One for each model.
    usage: Vec<Usage>,
    /// The latest request's, which may yet be replaced.
    latest: Option<(Option<String>, Usage)>,
    stall: Option<Stall>,
    limit_ends: Option<Timestamp>,
    failure: Option<Failure>,
}

/// The requests that have failed since the model last answered.
struct Stall {
    since: Instant,
    tries: u32,
    message: String,
    trouble: Trouble,
    /// It may be asleep for as long as the provider said, and only it knows how long that is.
    is_as_told: bool,
}

impl Transcript {
    pub fn new(host: &'static Unattended, model: Option<String>) -> Self {
        Self {
            host,
            line: Vec::new(),
            model,
            last_message: String::new(),
            max_message_bytes: MAX_MESSAGE_BYTES,
            is_speaking: false,
            has_begun: false,
            usage: Vec::new(),
            latest: None,
            stall: None,
            limit_ends: None,
            failure: None,
        }
    }

    pub fn prefers_sigint(&self) -> bool {
        self.host.prefers_sigint
    }

    /// Takes more of the host's standard output, or none at its end. Returns the same in plain words.
    pub fn read(&mut self, bytes: &[u8]) -> String {
        let mut words = String::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n').chain(bytes.is_empty().then_some(&b"\n"[..])) {
            self.line.extend(&piece[..piece.len().min(MAX_LINE_BYTES - self.line.len())]);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                match serde_json::from_slice(&line) {
                    Ok(value) => words.extend((self.host.read)(&value).into_iter().map(|event| self.take(event))),
                    Err(_) if line.len() == MAX_LINE_BYTES || line.trim_ascii().is_empty() => {}
                    Err(_) => words += &String::from_utf8_lossy(&line),
                }
            }
        }
        if bytes.is_empty() && std::mem::take(&mut self.is_speaking) {
            words.push('\n');
        }
        words
    }

    fn take(&mut self, event: HostEvent) -> String {
        if matches!(event, HostEvent::Said(_) | HostEvent::SaidMore(_) | HostEvent::Did(_) | HostEvent::Used { .. }) {
            self.has_begun = true;
            self.stall = None;
        }
        let line = match event {
            HostEvent::SaidMore(text) => {
                if !std::mem::replace(&mut self.is_speaking, true) {
                    self.last_message.clear();
                }
                let room = self.max_message_bytes - self.last_message.len();
                self.last_message += &text[..text.floor_char_boundary(room)];
                return text;
            }
            HostEvent::Said(text) => {
                self.last_message = text[..text.floor_char_boundary(self.max_message_bytes)].into();
                Some(text)
            }
            HostEvent::Did(what) => Some(format!("> {}", what.trim().lines().next().unwrap_or_default())),
            HostEvent::Retrying { failure, wait } => Some(self.note_retry(failure, wait)),
            HostEvent::Failed(failure) => Some(format!("error: {}", self.failure.insert(failure).message)),
            HostEvent::Model(model) => {
                self.model = Some(model);
                None
            }
            HostEvent::LimitEnds(time) => {
                self.limit_ends = Some(time);
                None
            }
            HostEvent::Used { id, usage } => {
                if let Some((_, earlier)) = self.latest.take().filter(|(last, _)| id.is_none() || *last != id) {
                    self.usage = vec![self.usage.drain(..).fold(earlier, sum)];
                }
                self.latest = Some((id, usage));
                None
            }
            HostEvent::Total(usage) => {
                self.usage = usage;
                self.latest = None;
                None
            }
        };
        let gap = if std::mem::take(&mut self.is_speaking) { "\n" } else { "" };
        line.map_or(gap.into(), |line| format!("{gap}{line}\n"))
    }

    fn note_retry(&mut self, failure: Failure, wait: RetryWait) -> String {
        let next_try = match wait {
            RetryWait::For(span) => Some(now() + span),
            RetryWait::Until(time) => Some(time),
            RetryWait::AsTold | RetryWait::Unknown => None,
        };
        let trouble = match failure.trouble() {
            Some(Trouble::Busy(told)) => Trouble::Busy(told.max(next_try)),
            trouble => trouble.unwrap_or(Trouble::Busy(next_try)),
        };
        let (since, tries) = self.stall.as_ref().map_or((Instant::now(), 1), |stall| (stall.since, stall.tries + 1));
        let message: String =
            failure.status.iter().map(|status| format!("{status} ")).chain([failure.message]).collect();
        let words = format!("retrying: {message}");
        self.stall = Some(Stall { since, tries, message, trouble, is_as_told: wait == RetryWait::AsTold });
        words
    }

    /// Whether it is waiting for its provider, which is not silence.
    pub fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    /// Whether its own retries will come to nothing, or take too long.
    pub fn is_stuck(&self) -> bool {
        let patience = if self.has_begun { PATIENCE_ONCE_BEGUN } else { PATIENCE };
        self.stall.as_ref().is_some_and(|stall| match stall.trouble {
            Trouble::Busy(next_try) => {
                let left = next_try.map_or(Span(0), |time| time.since(now()));
                !stall.is_as_told && stall.since.elapsed() + left.duration() > patience
            }
            _ => stall.tries >= REFUSALS_OF_A_KEY,
        })
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_ref().map(|failure| failure.message.as_str())
    }

    /// Why a run that did not succeed is no fault of its task's, with the host's words.
    pub fn trouble(&self) -> Option<(Trouble, String)> {
        let failed = self.failure.as_ref().and_then(|failure| Some((failure.trouble()?, failure.message.clone())));
        let (trouble, message) = failed.or(self.stall.as_ref().map(|stall| (stall.trouble, stall.message.clone())))?;
        Some((
            if let Trouble::Busy(told) = trouble { Trouble::Busy(told.max(self.limit_ends)) } else { trouble },
            message,
        ))
    }

    pub fn tokens(&self) -> Option<TokenCounts> {
        self.all_usage().map(|usage| usage.tokens + TokenCounts::default()).reduce(std::ops::Add::add)
    }

    /// `None` unless the cost of every request is known.
    pub fn cost(&self, prices: &PriceList) -> Option<Dollars> {
        let cost_of = |usage: &Usage| match usage.cost {
            None if usage.tokens == TokenCounts::default() => Some(Dollars::ZERO),
            None => prices.cost_of(usage.model.as_ref().or(self.model.as_ref())?, usage.tokens),
            told => told,
        };
        self.all_usage().next().and(self.all_usage().map(cost_of).sum())
    }

    fn all_usage(&self) -> impl Iterator<Item = &Usage> {
        self.usage.iter().chain(self.latest.iter().map(|(_, usage)| usage))
    }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

fn sum(one: Usage, other: Usage) -> Usage {
    Usage { model: one.model, tokens: one.tokens + other.tokens, cost: one.cost.zip(other.cost).map(|(a, b)| a + b) }
}
