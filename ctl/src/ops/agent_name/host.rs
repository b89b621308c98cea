//! Finds the host process that this process works for.

use harness_config::hosts::{AgentHost, Program};
use harness_config::{Living, Processes};
use harness_proto::Digest;
use harness_proto::board::lease::Process;

use super::registry::Registry;
use super::{Caller, StartedBy};

const MAX_ANCESTORS: usize = 64;
/// Programs that may stand between a host and the hook or server that it starts.
const WRAPPERS: [&str; 7] = ["sh", "bash", "dash", "zsh", "fish", "env", "timeout"];

#[derive(Clone, Copy)]
pub struct Host {
    pub process: Process,
    /// `None` if it is no program that we know.
    pub program: Option<&'static Program>,
}

impl Host {
    pub fn find(registry: &Registry, worktree: Digest, caller: Caller) -> Option<Self> {
        let around = Self::around(registry, worktree, caller);
        let Some(conversation) = inherited_conversation(None).filter(|_| caller.started_by == StartedBy::Shell) else {
            return around;
        };
        // In a sandbox with process ids of its own, the first process is the sandbox's and not the host.
        let around = around.filter(|host| host.process.pid != 1);
        let Some(process) = registry.host_of(conversation) else { return around };
        // A host that was started from the conversation's shell inherits its variable, and registers after it.
        let inner = around.filter(|host| registry.rank(host.process) > registry.rank(process));
        inner.or(Some(Self { process, program: None }))
    }

    /// The host that a variable names, or else the nearest among this process's ancestors.
    fn around(registry: &Registry, worktree: Digest, caller: Caller) -> Option<Self> {
        let declared: Vec<_> = programs()
            // A background process that serves many conversations has the variables of whatever started it first.
            .filter(|program| !caller.is_one_of_many || program.conversation_variable.is_some())
            .filter_map(|program| Some((std::env::var(program.pid_variable?).ok()?.parse::<u32>().ok()?, program)))
            .collect();
        let declared_as = |living: &Living| declared.iter().find(|(pid, _)| *pid == living.process.pid);
        let program_of = |living: &Living| match declared_as(living) {
            Some((_, program)) => Some(*program),
            None => programs().find(|program| program.is_process(&living.name)),
        };
        let is_known = |living: &Living| program_of(living).is_some();
        let is_registered = |living: &Living| registry.has(living.process, worktree);
        let from_host = caller.started_by == StartedBy::Host;

        let mut processes = Processes::default();
        let mut ancestors = Vec::new();
        let mut next = Some(std::os::unix::process::parent_id());
        while let Some(ancestor) =
            next.filter(|_| ancestors.len() < MAX_ANCESTORS).and_then(|pid| processes.with_pid(pid))
        {
            // A hook must be fast, so it stops at the nearest host, which is the one that started it.
            let is_last = match declared[..] {
                [] => from_host && (is_known(&ancestor) || is_registered(&ancestor)),
                _ => declared_as(&ancestor).is_some(),
            };
            next = ancestor.parent.filter(|_| !is_last);
            ancestors.push(ancestor);
        }
        if !declared.is_empty() && ancestors.last().and_then(declared_as).is_none() {
            // A sandbox hides the host's process from its shell. Its hooks run outside, and have registered it.
            let mut process_of =
                |pid| processes.with_pid(pid).map(|host| host.process).or_else(|| registry.with_pid(pid));
            return declared
                .iter()
                .find_map(|&(pid, program)| Some(Self { process: process_of(pid)?, program: Some(program) }));
        }
        let registered = ancestors.iter().position(is_registered);
        let known = ancestors.iter().position(is_known);
        // A shell may run under a sandbox helper with the host's program name, so there a registered ancestor wins.
        let nearest = if from_host { registered.into_iter().chain(known).min() } else { registered.or(known) };
        let unknown = || ancestors.iter().find(|living| from_host && !WRAPPERS.contains(&&*living.name));
        let host = nearest.map(|at| &ancestors[at]).or_else(unknown)?;
        Some(Self { process: host.process, program: program_of(host) })
    }
}

/// The conversation that `program`, or with none any host, has named in this shell's environment.
pub fn inherited_conversation(program: Option<&Program>) -> Option<Digest> {
    let asked = programs().filter(|other| program.is_none_or(|program| program.name == other.name));
    asked
        .filter_map(|program| std::env::var(program.conversation_variable?).ok())
        .find(|id| !id.is_empty())
        .map(Digest::of)
}

fn programs() -> impl Iterator<Item = &'static Program> {
    AgentHost::having(|host| &host.program).map(|(_, program)| program)
}
