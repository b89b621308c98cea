//! Our guards in git's hooks. An existing hook still runs, after the guard.

mod husky;
mod lefthook;
mod pre_commit;
mod script;

use std::fs;
use std::path::Path;

use harness_proto::{Error, Result};
pub use husky::guard_new_worktree;

use self::script::ASIDE;
use super::text::{BEGIN, END, Section};
use super::{Action, Plan};
use crate::git::{self, Repo};

/// The shell's word for harnessctl in a hook that goes to teammates, who have other paths, and may not have it at all.
const IF_INSTALLED: &str = "\"$(command -v harnessctl || echo true)\"";
/// For a teammate with no harnessctl, whom [`make_way_for_lfs`] can't help.
const PUSH_LFS_ALONE: &str = "\ncommand -v harnessctl >/dev/null || [ ! -d \"$(git rev-parse --git-common-dir)/lfs\" ] ||\n  \
                              printf '%s\\n' \"$harnessd_input\" | git lfs pre-push \"$@\" || exit 1";

/// Our lines for one of git's hooks.
struct Guard {
    hook: &'static str,
    shell: String,
}

pub fn in_checkout(plan: &mut Plan, repo: &Repo, action: Action) -> Result<()> {
    let hooks = repo.hooks_dir()?;
    if husky::is_its_folder(&hooks) {
        return husky::plan(plan, repo, &hooks, action);
    }
    husky::plan_ahead(plan, repo, &hooks, action)?;
    // These are guarded by a manager's own settings, which outlast its installs.
    let mut covered = lefthook::plan(plan, repo, &hooks, action)?;
    covered.extend(pre_commit::plan(plan, repo, &hooks, action)?);

    let is_committed = hooks.starts_with(repo.root()) && !hooks.starts_with(repo.common_dir());
    for mut guard in guards(&if is_committed { committed_program(repo).into() } else { local_program() }) {
        if is_committed && guard.hook == "pre-push" {
            guard.shell += PUSH_LFS_ALONE;
        }
        let own = hooks.join(guard.hook);
        // pre-commit runs the hook that it found from the first of these. lefthook keeps it in the second.
        let [chained, displaced] = ["legacy", "old"].map(|extension| own.with_extension(extension));
        let paths = match action {
            Action::Remove => vec![own, chained, displaced],
            Action::Install if has_guard(&own) => vec![own],
            Action::Install if covered.contains(&guard.hook) => Vec::new(),
            Action::Install if pre_commit::wrote(&own) => vec![chained],
            Action::Install => vec![own],
        };
        paths.iter().try_for_each(|path| script::plan(plan, path, &guard, action))?;
    }
    Ok(())
}

/// A server's hook gets a bare environment, so it names the home.
pub fn on_server(plan: &mut Plan, git_dir: &Path, home: Option<&Path>, action: Action) -> Result<()> {
    let home = home.map(|home| format!(" --home {}", shell_words::quote(&home.to_string_lossy()))).unwrap_or_default();
    let guard =
        Guard { hook: "pre-receive", shell: sharing_input(&format!("{}{home} guard receive", local_program())) };
    script::plan(plan, &git::hooks_dir(git_dir, git_dir)?.join(guard.hook), &guard, action)?;

    let setting = format!("{BEGIN}\n[receive]\n\tadvertisePushOptions = true\n{END}\n");
    plan.rewrite(&git_dir.join("config"), |text| Section(&setting).at_end(text.unwrap_or_default(), action).map(Some))
}

/// Installs the hooks that Git LFS would have, had ours not been there first. Its `pre-push` then runs after our guard.
///
/// LFS gives up at a hook that it doesn't know, in silence, and a push then sends pointers without their content.
pub fn make_way_for_lfs(repo: &Repo) -> Result<()> {
    if !repo.uses_lfs() || which::which("git-lfs").is_err() {
        return Ok(());
    }
    let hooks = repo.hooks_dir()?;
    let ours = hooks.join("pre-push");
    let aside = ours.with_extension(ASIDE);
    let is_in_the_way = fs::read_to_string(&ours).is_ok_and(|text| text.contains(ASIDE));
    if !is_in_the_way || aside.symlink_metadata().is_ok() {
        return Ok(());
    }
    let failed = |cause| {
        Error::invalid(format!("can't install Git LFS's hooks in {}: {cause}", hooks.display()), "Check that folder.")
    };
    let scratch = tempfile::tempdir_in(&hooks).map_err(failed)?;
    repo.write_lfs_hooks(scratch.path())?;
    for written in fs::read_dir(&scratch).map_err(failed)? {
        let written = written.map_err(failed)?;
        let place = Some(hooks.join(written.file_name())).filter(|place| *place != ours).unwrap_or(aside.clone());
        if place.symlink_metadata().is_err() {
            fs::rename(written.path(), place).map_err(failed)?;
        }
    }
    Ok(())
}

/// Whether other repositories may rely on the same hooks.
pub fn are_shared(repo: &Repo) -> Result<bool> {
    let hooks = repo.hooks_dir()?;
    Ok(!hooks.starts_with(repo.root()) && !hooks.starts_with(repo.common_dir()))
}

/// Whether lefthook or pre-commit runs the guard of commits, among its other work.
pub fn is_left_to_manager(repo: &Repo) -> Result<bool> {
    let hook = repo.hooks_dir()?.join("pre-commit");
    Ok(!has_guard(&hook) && (lefthook::wrote(&hook) || pre_commit::wrote(&hook)))
}

/// Whether guards were once put in the clone's own folder of hooks, for a repository whose hooks now have none.
pub fn was_bypassed(repo: &Repo) -> bool {
    let mut files = fs::read_dir(repo.common_dir().join("hooks")).into_iter().flatten().flatten();
    files.any(|file| has_guard(&file.path()))
}

fn guards(program: &str) -> [Guard; 6] {
    let commit = |hook| Guard { hook, shell: format!("{program} guard commit || exit 1") };
    // Git runs this hook for every commit, `--no-verify` or not. Only a pick has a message prepared in that file.
    let pick = format!("[ ! -f \"$(git rev-parse --git-path MERGE_MSG)\" ] || {program} guard pick || exit 1");
    [
        commit("pre-commit"),
        commit("pre-merge-commit"),
        commit("pre-applypatch"),
        Guard { hook: "prepare-commit-msg", shell: pick },
        Guard { hook: "pre-rebase", shell: format!("{program} guard rebase -- \"$@\" || exit 1") },
        Guard { hook: "pre-push", shell: sharing_input(&format!("{program} guard push -- \"$@\"")) },
    ]
}

impl Guard {
    fn section(&self) -> String {
        format!("{BEGIN}\n{}\n{END}\n", self.shell)
    }
}

fn has_guard(hook: &Path) -> bool {
    fs::read_to_string(hook).is_ok_and(|text| text.contains(BEGIN))
}

fn committed_program(repo: &Repo) -> &'static str {
    if repo.project.strict { "harnessctl" } else { IF_INSTALLED }
}

/// The shell word for harnessctl. It falls back to this program's path, which a graphical client's PATH often lacks.
fn local_program() -> String {
    let own = std::env::current_exe().unwrap_or_else(|_| "harnessctl".into());
    format!("\"$(command -v harnessctl || echo {})\"", shell_words::quote(&own.to_string_lossy()))
}

/// Pipes git's input to `command`, and then restores it for the rest of the hook.
fn sharing_input(command: &str) -> String {
    format!(
        "harnessd_input=$(cat)\nprintf '%s\\n' \"$harnessd_input\" | {command} || exit 1\n\
         [ -z \"$harnessd_input\" ] || exec <<HARNESSD\n$harnessd_input\nHARNESSD"
    )
}
