//! What a command knows before it starts: the node, the agent, the space and the repository.

use std::cell::{Cell, OnceCell};

use harness_config::Home;
use harness_proto::api::Call;
use harness_proto::board::lease::{Hold, Worktree};
use harness_proto::policy::token::Bearer;
use harness_proto::{Error, Name, RepoId, RequestId, Resource, Result};

use crate::cli::Globals;
use crate::client::{Client, new_request_id};
use crate::git::{Identity, Repo};
use crate::ops::agent_name::{StartedBy, default_agent};
use crate::output::Output;
use crate::process::capture::Echo;

pub struct Session {
    pub client: Client,
    pub output: Output,
    pub repo: Option<Repo>,
    /// The user's own, which belongs to the command's first write.
    request_id: Cell<Option<RequestId>>,
    identity: OnceCell<Result<Identity>>,
}

impl Session {
    pub fn new(globals: &Globals, started_by: StartedBy) -> Result<Self> {
        let repo = std::env::current_dir().ok().map(|dir| Repo::containing(&dir)).transpose()?.flatten();
        Self::within(repo, globals, started_by)
    }

    pub fn within(repo: Option<Repo>, globals: &Globals, started_by: StartedBy) -> Result<Self> {
        let (token, named) = (token()?, named_agent(globals)?);
        let client = Client {
            home: Home::locate(globals.home.as_deref())?,
            agent: named.map_or_else(|| default_agent(repo.as_ref(), started_by), Ok)?,
            space: globals.space.clone().or_else(|| repo.as_ref()?.project.space.clone()),
            timeout: globals.timeout,
            remote: globals.api.clone(),
            token,
            is_mcp: false,
        };
        let (output, request_id) = (Output { json: globals.json }, Cell::new(globals.request_id.clone()));
        Ok(Self { client, output, repo, request_id, identity: OnceCell::new() })
    }

    /// The request id that the user gave, if no write has used it yet.
    pub fn given_request_id(&self) -> Option<RequestId> {
        self.request_id.take().inspect(|id| self.request_id.set(Some(id.clone())))
    }

    pub fn echo(&self) -> Echo {
        if self.output.json { Echo::ToStderr } else { Echo::Through }
    }

    pub fn next_request_id(&self) -> RequestId {
        self.request_id.take().unwrap_or_else(new_request_id)
    }

    pub async fn write<C: Call>(&self, call: &C) -> Result<C::Reply> {
        self.client.write(call, &self.next_request_id()).await
    }

    pub fn require_repo(&self, what: &str) -> Result<&Repo> {
        self.repo.as_ref().ok_or_else(|| {
            Error::invalid(
                format!("{what} needs a git repository, and this directory is in none"),
                "Run this inside the repository.",
            )
        })
    }

    pub fn worktree(&self) -> Option<Worktree> {
        self.repo.as_ref().map(Repo::worktree)
    }

    /// The repository's id, if we are in one that has any. A shallow clone gets a hint and no guess.
    pub fn repo_id(&self) -> Result<Option<RepoId>> {
        match self.repo.as_ref().map(|repo| self.identity(repo)).transpose()? {
            Some(Identity::Known(id)) => Ok(Some(id)),
            Some(Identity::Shallow) => {
                let unknown = Identity::Shallow.unknown();
                self.output
                    .warn(format_args!("{unknown}, so only work of no repository applies here. {}", unknown.hint));
                Ok(None)
            }
            Some(Identity::Unborn) | None => Ok(None),
        }
    }

    /// Paths as typed here, and resources, as the board takes them.
    pub fn hold(&self, paths: &[String], resources: &[Resource]) -> Result<Hold> {
        let resources = resources.iter().cloned().collect();
        if paths.is_empty() {
            return Ok(Hold { resources, ..Hold::default() });
        }
        let repo = self.require_repo("a path")?;
        let paths = paths.iter().map(|typed| repo.scope(typed)).collect::<Result<_>>()?;
        match self.identity(repo)? {
            Identity::Known(id) => Ok(Hold { repo: Some(id), paths, resources }),
            other => Err(other.unknown()),
        }
    }

    /// Like [`Self::hold`], and naming the repository even with no paths.
    pub fn hold_here(&self, paths: &[String], resources: &[Resource]) -> Result<Hold> {
        let hold = self.hold(paths, resources)?;
        Ok(Hold { repo: self.repo_id()?, ..hold })
    }

    fn identity(&self, repo: &Repo) -> Result<Identity> {
        self.identity.get_or_init(|| repo.identity()).clone()
    }
}

/// Never a flag, which other users could read in the list of processes.
fn token() -> Result<Option<Bearer>> {
    std::env::var("HARNESS_TOKEN").ok().filter(|token| !token.is_empty()).map(|token| token.parse()).transpose()
}

/// The agent that was asked for, or else that of the token.
pub fn named_agent(globals: &Globals) -> Result<Option<Name>> {
    Ok(globals.agent.clone().or(token()?.map(|token| token.agent)))
}
