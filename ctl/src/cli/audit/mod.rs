//! The auditor's commands. They keep their flags in a build without it.

pub mod flags;

#[cfg(feature = "audit")]
mod describe;
#[cfg(feature = "audit")]
mod diagnostics;
#[cfg(feature = "audit")]
mod harness;
#[cfg(feature = "audit")]
mod history;
#[cfg(feature = "audit")]
mod inspect;

use clap::Subcommand;
use harness_proto::{Code, Error, Result};
use serde_json::Value;

use self::flags::{Audit, Eject, Format, Mint, Witness};
use super::degraded;
use crate::cli::examples;
use crate::ops::session::Session;
use crate::output::{Output, Report};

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
pub struct Answer {
    pub data: Value,
    pub status: u8,
    report: Report,
}

impl Commands {
    /// Returns the exit status.
    pub async fn execute(self, session: &Session) -> Result<u8> {
        let format = self.format();
        let output = Output { json: session.output.json || format.is_some_and(|format| format != Format::Text) };
        match self.answer(session).await {
            Ok(Answer { data, status, report }) => output.show(&data, |_| report).map(|()| status),
            Err(error) if error.code == Code::Degraded && self.only_describes() => {
                degraded::show(output, error).map(|()| 0)
            }
            Err(error) => Ok(output.fail(&error, 0)),
        }
    }

    fn format(&self) -> Option<Format> {
        match self {
            Self::Audit(audit) => audit.format(),
            Self::Witness(_) => None,
            Self::Mint(Mint { place, .. }) | Self::Eject(Eject { place, .. }) => place.style.format,
        }
    }

    /// Nothing hangs on its exit status, so it may say that the auditor is absent and still succeed.
    pub fn only_describes(&self) -> bool {
        match self {
            Self::Audit(audit) => !audit.is_check(),
            Self::Witness(_) => false,
            Self::Mint(Mint { place, .. }) | Self::Eject(Eject { place, .. }) => !place.confirm,
        }
    }

    pub async fn answer(&self, session: &Session) -> Result<Answer> {
        if self.format() == Some(Format::Sarif) && !matches!(self, Self::Audit(Audit::Scan(_))) {
            return Err(Error::invalid("only `audit scan` writes SARIF", "Use --format text or json."));
        }
        self.dispatch(session).await
    }

    #[cfg(feature = "audit")]
    async fn dispatch(&self, session: &Session) -> Result<Answer> {
        match self {
            Self::Audit(Audit::Scan(flags)) => inspect::scan(flags),
            Self::Audit(Audit::ThreatModel(flags)) => inspect::threat_model(flags),
            Self::Audit(Audit::Score(flags)) => inspect::score(flags),
            Self::Audit(Audit::Genome(flags)) => inspect::genome(flags),
            Self::Audit(Audit::OiaManifest(flags)) => inspect::manifest(flags, session),
            Self::Audit(Audit::Sbom(flags)) => inspect::sbom(flags),
            Self::Audit(Audit::Record(flags)) => history::record(flags, session).await,
            Self::Audit(Audit::List(flags)) => history::list(flags, session).await,
            Self::Audit(Audit::Trend(flags)) => history::trend(flags, session).await,
            Self::Audit(Audit::Fleet(flags)) => history::fleet(flags, session).await,
            Self::Witness(witness) => harness::witness(witness, session),
            Self::Mint(flags) => harness::mint(flags, session),
            Self::Eject(flags) => harness::eject(flags, session),
        }
    }

    #[cfg(not(feature = "audit"))]
    async fn dispatch(&self, _: &Session) -> Result<Answer> {
        Err(degraded::without("audit"))
    }
}

#[cfg(feature = "audit")]
impl Answer {
    fn new(data: &impl serde::Serialize, report: Report) -> Result<Self> {
        Ok(Self { data: serde_json::to_value(data).map_err(Error::internal)?, status: 0, report })
    }

    /// Fails if there is any reason to, and says which.
    fn alert(mut self, reasons: impl IntoIterator<Item = Option<String>>) -> Self {
        use crate::output::{bad, plain};
        let reasons: Vec<_> = reasons.into_iter().flatten().collect();
        self.status = u8::from(!reasons.is_empty());
        self.data["alert"] = serde_json::json!({"triggered": !reasons.is_empty(), "reasons": reasons});
        self.data["exitCode"] = self.status.into();
        self.report = reasons.iter().fold(self.report, |report, reason| report.then([bad("failed:"), plain(reason)]));
        self
    }
}
