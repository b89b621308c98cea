//! husky. Git runs the hooks in `.husky/_`, which each install writes afresh, and those run the scripts in `.husky`.
//!
//! `_` is not committed, so a new worktree has no hooks until husky is installed there. It gets our guards alone, since
//! the project's own hooks may need packages that it lacks.

use std::fs;
use std::path::Path;

use harness_proto::Result;

use super::{Guard, IF_INSTALLED, committed_program, guards, local_program, script};
use crate::git::Repo;
use crate::ops::setup::text::{BEGIN, Section};
use crate::ops::setup::{Action, Plan};

pub fn is_its_folder(hooks: &Path) -> bool {
    hooks.ends_with("_")
}

pub fn plan(plan: &mut Plan, repo: &Repo, generated: &Path, action: Action) -> Result<()> {
    plan_scripts(plan, repo, generated, action)?;
    let is_installed = ["h", "husky.sh"].iter().any(|file| generated.join(file).exists());
    if is_installed { Ok(()) } else { plan_stand_ins(plan, generated, action) }
}

/// For a clone that has husky's scripts and has not installed it yet. Doing so turns git away from `hooks`.
pub fn plan_ahead(plan: &mut Plan, repo: &Repo, hooks: &Path, action: Action) -> Result<()> {
    let folder = repo.root().join(".husky");
    // Before husky 9, git ran these scripts itself, and each loaded that file.
    let is_older = |script: fs::DirEntry| fs::read_to_string(script.path()).is_ok_and(|text| text.contains("husky.sh"));
    let is_ahead = fs::read_dir(&folder).is_ok_and(|scripts| !scripts.flatten().any(is_older));
    if is_ahead && hooks != folder { plan_scripts(plan, repo, &folder.join("_"), action) } else { Ok(()) }
}

fn plan_scripts(plan: &mut Plan, repo: &Repo, generated: &Path, action: Action) -> Result<()> {
    for guard in with_post_checkout(committed_program(repo)) {
        let section = guard.section();
        plan.rewrite(&generated.with_file_name(guard.hook), |text| {
            let whole = text.unwrap_or_default();
            let top = whole.split_inclusive('\n').next().filter(|line| line.starts_with("#!")).map_or(0, str::len);
            let (before, after) = Section(&section).around(whole)?.unwrap_or(whole.split_at(top));
            Ok(match action {
                Action::Install => Some(format!("{before}{section}{after}")),
                Action::Remove => Some(format!("{before}{after}")).filter(|rest| !rest.is_empty() || text == Some("")),
            })
        })?;
    }
    Ok(())
}

/// Puts our guards where husky's hooks would be, in a linked worktree or a sparse checkout that has none.
///
/// It reads git's settings directly, since a host's hook calls it and starting git is slow.
pub fn guard_new_worktree(repo: &Repo) -> Result<()> {
    let may_lack_them = repo.git_dir() != repo.common_dir() || repo.may_be_sparse();
    let settings =
        may_lack_them.then(|| fs::read_to_string(repo.common_dir().join("config")).ok()).flatten().unwrap_or_default();
    let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
    let Some((_, folder)) = pairs.rfind(|(key, _)| key.trim().eq_ignore_ascii_case("hooksPath")) else { return Ok(()) };
    let folder = folder.trim().trim_matches('"');
    let generated = repo.root().join(folder);
    if !is_its_folder(&generated) || generated.exists() {
        return Ok(());
    }
    // Only where `setup` has plugged into husky, on this branch or in the main worktree.
    let mut roots = [repo.root()].into_iter().chain(repo.common_dir().parent());
    let mut plan = Plan::new(repo, Action::Install);
    let has_guard = |script: &Path| plan.read(script).is_ok_and(|text| text.is_some_and(|text| text.contains(BEGIN)));
    if !roots.any(|root| has_guard(&root.join(folder).with_file_name("pre-commit"))) {
        return Ok(());
    }
    plan_stand_ins(&mut plan, &generated, Action::Install)?;
    plan.apply()
}

fn plan_stand_ins(plan: &mut Plan, generated: &Path, action: Action) -> Result<()> {
    plan.rewrite(&generated.join(".gitignore"), |_| Ok((action == Action::Install).then(|| "*".into())))?;
    with_post_checkout(&local_program())
        .try_for_each(|guard| script::plan(plan, &generated.join(guard.hook), &guard, action))
}

/// `git worktree add` runs the `post-checkout` of the worktree that it was typed in, with no commit as its first argument.
fn with_post_checkout(program: &str) -> impl Iterator<Item = Guard> + use<> {
    let forgiving = if program == "harnessctl" { IF_INSTALLED } else { program };
    let shell = format!("case $1 in *[!0]*) ;; *) {forgiving} guard worktree || true ;; esac");
    guards(program).into_iter().chain([Guard { hook: "post-checkout", shell }])
}
