//! Watches one command: passes its output on to the node for `logs`, and has it stopped at a limit.

use std::borrow::Cow;
use std::convert::Infallible;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use harness_config::hosts::transcript::Transcript;
use harness_proto::api::AppendOutput;
use harness_proto::secrets::Masker;
use harness_proto::{Fence, Span};
use nix::sys::signal::Signal;
use tokio::time::{Instant, sleep};

use crate::client::Client;
use crate::process::capture::{Tap, masker};
use crate::process::outlet::Stream;

const SEND_EVERY: Duration = Duration::from_millis(250);
/// Output that comes faster than this in each interval loses its earlier part, but only for `logs --follow`.
const MAX_UNSENT_BYTES: usize = 48 << 10;
const MAX_PIECE_BYTES: usize = 60 << 10;
/// A line that is not whole is held back this long, or a secret could be sent in two halves that no masker knows.
const HOLD_PART_OF_A_LINE: Duration = Duration::from_secs(2);

pub struct Monitor(Mutex<Seen>);

pub struct Seen {
    /// A host's.
    pub transcript: Option<Transcript>,
    pub time_limit: Option<Span>,
    pub last_output: Instant,
    /// Why it was stopped.
    pub stop: Option<Stop>,
    /// Set when the command starts.
    started: Option<Instant>,
    unsent: Vec<u8>,
    /// How many bytes came before `piece`, and the text that the node has yet to take.
    offset: u64,
    piece: String,
    pub last_line: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    TimeLimit(Span),
    Silence(Span),
    /// The host's provider kept refusing it.
    Stuck,
}

impl Monitor {
    pub fn new(time_limit: Option<Span>) -> Self {
        Self(Mutex::new(Seen {
            transcript: None,
            time_limit,
            last_output: Instant::now(),
            stop: None,
            started: None,
            unsent: Vec::new(),
            offset: 0,
            piece: String::new(),
            last_line: String::new(),
        }))
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn keep_sending(&self, client: &Client, fence: Fence) -> Infallible {
        let masker = masker();
        loop {
            sleep(SEND_EVERY).await;
            self.send(client, fence, &masker, false).await;
        }
    }

    /// Call this once the command has ended. If none of its output has been sent, its receipt will do.
    pub async fn send_rest(&self, client: &Client, fence: Fence) {
        let masker = masker();
        while self.seen().has_sent_some() && self.send(client, fence, &masker, true).await {}
    }

    /// Says whether the node took a piece. The output is in the receipt all the same, so a failure is no error.
    async fn send(&self, client: &Client, fence: Fence, masker: &Masker, has_ended: bool) -> bool {
        let Some(call) = self.seen().next_piece(fence, masker, has_ended) else { return false };
        let is_taken = client.within(Span::seconds(1)).read(&call).await.is_ok();
        if is_taken {
            let mut seen = self.seen();
            seen.offset += std::mem::take(&mut seen.piece).len() as u64;
        }
        is_taken
    }
}

impl Seen {
    fn has_sent_some(&self) -> bool {
        self.offset > 0 || !self.piece.is_empty()
    }

    fn next_piece(&mut self, fence: Fence, masker: &Masker, has_ended: bool) -> Option<AppendOutput> {
        if self.piece.is_empty() {
            let end = if has_ended { self.unsent.len() } else { self.safe_end() };
            let text = masker.mask(&String::from_utf8_lossy(self.unsent.drain(..end).as_slice()));
            self.piece = text[text.ceil_char_boundary(text.len().saturating_sub(MAX_PIECE_BYTES))..].into();
            if let Some(line) = self.piece.rsplit(['\n', '\r']).find(|line| !line.trim().is_empty()) {
                self.last_line = format!("{:.200}", line.trim());
            }
        }
        let text = self.piece.parse().ok().filter(|_| !self.piece.is_empty())?;
        Some(AppendOutput { fence, offset: self.offset, text })
    }

    /// How much can be masked by itself: whole lines, up to any private key that has not ended.
    fn safe_end(&self) -> usize {
        let last = |word: &[u8]| self.unsent.windows(word.len()).rposition(|window| window == word);
        let open_key =
            last(b"-----BEGIN").filter(|start| last(b"PRIVATE KEY") > Some(*start) && last(b"-----END") < Some(*start));
        let lines = self.unsent.iter().rposition(|byte| b"\n\r".contains(byte)).map_or(0, |end| end + 1);
        let is_prompt = self.last_output.elapsed() >= HOLD_PART_OF_A_LINE;
        open_key.unwrap_or(if is_prompt { self.unsent.len() } else { lines })
    }

    fn keep(&mut self, shown: &[u8]) {
        self.unsent.extend(shown);
        if let Some(excess) = self.unsent.len().checked_sub(MAX_UNSENT_BYTES) {
            let line_end = self.unsent[excess..].iter().position(|byte| *byte == b'\n');
            self.unsent.splice(..line_end.map_or(self.unsent.len(), |end| excess + end), *b"[...]");
        }
    }
}

impl Tap for Monitor {
    fn pass<'a>(&self, stream: Stream, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut seen = self.seen();
        seen.last_output = Instant::now();
        let shown = match (&mut seen.transcript, stream) {
            (Some(transcript), Stream::Stdout) => Cow::Owned(transcript.read(bytes).into_bytes()),
            _ => Cow::Borrowed(bytes),
        };
        seen.keep(&shown);
        shown
    }

    fn stop_signal(&self) -> Option<Signal> {
        let mut seen = self.seen();
        let elapsed = seen.started.get_or_insert_with(Instant::now).elapsed();
        let is_late = seen.time_limit.filter(|limit| elapsed >= limit.duration()).map(Stop::TimeLimit);
        let is_stuck = seen.transcript.as_ref().is_some_and(Transcript::is_stuck);
        seen.stop = seen.stop.or(is_late).or(is_stuck.then_some(Stop::Stuck));
        let prefers_sigint = seen.transcript.as_ref().is_some_and(Transcript::prefers_sigint);
        seen.stop.map(|_| if prefers_sigint { Signal::SIGINT } else { Signal::SIGTERM })
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimeLimit(limit) => write!(f, "was stopped at its time limit of {limit}"),
            Self::Silence(limit) => {
                write!(f, "was stopped at its silence limit: no output, changed file or call for {limit}")
            }
            Self::Stuck => f.write_str("was stopped while it waited for its provider"),
        }
    }
}
