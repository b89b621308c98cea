//! Saves an attempt's work when it ends, or after its worker has died, and removes its worktree.

use harness_proto::api::{Conclusion, HandIn};
use harness_proto::board::landing::SavedWork;
use harness_proto::board::lease::{Grounds, Verdict};
use harness_proto::board::work::ItemDetail;
use harness_proto::{CommitId, Error, Label, Result};

use super::brief::read_item;
use super::leftovers::commit_rest;
use super::worktree::Worktree;
use crate::git::Repo;
use crate::ops::hand_in::hand_in;
use crate::ops::landing::change::{self, Unsaved};
use crate::ops::landing::record::AttemptRecord;
use crate::ops::landing::target::{OUR_REFS, Target, slug, work_reference};
use crate::ops::landing::{label, note};
use crate::ops::session::Session;
use crate::process::Signals;

/// Files beside the worktree.
const OLDER_FILE: &str = "older-commits";
const STASH_FILE: &str = "stash";
const KEEP_FILE: &str = "keep";
const REBASE_FILE: &str = "rebase-unfinished";
const SUBMODULES_NAMED: usize = 4;

/// Notes what the clone has before the agent starts, which is no work of the agent's.
pub async fn begin(target: &Target, worktree: &Worktree, record: &AttemptRecord, detail: &ItemDetail) -> Result<()> {
    worktree.write(OLDER_FILE, &older_commits(&target.repo, detail).await?)?;
    worktree.write(STASH_FILE, &stash_entries(&target.repo).await)?;
    worktree.write_record(record)
}

/// The heads of the clone's branches, less those that the item's earlier attempts made.
async fn older_commits(repo: &Repo, detail: &ItemDetail) -> Result<String> {
    let branches =
        || repo.git(["for-each-ref", "--format=%(objectname) %(committerdate:unix)", "refs/heads", "refs/remotes"]);
    let mut own = String::new();
    if !detail.history.is_empty() {
        let folder = format!("{OUR_REFS}work/{}", slug(&detail.item.id));
        let saved = repo.git(["for-each-ref", "--format=--merged=%(objectname)", &folder]).text().await?;
        if !saved.is_empty() {
            own = branches().args(saved.lines()).text().await?;
        }
    }
    let is_own = |line: &str| {
        let seconds = line.rsplit(' ').next().and_then(|time| time.parse::<u64>().ok()).unwrap_or_default();
        let mut attempts =
            detail.history.iter().map(|past| past.started_at.millis() / 1000..=past.ended_at.millis() / 1000);
        own.lines().any(|own| own == line) && attempts.any(|during| during.contains(&seconds))
    };
    let all = branches().text().await?;
    Ok(all
        .lines()
        .filter(|line| !is_own(line))
        .filter_map(|line| line.split(' ').next())
        .collect::<Vec<_>>()
        .join("\n"))
}

/// Each one's commit and message, on a line.
async fn stash_entries(repo: &Repo) -> String {
    repo.git(["log", "--walk-reflogs", "--format=%H %gs", "refs/stash", "--"]).text().await.unwrap_or_default()
}

/// All worktrees share one stash, so an agent's `git stash pop` may take a person's entry. Puts back any that is in the work.
async fn restore_stash(repo: &Repo, before: &str, start: &CommitId, commit: &CommitId) -> Result<Option<Label>> {
    if before.is_empty() {
        return Ok(None);
    }
    let now = stash_entries(repo).await;
    let mut reason = None;
    for (entry, message) in
        before.lines().rev().filter_map(|line| line.split_once(' ')).filter(|(entry, _)| !now.contains(entry))
    {
        let stashed = repo
            .git(["stash", "show", "--include-untracked", "--name-only", "-z", entry])
            .entries()
            .await
            .unwrap_or_default();
        if repo.files_between(start, commit, &[]).await?.iter().any(|file| stashed.contains(file)) {
            repo.git(["stash", "store", "--message", message, entry]).run().await?;
            reason = Some(label(&format!("it may hold the stash entry \"{message:.80}\", which has been put back"))?);
        }
    }
    Ok(reason)
}

/// Whether the saved work is from before a rebase that the agent never finished.
pub fn has_unfinished_rebase(worktree: &Worktree) -> bool {
    worktree.has(REBASE_FILE)
}

/// Commits what is left in an attempt's worktree, and saves it.
pub async fn save(session: &Session, target: &Target, worktree: &Worktree, detail: &ItemDetail) -> Result<SavedWork> {
    let record = worktree
        .open_attempt()
        .ok_or_else(|| Error::invalid("the attempt's record is gone", "Look in its worktree."))?;
    if let Some(saved) = record.saved {
        return Ok(saved);
    }
    let AttemptRecord { item, start, .. } = &record;
    let project = &target.project_or_own(start).0;
    let title = &detail.item.title.as_str().replace(char::is_control, " ");
    let committed = commit_rest(&worktree.repo(project)?, project, start, &format!("{title}\n")).await?;
    let mut commit = committed.commit;
    if let Some(whole) = committed.before_rebase {
        target.keep_here(&work_reference(item, &commit), &commit).await?;
        worktree.write(REBASE_FILE, "")?;
        commit = whole;
    }
    // The agent may have merged a newer tip, and a person may have rewritten the old one.
    let tip = &target.tip().await.map_or(start.clone(), |tip| tip.start);
    let work = Unsaved {
        item,
        withheld: restore_stash(&target.repo, &worktree.read(STASH_FILE), start, &commit).await?,
        commit,
        start,
        tip,
        older: &worktree.read(OLDER_FILE),
        project,
        required: &detail.checks,
        earlier: detail.change.as_ref(),
        title,
    };
    let mut saved = change::save(session, target, work).await?;
    if committed.has_gone_back {
        saved.review.push(label("the agent reset to before its start, and what that undid is not in this change")?);
    }
    for (folder, commit) in committed.submodules.iter().take(SUBMODULES_NAMED) {
        saved.review.push(label(&format!(
            "submodule {folder} is at {commit}, which must first be pushed to its remote from this clone"
        ))?);
    }
    if committed.must_keep {
        worktree.write(KEEP_FILE, "")?;
    }
    worktree.write_record(&AttemptRecord { saved: Some(saved.clone()), ..record })?;
    Ok(saved)
}

pub async fn discard(session: &Session, target: &Target, worktree: Worktree) {
    let removed = if worktree.has(KEEP_FILE) {
        let kept = worktree.set_aside(target).await;
        kept.map(|root| session.warn(format_args!("{} is kept, as it holds other worktrees", root.display())))
    } else {
        worktree.remove(target).await
    };
    removed.unwrap_or_else(|error| session.warn(error));
}

/// Saves the work of attempts whose workers died, and removes their worktrees.
pub async fn recover(session: &Session, target: &Target) -> Result<()> {
    for worktree in Worktree::abandoned(&session.client.home, target).await? {
        let Some(record) = worktree.open_attempt() else {
            discard(session, target, worktree).await;
            continue;
        };
        let mut own = session.clone();
        own.client.agent = record.agent;
        own.client.space = record.space;
        let saved = async { save(&own, target, &worktree, &read_item(&own, &record.item).await?).await };
        let work = match saved.await {
            Ok(work) => SavedWork { resume: true, ..work },
            Err(error) if crate::ops::hand_in::is_outage(&error) => return Err(error),
            Err(error) => {
                let root = worktree.set_aside(target).await?;
                session.warn(format_args!(
                    "the work on {} can't be saved, and is kept in {}: {error}",
                    record.item,
                    root.display()
                ));
                continue;
            }
        };
        // It counts as an expiry would, since the item may be what killed the worker.
        let conclusion = Conclusion {
            fence: record.fence,
            item: Some(record.item),
            verdict: Verdict::Fail,
            grounds: Grounds::Exit,
            note: Some(note("its worker died")?),
            branch: None,
            files: None,
            changes: None,
            commit: None,
            work: Some(work),
            summary: None,
        };
        // The lease has usually expired, and the board then keeps the work with the attempt.
        let _ = hand_in(
            &own.client,
            HandIn { run: None, conclusion: Some(conclusion) },
            own.client.timeout,
            &Signals::none(),
        )
        .await;
        discard(session, target, worktree).await;
    }
    Ok(())
}
