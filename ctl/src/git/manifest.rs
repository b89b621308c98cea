//! The list of the working files with the hash of each as it is on disk, which no git setting changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use caseless::Caseless;
use harness_proto::{Digest, Error, Hasher, Result};
use unicode_normalization::UnicodeNormalization;

use super::{Checkout, bytes, text};

pub(super) struct Manifest {
    pub digest: Digest,
    /// The same digest without the files that only the user's personal ignore rules exclude.
    pub files_id: Digest,
    /// There are changes that `git add` would not see.
    pub has_hidden_changes: bool,
    /// Some of the tree is not checked out.
    pub is_partial: bool,
    /// Untracked folders that are no part of the files: other worktrees of this clone, and repositories with no commit.
    pub left_out: Vec<Vec<u8>>,
}

/// What the index says of a path.
struct Staged<'a> {
    mode: &'a str,
    object: &'a str,
    /// Marked assume-unchanged or skip-worktree.
    hidden_from_git: bool,
    sparse: bool,
}

impl Checkout {
    pub(super) fn manifest(&self) -> Result<Manifest> {
        let settings = ["core.excludesFile=/dev/null", "core.ignoreCase=false", "core.fsmonitor=false"];
        let flags = ["ls-files", "-z", "-v", "--stage", "--cached", "--others", "--exclude-standard"];
        let listing = bytes(self.git().args(settings.iter().flat_map(|setting| ["-c", setting])).args(flags))?;
        let paths: BTreeMap<_, _> = listing.split(|byte| *byte == 0).filter_map(parse).collect();

        let mut unignored = Vec::new();
        if paths.values().any(Option::is_none) {
            let flags = ["-c", "core.fsmonitor=false", "ls-files", "-z", "-v", "--others", "--exclude-standard"];
            unignored = bytes(self.git().args(flags))?;
        }
        let added: BTreeSet<_> = unignored.split(|byte| *byte == 0).filter_map(parse).map(|(name, _)| name).collect();

        let mut all = Hasher::default();
        let mut in_tree = Hasher::default();
        let mut spellings = HashMap::new();
        let mut has_hidden_changes = false;
        let mut is_partial = false;
        let mut left_out = Vec::new();
        [&mut all, &mut in_tree].into_iter().for_each(|hasher| hasher.update(b"harnessd source v1\n"));
        for (name, staged) in paths {
            let path = self.root.join(OsStr::from_bytes(name));
            let counts = staged.is_some() || added.contains(name);
            let is_gitlink = staged.as_ref().is_some_and(|staged| staged.mode == "160000");
            let contents = match kind_and_digest(&path).map_err(|cause| unreadable(&path, &cause))? {
                Some(content) => Some([content.clone(), content]),
                None => match Self::containing(&path).filter(|inner| inner.root == path) {
                    Some(inner)
                        if staged.is_none()
                            && (inner.common_dir == self.common_dir || inner.revision("HEAD")?.is_none()) =>
                    {
                        // A command may still read a new repository's files, which no commit of this one will have.
                        let has_files = || path.read_dir().is_ok_and(|entries| entries.count() > 1);
                        has_hidden_changes |= counts && inner.common_dir != self.common_dir && has_files();
                        left_out.extend(counts.then(|| name.to_vec()));
                        None
                    }
                    Some(submodule) => {
                        let inner = submodule.source()?;
                        has_hidden_changes |= counts && !inner.clean;
                        is_partial |= counts && inner.beyond_tree;
                        Some([inner.source_state_id, inner.files_id].map(|id| format!("submodule {id}")))
                    }
                    // Outside a sparse checkout, or a submodule that isn't checked out.
                    None => (staged.as_ref().filter(|staged| staged.sparse || (is_gitlink && path.is_dir())))
                        .inspect(|_| is_partial = true)
                        .map(|staged| [(); 2].map(|()| format!("absent {} {}", staged.mode, staged.object))),
                },
            };
            if let Some(staged) = staged.filter(|staged| staged.hidden_from_git && !is_gitlink) {
                has_hidden_changes |= contents.is_none() || (path.is_file() && self.blob_of(name)? != staged.object);
            }
            let Some(contents) = contents else { continue };
            let [whole, seen] = contents.map(|content| [content.as_bytes(), b"\t", name, b"\0"].concat());
            all.update(&whole);
            if counts {
                refuse_collision(&mut spellings, name)?;
                in_tree.update(&seen);
            }
        }
        Ok(Manifest { digest: all.finish(), files_id: in_tree.finish(), has_hidden_changes, is_partial, left_out })
    }

    fn blob_of(&self, name: &[u8]) -> Result<String> {
        text(self.git().args(["hash-object", "--"]).arg(OsStr::from_bytes(name)))
    }
}

/// An entry is "? PATH" for an untracked path, and otherwise "TAG MODE OBJECT STAGE", a tab and the path.
fn parse(entry: &[u8]) -> Option<(&[u8], Option<Staged<'_>>)> {
    let ([tag, _], rest) = entry.split_first_chunk()?;
    if *tag == b'?' {
        return Some((rest.strip_suffix(b"/").unwrap_or(rest), None));
    }
    let tab = rest.iter().position(|byte| *byte == b'\t')?;
    let mut fields = str::from_utf8(&rest[..tab]).ok()?.split(' ');
    let sparse = tag.eq_ignore_ascii_case(&b'S');
    let staged = Staged {
        mode: fields.next()?,
        object: fields.next()?,
        hidden_from_git: sparse || tag.is_ascii_lowercase(),
        sparse,
    };
    Some((&rest[tab + 1..], Some(staged)))
}

/// A file's kind and the hash of its bytes. `None` for a folder, or for nothing.
fn kind_and_digest(path: &Path) -> io::Result<Option<String>> {
    Ok(match path.symlink_metadata() {
        Ok(found) if found.is_symlink() => {
            Some(format!("symlink {}", Digest::of(path.read_link()?.as_os_str().as_bytes())))
        }
        Ok(found) if found.is_file() => {
            let kind = if found.permissions().mode() & 0o100 == 0 { "file" } else { "executable" };
            Some(format!("{kind} {}", Digest::of_reader(BufReader::with_capacity(64 << 10, File::open(path)?))?))
        }
        Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Err(cause),
        _ => None,
    })
}

/// Refuses two paths that differ only by case. A volume that ignores case would merge them, and check out other files.
fn refuse_collision<'a>(spellings: &mut HashMap<Vec<u8>, &'a [u8]>, name: &'a [u8]) -> Result<()> {
    let folders = name.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(end, _)| &name[..end]);
    for path in [name].into_iter().chain(folders.rev()) {
        let folded = match str::from_utf8(path) {
            Ok(text) if !text.is_ascii() => text.nfd().default_case_fold().nfd().collect::<String>().into_bytes(),
            _ => path.to_ascii_lowercase(),
        };
        match spellings.insert(folded, path) {
            None => {}
            Some(other) if other == path => break,
            Some(other) => {
                let [other, path] = [other, path].map(String::from_utf8_lossy);
                return Err(Error::invalid(
                    format!("the paths {other:?} and {path:?} differ only by case or Unicode form"),
                    "Rename one of them, or have git ignore it.",
                ));
            }
        }
    }
    Ok(())
}

pub(super) fn unreadable(path: &Path, cause: &io::Error) -> Error {
    Error::invalid(
        format!("can't capture the source state at {}: {cause}", path.display()),
        "Make the file readable, or have git ignore it.",
    )
}
