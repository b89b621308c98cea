//! The memory of request ids, which makes a retry harmless and a replay useless.
//!
//! Outcomes are filed by period of space time. Lookups read only the last two periods, so when the
//! older ones are swept makes no difference to any outcome.

use std::borrow::Cow;
use std::ops::Bound;

use harness_proto::board::command::{MAX_BATCH_REQUESTS, Outcome, REQUEST_MEMORY, Reply};
use harness_proto::{Agent, Code, Digest, RequestId, Result, SpaceTime};
use serde::{Deserialize, Serialize};

use crate::table::{Bytes, Direction, Key, Lookup, Tables};
use crate::{Board, Reader, Shared};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RequestKey {
    pub id: RequestId,
    pub content: Digest,
}

#[derive(Serialize, Deserialize)]
struct Remembered<'a> {
    content: Digest,
    result: Cow<'a, Result<Reply>>,
}

/// How far the deletion of old outcomes has come, so that it doesn't scan the same range again.
#[derive(Default)]
pub(crate) struct Sweep {
    clean_below: u64,
    last_deleted: Option<Bytes>,
}

fn period_of(time: SpaceTime) -> u64 {
    time.0 / REQUEST_MEMORY.0
}

fn period_key<'a>(period: u64) -> Key<Remembered<'a>> {
    Key::table("request").number(period)
}

fn request_key<'a>(period: u64, agent: &Agent, id: &RequestId) -> Key<Remembered<'a>> {
    // The id leads because generated ids rise, which keeps the writes together.
    period_key(period).text(id.as_str()).text(agent.name.as_str()).raw(&agent.node.0)
}

fn remembered(
    tables: &impl Lookup,
    (agent, id): (&Agent, &RequestId),
    before: SpaceTime,
    now: SpaceTime,
) -> Result<Option<Remembered<'static>>> {
    let mut periods = vec![period_of(now), period_of(before), period_of(before - REQUEST_MEMORY)];
    periods.dedup();
    periods.into_iter().find_map(|period| tables.get(&request_key(period, agent, id)).transpose()).transpose()
}

impl<S: Shared> Reader<S> {
    /// Whether the board would answer this id with an earlier outcome.
    pub fn remembers(&self, agent: &Agent, id: &RequestId) -> Result<bool> {
        let now = self.tables.with_board(Board::now);
        Ok(remembered(&self.tables, (agent, id), now, now)?.is_some())
    }
}

impl<T: Tables> Board<T> {
    /// `before` is the time of the previous entry, which the batch's freshness was checked against.
    pub(crate) fn earlier_outcome(
        &self,
        agent: &Agent,
        key: &RequestKey,
        before: SpaceTime,
    ) -> Result<Option<Outcome>> {
        let Some(first) = remembered(&self.tables, (agent, &key.id), before, self.meta.now)? else { return Ok(None) };
        if first.content == key.content {
            return Ok(Some(Outcome { result: first.result.into_owned(), replayed: true }));
        }
        let reused = Code::RequestIdReused.error(
            format!("request id {} was already used for a different request", key.id),
            "Repeat a request exactly, or give a new --request-id.",
        );
        Ok(Some(Outcome { result: Err(reused), replayed: false }))
    }

    pub(crate) fn remember(&mut self, agent: &Agent, key: &RequestKey, result: &Result<Reply>) -> Result<()> {
        let remembered = Remembered { content: key.content, result: Cow::Borrowed(result) };
        self.tables.put(request_key(period_of(self.meta.now), agent, &key.id), &remembered)
    }

    /// Deletes more outcomes than an entry can add, and few enough not to delay the entry.
    pub(crate) fn forget_old_requests(&mut self) -> Result<()> {
        const STEP: usize = 2 * MAX_BATCH_REQUESTS;
        let oldest_needed = period_of(self.meta.now - REQUEST_MEMORY);
        if self.sweep.clean_below >= oldest_needed {
            return Ok(());
        }
        let start = self.sweep.last_deleted.take().unwrap_or_else(|| period_key(self.sweep.clean_below).into_bytes());
        let range = (Bound::Excluded(start), Bound::Excluded(period_key(oldest_needed).into_bytes()));
        let old = self.tables.scan_bytes(range, Direction::Ascending, STEP)?;
        match old.last() {
            Some((last, _)) if old.len() == STEP => self.sweep.last_deleted = Some(last.clone()),
            _ => self.sweep.clean_below = oldest_needed,
        }
        for (key, _) in old {
            self.tables.set_bytes(key, None);
        }
        Ok(())
    }
}
