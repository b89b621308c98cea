//! Keeping a file that holds a secret out of commits.

use std::path::{Path, PathBuf};

use harness_proto::{Error, Result};

use super::{Checkout, scope};

/// Refuses a place for `secret` from which `git add -A` would take it: one in a work tree that is tracked, or not ignored.
pub fn refuse_addable(file: &Path, secret: &str) -> Result<()> {
    let unusable = || Error::invalid(format!("can't tell where {} is", file.display()), "Give another path.");
    let file = std::path::absolute(file).map_err(|_| unusable())?;
    let resolve = |path: &Path| scope::resolve(PathBuf::from("/"), path, &mut 0).ok_or_else(unusable);
    // Writing through a symlink fills its target, and replacing the file takes the link's own place.
    let (folder, name) = file.parent().zip(file.file_name()).ok_or_else(unusable)?;
    for place in [resolve(&file)?, resolve(folder)?.join(name)] {
        let Some(checkout) = Checkout::containing(&place) else { continue };
        if checkout.would_add(&place)? {
            let root = checkout.root.display();
            return Err(Error::invalid(
                format!("{} would hold {secret}, and git would add it to the repository {root}", place.display()),
                "Give a path outside the repository, or one that git ignores and doesn't track.",
            ));
        }
    }
    Ok(())
}

impl Checkout {
    fn would_add(&self, place: &Path) -> Result<bool> {
        let Some(inside) = place.strip_prefix(&self.root).ok().filter(|inside| !inside.starts_with(".git")) else {
            return Ok(false);
        };
        // The leading `./` keeps a name from being read as a pathspec's magic. A tracked file counts as not ignored.
        let asked = self.git().args(["check-ignore", "--quiet", "--"]).arg(Path::new(".").join(inside)).output();
        match asked.ok().and_then(|output| output.status.code()) {
            Some(0) => Ok(false),
            Some(1) => Ok(true),
            _ => Err(Error::invalid(
                format!("git can't tell whether it ignores {}", place.display()),
                "Give a path outside the repository.",
            )),
        }
    }
}
