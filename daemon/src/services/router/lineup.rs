//! Which router serves and which is on trial. An artifact is stored first, and one commit then puts it to use.

use std::sync::Arc;

use harness_board::table::{Key, Lookup, Tables, prefixed};
use harness_proto::ledger::ReceiptKind;
use harness_proto::{Code, Digest, Error, RequestId, Result};
use harness_router::api::{GetRouters, Routers, Swapped, Version};
use harness_router::{FORMAT, Router, check_format};
use harness_store::View;
use serde::{Deserialize, Serialize};

use super::Service;
use super::journal::Journal;
use crate::api::Context;

/// Each chunk is its own commit, so that the board's commits are not held up.
const CHUNK_BYTES: usize = 512 << 10;
const MAX_EARLIER: usize = 5;

#[derive(Clone, Default)]
pub struct Lineup {
    pub incumbent: Option<Arc<Loaded>>,
    pub challenger: Option<Arc<Loaded>>,
    pub state: State,
}

pub struct Loaded {
    pub version: Version,
    pub router: Router,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// No number is given twice.
    pub last_version: u64,
    /// Former incumbents, the latest last.
    pub earlier: Vec<u64>,
    pub trial: Trial,
    /// Kept so that a promotion or a rollback whose answer was lost can be repeated.
    pub last_swap: Option<(RequestId, ReceiptKind, Swapped)>,
}

/// One incumbent against one challenger. Evidence never carries over to the next.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Trial {
    pub number: u64,
    /// Where its decisions start in the journal.
    pub from: u64,
    pub share: f64,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    incumbent: Option<u64>,
    challenger: Option<u64>,
    state: State,
}

pub struct Artifacts(pub View);

fn format_key() -> Key<u32> {
    Key::table("format")
}

fn record_key() -> Key<Record> {
    Key::table("lineup")
}

fn versions() -> Key<Version> {
    Key::table("version")
}

fn chunks(version: u64) -> Key<()> {
    Key::table("artifact").number(version)
}

pub fn number(loaded: &Option<Arc<Loaded>>) -> Option<u64> {
    loaded.as_ref().map(|loaded| loaded.version.version)
}

impl Lineup {
    pub fn open(tables: &View, artifacts: &Artifacts, journal: &Journal) -> Result<Self> {
        check_format(tables.get(&format_key())?.unwrap_or(FORMAT), "the router's data")?;
        let Record { incumbent, challenger, state } = tables.get(&record_key())?.unwrap_or_default();
        let load = |version: Option<u64>| version.map(|version| artifacts.load(version, journal)).transpose();
        Ok(Self { incumbent: load(incumbent)?, challenger: load(challenger)?, state })
    }

    pub fn routers(&self) -> impl Iterator<Item = &Arc<Loaded>> {
        self.incumbent.iter().chain(&self.challenger)
    }

    pub fn require_challenger(&self) -> Result<&Arc<Loaded>> {
        let none = || Code::NotFound.error("there is no challenger", "Make one with `harnessctl route train`.");
        self.challenger.as_ref().ok_or_else(none)
    }

    /// This lineup with other routers. That starts a new trial, in which the challenger has no traffic yet.
    pub fn with(&self, incumbent: Option<Arc<Loaded>>, challenger: Option<Arc<Loaded>>, journal: &Journal) -> Self {
        let trial = Trial { number: self.state.trial.number + 1, from: journal.end(), share: 0.0 };
        Self { incumbent, challenger, state: State { trial, ..self.state.clone() } }
    }
}

impl Artifacts {
    pub async fn save(&self, version: &Version, bytes: &[u8]) -> Result<()> {
        // A crash may have left some under this number.
        self.delete(version.version).await?;
        for (index, chunk) in (0..).zip(bytes.chunks(CHUNK_BYTES)) {
            let mut changes = self.0.stage();
            changes.set_bytes(chunks(version.version).number(index).into_bytes(), Some(chunk.into()));
            changes.commit().await?;
        }
        let mut changes = self.0.stage();
        changes.put(versions().number(version.version), version)?;
        changes.commit().await
    }

    /// A bandit also relearns the outcomes of its own picks.
    pub fn load(&self, number: u64, journal: &Journal) -> Result<Arc<Loaded>> {
        let (version, mut bytes) = (self.0.require(&versions().number(number))?, Vec::new());
        self.0.walk_bytes(chunks(number).all(), |_, chunk| {
            bytes.extend_from_slice(chunk);
            Ok(std::ops::ControlFlow::Continue(()))
        })?;
        if Digest::of(&bytes) != version.digest {
            return Err(Error::storage(format!("the artifact of router {number} is damaged")));
        }
        let router = Router::from_bytes(&bytes)?;
        if router.learns_online() {
            journal.each_from(0, |entry| {
                let own = entry.decision.observed().filter(|_| entry.decision.version == Some(number));
                if let Some(seen) = own
                    && let Some(query) = journal.query(entry.serial)?
                {
                    router.learn(&query, &entry.decision.choice.model, seen);
                }
                Ok(())
            })?;
        }
        Ok(Arc::new(Loaded { version, router }))
    }

    async fn delete(&self, version: u64) -> Result<()> {
        self.0.clear(prefixed(chunks(version).into_bytes())).await?;
        self.0.clear(prefixed(versions().number(version).into_bytes())).await
    }
}

impl Service {
    pub async fn status(self: Arc<Self>, _: Context, _: GetRouters) -> Result<Routers> {
        let (lineup, version) = (self.lineup(), |loaded: &Arc<Loaded>| loaded.version.clone());
        Ok(Routers {
            incumbent: lineup.incumbent.as_ref().map(version),
            challenger: lineup.challenger.as_ref().map(version),
            share: lineup.state.trial.share,
            earlier: lineup.state.earlier.clone(),
            training: *self.training.lock(),
            shadows_dropped: self.shadows.dropped(),
        })
    }

    /// The caller holds `changing`. Artifacts that nothing can bring back are deleted afterwards.
    pub async fn adopt(&self, mut lineup: Lineup) -> Result<()> {
        let earlier = &mut lineup.state.earlier;
        earlier.drain(..earlier.len().saturating_sub(MAX_EARLIER));
        let (incumbent, challenger) = (number(&lineup.incumbent), number(&lineup.challenger));
        let kept: Vec<_> = lineup.state.earlier.iter().copied().chain(incumbent).chain(challenger).collect();
        let mut changes = self.tables.stage();
        changes.put(format_key(), &FORMAT)?;
        changes.put(record_key(), &Record { incumbent, challenger, state: lineup.state.clone() })?;
        changes.commit().await?;
        self.lineup.send_replace(Arc::new(lineup));

        for stored in self.tables.list(versions().all(), usize::MAX)? {
            if !kept.contains(&stored.version) {
                self.artifacts.delete(stored.version).await?;
            }
        }
        Ok(())
    }
}
