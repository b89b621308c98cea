//! The evolver's commands. They keep their flags in a build without it, and answer that it is absent.

mod flags;

#[cfg(feature = "evolve")]
mod report;
#[cfg(feature = "evolve")]
mod request;
#[cfg(feature = "evolve")]
mod run;

use clap::Subcommand;
use harness_proto::Result;

use self::flags::{Action, Evolve, Learn};
use crate::cli::Context;
use crate::ops::degraded::with_feature;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Commands {
    Evolve(Evolve),
    Learn(Learn),
}

impl Commands {
    /// Returns the exit status.
    pub async fn execute(self, cx: &Context) -> Result<u8> {
        let is_check = match &self {
            Self::Evolve(Evolve {
                action: Some(Action::Apply { .. } | Action::Rollback | Action::Worker(_)), ..
            }) => true,
            Self::Evolve(Evolve { search, .. }) | Self::Learn(Learn { search, .. }) => search.alert_on_no_improvement,
        };
        match with_feature!("evolve", run::execute(self, cx).await) {
            Err(error) if !is_check => cx.output.show_degraded(error).map(|()| 0),
            done => done,
        }
    }
}
