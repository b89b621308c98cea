//! A durable record of what has been accepted, so that nothing is accepted twice.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use harness_board::table::{Key, Lookup, Tables};
use harness_proto::{Code, Digest, Result, Timestamp};
use harness_store::{Store, View};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::runtime::{Tasks, uncancellable, wall_clock};

/// The limit for each signer. Past it new entries are refused, since forgetting old ones would let replays in.
const MAX_MARKS: u64 = 500_000;
const SWEEP_EVERY: Duration = Duration::from_secs(600);
const SWEEP_STEP: usize = 1000;

pub struct ReplayCache<V> {
    tables: View,
    /// Locked from looking up a mark to committing it.
    writing: Mutex<()>,
    value: PhantomData<fn() -> V>,
}

/// What is marked: one signer's name for one thing.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Mark {
    signer: Digest,
    name: Digest,
}

impl Mark {
    pub fn new(signer: &str, name: &str) -> Self {
        Self { signer: Digest::of(signer), name: Digest::of(name) }
    }

    fn key<V>(self) -> Key<V> {
        Key::table("mark").raw(&self.signer.0).raw(&self.name.0)
    }

    fn count(self) -> Key<u64> {
        Key::table("count").raw(&self.signer.0)
    }

    fn ending(self, until: Timestamp) -> Key<(Timestamp, Self)> {
        endings().number(until.millis()).raw(&self.signer.0).raw(&self.name.0)
    }
}

fn endings() -> Key<(Timestamp, Mark)> {
    Key::table("ending")
}

impl<V: Serialize + DeserializeOwned + Send + 'static> ReplayCache<V> {
    pub fn open(store: &Store, table: &str, tasks: &Tasks) -> Arc<Self> {
        let tables = store.view(Key::<()>::table(table).into_bytes());
        let marks = Arc::new(Self { tables, writing: Mutex::default(), value: PhantomData });
        tasks.supervise("forgetting Ruflo's old messages", &marks, Self::sweep);
        marks
    }

    /// What was stored with the mark, if it is set. It is an error if it is not, and could not be.
    pub fn get(&self, mark: Mark) -> Result<Option<V>> {
        let first = self.tables.get(&mark.key())?;
        if first.is_none() && self.tables.get(&mark.count())?.unwrap_or(0) >= MAX_MARKS {
            let message = format!("this node already remembers {MAX_MARKS} things from that signer");
            return Err(Code::Overloaded.error(message, "Try again when the oldest have lapsed."));
        }
        Ok(first)
    }

    /// Sets the mark. The first caller gets `None` once the mark is durable, and later callers get the first one's value.
    pub async fn reserve(self: &Arc<Self>, mark: Mark, value: V, until: Timestamp) -> Result<Option<V>> {
        let marks = self.clone();
        uncancellable(async move {
            let _writing = marks.writing.lock().await;
            if let Some(first) = marks.get(mark)? {
                return Ok(Some(first));
            }
            let mut changes = marks.tables.stage();
            changes.put(mark.count(), &(changes.get(&mark.count())?.unwrap_or(0) + 1))?;
            changes.put(mark.key(), &value)?;
            changes.put(mark.ending(until), &(until, mark))?;
            changes.commit().await.map(|()| None)
        })
        .await
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            if !matches!(self.forget_some().await, Ok(SWEEP_STEP)) {
                tokio::time::sleep(SWEEP_EVERY).await;
            }
        }
    }

    async fn forget_some(&self) -> Result<usize> {
        let _writing = self.writing.lock().await;
        let (mut due, mut changes) = (self.tables.list(endings().all(), SWEEP_STEP)?, self.tables.stage());
        due.retain(|(until, _)| *until <= wall_clock());
        for &(until, mark) in &due {
            changes.put(mark.count(), &changes.get(&mark.count())?.unwrap_or(0).saturating_sub(1))?;
            changes.delete(mark.key::<V>());
            changes.delete(mark.ending(until));
        }
        if !due.is_empty() {
            changes.commit().await?;
        }
        Ok(due.len())
    }
}
