//! A guard in one hook's file: at the top of a shell script, or else in a script of ours that then runs what was there.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use harness_proto::Result;

use super::{Guard, IF_INSTALLED, PUSH_LFS_ALONE};
use crate::ops::setup::plan::invalid_file;
use crate::ops::setup::text::Section;
use crate::ops::setup::{Action, Plan};

pub const SHEBANG: &str = "#!/bin/sh\n";
/// The extension of the folder that a hook is moved to, and of the file that Git LFS's `pre-push` is kept in.
pub const ASIDE: &str = "before-harnessd";
/// How 0.1.0 ran the hook that it had renamed.
const RUN_RENAMED: &str = "[ ! -x \"$0.before-harnessd\" ] || exec \"$0.before-harnessd\" \"$@\"\n";

/// Where the hook that was there before ours is kept.
///
/// A hook may go by its own name, and find files from its own folder. So it keeps its name, in a folder beside the
/// hooks' that has links to the files that were its neighbours.
struct Aside {
    hooks: PathBuf,
    folder: PathBuf,
    hook: &'static str,
}

pub fn plan(plan: &mut Plan, path: &Path, guard: &Guard, action: Action) -> Result<()> {
    let section = guard.section();
    let aside = Aside::new(path, guard.hook);
    let run_aside = aside.command();
    let saved = plan.read(path)?.unwrap_or_default();
    let text = saved.replace(RUN_RENAMED, &run_aside);
    let is_runnable = path
        .symlink_metadata()
        .map_or(!saved.is_empty(), |found| found.is_file() && found.permissions().mode() & 0o100 != 0);
    let shebang = text.split_inclusive('\n').next().unwrap_or_default();
    let is_shell = shebang.starts_with("#!")
        && shebang.ends_with('\n')
        && shebang.split([' ', '/', '\n']).any(|word| ["sh", "bash", "dash", "zsh"].contains(&word));
    // The path of harnessctl may differ, and the user may have changed the lines.
    let is_current = text == saved
        && [PUSH_LFS_ALONE, IF_INSTALLED].iter().all(|part| text.contains(part) == section.contains(part));
    match (action, Section(&section).around(&text)?) {
        (Action::Remove, None) => {}
        (Action::Remove, Some((SHEBANG, rest))) if rest == run_aside => aside.put_back(plan, path)?,
        (Action::Remove, Some((before, after))) => plan.rewrite(path, |_| Ok(Some(format!("{before}{after}"))))?,
        (Action::Install, Some(_)) if is_current => plan.check_out(path)?,
        (Action::Install, Some((before, after))) => {
            plan.rewrite(path, |_| Ok(Some(format!("{before}{section}{after}"))))?;
            if text != saved && exists(&aside.renamed()) {
                aside.take(plan, &aside.renamed())?;
            }
        }
        // In place, since hook managers go by the script's own name.
        (Action::Install, None) if is_runnable && is_shell => {
            plan.rewrite(path, |_| Ok(Some(format!("{shebang}{section}{}", &text[shebang.len()..]))))?;
        }
        (Action::Install, None) => {
            if exists(path) || !saved.is_empty() {
                plan.check_out(path)?;
                aside.take(plan, path)?;
            }
            plan.create_program(path, format!("{SHEBANG}{section}{run_aside}"));
        }
    }
    Ok(())
}

impl Aside {
    fn new(path: &Path, hook: &'static str) -> Self {
        let hooks = path.parent().unwrap_or(path);
        let hooks = hooks.canonicalize().unwrap_or_else(|_| hooks.into());
        Self { folder: hooks.with_added_extension(ASIDE), hooks, hook }
    }

    fn moved(&self) -> PathBuf {
        self.folder.join(self.hook)
    }

    fn renamed(&self) -> PathBuf {
        self.hooks.join(self.hook).with_extension(ASIDE)
    }

    /// The lines that run the hook, wherever it is kept. They don't go by `$0`'s own name, which a manager may change.
    fn command(&self) -> String {
        let hook = self.hook;
        let folder = self.folder.file_name().unwrap_or_default().to_string_lossy();
        format!(
            "for harnessd_next in ../{}/{hook} {hook}.{ASIDE}; do\n  harnessd_next=$(dirname \"$0\")/$harnessd_next\n  \
             [ ! -x \"$harnessd_next\" ] || exec \"$harnessd_next\" \"$@\"\ndone\n",
            shell_words::quote(&folder)
        )
    }

    fn take(&self, plan: &mut Plan, from: &Path) -> Result<()> {
        if exists(&self.moved()) {
            return Err(invalid_file(format!("{} is in the way", self.moved().display())));
        }
        plan.rename(from, &self.moved());
        for neighbour in files_in(&self.hooks).filter(|file| !is_hook(file)) {
            let link = self.folder.join(neighbour.file_name().unwrap_or_default());
            if !exists(&link) {
                plan.link(&link, &self.target_of(&link));
            }
        }
        Ok(())
    }

    /// Replaces our script at `path` with the hook that was there, if there was one.
    fn put_back(&self, plan: &mut Plan, path: &Path) -> Result<()> {
        let is_ours_to_take = |kept: &PathBuf| exists(kept) && !plan.moves(kept);
        let Some(kept) = [self.moved(), self.renamed()].into_iter().find(is_ours_to_take) else {
            return plan.rewrite(path, |_| Ok(None));
        };
        plan.rename(&kept, path);
        let is_our_link = |file: &PathBuf| file.read_link().is_ok_and(|target| target == self.target_of(file));
        files_in(&self.folder).filter(is_our_link).for_each(|link| plan.unlink(&link));
        Ok(())
    }

    fn target_of(&self, link: &Path) -> PathBuf {
        Path::new("..").join(self.hooks.file_name().unwrap_or_default()).join(link.file_name().unwrap_or_default())
    }
}

/// Whether the file is one of git's samples or one of the hooks that we guard, neither of which a hook would look for.
fn is_hook(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "sample" || extension == ASIDE)
        || file.ends_with("pre-receive")
        || super::guards("").iter().any(|guard| file.ends_with(guard.hook))
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
