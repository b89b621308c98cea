//! Which router serves and which is on trial. An artifact is stored first, and one commit then puts it to use.

use std::sync::Arc;

use harness_board::table::{Key, Lookup, Tables};
use harness_proto::ledger::ReceiptKind;
use harness_proto::{Code, RequestId, Result};
use harness_router::api::{GetRouters, Routers, Standing, Swapped, Version};
use harness_router::{Calibration, FORMAT, Policy, Router, Strategy, check_format};
use serde::{Deserialize, Serialize};

use super::Service;
use super::journal::Journal;
use crate::api::Context;

const MAX_EARLIER: usize = 5;

#[derive(Clone, Default)]
pub struct Lineup {
    pub incumbent: Option<Arc<Loaded>>,
    pub challenger: Option<Arc<Loaded>>,
    pub damaged: Damaged,
    pub state: State,
}

/// Routers that have a place in the lineup, and whose artifacts can't be read.
#[derive(Clone, Copy, Default)]
pub struct Damaged {
    pub incumbent: Option<u64>,
    challenger: Option<u64>,
}

pub struct Loaded {
    pub version: Version,
    pub router: Router,
    pub calibration: Calibration,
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

fn format_key() -> Key<u32> {
    Key::table("format")
}

fn record_key() -> Key<Record> {
    Key::table("lineup")
}

pub fn number(loaded: &Option<Arc<Loaded>>) -> Option<u64> {
    loaded.as_ref().map(|loaded| loaded.version.version)
}

impl Damaged {
    fn versions(self) -> impl Iterator<Item = u64> {
        self.incumbent.into_iter().chain(self.challenger)
    }
}

impl Loaded {
    pub fn standing(&self) -> Standing {
        Standing { version: self.version.clone(), picks: self.calibration.clone(), notice: self.calibration.notice() }
    }
}

impl Lineup {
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
        Self { incumbent, challenger, damaged: Damaged::default(), state: State { trial, ..self.state.clone() } }
    }

    /// A new router needs no trial against a stand-in: no router, or mixing that nobody promoted.
    pub fn gives_way_to(&self, new: &Calibration) -> bool {
        match self.incumbent.as_ref().map(|loaded| &loaded.calibration.strategy) {
            None | Some(Strategy::Untrained) => true,
            Some(Strategy::Mixing { .. }) => {
                self.state.earlier.is_empty() && matches!(new.strategy, Strategy::Predictions { .. })
            }
            Some(Strategy::Predictions { .. }) => false,
        }
    }

    /// Says that the incumbent is damaged, if it is.
    pub fn damage_notice(&self) -> Option<String> {
        let undo = if self.state.earlier.is_empty() { "" } else { ", and `route rollback` brings back the one before" };
        self.damaged.incumbent.map(|version| {
            format!(
                "router {version} is damaged, so picks are untrained; `harnessctl route train FILE` replaces it{undo}"
            )
        })
    }
}

impl Service {
    pub fn open_lineup(&self) -> Result<Lineup> {
        check_format(self.tables.get(&format_key())?.unwrap_or(FORMAT), "the router's data")?;
        let Record { incumbent, challenger, mut state } = self.tables.get(&record_key())?.unwrap_or_default();
        let [serving, challenging] =
            [incumbent, challenger].map(|version| version.map_or(Ok(None), |it| self.load(it)));
        let (serving, challenging) = (serving?, challenging?);
        let damaged = Damaged {
            incumbent: incumbent.filter(|_| serving.is_none()),
            challenger: challenger.filter(|_| challenging.is_none()),
        };
        for version in damaged.versions() {
            tracing::error!(version, "a router's artifact is damaged, so that router is not used");
            // The trial was of two routers, and one is gone.
            state.trial.share = 0.0;
        }
        Ok(Lineup { incumbent: serving, challenger: challenging, damaged, state })
    }

    /// `None` if it is damaged. A bandit also relearns the outcomes of its own picks.
    pub fn load(&self, number: u64) -> Result<Option<Arc<Loaded>>> {
        let Some((version, router)) = self.artifacts.load(number)? else { return Ok(None) };
        let calibration = Calibration::new(&router, &self.catalog)?;
        if router.learns_online() {
            self.journal.each_from(0, |entry| {
                let own = entry.decision.observed().filter(|_| entry.decision.version == Some(number));
                if let Some(seen) = own
                    && let Some(query) = self.journal.query(entry.serial)?
                {
                    router.learn(&query, &entry.decision.choice.model, seen);
                }
                Ok(())
            })?;
        }
        Ok(Some(Arc::new(Loaded { version, router, calibration })))
    }

    pub fn policy<'a>(&'a self, loaded: Option<&'a Loaded>) -> Policy<'a> {
        let router = loaded.map(|loaded| (&loaded.router, &loaded.calibration));
        Policy { router, catalog: &self.catalog, explore: self.explore }
    }

    pub async fn status(self: Arc<Self>, _: Context, _: GetRouters) -> Result<Routers> {
        let lineup = self.lineup();
        Ok(Routers {
            incumbent: lineup.incumbent.as_deref().map(Loaded::standing),
            challenger: lineup.challenger.as_deref().map(Loaded::standing),
            damaged: lineup.damaged.versions().collect(),
            notice: lineup.damage_notice().or_else(|| self.policy(lineup.incumbent.as_deref()).notice()),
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
        let incumbent = number(&lineup.incumbent).or(lineup.damaged.incumbent);
        let challenger = number(&lineup.challenger).or(lineup.damaged.challenger);
        let kept: Vec<_> = lineup.state.earlier.iter().copied().chain(incumbent).chain(challenger).collect();
        let mut changes = self.tables.stage();
        changes.put(format_key(), &FORMAT)?;
        changes.put(record_key(), &Record { incumbent, challenger, state: lineup.state.clone() })?;
        changes.commit().await?;
        let last = lineup.state.last_version;
        self.lineup.send_replace(Arc::new(lineup));
        self.artifacts.prune(last, &kept).await
    }
}
