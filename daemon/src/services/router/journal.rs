//! The latest decisions, in order, each with its query, its outcome and its shadow.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};

use harness_board::table::{Key, Lookup, Tables};
use harness_proto::{Code, Digest, Error, Label, Result, SpaceId, Timestamp};
use harness_router::log::{Decision, DecisionId, Shadow};
use harness_router::rows::Example;
use harness_router::{FORMAT, Query, check_format};
use harness_store::View;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

const MAX_DECISIONS: u64 = 100_000;
/// Calls about different decisions seldom share one, so they share commits.
const LOCKS: usize = 64;

pub struct Journal {
    tables: View,
    capacity: u64,
    end: AtomicU64,
    locks: [Mutex<()>; LOCKS],
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    format: u32,
    pub serial: u64,
    /// The digest of the call, which tells a repeat from another use of its request id.
    pub asked: Digest,
    /// Where its outcome may be shared.
    pub space: Option<SpaceId>,
    pub decision: Decision,
    pub reported_at: Option<Timestamp>,
}

fn entries<V>() -> Key<V> {
    Key::table("decision")
}

fn by_id(id: &DecisionId) -> Key<u64> {
    Key::table("id").raw(id.as_str().to_ascii_lowercase().as_bytes())
}

/// The latest first attempt at a task.
fn by_task(task: &Label) -> Key<u64> {
    Key::table("task").raw(task.as_str().as_bytes())
}

fn query_of(serial: u64) -> Key<Query> {
    Key::table("query").number(serial)
}

fn shadow_of(serial: u64) -> Key<Shadow> {
    Key::table("shadow").number(serial)
}

impl Journal {
    pub fn open(tables: View) -> Result<Self> {
        #[derive(Deserialize)]
        struct Heading {
            format: u32,
            serial: u64,
        }
        let last = tables.list(entries::<Heading>().all().descending(), 1)?.pop();
        last.iter().try_for_each(|last| check_format(last.format, "the latest decision"))?;
        let end = last.map_or(0, |last| last.serial + 1).into();
        Ok(Self { tables, capacity: MAX_DECISIONS, end, locks: std::array::from_fn(|_| Mutex::new(())) })
    }

    /// The serial of the next decision.
    pub fn end(&self) -> u64 {
        self.end.load(Ordering::Relaxed)
    }

    /// Hold this lock from reading a decision until writing it.
    pub async fn lock(&self, id: &DecisionId) -> MutexGuard<'_, ()> {
        self.locks[usize::from(Digest::of(id.as_str()).0[0]) % LOCKS].lock().await
    }

    /// Finds a decision by its id, or a unique prefix.
    pub fn find(&self, id: &DecisionId) -> Result<Option<Entry>> {
        match self.tables.list(by_id(id).all(), 2)?[..] {
            [] => Ok(None),
            [serial] => self.tables.get(&entries().number(serial)),
            _ => Err(Error::invalid(format!("several decisions start with {id}"), "Give more of the id.")),
        }
    }

    pub fn require(&self, id: &DecisionId) -> Result<Entry> {
        self.find(id)?.ok_or_else(|| {
            Code::NotFound.error(format!("this node has no decision {id}"), "`harnessctl route decisions` lists them.")
        })
    }

    pub fn first_attempt(&self, task: &Label) -> Result<Option<Decision>> {
        let Some(serial) = self.tables.get(&by_task(task))? else { return Ok(None) };
        Ok(self.tables.get(&entries::<Entry>().number(serial))?.map(|entry| entry.decision))
    }

    pub fn query(&self, serial: u64) -> Result<Option<Query>> {
        self.tables.get(&query_of(serial))
    }

    pub fn shadow(&self, serial: u64) -> Result<Option<Shadow>> {
        self.tables.get(&shadow_of(serial))
    }

    /// Appends a decision and returns its serial. The oldest beyond the limit are deleted.
    pub async fn append(
        &self,
        decision: Decision,
        query: &Query,
        asked: Digest,
        space: Option<SpaceId>,
    ) -> Result<u64> {
        let (serial, mut changes) = (self.end.fetch_add(1, Ordering::Relaxed), self.tables.stage());
        if let Some(newest_to_go) = serial.checked_sub(self.capacity) {
            // Deletes up to two, in case a crash left one behind.
            let oldest = entries::<Entry>().all().descending().starting_at(entries().number(newest_to_go));
            for old in self.tables.list(oldest, 2)? {
                changes.delete(entries::<Entry>().number(old.serial));
                changes.delete(by_id(&old.decision.decision));
                changes.delete(query_of(old.serial));
                changes.delete(shadow_of(old.serial));
                if let Some(task) = &old.decision.task
                    && self.tables.get(&by_task(task))? == Some(old.serial)
                {
                    changes.delete(by_task(task));
                }
            }
        }
        if let Some(task) = decision.task.as_ref().filter(|_| decision.is_first_attempt()) {
            changes.put(by_task(task), &serial)?;
        }
        changes.put(by_id(&decision.decision), &serial)?;
        changes.put(query_of(serial), query)?;
        changes.put(
            entries().number(serial),
            &Entry { format: FORMAT, serial, asked, space, decision, reported_at: None },
        )?;
        changes.commit().await.map(|()| serial)
    }

    pub async fn update(&self, entry: &Entry) -> Result<()> {
        let mut changes = self.tables.stage();
        changes.put(entries().number(entry.serial), entry)?;
        changes.commit().await
    }

    pub async fn add_shadows(&self, shadows: Vec<(u64, Shadow)>) -> Result<()> {
        let mut changes = self.tables.stage();
        shadows.iter().try_for_each(|(serial, shadow)| changes.put(shadow_of(*serial), shadow))?;
        changes.commit().await
    }

    pub fn each_from(&self, serial: u64, visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        self.tables.for_each(entries().all().starting_at(entries().number(serial)), visit)
    }

    /// Newest first.
    pub fn page(&self, from: Option<u64>, limit: usize) -> Result<Vec<Entry>> {
        self.tables.list(entries().all().descending().starting_at(entries().number(from.unwrap_or(u64::MAX))), limit)
    }

    /// The latest `limit` decisions that have an outcome, oldest first.
    pub fn examples(&self, limit: usize) -> Result<Vec<Example>> {
        let mut examples = Vec::new();
        self.tables.walk(entries::<Entry>().all().descending(), |Entry { serial, decision, .. }| {
            if decision.outcome.is_some() {
                examples.extend(self.query(serial)?.and_then(|query| decision.example(query)));
            }
            Ok(if examples.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        examples.reverse();
        Ok(examples)
    }
}

#[cfg(test)]
mod tests {
    use harness_board::table::{Direction, prefixed};
    use harness_store::Store;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn the_oldest_decisions_go_whole_and_a_newer_format_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let tables = Store::open(dir.path()).unwrap().view(b"router\0".into());
        let journal = Journal { capacity: 3, ..Journal::open(tables.clone()).unwrap() };
        for id in 0..8 {
            let decision = json!({
                "decision": format!("a{id}"), "at": "2026-01-01T00:00:00Z", "agent": "x", "goal": {"bar": 1}, "arm": "incumbent",
                "armProbability": 1, "model": "m", "routedBy": "rule", "probability": 1, "predictions": {}, "escalation": [],
                "task": format!("t{}", id / 2),
            });
            let decision: Decision = serde_json::from_value(decision).unwrap();
            let shadow = decision.choice.clone().into_shadow(1);
            let serial = journal.append(decision, &Query::of_length(1), Digest::of(""), None).await.unwrap();
            journal.add_shadows(vec![(serial, shadow)]).await.unwrap();
        }
        assert_eq!(Vec::from_iter(journal.page(None, 9).unwrap().iter().map(|entry| entry.serial)), [7, 6, 5]);
        assert_eq!(tables.scan_bytes(prefixed(Vec::new()), Direction::Ascending, 99).unwrap().len(), 3 * 4 + 2);
        assert_eq!(Journal::open(tables.clone()).unwrap().end(), 8);

        journal
            .update(&Entry { format: FORMAT + 1, ..journal.require(&"A7".parse().unwrap()).unwrap() })
            .await
            .unwrap();
        assert_eq!(Journal::open(tables).err().unwrap().code, Code::UnsupportedFormat);
    }
}
