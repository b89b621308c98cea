//! The name of an agent that was given none.
//!
//! It is its worktree's. In an enrolled repository each host process also takes a seat, so that a second
//! one gets a name of its own, which its hooks, its shell and its MCP server all find again.

use std::fs::File;
use std::io::{self, Seek};

use harness_config::{Living, Processes};
use harness_proto::board::lease::Process;
use harness_proto::{Digest, Name, Result};
use serde::{Deserialize, Serialize};

use crate::git::Repo;

const SEATS_FILE: &str = "harness-hosts.json";
/// Past this many, the oldest seats of hosts that have ended are forgotten.
const SEATS_KEPT: usize = 64;
const MAX_ANCESTORS: usize = 64;
/// What a host may start a hook or a server through.
const WRAPPERS: [&str; 7] = ["sh", "bash", "dash", "zsh", "fish", "env", "timeout"];

/// How this process came to be started.
#[derive(Clone, Copy, PartialEq)]
pub enum Starter {
    /// A person or an agent typed it.
    Shell,
    /// It is a hook or an MCP server, so whatever started it is a host.
    Host,
    /// It is a host's hook at the start of this conversation, which may have had a name before.
    Conversation(Digest),
}

#[derive(Serialize, Deserialize)]
struct Seat {
    host: Process,
    /// `None` for a host that we know, which keeps its name in every worktree as its MCP server must.
    worktree: Option<Digest>,
    agent: Name,
    conversation: Option<Digest>,
}

pub fn default_agent(repo: Option<&Repo>, starter: Starter) -> Result<Name> {
    let Some(repo) = repo else { return user_name() };
    let usual = repo.agent_name()?;
    Ok(repo.enrolled.then(|| seated_name(repo, &usual, starter)).flatten().unwrap_or(usual))
}

fn seated_name(repo: &Repo, usual: &Name, starter: Starter) -> Option<Name> {
    let (path, worktree) = (repo.common_dir().join(SEATS_FILE), repo.worktree_id());
    let seats = File::open(&path).and_then(|file| file.lock_shared().map(|()| read(&file))).unwrap_or_default();
    let name_of = |seats: &[Seat], host: Process| {
        let is_here = |seat: &&Seat| seat.host == host && seat.worktree.is_none_or(|id| id == worktree);
        seats.iter().find(is_here).map(|seat| seat.agent.clone())
    };
    let declared = std::env::var("CLAUDE_PID").ok().and_then(|pid| pid.parse::<u32>().ok());
    let is_known = |living: &Living| Some(living.process.pid) == declared || is_host_program(&living.name);

    let (mut processes, mut line) = (Processes::default(), Vec::new());
    let mut next = Some(std::os::unix::process::parent_id());
    while let Some(ancestor) = next.filter(|_| line.len() < MAX_ANCESTORS).and_then(|pid| processes.with_pid(pid)) {
        // A hook is in a hurry, and the nearest host is its own.
        let is_last = match declared {
            Some(pid) => ancestor.process.pid == pid,
            None => starter != Starter::Shell && (is_known(&ancestor) || name_of(&seats, ancestor.process).is_some()),
        };
        next = ancestor.parent.filter(|_| !is_last);
        line.push(ancestor);
    }
    if let Some(pid) = declared.filter(|pid| line.last().is_none_or(|top| top.process.pid != *pid)) {
        match processes.with_pid(pid) {
            Some(host) => line = vec![host],
            // A sandbox hides it from us, but not from its hooks.
            None => return seats.into_iter().rfind(|seat| seat.host.pid == pid).map(|seat| seat.agent),
        }
    }
    // A shell may run under a sandbox's helper that bears its host's name, so there a seat counts for more.
    let seated = line.iter().position(|living| name_of(&seats, living.process).is_some());
    let known = line.iter().position(is_known);
    let host = match starter {
        Starter::Shell => seated.or(known),
        Starter::Host | Starter::Conversation(_) => seated.into_iter().chain(known).min(),
    };
    let unknown = || line.iter().find(|living| starter != Starter::Shell && !WRAPPERS.contains(&&*living.name));
    let host = host.map(|at| &line[at]).or_else(unknown)?;

    let conversation = if let Starter::Conversation(id) = starter { Some(id) } else { None };
    name_of(&seats, host.process).filter(|_| conversation.is_none()).or_else(|| {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(&path).ok()?;
        file.lock().ok()?;
        let seats = read(&file);
        // Its hook and its server may start together.
        let current = name_of(&seats, host.process);
        if current.is_some() && conversation.is_none() {
            return current;
        }
        let earlier = seats.iter().rfind(|seat| conversation.is_some() && seat.conversation == conversation);
        let earlier = earlier.map(|seat| seat.agent.clone());
        let is_own = |seat: &Seat| seat.host == host.process && seat.worktree.is_none_or(|id| id == worktree);
        let (live, mut ended): (Vec<_>, Vec<_>) =
            seats.into_iter().filter(|seat| !is_own(seat)).partition(|seat| processes.find(seat.host).is_some());
        let numbered = (2..).filter_map(|number| format!("{usual}-{number}").parse().ok());
        let mut names = earlier.into_iter().chain(current).chain([usual.clone()]).chain(numbered);
        let agent = names.find(|name| live.iter().all(|seat| seat.agent != *name))?;

        ended.retain(|seat| seat.conversation.is_some());
        let mut seats = ended.split_off(ended.len().saturating_sub(SEATS_KEPT));
        let worktree = (!is_known(host)).then_some(worktree);
        seats.extend(live.into_iter().chain([Seat {
            host: host.process,
            worktree,
            agent: agent.clone(),
            conversation,
        }]));
        write(&mut file, &seats).ok().map(|()| agent)
    })
}

fn is_host_program(name: &str) -> bool {
    matches!(name, "claude" | "codex") || ["codex-x86", "codex-aarch"].iter().any(|start| name.starts_with(start))
}

fn read(file: &File) -> Vec<Seat> {
    serde_json::from_reader(io::BufReader::new(file)).unwrap_or_default()
}

fn write(file: &mut File, seats: &[Seat]) -> io::Result<()> {
    file.set_len(0)?;
    file.rewind()?;
    io::Write::write_all(file, &serde_json::to_vec(seats)?)
}

fn user_name() -> Result<Name> {
    let from_system = || nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten().map(|user| user.name);
    from_system()
        .or_else(|| std::env::var("USER").ok())
        .and_then(|name| Name::approximate(&name))
        .map_or_else(|| "agent".parse(), Ok)
}
