//! Moving the branch so that an item lands once, whatever dies at whichever step.
//!
//! The candidate is saved on the remote, then recorded on the board, and then the branch is moved from exactly the tip that
//! was tested. A frozen holder could still make that push, so the next holder pushes the same commit.

use std::time::{SystemTime, UNIX_EPOCH};

use harness_proto::board::landing::{Candidate, CandidateItem, LandStep, TroubleKind};
use harness_proto::{CommitId, Result};

use super::turn::Turn;
use crate::ops::landing::target::{OUR_REFS, Push, candidate_reference, slug, work_reference};
use crate::ops::landing::trailer::{Trailer, landings};
use crate::worker::brief::read_item;

/// For how many days a landed attempt's own commits are kept.
const KEPT_DAYS: u64 = 14;

#[derive(PartialEq)]
enum Proposer {
    /// No other push of the candidate can be under way.
    ThisTurn,
    EarlierTurn,
}

impl Turn<'_> {
    /// Returns whether the branch now has the candidate.
    pub(super) async fn propose_and_push(&mut self, candidate: Candidate) -> Result<bool> {
        if let Push::Rejected(why) | Push::Failed(why) =
            self.target.save(&candidate_reference(&candidate.commit), &candidate.commit).await?
        {
            let hint = format!(
                "Let this machine push to {OUR_REFS} on {}. `harnessctl doctor` tries that.",
                self.target.land.remote.as_str()
            );
            return self.refused(&format!("the remote refused a new commit: {why}"), &hint).await.map(|()| false);
        }
        self.step(LandStep::Propose(candidate.clone())).await?;
        self.push(&candidate, Proposer::ThisTurn).await
    }

    pub(super) async fn finish_inherited(&mut self, candidate: Candidate) -> Result<()> {
        if let Some(has_landed) = self.find_outcome(&candidate).await? {
            return self.settle(&candidate, has_landed).await.map(drop);
        }
        let commit = &candidate.commit;
        self.target.obtain(&[(candidate_reference(commit), commit)]).await?;
        if !self.is_checked_out(candidate.branch.as_str()).await? {
            self.push(&candidate, Proposer::EarlierTurn).await?;
        }
        Ok(())
    }

    async fn push(&mut self, candidate: &Candidate, proposer: Proposer) -> Result<bool> {
        let Candidate { branch, from, commit, .. } = candidate;
        self.checker.held.check()?;
        let (why, is_final) =
            match self.target.move_branch(branch.as_str(), from.as_ref(), commit, self.checker.held.lease.fence).await?
            {
                Push::Done => return self.settle(candidate, true).await,
                Push::Rejected(why) => (why, proposer == Proposer::ThisTurn || branch.as_str() != self.target.branch()),
                Push::Failed(why) => (why, false),
            };
        // Somebody else may have pushed first, or our push may have gone through unanswered.
        if let Some(has_landed) = self.find_outcome(candidate).await? {
            return self.settle(candidate, has_landed).await;
        }
        if is_final {
            self.settle(candidate, false).await?;
        }
        let hint = format!(
            "If {branch} is protected, set [land] branch = \"harness/landed\" and pull_request = \"{branch}\". \
             Otherwise run `harnessctl worker --land-only` on a machine that may push. The work stays in the queue."
        );
        self.refused(&format!("the push to {} was refused: {why}", self.target.name()), &hint).await.map(|()| false)
    }

    /// Whether the branch has the candidate. `None` while it is still at the tip that the candidate was built on.
    async fn find_outcome(&self, candidate: &Candidate) -> Result<Option<bool>> {
        let repo = &self.target.repo;
        let tip = self.target.read_branch(candidate.branch.as_str()).await?;
        if tip == candidate.from && tip.as_ref() != Some(&candidate.commit) {
            return Ok(None);
        }
        let Some(tip) = tip else { return Ok(Some(false)) };
        if repo.contains(&tip, &candidate.commit).await? {
            return Ok(Some(true));
        }
        // A person may have rebased the branch since.
        let landed = landings(repo, &[tip.as_str()]).await?;
        for CandidateItem { id, .. } in &candidate.items {
            let change = read_item(self.checker.session, id).await?.change;
            if !change.is_some_and(|change| Trailer { item: id, change: &change }.is_in(&landed)) {
                return Ok(Some(false));
            }
        }
        Ok(Some(!candidate.items.is_empty()))
    }

    async fn settle(&mut self, candidate: &Candidate, has_landed: bool) -> Result<bool> {
        let commit = candidate.commit.clone();
        self.step(if has_landed { LandStep::Confirm { commit } } else { LandStep::Withdraw { commit } }).await?;
        if has_landed {
            self.state
                .troubles
                .retain(|kind, _| matches!(kind, TroubleKind::BranchConflict | TroubleKind::PullRequest));
            for item in &candidate.items {
                self.say(format_args!("{} landed on {} as {:.12}", item.id, self.target.name(), item.commit));
            }
            self.outcome.tip_is_red = Some(false);
            self.retire_references(candidate).await?;
        } else {
            self.change_references(&[], vec![candidate_reference(&candidate.commit)]).await;
        }
        Ok(has_landed)
    }

    pub(super) async fn refused(&mut self, message: &str, hint: &str) -> Result<()> {
        self.outcome.is_stuck = true;
        self.report(TroubleKind::PushRefused, Some((message.into(), hint.into(), None))).await
    }

    pub(super) async fn is_checked_out(&mut self, branch: &str) -> Result<bool> {
        let trouble = self.target.checked_out_in(branch).await?.map(|folder| {
            (
                format!("{branch} is checked out in {folder}, so it can't be moved"),
                "There, run `git switch --detach` or switch to another branch.".into(),
                None,
            )
        });
        let is_checked_out = trouble.is_some();
        self.outcome.is_stuck |= is_checked_out;
        self.report(TroubleKind::BranchCheckedOut, trouble).await.map(|()| is_checked_out)
    }

    /// Files the landed attempts' references under today, and deletes those whose days are over.
    async fn retire_references(&self, candidate: &Candidate) -> Result<()> {
        let today = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / 86_400;
        let folder = format!("{OUR_REFS}landed/");
        let mut added = Vec::new();
        let mut deleted = vec![candidate_reference(&candidate.commit)];
        for CandidateItem { id, fence, .. } in &candidate.items {
            let change = read_item(self.checker.session, id).await?.change.filter(|change| change.fence == *fence);
            if let Some(work) = change.map(|change| change.work).filter(|work| work.base != work.commit) {
                self.target.obtain(&[(work_reference(id, &work.commit), &work.commit)]).await?;
                deleted.push(work_reference(id, &work.commit));
                let reference = format!("{folder}{today}/{}/{}", slug(id), work.commit);
                // What was kept from the remote stays so.
                match work.only_in {
                    Some(_) => self.target.keep_here(&reference, &work.commit).await?,
                    None => added.push((reference, work.commit)),
                }
            }
        }
        for place in self.target.remote().into_iter().chain(["."]) {
            let listed = self
                .target
                .repo
                .git(["ls-remote", "--refs", place, &format!("{folder}*")])
                .text()
                .await
                .unwrap_or_default();
            let references = listed.lines().filter_map(|line| line.split('\t').nth(1));
            let day = |reference: &str| reference.strip_prefix(&folder)?.split('/').next()?.parse::<u64>().ok();
            deleted.extend(
                references
                    .filter(|reference| day(reference).is_some_and(|day| day + KEPT_DAYS < today))
                    .map(String::from),
            );
        }
        deleted.sort();
        deleted.dedup();
        self.change_references(&added, deleted).await;
        Ok(())
    }

    /// Here and on the remote. If that fails, a reference only stays longer.
    async fn change_references(&self, added: &[(String, CommitId)], deleted: Vec<String>) {
        let updates = added.iter().map(|(reference, commit)| format!("update {reference} {commit}\n"));
        let script: String = updates.chain(deleted.iter().map(|reference| format!("delete {reference}\n"))).collect();
        let _ = self.target.repo.git(["update-ref", "--stdin"]).input(script).run().await;
        if self.target.remote().is_some() {
            let updates = added.iter().map(|(reference, commit)| format!("{commit}:{reference}"));
            let refspecs: Vec<_> = updates.chain(deleted.iter().map(|reference| format!(":{reference}"))).collect();
            let _ = self.target.push(&["--atomic"], &refspecs, None).await;
        }
    }
}
