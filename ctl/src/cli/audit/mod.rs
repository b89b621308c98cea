//! The auditor's commands. They keep their flags in a build without it.

mod flags;

#[cfg(feature = "audit")]
mod diagnostics;
#[cfg(feature = "audit")]
mod harness;
#[cfg(feature = "audit")]
mod history;
#[cfg(feature = "audit")]
mod inspect;
#[cfg(feature = "audit")]
mod report;

use clap::Subcommand;
use harness_proto::{Code, Error, Result};
use serde_json::Value;

use self::flags::{Audit, Eject, Format, Mint, Witness};
use crate::cli::{Context, examples};
use crate::ops::degraded::with_feature;
use crate::output::{Output, Report, bad, plain};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Commands {
    /// Find what is risky in the agents' settings, here and across the fleet
    #[command(subcommand, after_help = examples!("harnessctl audit scan", "harnessctl audit record", "harnessctl audit trend"))]
    Audit(Audit),
    /// Sign a harness's files, or check that they are as they were signed
    #[command(subcommand, after_help = examples!("harnessctl witness sign", "harnessctl witness verify --trust keys.txt"))]
    Witness(Witness),
    Mint(Mint),
    Eject(Eject),
}

/// A command's result, for a program and for a person.
struct Answer {
    data: Value,
    status: u8,
    report: Report,
}

impl Commands {
    /// Returns the exit status.
    pub async fn execute(self, cx: &Context) -> Result<u8> {
        let format = self.format();
        let output = Output { json: cx.output.json || format.is_some_and(|format| format != Format::Text) };
        match self.answer(cx).await {
            Ok(Answer { data, status, report }) => output.show(&data, |_| report).map(|()| status),
            Err(error) if error.code == Code::Degraded && self.only_describes() => {
                output.show_degraded(error).map(|()| 0)
            }
            Err(error) => Ok(output.fail(&error, 0)),
        }
    }

    fn format(&self) -> Option<Format> {
        match self {
            Self::Audit(audit) => audit.format(),
            Self::Witness(_) => None,
            Self::Mint(Mint { destination, .. }) | Self::Eject(Eject { destination, .. }) => destination.style.format,
        }
    }

    /// Whether no caller relies on the exit status, so that the command may succeed when the auditor is absent.
    fn only_describes(&self) -> bool {
        match self {
            Self::Audit(audit) => !audit.is_check(),
            Self::Witness(_) => false,
            Self::Mint(Mint { destination, .. }) | Self::Eject(Eject { destination, .. }) => !destination.confirm,
        }
    }

    async fn answer(&self, cx: &Context) -> Result<Answer> {
        if self.format() == Some(Format::Sarif) && !matches!(self, Self::Audit(Audit::Scan(_))) {
            return Err(Error::invalid("only `audit scan` writes SARIF", "Use --format text or json."));
        }
        with_feature!("audit", self.dispatch(cx).await)
    }

    #[cfg(feature = "audit")]
    async fn dispatch(&self, cx: &Context) -> Result<Answer> {
        match self {
            Self::Audit(Audit::Scan(flags)) => inspect::scan(flags),
            Self::Audit(Audit::ThreatModel(flags)) => inspect::threat_model(flags),
            Self::Audit(Audit::Score(flags)) => inspect::score(flags),
            Self::Audit(Audit::Genome(flags)) => inspect::genome(flags),
            Self::Audit(Audit::OiaManifest(flags)) => inspect::manifest(flags, cx),
            Self::Audit(Audit::Sbom(flags)) => inspect::sbom(flags, cx),
            Self::Audit(Audit::Record(flags)) => history::record(flags, cx).await,
            Self::Audit(Audit::List(flags)) => history::list(flags, cx).await,
            Self::Audit(Audit::Trend(flags)) => history::trend(flags, cx).await,
            Self::Audit(Audit::Fleet(flags)) => history::fleet(flags, cx).await,
            Self::Witness(witness) => harness::witness(witness, cx),
            Self::Mint(flags) => harness::mint(flags, cx),
            Self::Eject(flags) => harness::eject(flags, cx),
        }
    }
}

#[cfg(feature = "audit")]
impl Answer {
    fn new(data: &impl serde::Serialize, report: Report) -> Result<Self> {
        Ok(Self { data: serde_json::to_value(data).map_err(Error::internal)?, status: 0, report })
    }

    fn of(outcome: crate::ops::audit::Outcome, report: Report) -> Self {
        let report = outcome.alerts.iter().fold(report, |report, reason| report.then([bad("failed:"), plain(reason)]));
        Self { status: outcome.status(), data: outcome.data, report }
    }
}
