//! Finds secrets in work, before any of it leaves the machine.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use harness_config::Project;
use harness_proto::{Error, Label, Result};

use super::change::Range;
use super::{PIECE_BYTES, PLAIN_DIFF, label, name_files};
use crate::git::Repo;
use crate::process::capture::masker;

/// The end of a piece is searched again with the next, since a secret may lie across the cut.
const OVERLAP_BYTES: usize = 4096;

/// Looks through each commit's message, added lines and content in LFS, and for the files that are only copied in.
pub async fn find_secret(repo: &Repo, range: Range<'_>, project: &Project) -> Result<Option<Label>> {
    let revisions = range.revisions();
    let copies = find_copies(repo, &revisions, project).await?;
    if !copies.is_empty() {
        return label(&format!("a commit has {}, which may hold a secret and is never committed", name_files(&copies)))
            .map(Some);
    }
    let masker = masker();
    let mut found = None;
    let mut place = String::from("a commit's message");
    let mut added = String::new();
    let mut judge = |added: &mut String, place: &str| {
        if found.is_none() && masker.finds_credential(added) {
            found = Some(place.to_owned());
        }
        added.clear();
    };
    let mut in_message = false;
    let mut continues = false;
    let mut in_lfs = Vec::new();
    let log = repo.git([
        "log",
        "--patch",
        "--text",
        "--unified=0",
        "--no-renames",
        "--no-notes",
        "--diff-merges=dense-combined",
        "--format=%x01%B%x02",
    ]);
    let mut read = |line: &[u8]| {
        let text = String::from_utf8_lossy(line);
        let is_rest = std::mem::replace(&mut continues, !line.ends_with(b"\n"));
        let file = text.strip_prefix("+++ ").filter(|_| !in_message && !is_rest && added.is_empty());
        if !is_rest && !in_message && (text.starts_with('\x01') || text.starts_with("diff --")) {
            judge(&mut added, &place);
            in_message = text.starts_with('\x01');
            place = "a commit's message".into();
        }
        if let Some(file) = file.filter(|file| file.starts_with("b/") || file.starts_with("\"b/")) {
            place = file.replacen("b/", "", 1).trim().into();
            added.push_str(file);
        } else if in_message || is_rest || text.starts_with('+') {
            in_lfs.extend(repo.lfs_content(text.trim_start_matches('+')).map(|content| (place.clone(), content)));
            added.push_str(if is_rest { &text } else { text.trim_start_matches(['+', '\x01']) });
        }
        in_message &= !text.trim_end().ends_with('\x02');
        if added.len() >= PIECE_BYTES {
            let end = added[added.floor_char_boundary(added.len() - OVERLAP_BYTES)..].to_owned();
            judge(&mut added, &place);
            added = end;
        }
    };
    log.args(PLAIN_DIFF)
        .args(["--src-prefix=a/", "--dst-prefix=b/", &revisions, "--"])
        .each_line(PIECE_BYTES as u64, &mut read)
        .await?;
    judge(&mut added, &place);
    for (place, content) in in_lfs {
        let searching = tokio::task::spawn_blocking(move || file_has_secret(&content));
        if searching.await.map_err(Error::internal)?.map_err(Error::internal)? {
            found = Some(place);
            break;
        }
    }
    found.map(|place| label(&format!("{place} has what looks like a secret, so it was not pushed"))).transpose()
}

/// False for a file that this clone lacks and so can't send.
fn file_has_secret(path: &Path) -> io::Result<bool> {
    let mut file = match File::open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(false),
        file => file?,
    };
    let mut piece = Vec::new();
    while file.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece)? > 0 {
        if masker().finds_credential(&String::from_utf8_lossy(&piece)) {
            return Ok(true);
        }
        piece.drain(..piece.len().saturating_sub(OVERLAP_BYTES));
    }
    Ok(false)
}

/// The files of `[work] copy` that a commit has, under their own names or others.
async fn find_copies(repo: &Repo, revisions: &str, project: &Project) -> Result<Vec<Vec<u8>>> {
    let copied = &project.work.copy;
    if copied.is_empty() {
        return Ok(Vec::new());
    }
    let flags = [
        "log",
        "--format=",
        "--name-only",
        "-z",
        "--no-renames",
        "--full-history",
        "--diff-merges=first-parent",
        revisions,
    ];
    let mut found =
        repo.git(flags).args(["--"]).args(copied.iter().map(|path| format!(":(literal){path}"))).entries().await?;
    let files = copied.iter().map(|path| repo.root().join(path.as_str()));
    let files: Vec<_> =
        files.filter(|file| file.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)).collect();
    if found.is_empty() && !files.is_empty() {
        let blobs = repo.git(["hash-object", "--"]).args(files).text().await?;
        let wanted = blobs.lines().map(|blob| format!("--find-object={blob}"));
        found = repo.git(flags).args(["--diff-filter=A"]).args(wanted).entries().await?;
    }
    Ok(found)
}
