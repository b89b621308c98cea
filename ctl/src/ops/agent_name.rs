//! Chooses the name of an agent.
//!
//! By default an agent is named after its worktree. In an enrolled repository each host process is also registered in a
//! file, so that a second host in the worktree gets a name of its own, which its hooks, shell and MCP server all find.

use std::fs::File;
use std::io::{self, Seek};

use harness_config::hosts::AgentHost;
use harness_config::{Living, Processes};
use harness_proto::board::lease::Process;
use harness_proto::policy::token::Bearer;
use harness_proto::{Digest, Name, Result};
use serde::{Deserialize, Serialize};

use crate::git::Repo;
use crate::ops::landing::record::AttemptRecord;

const REGISTRY_FILE: &str = "harness-hosts.json";
/// How many ended hosts are remembered, so that a resumed conversation gets its name back.
const MAX_ENDED_HOSTS: usize = 64;
const MAX_ANCESTORS: usize = 64;
/// Programs that may stand between a host and the hook or server that it starts.
const WRAPPERS: [&str; 7] = ["sh", "bash", "dash", "zsh", "fish", "env", "timeout"];

/// How this process came to be started.
#[derive(Clone, Copy, PartialEq)]
pub enum StartedBy {
    /// A person or an agent typed it.
    Shell,
    /// It is a hook or an MCP server, so whatever started it is a host.
    Host,
    /// It is a host's hook at the start of this conversation, which may have had a name before.
    Conversation(Digest),
}

/// The name that one host process uses.
#[derive(Serialize, Deserialize)]
struct Registration {
    host: Process,
    /// `None` for a known host program. It has one MCP server, and so keeps one name in every worktree.
    worktree: Option<Digest>,
    agent: Name,
    conversation: Option<Digest>,
}

impl Registration {
    fn is_for(&self, host: Process, worktree: Digest) -> bool {
        self.host == host && self.worktree.is_none_or(|id| id == worktree)
    }
}

/// The name that was given; else the token's; else the host's or the worktree's; else, outside a repository, the user's.
pub fn choose(
    given: Option<&Name>,
    token: Option<&Bearer>,
    repo: Option<&Repo>,
    started_by: StartedBy,
) -> Result<Name> {
    if let Some(name) = given.or(token.map(|token| &token.agent)) {
        return Ok(name.clone());
    }
    let Some(repo) = repo else { return user_name() };
    // An agent keeps its name when it steps into a submodule.
    let outermost = std::iter::successors(repo.superproject(), |(outer, _)| outer.superproject()).last();
    let repo = outermost.as_ref().map_or(repo, |(outer, _)| outer);
    if let Some(attempt) = AttemptRecord::of(repo) {
        return Ok(attempt.agent);
    }
    let usual = repo.agent_name()?;
    Ok(repo.enrolled.then(|| registered_name(repo, &usual, started_by)).flatten().unwrap_or(usual))
}

/// Finds the host among this process's ancestors, and registers it if it is new.
fn registered_name(repo: &Repo, usual: &Name, started_by: StartedBy) -> Option<Name> {
    let path = repo.common_dir().join(REGISTRY_FILE);
    let worktree = repo.worktree_id();
    let registry = File::open(&path).and_then(|file| file.lock_shared().map(|()| read(&file))).unwrap_or_default();
    let name_of = |registry: &[Registration], host: Process| {
        registry.iter().find(|entry| entry.is_for(host, worktree)).map(|entry| entry.agent.clone())
    };
    let declared = declared_host_pid();
    let is_known = |living: &Living| Some(living.process.pid) == declared || is_host_program(&living.name);
    let is_registered = |living: &Living| name_of(&registry, living.process).is_some();
    let from_host = started_by != StartedBy::Shell;

    let mut processes = Processes::default();
    let mut ancestors = Vec::new();
    let mut next = Some(std::os::unix::process::parent_id());
    while let Some(ancestor) = next.filter(|_| ancestors.len() < MAX_ANCESTORS).and_then(|pid| processes.with_pid(pid))
    {
        // A hook must be fast, so it stops at the nearest host, which is the one that started it.
        let is_last = match declared {
            Some(pid) => ancestor.process.pid == pid,
            None => from_host && (is_known(&ancestor) || is_registered(&ancestor)),
        };
        next = ancestor.parent.filter(|_| !is_last);
        ancestors.push(ancestor);
    }
    if let Some(pid) = declared.filter(|pid| ancestors.last().is_none_or(|top| top.process.pid != *pid)) {
        match processes.with_pid(pid) {
            Some(host) => ancestors = vec![host],
            // A sandbox hides the host's process from its shell. Its hooks run outside, and have registered it.
            None => return registry.into_iter().rfind(|entry| entry.host.pid == pid).map(|entry| entry.agent),
        }
    }
    let registered = ancestors.iter().position(is_registered);
    let known = ancestors.iter().position(is_known);
    // A shell may run under a sandbox helper with the host's program name, so there a registered ancestor wins.
    let host = if from_host { registered.into_iter().chain(known).min() } else { registered.or(known) };
    let unknown = || ancestors.iter().find(|living| from_host && !WRAPPERS.contains(&&*living.name));
    let host = host.map(|at| &ancestors[at]).or_else(unknown)?;

    let conversation = if let StartedBy::Conversation(id) = started_by { Some(id) } else { None };
    name_of(&registry, host.process).filter(|_| conversation.is_none()).or_else(|| {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(&path).ok()?;
        file.lock().ok()?;
        // Read again under the lock, since the host's hook and its server may register at the same time.
        let registry = read(&file);
        let current = name_of(&registry, host.process);
        if current.is_some() && conversation.is_none() {
            return current;
        }
        let earlier = registry.iter().rfind(|entry| conversation.is_some() && entry.conversation == conversation);
        let earlier = earlier.map(|entry| entry.agent.clone());
        let others = registry.into_iter().filter(|entry| !entry.is_for(host.process, worktree));
        let (live, mut ended): (Vec<_>, Vec<_>) = others.partition(|entry| processes.find(entry.host).is_some());
        let numbered = (2..).filter_map(|number| format!("{usual}-{number}").parse().ok());
        let mut names = earlier.into_iter().chain(current).chain([usual.clone()]).chain(numbered);
        let agent = names.find(|name| live.iter().all(|entry| entry.agent != *name))?;

        ended.retain(|entry| entry.conversation.is_some());
        let mut registry = ended.split_off(ended.len().saturating_sub(MAX_ENDED_HOSTS));
        registry.extend(live);
        let worktree = (!is_known(host)).then_some(worktree);
        registry.push(Registration { host: host.process, worktree, agent: agent.clone(), conversation });
        write(&mut file, &registry).ok().map(|()| agent)
    })
}

fn is_host_program(name: &str) -> bool {
    AgentHost::having(|host| &host.program).any(|(_, program)| program.is_process(name))
}

/// The process id that a host has put in our environment.
fn declared_host_pid() -> Option<u32> {
    AgentHost::having(|host| &host.program)
        .find_map(|(_, program)| std::env::var(program.pid_variable?).ok()?.parse().ok())
}

fn read(file: &File) -> Vec<Registration> {
    serde_json::from_reader(io::BufReader::new(file)).unwrap_or_default()
}

fn write(file: &mut File, registry: &[Registration]) -> io::Result<()> {
    file.set_len(0)?;
    file.rewind()?;
    io::Write::write_all(file, &serde_json::to_vec(registry)?)
}

fn user_name() -> Result<Name> {
    let from_system = || nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten().map(|user| user.name);
    from_system()
        .or_else(|| std::env::var("USER").ok())
        .and_then(|name| Name::approximate(&name))
        .map_or_else(|| "agent".parse(), Ok)
}
