//! The flags and keywords that more than one of the CLI, the MCP server and the hook take.

use std::path::PathBuf;
use std::rc::Rc;

use clap::{Args, ValueEnum};
use harness_config::Home;
use harness_proto::{Address, Name, RequestId, Result, Span};

use crate::client::Client;
use crate::git::Repo;
use crate::ops::agent_name;
use crate::ops::agent_name::StartedBy;
use crate::ops::session::{Session, bearer_token};
use crate::output::Output;

#[derive(Args, Clone)]
#[command(next_help_heading = "Everywhere")]
pub struct Globals {
    /// The node's directory [default: the platform's state directory]
    #[arg(long, global = true, env = "HARNESS_HOME", hide_env_values = true, value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// Who is acting [default: named after the git worktree, or else the user]
    #[arg(long, global = true, env = "HARNESS_AGENT", hide_env_values = true, value_name = "NAME")]
    pub agent: Option<Name>,
    /// The space, by name or id [default: the repository's, or else the node's current one]
    #[arg(long, global = true, env = "HARNESS_SPACE", hide_env_values = true, value_name = "NAME")]
    pub space: Option<Name>,
    /// Reach a node at this HOST:PORT, with the token in HARNESS_TOKEN [default: the home's socket]
    #[arg(long, global = true, env = "HARNESS_API", hide_env_values = true, value_name = "ADDR")]
    pub api: Option<Address>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Give the same id again to retry a write safely
    #[arg(long, global = true, value_name = "ID")]
    pub request_id: Option<RequestId>,
    /// How long to wait for a decision
    #[arg(long, global = true, default_value = "10s", value_name = "DUR")]
    pub timeout: Span,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ToolSet {
    /// What an agent needs each day
    Core,
    /// Also the router, the auditor, the evolver and the older guidance_* tools
    All,
}

// The least severity of a finding that fails an audit.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Threshold {
    #[value(aliases = ["info", "clean"])]
    Low,
    Medium,
    #[default]
    High,
    Critical,
    #[value(alias = "none")]
    Never,
}

impl Globals {
    pub fn output(&self) -> Output {
        Output { json: self.json }
    }

    /// The agent that a flag, a variable or a token names.
    pub fn given_agent(&self) -> Result<Option<Name>> {
        self.agent.clone().map_or_else(|| Ok(bearer_token()?.map(|token| token.agent)), |name| Ok(Some(name)))
    }

    /// A session in the current directory's repository, if it is in one.
    pub fn session(&self, started_by: StartedBy) -> Result<Session> {
        let repo = std::env::current_dir().ok().map(|dir| Repo::containing(&dir)).transpose()?.flatten();
        self.session_in(repo, started_by)
    }

    pub fn session_in(&self, repo: Option<Repo>, started_by: StartedBy) -> Result<Session> {
        let token = bearer_token()?;
        let client = Client {
            home: Home::locate(self.home.as_deref())?,
            agent: agent_name::choose(self.agent.as_ref(), token.as_ref(), repo.as_ref(), started_by)?,
            space: self.space.clone().or_else(|| repo.as_ref()?.project.space.clone()),
            timeout: self.timeout,
            remote: self.api.clone(),
            token,
            is_mcp: false,
        };
        let output = self.output();
        Ok(Session::new(client, repo, self.request_id.clone(), Rc::new(move |notice| output.notify(notice))))
    }
}

#[cfg(feature = "audit")]
impl Threshold {
    pub fn severity(self) -> Option<harness_audit::Severity> {
        use harness_audit::Severity;
        match self {
            Self::Low => Some(Severity::Low),
            Self::Medium => Some(Severity::Medium),
            Self::High => Some(Severity::High),
            Self::Critical => Some(Severity::Critical),
            Self::Never => None,
        }
    }
}
