//! Our guards in git's hooks. An existing hook still runs, after the guard.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use harness_proto::{Error, Result};

use super::plan::invalid_file;
use super::text::Section;
use super::{Action, Plan};
use crate::git::{self, Repo};

const BEGIN: &str = "# harnessd:begin";
const END: &str = "# harnessd:end";
const SHEBANG: &str = "#!/bin/sh\n";
/// The extension of an existing hook that had to be moved aside.
const ASIDE: &str = "before-harnessd";
/// How 0.1.0 ran that hook, which fails once a hook manager has renamed ours.
const RUN_ASIDE_BY_OWN_NAME: &str = "[ ! -x \"$0.before-harnessd\" ] || exec \"$0.before-harnessd\" \"$@\"\n";
/// For a teammate with no harnessctl, whom [`make_way_for_lfs`] can't help.
const PUSH_LFS_ALONE: &str = "\ncommand -v harnessctl >/dev/null || [ ! -d \"$(git rev-parse --git-common-dir)/lfs\" ] ||\n  \
                              printf '%s\\n' \"$harnessd_input\" | git lfs pre-push \"$@\" || exit 1";

pub fn in_checkout(plan: &mut Plan, repo: &Repo, action: Action) -> Result<()> {
    let generated = git::hooks_dir(repo.root())?;
    // husky writes its own folder afresh at each install, and runs the scripts in the one above.
    let husky = generated.parent().filter(|_| generated.ends_with(".husky/_"));
    let hooks = husky.unwrap_or(&generated);
    // Hooks among the working files go to teammates, who have other paths, and may not have harnessd at all.
    let is_committed = hooks.starts_with(repo.root()) && !hooks.starts_with(repo.common_dir());
    let program = match is_committed {
        true if repo.project.strict => "harnessctl".into(),
        true => "\"$(command -v harnessctl || echo true)\"".into(),
        false => program(),
    };
    let then = if is_committed && husky.is_none() { PUSH_LFS_ALONE } else { "" };
    let guards = [
        ("pre-commit", format!("{program} guard commit || exit 1")),
        ("pre-push", sharing_input(&format!("{program} guard push")) + then),
    ];
    guards.iter().try_for_each(|(name, guard)| match husky {
        Some(_) => husky_script(plan, &hooks.join(name), guard, action),
        None => hook(plan, &hooks.join(name), guard, action),
    })
}

/// Installs the hooks that Git LFS would have, had ours not been there first. Its `pre-push` then runs after our guard.
///
/// LFS gives up at a hook that it doesn't know, in silence, and a push then sends pointers without their content.
pub fn make_way_for_lfs(repo: &Repo) -> Result<()> {
    if !repo.uses_lfs() || which::which("git-lfs").is_err() {
        return Ok(());
    }
    let hooks = git::hooks_dir(repo.root())?;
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
    let hooks = git::hooks_dir(repo.root())?;
    Ok(!hooks.starts_with(repo.root()) && !hooks.starts_with(repo.common_dir()))
}

fn husky_script(plan: &mut Plan, path: &Path, guard: &str, action: Action) -> Result<()> {
    let section = format!("{BEGIN}\n{guard}\n{END}\n");
    plan.rewrite(path, |text| {
        let whole = text.unwrap_or_default();
        let top = whole.split_inclusive('\n').next().filter(|line| line.starts_with("#!")).map_or(0, str::len);
        Ok(match (action, Section(&section).around(whole)?) {
            (Action::Install, None) => Some(format!("{}{section}{}", &whole[..top], &whole[top..])),
            (Action::Remove, Some((before, after))) => Some(format!("{before}{after}")).filter(|rest| !rest.is_empty()),
            _ => text.map(Into::into),
        })
    })
}

/// A server's hook gets a bare environment, so it names the home.
pub fn on_server(plan: &mut Plan, git_dir: &Path, home: Option<&Path>, action: Action) -> Result<()> {
    let home = home.map(|home| format!(" --home {}", shell_words::quote(&home.to_string_lossy()))).unwrap_or_default();
    let guard = sharing_input(&format!("{}{home} guard receive", program()));
    hook(plan, &git::hooks_dir(git_dir)?.join("pre-receive"), &guard, action)?;

    let setting = format!("{BEGIN}\n[receive]\n\tadvertisePushOptions = true\n{END}\n");
    let config = git::text(std::process::Command::new("git").args(["rev-parse", "--absolute-git-dir"]))?;
    plan.rewrite(&Path::new(&config).join("config"), |text| {
        let text = text.unwrap_or_default();
        let (before, after) = Section(&setting).around(text)?.unwrap_or((text, ""));
        let gap = if before.ends_with('\n') || action == Action::Remove { "" } else { "\n" };
        Ok(Some(format!("{before}{gap}{}{after}", if action == Action::Install { &setting } else { "" })))
    })
}

/// The shell word for harnessctl. It falls back to this program's path, which a graphical client's PATH often lacks.
fn program() -> String {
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

fn hook(plan: &mut Plan, path: &Path, guard: &str, action: Action) -> Result<()> {
    let section = format!("{BEGIN}\n{guard}\n{END}\n");
    let aside = path.with_extension(ASIDE);
    let name = aside.file_name().unwrap_or_default().display();
    let run_aside = format!(
        "harnessd_next=$(dirname \"$0\")/{name}\n[ ! -x \"$harnessd_next\" ] || exec \"$harnessd_next\" \"$@\"\n"
    );
    let saved = fs::read_to_string(path).unwrap_or_default();
    let text = saved.replace(RUN_ASIDE_BY_OWN_NAME, &run_aside);
    let is_runnable =
        path.symlink_metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o100 != 0);
    let shebang = text.split_inclusive('\n').next().unwrap_or_default();
    let is_shell = shebang.starts_with("#!")
        && shebang.ends_with('\n')
        && shebang.split([' ', '/', '\n']).any(|word| ["sh", "bash", "dash", "zsh"].contains(&word));
    match (action, Section(&section).around(&text)?) {
        (Action::Remove, None) => {}
        (Action::Remove, Some((SHEBANG, rest))) if rest == run_aside && aside.symlink_metadata().is_ok() => {
            plan.rename(&aside, path)
        }
        (Action::Remove, Some((SHEBANG, rest))) if rest == run_aside => plan.rewrite(path, |_| Ok(None))?,
        (Action::Remove, Some((before, after))) => plan.rewrite(path, |_| Ok(Some(format!("{before}{after}"))))?,
        (Action::Install, Some(_))
            if text == saved && text.contains(PUSH_LFS_ALONE) == guard.contains(PUSH_LFS_ALONE) => {}
        (Action::Install, Some((before, after))) => {
            plan.rewrite(path, |_| Ok(Some(format!("{before}{section}{after}"))))?
        }
        // In place, since hook managers go by the script's own name.
        (Action::Install, None) if is_runnable && is_shell => {
            plan.rewrite(path, |_| Ok(Some(format!("{shebang}{section}{}", &text[shebang.len()..]))))?;
        }
        (Action::Install, None) => {
            match [path, &aside].map(|path| path.symlink_metadata().is_ok()) {
                [true, true] => return Err(invalid_file(format!("{} is in the way", aside.display()))),
                [true, false] => plan.rename(path, &aside),
                [false, _] => {}
            }
            plan.create_program(path, format!("{SHEBANG}{section}{run_aside}"));
        }
    }
    Ok(())
}
