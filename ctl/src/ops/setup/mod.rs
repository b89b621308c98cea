//! `harnessctl setup`: works out every edit first, so that a file which can't be read stops them all.

mod checks;
mod git_hooks;
mod json;
mod plan;
mod target;
mod text;
mod toml;

use std::collections::BTreeSet;
use std::path::Path;

use clap::{Args, ValueEnum};
pub use git_hooks::{guard_new_worktree, is_left_to_manager, make_way_for_lfs, was_bypassed};
use harness_config::hosts::SHARED_INSTRUCTIONS;
use harness_config::{Land, Project};
use harness_proto::{Error, Result};
pub use json::{hook_command, turns_hooks_off};
pub use plan::{Change, Plan};
use serde::Serialize;
pub use target::Target;

use crate::git::{self, Identity, Repo};
use crate::ops::audit_summary::Summary;
use crate::ops::session::Session;

/// The name of our entry among a host's MCP servers.
const SERVER: &str = "harness";

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Install,
    Remove,
}

// What to put in the project file.
#[derive(Args)]
pub struct Settings {
    /// The command that work must pass, as the check named `test`
    #[arg(long, value_name = "COMMAND", conflicts_with = "remove")]
    check: Option<String>,
    /// Land finished work on this branch, of `origin` if there is a remote
    #[arg(long, value_name = "BRANCH", conflicts_with = "remove")]
    land: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    hosts: BTreeSet<Target>,
    pub changes: Vec<Change>,
    pub dry_run: bool,
    pub next: Vec<String>,
    /// For a project that has no check yet.
    pub proposal: Option<checks::Proposal>,
    /// Of the repository as it is after an install.
    pub audit: Option<Summary>,
}

/// With no `named` hosts, installs for git and the hosts that are found, or removes from all.
pub fn run(session: &Session, named: &[Target], settings: Settings, action: Action, dry_run: bool) -> Result<Outcome> {
    let mut proposal = None;
    let bare = std::env::current_dir().ok().and_then(|here| git::bare_repository(&here));
    let (plan, hosts, mut next) = if let Some(git_dir) = bare {
        let mut plan = Plan::for_bare(&git_dir, action);
        git_hooks::on_server(&mut plan, &git_dir, session.client.home.chosen(), action)?;
        (
            plan,
            [Target::Git].into(),
            vec!["Run a member of the space on this machine, as the user that takes pushes.".into()],
        )
    } else {
        let repo = session.require_repo("`setup`")?;
        if !dry_run {
            make_way_for_lfs(repo)?;
        }
        let remotes = repo.remotes()?;
        let remote = remotes
            .iter()
            .find(|remote| *remote == "origin")
            .or(remotes.first())
            .map_or(Land::THIS_CLONE, String::as_str);
        let wanted =
            checks::Wanted { check: settings.check, land: settings.land.map(|branch| (remote.into(), branch)) };
        if action == Action::Install && wanted.check.is_none() && repo.project.profiles.is_empty() {
            proposal = checks::propose(repo.root());
        }
        let (plan, hosts) = in_checkout(repo, named, &wanted, action)?;
        let described = hosts.iter().filter_map(|host| host.description());
        let mut next: Vec<_> = described.map(|host| format!("{}: {}", host.title, host.after_setup)).collect();
        next.extend(
            wanted
                .land
                .iter()
                .map(|(remote, branch)| format!("Work lands on {branch} of {remote}, once its checks pass.")),
        );
        next.push(
            "If `git status` shows any of these files, commit and push them. Then run `harnessctl doctor`.".into(),
        );
        (plan, hosts, next)
    };
    if !dry_run {
        plan.apply()?;
    }
    next.retain(|_| action == Action::Install && !dry_run && !plan.is_empty());
    let installed_in = session.repo.as_ref().filter(|_| action == Action::Install && !dry_run);
    let audit = installed_in.and_then(|repo| Summary::of(repo.root()));
    Ok(Outcome { hosts, changes: plan.changes(), dry_run, next, proposal, audit })
}

/// Puts back the local part of the set-up, which a new clone lacks and a sparse checkout deletes, for a host that has
/// started our server and would run no hook. Returns whether a host's settings have changed.
pub fn restore_local(repo: &Repo) -> Result<bool> {
    guard_new_worktree(repo)?;
    let mut plan = Plan::new(repo, Action::Install);
    for host in Target::value_variants().iter().filter(|host| host.misses_its_hooks(repo)) {
        host.plan_local(&mut plan, repo, Action::Install)?;
    }
    plan.apply().map(|()| !plan.is_empty())
}

/// Whether the bare repository at `git_dir` has all of the server's guard.
pub fn is_server_guarded(git_dir: &Path) -> Result<bool> {
    let mut plan = Plan::for_bare(git_dir, Action::Install);
    git_hooks::on_server(&mut plan, git_dir, None, Action::Install).map(|()| plan.is_empty())
}

fn in_checkout(
    repo: &Repo,
    named: &[Target],
    wanted: &checks::Wanted,
    action: Action,
) -> Result<(Plan, BTreeSet<Target>)> {
    let mut plan = Plan::new(repo, action);
    let hosts = match (named, action) {
        ([], Action::Install) => Target::found_in(repo),
        ([], Action::Remove) => {
            let spared = git_hooks::are_shared(repo)?.then_some(Target::Git);
            Target::value_variants().iter().copied().filter(|host| Some(*host) != spared).collect()
        }
        (named, _) => named.iter().copied().collect(),
    };
    if action == Action::Install || named.is_empty() {
        let id = match (repo.identity()?, action) {
            (Identity::Known(id), Action::Install) => Some(id),
            (unknown, Action::Install) => return Err(unknown.unknown()),
            (_, Action::Remove) => None,
        };
        let project = repo.root().join(Project::PATH);
        // A linked worktree with no file of its own goes by the main worktree's, which a new one would hide.
        if plan.read(&project)?.is_some() || !repo.enrolled {
            plan.rewrite(&project, |text| checks::edit(text::project(text, id.as_ref())?, wanted))?;
        } else if wanted.check.is_some() || wanted.land.is_some() {
            return Err(Error::invalid(
                format!("this worktree has no {}", Project::PATH),
                "Run this in the main worktree.",
            ));
        }
        plan.rewrite(&repo.root().join(SHARED_INSTRUCTIONS), |text| text::instructions(text, action))?;
    }
    for host in &hosts {
        host.plan(&mut plan, repo, action)?;
        host.plan_local(&mut plan, repo, action)?;
    }
    Ok((plan, hosts))
}

/// Adds what `setup` would to the files of a harness that is not on disk yet.
#[cfg(feature = "audit")]
pub fn plug_in(
    files: &mut harness_audit::scaffold::Files,
    hosts: &BTreeSet<harness_config::hosts::AgentHost>,
) -> Result<()> {
    let mut edit = |path, change: &dyn Fn(Option<&str>) -> Result<Option<String>>| {
        change(files.text(path)).map(|text| text.into_iter().for_each(|text| files.put(path, text)))
    };
    edit(SHARED_INSTRUCTIONS, &|text| text::instructions(text, Action::Install))?;
    for host in hosts.iter().map(|host| host.description()) {
        if let Some(hooks) = &host.hooks {
            edit(hooks.file, &|text| json::hooks(text, hooks, false, Action::Install))?;
        }
        if let Some(mcp) = &host.mcp {
            edit(mcp.file, &|text| target::edit_servers(text, mcp, Action::Install))?;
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
