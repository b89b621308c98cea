//! Brings an attempt's worktree to the target's tip when it gets files that others have changed there since it began.

use harness_proto::Result;
use harness_proto::board::lease::Hold;

use super::record::AttemptRecord;
use super::target::Target;
use crate::git::Repo;
use crate::ops::session::{Notice, Session};

/// Otherwise an attempt that has waited its turn for a file would edit the old one, and conflict.
pub async fn with_tip(session: &Session, granted: &Hold) {
    let attempt = session.repo.as_ref().filter(|repo| !granted.paths.is_empty() && AttemptRecord::of(repo).is_some());
    if let Some(repo) = attempt
        && let Err(error) = merge_tip(session, repo, granted).await
    {
        session
            .warn(format_args!("these files may have changed on the target branch, which can't be merged in: {error}"));
    }
}

async fn merge_tip(session: &Session, repo: &Repo, granted: &Hold) -> Result<()> {
    let target = Target::open(session)?;
    let tip = target.tip().await?.start;
    let Some(head) = repo.resolve("HEAD").await? else { return Ok(()) };
    let Some(base) = repo.merge_base(&head, &tip).await?.filter(|base| *base != tip) else { return Ok(()) };
    let pathspecs = granted.paths.iter().flat_map(|scope| {
        let path = scope.path();
        [format!(":(literal){path}"), format!(":(glob){path}")]
    });
    if repo.files_between(&base, &tip, &pathspecs.collect::<Vec<_>>()).await?.is_empty() {
        return Ok(());
    }
    let mut next = tip.clone();
    if base != head {
        let merged = repo.merge_histories(&head, &tip).await?;
        // The queue sends such work back, with the conflicts marked.
        if !merged.conflicts.is_empty() {
            return Ok(());
        }
        next = repo.commit(&merged.tree, &[&head, &tip], &format!("Merge {}\n", target.branch()), None).await?;
    }
    // This keeps uncommitted changes, and fails rather than touch one.
    repo.git(["merge", "--ff-only", "--no-autostash", "--quiet", next.as_str()]).run().await?;
    session.notify(Notice::Progress(&format_args!("merged {} in, as these files have changed there", target.name())));
    Ok(())
}
