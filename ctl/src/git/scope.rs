//! From a path as somebody typed it to a scope relative to the repository's root.

use std::path::{Component, Path, PathBuf};

use harness_proto::{Error, Result, Scope};

use super::{Checkout, Repo};

/// Linux's limit on the symlinks in one path.
const MAX_SYMLINKS: u32 = 40;

impl Repo {
    pub fn scope(&self, typed: &str) -> Result<Scope> {
        self.scope_from(&self.here, typed)
    }

    pub fn scope_from(&self, here: &Path, typed: &str) -> Result<Scope> {
        let typed = typed.trim_ascii();
        let refuse = |fault: &str| {
            Error::invalid(
                format!("the path {typed:?} {fault}"),
                format!("Give a path inside {}.", self.checkout.root.display()),
            )
        };
        if typed.is_empty() {
            return Err(refuse("is empty"));
        }
        // Only the folders before the first wildcard can be looked up on disk.
        let wildcard = typed.find(['*', '?']).filter(|_| !here.join(typed).is_file());
        let (fixed, glob) =
            typed.split_at(wildcard.map_or(typed.len(), |at| typed[..at].rfind('/').map_or(0, |slash| slash + 1)));
        let real =
            resolve(here.into(), Path::new(fixed), &mut 0).ok_or_else(|| refuse("runs through a loop of symlinks"))?;

        // Another worktree of this clone holds the same paths.
        let sibling = Checkout::containing(&real).filter(|other| other.common_dir == self.checkout.common_dir);
        let inside = real
            .strip_prefix(&sibling.as_ref().unwrap_or(&self.checkout).root)
            .map_err(|_| refuse("leaves the repository"))?;
        let mut parts: Vec<_> =
            inside.to_str().ok_or_else(|| refuse("is not UTF-8"))?.split('/').chain(glob.split('/')).collect();
        parts.retain(|part| !["", "."].contains(part));
        if parts.contains(&"..") {
            return Err(refuse("has '..' after a wildcard"));
        }
        if glob.ends_with('/') {
            parts.push("**");
        }
        let path = if parts.is_empty() { ".".parse()? } else { parts.join("/").parse()? };
        Ok(if glob.is_empty() && real.is_file() { Scope::File { file: path } } else { Scope::Pattern(path) })
    }

    /// Treats a path that doesn't exist as a file about to be written, and not as a whole new folder.
    pub fn file_if_missing(&self, scope: Scope) -> Scope {
        match scope {
            Scope::Pattern(path)
                if !path.as_str().contains(['*', '?']) && !self.checkout.root.join(path.as_str()).is_dir() =>
            {
                Scope::File { file: path }
            }
            scope => scope,
        }
    }
}

/// Follows `path` from `real` as the kernel would, and carries on where nothing exists yet.
pub(super) fn resolve(mut real: PathBuf, path: &Path, symlinks: &mut u32) -> Option<PathBuf> {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            Component::RootDir | Component::Prefix(_) => real.push(part),
            Component::Normal(name) => match real.join(name).read_link() {
                Ok(target) if *symlinks < MAX_SYMLINKS => {
                    *symlinks += 1;
                    real = resolve(real, &target, symlinks)?;
                }
                Ok(_) => return None,
                // On a volume that ignores case, this also finds the name's true spelling.
                Err(_) => real = real.join(name).canonicalize().unwrap_or_else(|_| real.join(name)),
            },
        }
    }
    Some(real)
}
