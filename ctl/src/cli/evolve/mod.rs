//! The evolver's commands. They keep their flags in a build without it, and answer that it is absent.

pub mod flags;

#[cfg(feature = "evolve")]
mod board;
#[cfg(feature = "evolve")]
mod describe;
#[cfg(feature = "evolve")]
mod promote;
#[cfg(feature = "evolve")]
mod request;
#[cfg(feature = "evolve")]
mod run;
#[cfg(feature = "evolve")]
mod worker;

#[cfg(not(feature = "evolve"))]
use absent as run;
#[cfg(not(feature = "evolve"))]
pub use absent::advise;
use clap::Subcommand;
use harness_proto::Result;
#[cfg(feature = "evolve")]
pub use run::advise;

use self::flags::{Action, Evolve, Learn};
use super::degraded;
use crate::ops::session::Session;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Commands {
    Evolve(Evolve),
    Learn(Learn),
}

impl Commands {
    /// Returns the exit status.
    pub async fn execute(self, session: &Session) -> Result<u8> {
        let is_check = match &self {
            Self::Evolve(Evolve {
                action: Some(Action::Apply { .. } | Action::Rollback | Action::Worker(_)), ..
            }) => true,
            Self::Evolve(Evolve { search, .. }) | Self::Learn(Learn { search, .. }) => search.alert_on_no_improvement,
        };
        match run::execute(self, session).await {
            Err(error) if !is_check => degraded::show(session.output, error).map(|()| 0),
            done => done,
        }
    }
}

#[cfg(not(feature = "evolve"))]
mod absent {
    use super::{Commands, Result, Session, degraded};

    pub async fn execute(_: Commands, _: &Session) -> Result<u8> {
        Err(degraded::without("evolve"))
    }

    pub async fn advise(_: &Session, _: Commands) -> Result<serde_json::Value> {
        Err(degraded::without("evolve"))
    }
}
