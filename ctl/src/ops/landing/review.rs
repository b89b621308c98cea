//! What must wait for a person, and showing it to them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use harness_config::Project;
use harness_config::hosts::AgentHost;
use harness_proto::api::{Diff, ShowItem};
use harness_proto::board::landing::{Change, MAX_FILES};
use harness_proto::ledger::evidence::Checks;
use harness_proto::{Code, Digest, Hasher, ItemId, Label, RepoPath, Result};

use super::change::Range;
use super::target::{Target, work_reference};
use super::{PIECE_BYTES, PLAIN_DIFF, label, name_files};
use crate::git::Repo;
use crate::ops::session::Session;

const CI_SETTINGS: [&str; 17] = [
    ".github/workflows",
    ".github/actions",
    ".gitlab-ci.yml",
    ".gitlab/ci",
    ".ci",
    ".circleci",
    ".buildkite",
    ".forgejo",
    ".gitea",
    ".woodpecker",
    ".woodpecker.yml",
    ".drone.yml",
    ".travis.yml",
    ".cirrus.yml",
    "Jenkinsfile",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
];
const MAX_DIFF_BYTES: usize = 64 << 20;

/// The rules of `project`, which is the tip's, that the change falls under.
pub async fn reasons(repo: &Repo, range: Range<'_>, project: &Project, required: &Checks) -> Result<Vec<Label>> {
    let anywhere = |paths: Vec<&str>| {
        paths.iter().map(|path| format!(":(glob,icase){}", path.replace('[', r"\["))).collect::<Vec<_>>()
    };
    let descriptions = || AgentHost::ALL.iter().map(|host| host.description());
    let hosts = descriptions().flat_map(|host| {
        let servers = host.mcp.iter().flat_map(|mcp| mcp.files());
        let files = servers.chain(host.hooks.iter().map(|hooks| hooks.file));
        files.chain(host.layout.own_folders.iter().copied()).chain(host.layout.tool_policy_file)
    });
    let listed: Vec<_> = project.land.iter().flat_map(|land| &land.review).map(RepoPath::as_str).collect();
    // A glob also covers what is below the folders that it matches, as it does in a lease.
    let below: Vec<_> =
        listed.iter().map(|glob| if *glob == "." { "**".into() } else { format!("{glob}/**") }).collect();
    let rules = [
        ("the project's settings", anywhere(vec![".harness"])),
        ("CI's settings", anywhere(CI_SETTINGS.into())),
        ("an agent host's settings", anywhere(hosts.collect())),
        (
            "what [land] review lists",
            anywhere(listed.iter().copied().chain(below.iter().map(String::as_str)).collect()),
        ),
    ];
    let mut reasons = Vec::new();
    let all: Vec<_> = rules.iter().flat_map(|(_, pathspecs)| pathspecs.clone()).collect();
    if !repo.files_between(range.base, range.commit, &all).await?.is_empty() {
        for (what, pathspecs) in rules.iter().filter(|(_, pathspecs)| !pathspecs.is_empty()) {
            let files = repo.files_between(range.base, range.commit, pathspecs).await?;
            reasons.extend((!files.is_empty()).then(|| format!("it changes {what}: {}", name_files(&files))));
        }
    }

    let commands = project.profiles.values().map(|profile| &profile.command.0).chain(required.values());
    let words = commands.chain(project.work.prepare.iter().map(|prepare| &prepare.0)).flatten();
    let names = named_in(words);
    let mut files = repo.files_between(range.base, range.commit, &[]).await?;
    if files.is_empty() {
        reasons.push("it changes nothing".into());
    }
    let linked = changed_through_links(repo, range, &names).await?;
    files.retain(|file| {
        linked.contains(file) || names.iter().any(|name| name.as_str().as_bytes().eq_ignore_ascii_case(file))
    });
    reasons.extend(
        (!files.is_empty()).then(|| format!("it changes what a check's command names: {}", name_files(&files))),
    );
    let marked = with_added_line(repo, range, "^(<{7}|>{7}) ").await?;
    reasons.extend((!marked.is_empty()).then(|| format!("it adds conflict markers to {}", name_files(&marked))));
    reasons.iter().map(|reason| label(reason)).collect()
}

/// The paths that commands' words may stand for. A word may be a shell's script, or a flag with its value.
fn named_in<'a>(words: impl Iterator<Item = &'a String>) -> Vec<RepoPath> {
    let pieces = words.flat_map(|word| {
        let pieces = word.split(|c: char| c.is_whitespace() || "\"'`;&|<>()=,:".contains(c));
        pieces.chain(word.contains(' ').then_some(word.as_str()))
    });
    let pieces: Vec<_> =
        pieces.filter(|piece| !piece.is_empty()).map(|piece| piece.trim_start_matches("$PWD/")).collect();
    let folders = pieces.windows(2).filter(|pair| ["cd", "pushd", "-C"].contains(&pair[0])).map(|pair| pair[1]);
    let paths = folders.chain(["."]).flat_map(|folder| {
        pieces.iter().map(move |piece| format!("{}/{}", folder.trim_end_matches('/'), piece.trim_start_matches("./")))
    });
    paths.filter_map(|path| path.trim_start_matches("./").parse().ok()).collect()
}

/// The changed files whose old content one of `names` led to.
async fn changed_through_links(repo: &Repo, range: Range<'_>, names: &[RepoPath]) -> Result<Vec<Vec<u8>>> {
    let asked: String = names.iter().map(|name| format!("{}:{name}\n", range.base)).collect();
    let look_up = repo.git(["cat-file", "--batch-check=%(objecttype) %(objectname)", "--follow-symlinks"]);
    let found = look_up.input(asked).text().await?;
    let blobs: Vec<_> =
        found.lines().filter_map(|line| Some(format!("--find-object={}", line.strip_prefix("blob ")?))).collect();
    if blobs.is_empty() {
        return Ok(Vec::new());
    }
    let diff = repo.git(["diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=a"]).args(blobs);
    diff.args([range.base.as_str(), range.commit.as_str()]).entries().await
}

/// The files in which the change adds a line that matches `pattern`.
pub async fn with_added_line(repo: &Repo, range: Range<'_>, pattern: &str) -> Result<Vec<Vec<u8>>> {
    let diff = repo.git(["diff-tree", "-r", "-z", "--name-only", "--no-textconv", "--diff-filter=d", "-G", pattern]);
    let touched = diff.args([range.base.as_str(), range.commit.as_str()]).entries().await?;
    if touched.is_empty() {
        return Ok(touched);
    }
    // Those include the files that only lost such a line.
    let grep = repo.git(["--literal-pathspecs", "grep", "-l", "-z", "-E", pattern, range.commit.as_str(), "--"]);
    let found = grep.args(touched.iter().take(MAX_FILES).map(|file| OsStr::from_bytes(file))).output().await?.stdout;
    Ok(found
        .split(|byte| *byte == 0)
        .filter_map(|name| name.get(range.commit.as_str().len() + 1..))
        .map(Vec::from)
        .collect())
}

/// Whether a person has approved this very change, perhaps on an older tip.
pub async fn is_approved(target: &Target, range: Range<'_>, change: Option<&Change>) -> Result<bool> {
    let Some(approval) = change.and_then(|change| change.approved.as_ref()) else { return Ok(false) };
    let approved = Range { base: &approval.base, commit: &approval.commit };
    if (approved.base, approved.commit) == (range.base, range.commit) {
        return Ok(true);
    }
    let Ok(theirs) = fingerprint(&target.repo, approved).await else { return Ok(false) };
    Ok(theirs == fingerprint(&target.repo, range).await?)
}

/// The digest of a diff, less the line numbers and blob ids that a move to another tip changes.
async fn fingerprint(repo: &Repo, range: Range<'_>) -> Result<Digest> {
    let mut hasher = Hasher::default();
    let mut at_start = true;
    let mut add = |line: &[u8]| {
        let is_position = at_start && (line.starts_with(b"index ") || line.starts_with(b"@@ "));
        hasher.update(if is_position { b"@\n" } else { line });
        at_start = line.ends_with(b"\n");
    };
    let diff = repo.git(["diff-tree", "-r", "--patch", "--binary", "--no-renames"]).args(PLAIN_DIFF);
    diff.args([range.base.as_str(), range.commit.as_str()]).each_line(PIECE_BYTES as u64, &mut add).await?;
    Ok(hasher.finish())
}

/// An item's latest saved work.
pub async fn diff(session: &Session, id: ItemId) -> Result<Diff> {
    let detail = session.client.read(&ShowItem { id: id.clone() }).await?.detail;
    let Some(Change { work, is_untrusted, fence, .. }) = detail.change else {
        return Err(
            Code::NotFound.error(format!("{id} has no saved work"), "A worker's attempt saves its work when it ends.")
        );
    };
    let target = Target::open(session)?;
    // Once work has landed, its reference moves to a folder for the day.
    let landed = format!("{}landed/", super::target::OUR_REFS);
    let reference = if detail.item.commit.is_some() { landed } else { work_reference(&id, &work.commit) };
    target.obtain(&[(reference, &work.commit)]).await?;
    if work.base != work.commit && target.repo.resolve(work.commit.as_str()).await?.is_none() {
        let holder =
            detail.history.iter().find(|attempt| attempt.fence == fence).map_or("its agent", |attempt| &attempt.holder);
        let hint = format!("Run this in the clone that {holder} worked from.");
        return Err(Code::NotFound.error(format!("this clone can't get commit {:.12} of {id}", work.commit), hint));
    }
    let mut text = Vec::new();
    let mut add = |line: &[u8]| text.extend(line.iter().take((MAX_DIFF_BYTES + 1).saturating_sub(text.len())));
    if work.base != work.commit {
        let diff = target.repo.git(["diff-tree", "-r", "--patch", "--find-renames"]).args(PLAIN_DIFF);
        diff.args([work.base.as_str(), work.commit.as_str()]).each_line(PIECE_BYTES as u64, &mut add).await?;
    }
    let mut review = work.review.clone();
    review.extend(is_untrusted.then(|| label(UNTRUSTED)).transpose()?);
    let truncated = text.len() > MAX_DIFF_BYTES;
    Ok(Diff {
        item: id,
        files: work.paths(),
        base: work.base,
        commit: work.commit,
        review,
        diff: String::from_utf8_lossy(&text).into(),
        truncated,
    })
}

pub const UNTRUSTED: &str = "it comes from a guest or a token";
