//! One stream of output: the digest of all of it, and its start and its end.

use std::collections::VecDeque;

use harness_proto::Hasher;
use harness_proto::ledger::evidence::Content;
use harness_proto::secrets::Masker;

const HEAD_BYTES: usize = 64 << 10;
/// A failure is usually explained at the end.
const TAIL_BYTES: usize = 192 << 10;
/// A line that is cut is dropped whole, but for no more than this on each side of the cut.
const MARGIN_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Recording {
    hasher: Hasher,
    bytes: u64,
    shown_bytes: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
}

pub struct Recorded {
    pub content: Content,
    pub text: String,
    pub truncated: bool,
}

impl Recording {
    /// The digest is of what was `printed`. The text is of what was `shown`, which for a host's JSON is its plain words.
    pub fn add(&mut self, printed: &[u8], shown: &[u8]) {
        self.hasher.update(printed);
        self.bytes += printed.len() as u64;
        self.shown_bytes += shown.len();
        let (head, tail) = shown.split_at(shown.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    pub fn finish(self, masker: &Masker) -> Recorded {
        let Self { hasher, bytes, shown_bytes, head, tail } = self;
        let tail = Vec::from(tail);
        let mask = |bytes: &[u8]| masker.mask(&String::from_utf8_lossy(bytes));
        let truncated = shown_bytes > head.len() + tail.len();
        let text = if truncated {
            // The masker can't recognize half a secret, so after masking, the lines that touch the cut are dropped.
            let head = mask(&head);
            let tail = mask(&tail);
            let earliest = head.floor_char_boundary(head.len().saturating_sub(MARGIN_BYTES));
            let end = head[earliest..].rfind('\n').map_or(earliest, |at| earliest + at);
            let latest = tail.ceil_char_boundary(MARGIN_BYTES);
            let start = tail[..latest].find('\n').map_or(latest, |at| at + 1);
            format!("{}\n[... cut from {bytes} bytes ...]\n{}", &head[..end], &tail[start..])
        } else {
            mask(&[head, tail].concat())
        };
        Recorded { content: Content { digest: hasher.finish(), bytes }, text, truncated }
    }
}
