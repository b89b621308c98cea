//! What `setup --host` can name.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use harness_config::files::read_text;
use harness_config::hosts::tree::Dialect;
use harness_config::hosts::{AgentHost, Description, Hooks, Mcp, OwnInstructions, SHARED_INSTRUCTIONS};
use harness_proto::{Result, without_bom};
use serde::{Serialize, Serializer};

use super::{Action, Plan, git_hooks, json, text, toml};
use crate::git::Repo;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Agent(AgentHost),
    Git,
}

/// Each target that has something to set up, with its name.
static NAMED: LazyLock<(Vec<Target>, Vec<String>)> = LazyLock::new(|| {
    let hosts =
        AgentHost::ALL.iter().filter(|host| host.description().mcp.is_some() || host.description().hooks.is_some());
    let targets = hosts.copied().map(Target::Agent).chain([Target::Git]);
    targets.map(|target| (target, target.to_string())).unzip()
});

impl Target {
    pub fn description(self) -> Option<&'static Description> {
        match self {
            Self::Agent(host) => Some(host.description()),
            Self::Git => None,
        }
    }

    pub fn hooks(self) -> Option<&'static Hooks> {
        self.description()?.hooks.as_ref()
    }

    pub fn plan(self, plan: &mut Plan, repo: &Repo, action: Action) -> Result<()> {
        let Some(host) = self.description() else { return git_hooks::in_checkout(plan, repo, action) };
        if let Some(hooks) = &host.hooks {
            plan.rewrite(&repo.root().join(hooks.file), |text| json::hooks(text, hooks, repo.project.strict, action))?;
        }
        if let Some(mcp) = &host.mcp {
            plan.rewrite(&repo.root().join(mcp.file), |text| edit_servers(text, mcp, action))?;
        }
        host.own_instructions.iter().try_for_each(|own| plan_instructions(plan, repo.root(), own, action))
    }

    /// Copies the hooks into the settings that are not committed, which alone reach a host that starts in a subfolder.
    pub fn plan_local(self, plan: &mut Plan, repo: &Repo, action: Action) -> Result<()> {
        let Some((hooks, file)) = self.hooks().and_then(|hooks| Some((hooks, hooks.local_file?))) else {
            return Ok(());
        };
        // The main worktree's copy holds in all the others.
        let main = repo.common_dir().parent().filter(|_| repo.common_dir().ends_with(".git")).unwrap_or(repo.root());
        plan.rewrite(&main.join(file), |text| json::hooks(text, hooks, repo.project.strict, action))?;
        plan.rewrite(&repo.common_dir().join("info/exclude"), |text| text::exclusion(text, file, action))
    }

    /// Whether the repository has this host's hooks, in settings that the host won't read from where it was started.
    pub(super) fn misses_its_hooks(self, repo: &Repo) -> bool {
        let Some(hooks) = self.hooks().filter(|hooks| hooks.local_file.is_some()) else { return false };
        let file = repo.root().join(hooks.file);
        let text = match repo.relative(None).as_deref() {
            Some(".") => repo.left_out(&file),
            _ => Plan::new(repo, Action::Install).read(&file),
        };
        let has_guard = |text: String| json::hook_command(without_bom(&text), hooks).is_ok_and(|words| words.is_some());
        text.ok().flatten().is_some_and(has_guard)
    }

    /// Git, and the hosts that the repository uses or that are installed. If those are only editors, the usual ones too.
    pub(super) fn found_in(repo: &Repo) -> BTreeSet<Self> {
        let is_found = |host: &Description| {
            host.markers.iter().any(|marker| repo.root().join(marker).exists())
                || host
                    .hooks
                    .iter()
                    .any(|hooks| repo.left_out(&repo.root().join(hooks.file)).is_ok_and(|text| text.is_some()))
                || host.program.as_ref().is_some_and(|program| which::which(program.name).is_ok())
        };
        let all = Self::value_variants().iter().copied();
        let mut found: BTreeSet<_> = all.filter(|target| target.description().is_none_or(is_found)).collect();
        if found.iter().filter_map(|target| target.description()).all(|host| host.program.is_none()) {
            found.extend(AgentHost::USUAL.map(Self::Agent));
        }
        found
    }
}

/// Puts our section where the host will read it, unless it reads the shared instructions already.
fn plan_instructions(plan: &mut Plan, root: &Path, own: &OwnInstructions, action: Action) -> Result<()> {
    let shared = root.join(SHARED_INSTRUCTIONS);
    let is_shared = |path: &Path| match (path.canonicalize(), shared.canonicalize()) {
        (Ok(path), Ok(shared)) => path == shared,
        _ => path.read_link().is_ok_and(|target| target.ends_with(SHARED_INSTRUCTIONS)),
    };
    let mut files: Vec<_> = own.files.iter().map(|file| root.join(file)).collect();
    if action == Action::Install {
        let names_shared = |file| read_text(&root.join(file)).is_ok_and(|text| text.contains(SHARED_INSTRUCTIONS));
        // Only the first counts, since a later one may be one person's.
        files.retain(|path| own.are_required || is_shared(path) || plan.read(path).is_ok_and(|text| text.is_some()));
        files.truncate(1);
        let imports =
            |path: &PathBuf| plan.read(path).ok().flatten().is_some_and(|text| imports_shared(root, path, &text));
        if own.settings.is_some_and(names_shared) || files.iter().any(imports) {
            return Ok(());
        }
    }
    files
        .iter()
        .filter(|path| !is_shared(path))
        .try_for_each(|path| plan.rewrite(path, |text| text::instructions(text, action)))
}

/// Whether `text`, of the file at `path`, imports the shared instructions. An import starts from its file's own folder.
fn imports_shared(root: &Path, path: &Path, text: &str) -> bool {
    let is_shared = |target: &str| {
        let target = path.parent().unwrap_or(root).join(target);
        target.ends_with(SHARED_INSTRUCTIONS)
            && target.parent().and_then(|folder| folder.canonicalize().ok()).is_some_and(|folder| folder == root)
    };
    let outside_code = without_bom(text).split("```").step_by(2);
    outside_code.flat_map(str::split_whitespace).filter_map(|word| word.strip_prefix('@')).any(is_shared)
}

pub(super) fn edit_servers(text: Option<&str>, mcp: &Mcp, action: Action) -> Result<Option<String>> {
    if mcp.dialect == Dialect::Toml { toml::server(text, mcp, action) } else { json::server(text, mcp, action) }
}

impl ValueEnum for Target {
    fn value_variants<'a>() -> &'a [Self] {
        &NAMED.0
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (_, name) = NAMED.0.iter().zip(&NAMED.1).find(|(target, _)| *target == self)?;
        Some(PossibleValue::new(name.as_str()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(host) => host.fmt(f),
            Self::Git => f.pad("git"),
        }
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
