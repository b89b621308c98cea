//! The state of the working files, found without changing the user's index or adding to their objects.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use harness_proto::receipt::Source;
use harness_proto::{Digest, Error, Result};

use super::{Checkout, Identity, Repo, bytes, text};

impl Repo {
    pub fn source(&self) -> Result<Source> {
        let repo = if let Identity::Known(id) = self.identity()? { Some(id) } else { None };
        Ok(Source { repo, ..self.checkout.source()? })
    }
}

impl Checkout {
    fn source(&self) -> Result<Source> {
        let scratch = tempfile::tempdir()
            .and_then(|scratch| self.prepare(scratch.path()).map(|()| scratch))
            .map_err(|cause| unreadable(&self.git_dir, &cause))?;
        let git = || self.git_in(scratch.path());
        bytes(git().args(["add", "--all"]))?;
        let tree = text(git().arg("write-tree"))?;
        let head = text(self.git().args([
            "log",
            "-1",
            "--ignore-missing",
            "--no-show-signature",
            "--format=%H %T",
            "HEAD",
            "--",
        ]))?;
        let head = head.split_once(' ');

        let mut clean = head.is_some_and(|(_, committed)| committed == tree);
        let mut manifest = b"harnessd source v1\n".to_vec();
        // Each entry is "MODE OBJECT STAGE", a tab and a path, in order of path.
        for entry in bytes(git().args(["ls-files", "--stage", "-z"]))?.split(|byte| *byte == 0) {
            let Some(tab) = entry.iter().position(|byte| *byte == b'\t') else { continue };
            let (staged, name) = (String::from_utf8_lossy(&entry[..tab]), &entry[tab + 1..]);
            let path = self.root.join(OsStr::from_bytes(name));
            let content = match Self::containing(&path)
                .filter(|_| staged.starts_with("160000"))
                .filter(|submodule| submodule.root == path)
            {
                Some(submodule) => {
                    let inner = submodule.source()?;
                    clean &= inner.clean;
                    format!("submodule {}", inner.source_state_id)
                }
                None => describe(&path)
                    .map_err(|cause| unreadable(&path, &cause))?
                    .unwrap_or_else(|| format!("absent {staged}")),
            };
            manifest.extend([content.as_bytes(), b"\t", name, b"\0"].concat());
        }
        Ok(Source {
            repo: None,
            commit: head.map(|(commit, _)| commit.into()),
            tree,
            clean,
            source_state_id: Digest::of(manifest),
        })
    }

    /// Copies the index, with its time, by which git knows which files it must read again.
    fn prepare(&self, scratch: &Path) -> io::Result<()> {
        fs::create_dir_all(scratch.join("objects/info"))?;
        fs::write(scratch.join("objects/info/alternates"), self.common_dir.join("objects").as_os_str().as_bytes())?;
        let mut index = match File::open(self.git_dir.join("index")) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            index => index?,
        };
        let mut copy = File::create(scratch.join("index"))?;
        io::copy(&mut index, &mut copy)?;
        copy.set_modified(index.metadata()?.modified()?)
    }

    fn git_in(&self, scratch: &Path) -> Command {
        let mut git = self.git();
        git.env("GIT_INDEX_FILE", scratch.join("index")).env("GIT_OBJECT_DIRECTORY", scratch.join("objects"));
        for setting in [
            "core.splitIndex=false",
            "core.fsmonitor=false",
            "core.safecrlf=false",
            "core.fsync=none",
            "core.hooksPath=/dev/null",
        ] {
            git.args(["-c", setting]);
        }
        git
    }
}

/// A file's kind and the hash of its bytes as they are on disk, which no git setting changes.
fn describe(path: &Path) -> io::Result<Option<String>> {
    Ok(match path.symlink_metadata() {
        Ok(found) if found.is_symlink() => {
            Some(format!("symlink {}", Digest::of(path.read_link()?.as_os_str().as_bytes())))
        }
        Ok(found) if found.is_file() => {
            let kind = if found.permissions().mode() & 0o100 == 0 { "file" } else { "executable" };
            Some(format!("{kind} {}", Digest::of_reader(BufReader::with_capacity(64 << 10, File::open(path)?))?))
        }
        Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause),
        // Outside a sparse checkout, or a submodule that isn't checked out.
        _ => None,
    })
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    Error::invalid(
        format!("can't capture the source state at {}: {cause}", path.display()),
        "Make the file readable, or have git ignore it.",
    )
}
