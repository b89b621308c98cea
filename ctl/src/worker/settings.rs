//! A worker's flags.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use harness_config::hosts::AgentHost;
use harness_config::hosts::unattended::Unattended;
use harness_proto::{Code, Dollars, Error, Label, Result, Span};

use crate::ops::landing::target::Target;
use crate::ops::session::Session;
use crate::ops::when::When;

#[derive(Args)]
pub struct Settings {
    /// Start this agent host for each item, in place of a command
    #[arg(long, value_parser = host_parser(), ignore_case = true, value_name = "HOST")]
    pub host: Option<AgentHost>,
    /// The model that the host uses, and a command gets in HARNESS_MODEL [default: the host's own]
    #[arg(long, value_name = "M")]
    pub model: Option<Label>,
    /// Only items with this label
    #[arg(long, value_name = "L")]
    pub label: Option<Label>,
    /// How many to run at once
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=256), value_name = "N")]
    pub jobs: u16,
    /// Start nothing after this time: 07:00, a date and a time, or a duration from now
    #[arg(long, value_name = "WHEN")]
    pub until: Option<When>,
    /// Stop after this many runs [default: with --host, 100 a day]
    #[arg(long, value_parser = value_parser!(u32).range(1..), value_name = "N")]
    pub max_runs: Option<u32>,
    /// Start no run that would take the cost past this many dollars [default: with --host, 50 a day]
    #[arg(long, value_name = "D")]
    pub budget_usd: Option<Dollars>,
    #[command(flatten)]
    pub limits: TimeLimits,
    /// How soon an item moves on if this process dies
    #[arg(long, default_value = "30s", value_name = "DUR")]
    pub ttl: Span,
    /// Exit once nothing that it could take can become ready without a person
    #[arg(long)]
    pub drain: bool,
    /// Run every job in the current folder, and land nothing
    #[arg(long)]
    in_place: bool,
    /// Run no jobs, and only land the work of others
    #[arg(long, conflicts_with_all = ["in_place", "label", "jobs", "host", "model", "max_runs", "budget_usd"])]
    pub land_only: bool,
}

#[derive(Args, Clone, Copy)]
pub struct TimeLimits {
    /// Stop an attempt after this long, and save its work; 0 for never [default: the project's, or 2h]
    #[arg(long, value_name = "DUR")]
    pub time_limit: Option<Span>,
    /// The same after this long with no output, no changed file and no call [default: the project's, or 30m]
    #[arg(long, value_name = "DUR")]
    pub silence_limit: Option<Span>,
}

/// An agent host that is installed here.
#[derive(Clone)]
pub struct Host {
    pub name: AgentHost,
    pub unattended: &'static Unattended,
    pub program: String,
    /// The path of this program, for the host's hooks and MCP server.
    pub harnessctl: String,
}

fn host_parser() -> impl TypedValueParser<Value = AgentHost> {
    let hosts = AgentHost::having(|host| &host.unattended).filter_map(|(host, _)| host.description().program.as_ref());
    PossibleValuesParser::new(hosts.map(|program| program.name)).try_map(|name| name.parse::<AgentHost>())
}

impl Settings {
    /// Where work lands, unless the jobs run in place.
    pub fn target(&self, session: &Session) -> Result<Option<Target>> {
        (self.land_only || (session.repo.is_some() && !self.in_place)).then(|| Target::open(session)).transpose()
    }

    pub fn find_host(&self) -> Result<Option<Host>> {
        let Some(name) = self.host else { return Ok(None) };
        let host = name.description();
        let (program, unattended) = host
            .program
            .as_ref()
            .zip(host.unattended.as_ref())
            .ok_or_else(|| Error::internal("that host can't run unattended"))?;
        let found = which::which(program.name).map_err(|_| {
            Code::CommandNotFound.error(
                format!("there is no `{}` on the PATH", program.name),
                format!("Install {}, and sign in to it.", host.title),
            )
        })?;
        let own = std::env::current_exe().map_err(Error::internal)?;
        Ok(Some(Host {
            name,
            unattended,
            program: found.to_string_lossy().into(),
            harnessctl: own.to_string_lossy().into(),
        }))
    }
}
