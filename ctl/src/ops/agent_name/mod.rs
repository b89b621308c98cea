//! Chooses the name of an agent.
//!
//! By default an agent is named after its worktree. In an enrolled repository each conversation with a host is also
//! registered in a file, so that a second one gets a name of its own, which its hooks, shell and MCP server all find.

mod host;
mod registry;

use std::path::PathBuf;

use harness_config::hosts::EventKind;
use harness_proto::policy::token::Bearer;
use harness_proto::{Digest, Name, Result};

use self::host::Host;
use self::registry::{Registry, Role, Seeker};
use crate::git::Repo;
use crate::ops::landing::record::AttemptRecord;

/// How this process came to be started.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum StartedBy {
    /// A person or an agent typed it.
    Shell,
    /// It is a hook or an MCP server, so whatever started it is a host.
    #[default]
    Host,
}

/// What a host has said about who is acting.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    pub started_by: StartedBy,
    /// For a hook, its event.
    pub event: Option<EventKind>,
    pub conversation: Option<Digest>,
    /// The message has the form of a host that runs several conversations in one process.
    pub is_one_of_many: bool,
    pub is_subagent: bool,
    /// The host's id for a call of one of our MCP tools, which both its hook and the server are told.
    pub call: Option<Digest>,
}

pub struct Identity {
    pub name: Name,
    /// It is a subagent that has a worktree of its own, and so is not its parent.
    pub is_own_subagent: bool,
    /// The roots of the worktrees that its hooks have been in since it took its work.
    pub visited: Vec<PathBuf>,
    /// The one that they were in last.
    pub current: Option<PathBuf>,
}

/// The name that was given; else the token's; else the host's or the worktree's; else, outside a repository, the user's.
pub fn choose(
    given: Option<&Name>,
    token: Option<&Bearer>,
    repo: Option<&Repo>,
    started_by: StartedBy,
) -> Result<Name> {
    match given.or(token.map(|token| &token.agent)) {
        Some(name) => Ok(name.clone()),
        None => Ok(identify(None, repo, Caller { started_by, ..Caller::default() })?.name),
    }
}

/// As [`choose`], and for a hook also records where the agent is. `given` is the flag's name or the token's.
pub fn identify(given: Option<&Name>, repo: Option<&Repo>, caller: Caller) -> Result<Identity> {
    let only = |name| Identity { name, is_own_subagent: false, visited: Vec::new(), current: None };
    let Some(repo) = repo else { return given.cloned().map_or_else(user_name, Ok).map(only) };
    let repo = &outermost(repo);
    if let Some(attempt) = AttemptRecord::of(repo) {
        return Ok(only(given.cloned().unwrap_or(attempt.agent)));
    }
    let usual = given.cloned().map_or_else(|| repo.agent_name(), Ok)?;
    if !repo.enrolled {
        return Ok(only(usual));
    }
    let registry = Registry::read(repo);
    let Some(seeker) = seeker(repo, &registry, given, caller) else {
        // A sandboxed shell can't register its conversation, and must not pass for another's.
        let stranger = host::inherited_conversation(None).filter(|_| {
            given.is_none() && caller.started_by == StartedBy::Shell && registry.has_conversation_named(&usual)
        });
        return stranger.map_or(Ok(usual.clone()), |id| format!("{usual}-{}", &id.hex()[..4]).parse()).map(only);
    };
    Ok(registry.find_or_add(&seeker, &usual).map_or_else(
        || only(usual.clone()),
        |entry| Identity {
            name: entry.agent,
            is_own_subagent: entry.role == Role::Subagent,
            visited: entry.visited.into_iter().map(Into::into).collect(),
            current: entry.current.map(Into::into),
        },
    ))
}

/// The agents behind this MCP server: each conversation and subagent of its host that has not ended.
pub fn served(given: Option<&Name>, repo: Option<&Repo>) -> Result<Vec<Name>> {
    if let Some(name) = given {
        return Ok(vec![name.clone()]);
    }
    let registered =
        repo.map(outermost).filter(|repo| repo.enrolled && AttemptRecord::of(repo).is_none()).and_then(|repo| {
            let registry = Registry::read(&repo);
            registry.live_agents_of(&seeker(&repo, &registry, None, Caller::default())?)
        });
    registered.map_or_else(|| Ok(vec![identify(None, repo, Caller::default())?.name]), Ok)
}

/// Forgets the worktrees that `agent` has left, once it takes new work.
pub fn forget_visits(repo: &Repo, agent: &Name) {
    Registry::forget_visits(repo, agent);
}

fn seeker<'a>(repo: &'a Repo, registry: &Registry, given: Option<&'a Name>, mut caller: Caller) -> Option<Seeker<'a>> {
    // With a given name there is only the agent's place to keep track of, and only a known host moves about.
    let host =
        Host::find(registry, repo.worktree_id(), caller).filter(|host| given.is_none() || host.program.is_some())?;
    if caller.started_by == StartedBy::Shell {
        caller.conversation = host::inherited_conversation(host.program);
    }
    caller.is_one_of_many = caller.conversation.is_some()
        && host.program.map_or(caller.is_one_of_many, |program| program.conversation_variable.is_some());
    Some(Seeker { repo, host, given, caller })
}

/// An agent keeps its name when it steps into a submodule.
fn outermost(repo: &Repo) -> Repo {
    let outer = std::iter::successors(repo.superproject(), |(outer, _)| outer.superproject()).last();
    outer.map_or_else(|| repo.clone(), |(outer, _)| outer)
}

fn user_name() -> Result<Name> {
    let from_system = || nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten().map(|user| user.name);
    from_system()
        .or_else(|| std::env::var("USER").ok())
        .and_then(|name| Name::approximate(&name))
        .map_or_else(|| "agent".parse(), Ok)
}
