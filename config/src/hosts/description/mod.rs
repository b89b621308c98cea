//! What a host's file says about it. Every path is relative to the root of a repository.

pub mod audit;
pub mod hooks;
pub mod mcp;
pub mod tree;
pub mod unattended;

use serde_json::{Map, Value};

use self::audit::Audit;
use self::hooks::Hooks;
pub use self::mcp::{Field, Mcp};
use self::unattended::Unattended;

/// The instructions that every host reads, or can be told to.
pub const SHARED_INSTRUCTIONS: &str = "AGENTS.md";

/// A part that is `None` or empty is one that we don't support for this host, though the host may have it.
pub struct Description {
    /// The name that its makers give it.
    pub title: &'static str,
    /// Other names that `mint --host` accepts.
    pub aliases: &'static [&'static str],
    pub program: Option<Program>,
    /// Files and folders which show that a repository uses this host. A folder ends with a slash.
    pub markers: &'static [&'static str],
    /// With this, `setup` adds our server and the brain reads the others.
    pub mcp: Option<Mcp>,
    /// With this, `setup` guards the host's edits and `doctor` tries the guard.
    pub hooks: Option<Hooks>,
    pub own_instructions: Option<OwnInstructions>,
    /// What the user must still trust or allow after `setup`.
    pub after_setup: &'static str,
    /// With this, `worker --host` can start it.
    pub unattended: Option<Unattended>,
    pub layout: Layout,
    pub audit: Audit,
    /// Strict settings for `mint`, as paths and their texts.
    pub starter_files: fn(&StarterRules) -> Vec<(&'static str, String)>,
}

/// A host's command. A node that has it on its PATH gets a capability of the same name.
pub struct Program {
    pub name: &'static str,
    /// The starts of other names that its process may have.
    pub process_prefixes: &'static [&'static str],
    /// The variable in which it tells its children its process id.
    pub pid_variable: Option<&'static str>,
    /// For a host that runs several conversations at once in one process, the variable that tells a shell its own.
    pub conversation_variable: Option<&'static str>,
    /// The variable in which it tells its hooks and servers the repository's folder.
    pub project_variable: Option<&'static str>,
}

/// Instructions that a host reads in place of [`SHARED_INSTRUCTIONS`], and that so need our section too.
pub struct OwnInstructions {
    /// The first of these that exists gets the section.
    pub files: &'static [&'static str],
    /// The host never reads the shared ones by itself, so the first file is made if there is none.
    pub are_required: bool,
    /// Settings that make it read the shared ones if they name them.
    pub settings: Option<&'static str>,
}

/// Where a host keeps instructions, agents, skills and plugins.
pub struct Layout {
    /// Folders that hold nothing but its files. A witness signs them, and `eject` copies them.
    pub own_folders: &'static [&'static str],
    /// The folder in which it makes worktrees, which are not the repository's files.
    pub worktrees: Option<&'static str>,
    /// Files that belong to one person, which `mint` has git ignore.
    pub personal_files: &'static [&'static str],
    /// Its own counterpart of [`SHARED_INSTRUCTIONS`].
    pub instructions: Option<&'static str>,
    /// Other names of instruction files that it reads in a project's folder.
    pub extra_instructions: &'static [&'static str],
    /// Folders of rules, agents, skills and commands, and single files of such prose.
    pub prose_paths: &'static [&'static str],
    /// The folder whose `agents`, `skills` and `plugins` the brain lists.
    pub assets_folder: Option<&'static str>,
    pub plugins: Option<Plugins>,
    /// Where `mint` writes an agent, with `NAME` for its name.
    pub agent_file: Option<&'static str>,
    /// Where `mint` writes skills.
    pub skills_folder: &'static str,
    /// The files that `evolve init` tries as the reviewer's prompt, and as the policy on tools.
    pub reviewer_files: &'static [&'static str],
    pub tool_policy_file: Option<&'static str>,
}

pub struct Plugins {
    /// The file that makes a folder a plugin.
    pub manifest: &'static str,
    /// A plugin's folders of prose. Their names are too common to be the host's anywhere else.
    pub prose_folders: &'static [&'static str],
}

/// What a new harness lets its agent do, for each host to write in its own syntax.
pub struct StarterRules {
    /// Exact commands that run without approval.
    pub allowed: &'static [&'static str],
    /// Starts of commands that always need approval.
    pub asked: &'static [&'static str],
    /// Patterns of files that the agent may not read.
    pub secrets: &'static [&'static str],
}

impl Description {
    pub(super) const DEFAULT: Self = Self {
        title: "",
        aliases: &[],
        program: None,
        markers: &[],
        mcp: None,
        hooks: None,
        own_instructions: None,
        after_setup: "",
        unattended: None,
        layout: Layout::DEFAULT,
        audit: Audit::DEFAULT,
        starter_files: |_| Vec::new(),
    };
}

impl Program {
    pub(super) const fn named(name: &'static str) -> Self {
        Self { name, process_prefixes: &[], pid_variable: None, conversation_variable: None, project_variable: None }
    }

    pub fn is_process(&self, name: &str) -> bool {
        name == self.name || self.process_prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

impl Layout {
    pub(super) const DEFAULT: Self = Self {
        own_folders: &[],
        worktrees: None,
        personal_files: &[],
        instructions: None,
        extra_instructions: &[],
        prose_paths: &[],
        assets_folder: None,
        plugins: None,
        agent_file: None,
        skills_folder: ".agents/skills",
        reviewer_files: &[],
        tool_policy_file: None,
    };
}

/// Each item in a host's syntax for rules, in which `%` stands for the item.
pub(super) fn rules(form: &str, items: &[&str]) -> Vec<String> {
    items.iter().map(|item| form.replace('%', item)).collect()
}

/// An object that gives each key the same value.
pub(super) fn each_as(keys: &[&str], value: Value) -> Map<String, Value> {
    keys.iter().map(|key| (key.to_string(), value.clone())).collect()
}

pub(super) fn json_file(path: &'static str, content: Value) -> (&'static str, String) {
    (path, format!("{content:#}\n"))
}
