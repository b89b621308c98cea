//! What a command knows before it starts: the node, the agent, the space and the repository.

use harness_proto::Name;
use harness_proto::ledger::evidence::Checks;
use std::cell::{OnceCell, RefCell};
use std::fmt::Display;
use std::path::PathBuf;
use std::rc::Rc;

use harness_proto::api::Call;
use harness_proto::board::lease::{Hold, Worktree};
use harness_proto::policy::token::Bearer;
use harness_proto::{Error, RepoId, RequestId, Resource, Result};

use crate::client::{Client, new_request_id};
use crate::git::{Identity, Repo};

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    pub repo: Option<Repo>,
    /// The roots of the worktrees that the agent's hooks have seen it in since it took its work, for an MCP call.
    pub visited: Vec<PathBuf>,
    /// The request id that the user gave. The command's first write takes it.
    request_id: RefCell<Option<RequestId>>,
    identity: OnceCell<Result<Identity>>,
    on_notice: Rc<dyn Fn(Notice)>,
}

/// What an operation tells the user while it runs. The caller decides how to show it.
pub enum Notice<'a> {
    Warning(&'a dyn Display),
    Progress(&'a dyn Display),
    /// A request for a lease is queued, for this reason.
    Waiting(&'a Error),
}

impl Session {
    pub fn new(
        client: Client,
        repo: Option<Repo>,
        request_id: Option<RequestId>,
        on_notice: Rc<dyn Fn(Notice)>,
    ) -> Self {
        Self {
            client,
            repo,
            visited: Vec::new(),
            request_id: RefCell::new(request_id),
            identity: OnceCell::new(),
            on_notice,
        }
    }

    pub fn notify(&self, notice: Notice) {
        (self.on_notice)(notice);
    }

    pub fn warn(&self, message: impl Display) {
        self.notify(Notice::Warning(&message));
    }

    /// The request id that the user gave, if no write has used it yet.
    pub fn given_request_id(&self) -> Option<RequestId> {
        self.request_id.borrow().clone()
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

    /// The commands that these profiles have now.
    pub fn checks(&self, names: &[Name]) -> Result<Checks> {
        if names.is_empty() { Ok(Checks::new()) } else { self.require_repo("a required check")?.project.checks(names) }
    }

    pub fn worktree(&self) -> Option<Worktree> {
        self.repo.as_ref().map(Repo::worktree)
    }

    /// The repository's id, if there is one. In a shallow clone it is unknown, and this warns.
    pub fn repo_id(&self) -> Result<Option<RepoId>> {
        match self.repo.as_ref().map(|repo| self.identity(repo)).transpose()? {
            Some(Identity::Known(id)) => Ok(Some(id)),
            Some(Identity::Shallow) => {
                let unknown = Identity::Shallow.unknown();
                self.warn(format_args!("{unknown}, so only work of no repository applies here. {}", unknown.hint));
                Ok(None)
            }
            Some(Identity::Unborn) | None => Ok(None),
        }
    }

    /// Resolves paths from the current folder, and puts them with `resources` in the form that the board takes.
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

    /// Like [`Self::hold`], but names the repository even with no paths.
    pub fn hold_in_repo(&self, paths: &[String], resources: &[Resource]) -> Result<Hold> {
        let hold = self.hold(paths, resources)?;
        Ok(Hold { repo: self.repo_id()?, ..hold })
    }

    fn identity(&self, repo: &Repo) -> Result<Identity> {
        self.identity.get_or_init(|| repo.identity()).clone()
    }
}

/// The token is never a flag, since other users could read that in the list of processes.
pub fn bearer_token() -> Result<Option<Bearer>> {
    std::env::var("HARNESS_TOKEN").ok().filter(|token| !token.is_empty()).map(|token| token.parse()).transpose()
}
