//! `harnessctl setup`: works out every edit first, so that a file which can't be read stops them all.

mod codex;
mod git_hooks;
mod json;
mod plan;
mod text;

use std::collections::BTreeSet;
use std::path::Path;

use clap::ValueEnum;
use harness_config::Project;
use harness_proto::{Error, Result};
pub use json::{editing_tools, hook_command, turns_hooks_off};
pub use plan::Plan;
use serde::Serialize;

use crate::git::{self, Identity, Repo};
use crate::ops::session::Session;

/// The name of our entry among a host's MCP servers.
const SERVER: &str = "harness";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Host {
    Claude,
    Codex,
    Cursor,
    Vscode,
    Git,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    Install,
    Remove,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    hosts: BTreeSet<Host>,
    pub changes: Vec<plan::Shown>,
    pub dry_run: bool,
    pub next: Vec<&'static str>,
}

impl Host {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    /// The file that holds its hooks, if we guard its edits.
    pub fn hooks_file(self) -> Option<&'static str> {
        match self {
            Self::Claude => Some(".claude/settings.json"),
            Self::Codex => Some(".codex/hooks.json"),
            Self::Cursor | Self::Vscode | Self::Git => None,
        }
    }

    pub fn plan(self, plan: &mut Plan, repo: &Repo, aim: Aim) -> Result<()> {
        let at = |path| repo.root().join(path);
        if let Some(file) = self.hooks_file() {
            plan.rewrite(&at(file), |text| json::hooks(text, self, repo.project.strict, aim))?;
        }
        match self.servers_file() {
            Some(file) => plan.rewrite(&at(file), |text| self.server(text, aim)),
            None => git_hooks::in_checkout(plan, repo, aim),
        }
    }

    fn servers_file(self) -> Option<&'static str> {
        match self {
            Self::Claude => Some(".mcp.json"),
            Self::Codex => Some(".codex/config.toml"),
            Self::Cursor => Some(".cursor/mcp.json"),
            Self::Vscode => Some(".vscode/mcp.json"),
            Self::Git => None,
        }
    }

    fn server(self, text: Option<&str>, aim: Aim) -> Result<Option<String>> {
        if self == Self::Codex { codex::server(text, aim) } else { json::server(text, self, aim) }
    }

    fn found_in(root: &Path) -> BTreeSet<Self> {
        let is_found = |host: &Self| {
            root.join(format!(".{}", host.name())).is_dir()
                || (*host == Self::Claude && ["CLAUDE.md", ".mcp.json"].iter().any(|file| root.join(file).exists()))
                || (host.hooks_file().is_some() && which::which(host.name()).is_ok())
        };
        let mut hosts: BTreeSet<_> =
            [Self::Claude, Self::Codex, Self::Cursor, Self::Vscode].into_iter().filter(is_found).collect();
        if hosts.iter().all(|host| host.hooks_file().is_none()) {
            hosts.extend([Self::Claude, Self::Codex]);
        }
        hosts.into_iter().chain([Self::Git]).collect()
    }

    fn next_step(self) -> Option<&'static str> {
        match self {
            Self::Claude => Some("Start Claude Code afresh, and approve the harness server when it asks."),
            Self::Codex => Some("In Codex, trust this project, and the new hooks in /hooks. It skips them until then."),
            Self::Cursor | Self::Vscode | Self::Git => None,
        }
    }
}

/// With no `named` hosts, installs for git and the hosts that are found, or removes from all.
pub fn run(session: &Session, named: &[Host], aim: Aim, dry_run: bool) -> Result<Outcome> {
    let is_bare = git::text(std::process::Command::new("git").args(["rev-parse", "--is-bare-repository"]));
    let (plan, hosts, mut next) = if is_bare.is_ok_and(|answer| answer == "true") {
        let here = std::env::current_dir().map_err(Error::internal)?;
        let mut plan = Plan::new(&here);
        git_hooks::on_server(&mut plan, &here, session.client.home.chosen(), aim)?;
        (plan, [Host::Git].into(), vec!["Run a member of the space on this machine, as the user that takes pushes."])
    } else {
        let (plan, hosts) = in_checkout(session.require_repo("`setup`")?, named, aim)?;
        let mut next: Vec<_> = hosts.iter().filter_map(|host| host.next_step()).collect();
        next.push("Commit any of these that are outside .git, and run `harnessctl doctor`.");
        (plan, hosts, next)
    };
    if !dry_run {
        plan.apply()?;
    }
    next.retain(|_| aim == Aim::Install && !dry_run && !plan.is_empty());
    Ok(Outcome { hosts, changes: plan.shown(), dry_run, next })
}

fn in_checkout(repo: &Repo, named: &[Host], aim: Aim) -> Result<(Plan, BTreeSet<Host>)> {
    let mut plan = Plan::new(repo.root());
    let hosts = match (named, aim) {
        ([], Aim::Install) => Host::found_in(repo.root()),
        ([], Aim::Remove) => {
            let spared = git_hooks::are_shared(repo)?.then_some(Host::Git);
            Host::value_variants().iter().copied().filter(|host| Some(*host) != spared).collect()
        }
        (named, _) => named.iter().copied().collect(),
    };
    if aim == Aim::Install || named.is_empty() {
        let id = match (repo.identity()?, aim) {
            (Identity::Known(id), Aim::Install) => Some(id),
            (unknown, Aim::Install) => return Err(unknown.unknown()),
            (_, Aim::Remove) => None,
        };
        let project = repo.root().join(Project::PATH);
        // A linked worktree with no file of its own goes by the main worktree's, which a new one would hide.
        if project.exists() || !repo.enrolled {
            plan.rewrite(&project, |text| text::project(text, id.as_ref()))?;
        }
        plan.rewrite(&repo.root().join("AGENTS.md"), |text| text::instructions(text, aim))?;
    }
    hosts.iter().try_for_each(|host| host.plan(&mut plan, repo, aim))?;
    Ok((plan, hosts))
}

/// What `setup` would add, for a harness that is not on disk yet.
#[cfg(feature = "audit")]
pub fn plug_in(files: &mut harness_audit::scaffold::Files, hosts: impl Iterator<Item = Host>) -> Result<()> {
    let mut edit = |path, change: &dyn Fn(Option<&str>) -> Result<Option<String>>| {
        change(files.text(path)).map(|text| text.into_iter().for_each(|text| files.put(path, text)))
    };
    edit("AGENTS.md", &|text| text::instructions(text, Aim::Install))?;
    for host in hosts {
        if let Some(file) = host.hooks_file() {
            edit(file, &|text| json::hooks(text, host, false, Aim::Install))?;
        }
        if let Some(file) = host.servers_file() {
            edit(file, &|text| host.server(text, Aim::Install))?;
        }
    }
    Ok(())
}

fn is_our_program(command: &str) -> bool {
    Path::new(command).ends_with("harnessctl")
}

fn name_is_taken() -> Error {
    harness_proto::Code::AlreadyExists.error(format!("another MCP server is named {SERVER}"), "Rename that one.")
}
