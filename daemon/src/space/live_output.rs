//! The end of what this node's running attempts have printed. It is kept only in memory, as their receipts will have it.

use std::collections::BTreeMap;
use std::time::Duration;

use harness_proto::wire::message::{GetLiveOutput, LiveOutput};
use harness_proto::{Code, Fence, Result};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::net::{Members, Priority};
use crate::runtime::first_ok;

const TAIL_BYTES: usize = 128 << 10;
/// Past this limit, the attempt that has been silent longest is forgotten.
const MAX_ATTEMPTS: usize = 256;
const ASK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct LiveOutputs {
    members: Members,
    tails: Mutex<BTreeMap<Fence, Tail>>,
}

struct Tail {
    /// How many bytes came before `text`.
    start: u64,
    text: String,
    written: Instant,
}

impl LiveOutputs {
    pub fn new(members: Members) -> Self {
        Self { members, tails: Mutex::default() }
    }

    /// A piece that is sent again changes nothing.
    pub fn append(&self, fence: Fence, offset: u64, text: &str) {
        let mut tails = self.tails.lock();
        let fresh = || Tail { start: offset, text: String::new(), written: Instant::now() };
        let tail = tails.entry(fence).or_insert_with(fresh);
        match offset.cmp(&tail.end()) {
            std::cmp::Ordering::Less => return,
            std::cmp::Ordering::Greater => *tail = fresh(),
            std::cmp::Ordering::Equal => tail.written = Instant::now(),
        }
        tail.text += text;
        let dropped = tail.text.ceil_char_boundary(tail.text.len().saturating_sub(TAIL_BYTES));
        tail.text.drain(..dropped);
        tail.start = tail.start.saturating_add(dropped as u64);
        if tails.len() > MAX_ATTEMPTS
            && let Some(stalest) = tails.iter().min_by_key(|(_, tail)| tail.written).map(|(fence, _)| *fence)
        {
            tails.remove(&stalest);
        }
    }

    /// Reads it here if this is that node, and otherwise asks that node over a direct link.
    pub async fn fetch(&self, ask: &GetLiveOutput) -> Result<LiveOutput> {
        let net = &self.members.net;
        if ask.node != net.id() {
            return net.require_link(ask.node)?.ask(self.members.space, ask, Priority::Bulk, ASK_TIMEOUT).await;
        }
        let tails = self.tails.lock();
        let Some(tail) = tails.get(&ask.fence) else {
            return Ok(LiveOutput { next: ask.from, ..LiveOutput::default() });
        };
        let seen = tail.text.ceil_char_boundary(ask.from.saturating_sub(tail.start) as usize);
        Ok(LiveOutput {
            text: tail.text[seen..].into(),
            skipped: tail.start.saturating_sub(ask.from),
            next: tail.end(),
        })
    }

    /// Like [`Self::fetch`], but also through other members.
    pub async fn find(&self, ask: &GetLiveOutput) -> Result<LiveOutput> {
        match self.fetch(ask).await {
            Err(error) if error.code == Code::Unreachable => {
                let mut links = self.members.links();
                links.retain(|link| link.peer() != ask.node);
                let asking = links.iter().map(|link| link.ask(self.members.space, ask, Priority::Bulk, ASK_TIMEOUT));
                first_ok(asking).await.ok_or(error)
            }
            found => found,
        }
    }
}

impl Tail {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.text.len() as u64)
    }
}
