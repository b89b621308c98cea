//! The file in which a clone keeps the agents of its hosts: their names, and where their hooks have seen them.

use std::fs::File;
use std::io::{Seek, Write, read_to_string};

use harness_config::Processes;
use harness_config::hosts::EventKind;
use harness_proto::board::lease::Process;
use harness_proto::{Digest, Name};
use serde::{Deserialize, Serialize};

use super::host::Host;
use super::{Caller, StartedBy};
use crate::git::Repo;

const FILE_NAME: &str = "harness-hosts.json";
/// How many ended conversations are remembered, so that one that is resumed gets its name back.
const MAX_ENDED: usize = 64;
const MAX_VISITED: usize = 32;
const MAX_CALLS: usize = 32;

/// Oldest first.
#[derive(Default)]
pub struct Registry(Vec<Entry>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    host: Process,
    /// The worktree that the name is tied to. A known host has one MCP server, and so keeps one name in every worktree.
    worktree: Option<Digest>,
    pub agent: Name,
    conversation: Option<Digest>,
    #[serde(default)]
    pub role: Role,
    /// The name came from a flag, a variable or a token.
    #[serde(default)]
    is_given: bool,
    #[serde(default)]
    has_ended: bool,
    #[serde(default)]
    pub visited: Vec<String>,
    pub current: Option<String>,
    /// A subagent's latest calls of our MCP tools, by which the server tells them from its parent's.
    #[serde(default)]
    calls: Vec<Digest>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// The one agent of a host process, whatever conversation it is in.
    #[default]
    Process,
    /// One of several conversations that a process runs at once.
    Conversation,
    /// A subagent in a worktree of its own.
    Subagent,
}

/// A process that wants to know which agent it acts for.
pub struct Seeker<'a> {
    pub repo: &'a Repo,
    pub host: Host,
    pub given: Option<&'a Name>,
    pub caller: Caller,
}

impl Registry {
    pub fn read(repo: &Repo) -> Self {
        let file = File::open(repo.common_dir().join(FILE_NAME));
        file.and_then(|file| file.lock_shared().map(|()| Self::parse(&file))).unwrap_or_default()
    }

    pub fn has(&self, host: Process, worktree: Digest) -> bool {
        self.0.iter().any(|entry| entry.host == host && !entry.is_given && entry.applies_in(worktree))
    }

    pub fn has_conversation_named(&self, name: &Name) -> bool {
        self.0.iter().any(|entry| entry.role == Role::Conversation && entry.agent == *name)
    }

    pub fn host_of(&self, conversation: Digest) -> Option<Process> {
        let is_it = |entry: &&Entry| entry.role == Role::Conversation && entry.conversation == Some(conversation);
        self.0.iter().rfind(is_it).map(|entry| entry.host)
    }

    pub fn with_pid(&self, pid: u32) -> Option<Process> {
        self.0.iter().map(|entry| entry.host).rfind(|host| host.pid == pid)
    }

    /// Greater for a host that registered later.
    pub fn rank(&self, host: Process) -> Option<usize> {
        self.0.iter().position(|entry| entry.host == host)
    }

    /// `None` if the seeker's host has never registered.
    pub fn live_agents_of(&self, seeker: &Seeker) -> Option<Vec<Name>> {
        let worktree = seeker.repo.worktree_id();
        let is_behind =
            |entry: &&Entry| seeker.owns(entry) && (entry.role == Role::Subagent || entry.applies_in(worktree));
        let mut entries = self.0.iter().filter(is_behind).peekable();
        entries.peek()?;
        Some(entries.filter(|entry| !entry.has_ended).map(|entry| entry.agent.clone()).collect())
    }

    /// The seeker's entry, with what its event says recorded in it. `None` if it has none and the file can't be written.
    pub fn find_or_add(&self, seeker: &Seeker, usual: &Name) -> Option<Entry> {
        let found = self.find(seeker).map(|at| &self.0[at]);
        if let Some(entry) = found.filter(|entry| !seeker.starts_conversation() && seeker.updated(entry) == **entry) {
            return Some(entry.clone());
        }
        // The file is read again under its lock, since the host's hook and its server may register at the same time.
        let written = Self::edit(seeker.repo, |registry| {
            let at = registry.find(seeker).filter(|_| !seeker.starts_conversation());
            let at = at.or_else(|| registry.add(seeker, usual))?;
            registry.0[at] = seeker.updated(&registry.0[at]);
            Some(registry.0[at].clone())
        });
        written.or_else(|| found.cloned())
    }

    pub fn forget_visits(repo: &Repo, agent: &Name) {
        let has_left_some = |entry: &Entry| entry.agent == *agent && entry.visited.len() > 1;
        if Self::read(repo).0.iter().any(has_left_some) {
            Self::edit(repo, |registry| {
                let entries = registry.0.iter_mut().filter(|entry| has_left_some(entry));
                entries.for_each(|entry| entry.visited = Vec::from_iter(entry.current.clone()));
                Some(())
            });
        }
    }

    fn find(&self, seeker: &Seeker) -> Option<usize> {
        let Seeker { repo, caller, .. } = seeker;
        let may_be_subagent = caller.is_subagent || caller.started_by == StartedBy::Shell;
        let worktree = repo.worktree_id();
        let subagent = self.last(seeker, |entry| {
            let made_the_call = caller.event.is_none() && caller.call.is_some_and(|call| entry.calls.contains(&call));
            entry.role == Role::Subagent && (made_the_call || (may_be_subagent && entry.applies_in(worktree)))
        });
        subagent.or_else(|| self.find_parent(seeker).filter(|_| !self.is_apart_from_parent(seeker)))
    }

    /// The entry of the seeker's conversation or process, whether or not a subagent of it is acting.
    fn find_parent(&self, seeker: &Seeker) -> Option<usize> {
        let worktree = seeker.repo.worktree_id();
        let in_role = |role| self.last(seeker, |entry| entry.role == role && entry.applies_in(worktree));
        let own = |entry: &Entry| entry.role == Role::Conversation && entry.conversation == seeker.caller.conversation;
        self.last(seeker, own).or_else(|| {
            (!seeker.caller.is_one_of_many).then(|| in_role(Role::Process).or_else(|| in_role(Role::Conversation)))?
        })
    }

    fn is_apart_from_parent(&self, seeker: &Seeker) -> bool {
        let place_of = |at: usize| self.0[at].current.as_ref().or(self.0[at].visited.last());
        seeker.caller.is_subagent
            && seeker.repo.git_dir() != seeker.repo.common_dir()
            && self.find_parent(seeker).and_then(place_of) != Some(&seeker.root())
    }

    fn last(&self, seeker: &Seeker, is_wanted: impl Fn(&Entry) -> bool) -> Option<usize> {
        self.0.iter().rposition(|entry| seeker.owns(entry) && !entry.has_ended && is_wanted(entry))
    }

    /// Gives the seeker a new entry, in place of any that it had, and returns its position.
    fn add(&mut self, seeker: &Seeker, usual: &Name) -> Option<usize> {
        let Seeker { repo, host, given, caller } = seeker;
        let role = match caller.is_one_of_many {
            _ if self.is_apart_from_parent(seeker) => Role::Subagent,
            true => Role::Conversation,
            false => Role::Process,
        };
        // An MCP server registers its host before any conversation has begun, and the first one takes that over.
        let unclaimed = |entry: &Entry| entry.role == Role::Process && entry.visited.first() == Some(&seeker.root());
        let replaced =
            self.find(seeker).or_else(|| self.last(seeker, unclaimed).filter(|_| role == Role::Conversation));
        let is_resumed = |entry: &&Entry| {
            role != Role::Subagent
                && entry.role != Role::Subagent
                && !entry.is_given
                && entry.conversation.is_some()
                && entry.conversation == caller.conversation
        };
        let earlier = self.0.iter().rfind(is_resumed).map(|entry| entry.agent.clone());
        let replaced = replaced.map(|at| self.0.remove(at));

        let mut processes = Processes::default();
        let is_live = |entry: &Entry| !entry.has_ended && processes.find(entry.host).is_some();
        let (live, mut ended): (Vec<_>, Vec<_>) = std::mem::take(&mut self.0).into_iter().partition(is_live);
        let numbered = (2..=u16::MAX).filter_map(|number| format!("{usual}-{number}").parse().ok());
        let kept = replaced.as_ref().map(|entry| entry.agent.clone());
        let mut names = earlier.into_iter().chain(kept).chain([usual.clone()]).chain(numbered);
        let is_free = |name: &Name| live.iter().all(|entry| entry.is_given || entry.agent != *name);
        let agent = given.cloned().or_else(|| names.find(is_free))?;

        ended.retain(|entry| entry.conversation.is_some() && !entry.is_given && entry.role != Role::Subagent);
        self.0 = ended.split_off(ended.len().saturating_sub(MAX_ENDED));
        // Every hook reads the file, so it keeps little of those that have ended.
        self.0.iter_mut().for_each(|entry| (entry.visited, entry.current) = (Vec::new(), None));
        self.0.extend(live);
        let is_tied = role == Role::Subagent || (role == Role::Process && host.program.is_none());
        self.0.push(Entry {
            host: host.process,
            worktree: is_tied.then(|| repo.worktree_id()),
            agent,
            conversation: caller.conversation,
            role,
            is_given: given.is_some(),
            has_ended: false,
            visited: replaced.map_or_else(|| vec![seeker.root()], |entry| entry.visited),
            current: None,
            calls: Vec::new(),
        });
        Some(self.0.len() - 1)
    }

    fn edit<T>(repo: &Repo, change: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let path = repo.common_dir().join(FILE_NAME);
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path).ok()?;
        file.lock().ok()?;
        let mut registry = Self::parse(&file);
        let result = change(&mut registry)?;
        let bytes = serde_json::to_vec(&registry.0).ok()?;
        // Emptying the file first would make ext4 flush it when it is closed.
        file.rewind().and_then(|()| file.write_all(&bytes)).and_then(|()| file.set_len(bytes.len() as u64)).ok()?;
        Some(result)
    }

    fn parse(file: &File) -> Self {
        Self(serde_json::from_str(&read_to_string(file).unwrap_or_default()).unwrap_or_default())
    }
}

impl Entry {
    fn applies_in(&self, worktree: Digest) -> bool {
        self.worktree.is_none_or(|id| id == worktree)
    }
}

impl Seeker<'_> {
    fn owns(&self, entry: &Entry) -> bool {
        entry.host == self.host.process && self.given == entry.is_given.then_some(&entry.agent)
    }

    fn root(&self) -> String {
        self.repo.root().to_string_lossy().into()
    }

    fn starts_conversation(&self) -> bool {
        self.caller.event == Some(EventKind::SessionStart)
            && self.caller.conversation.is_some()
            && !self.caller.is_subagent
    }

    /// `entry` with what a hook's event says about it.
    fn updated(&self, entry: &Entry) -> Entry {
        let mut entry = entry.clone();
        // A subagent that acts as its parent says nothing of where that is.
        let is_about_entry = self.caller.is_subagent == (entry.role == Role::Subagent);
        let Some(event) = self.caller.event.filter(|_| is_about_entry) else { return entry };
        entry.has_ended = matches!(
            (event, entry.role),
            (EventKind::SessionEnd, Role::Conversation) | (EventKind::SubagentEnd, Role::Subagent)
        );
        push_new(&mut entry.visited, self.root(), MAX_VISITED);
        entry.current = Some(self.root());
        if let Some(call) = self.caller.call.filter(|_| entry.role == Role::Subagent) {
            push_new(&mut entry.calls, call, MAX_CALLS);
        }
        entry
    }
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T, most: usize) {
    if !list.contains(&item) {
        list.push(item);
        list.drain(..list.len().saturating_sub(most));
    }
}
