//! Brings what has changed on GitHub to the board.

use std::collections::BTreeSet;

use harness_proto::api::ShowItem;
use harness_proto::board::backlog::MAX_DEPTH;
use harness_proto::board::landing::ApproveItem;
use harness_proto::board::work::{
    CancelItem, CloseItem, EditItem, ImportItems, ItemDetail, ItemState, PortableItem, ReopenItem, SetEdit,
};
use harness_proto::{Code, ItemId, Result};

use super::memo::{Memo, Phase};
use super::survey::{Seen, Survey};
use super::{GitHubSync, Round};
use crate::ops::backlog::formats::Format;
use crate::ops::backlog::plan::Plan;
use crate::ops::session::Session;

const PARENTS_A_STEP: usize = 500;

struct Pull<'a> {
    session: &'a Session,
    survey: &'a Survey,
}

pub async fn pull(sync: &GitHubSync<'_>, survey: &Survey, round: &mut Round) -> Result<()> {
    let pull = Pull { session: sync.session, survey };
    let unfinished = pull.add_new(round).await?;
    let mut edited = Vec::new();
    // An item gets its links before anything is reopened or unblocked.
    for (id, now) in survey.seen.iter().filter(|(id, _)| pull.known(id).is_some()) {
        let result = pull.edit(now, round).await.map(|memo| edited.push((now, memo)));
        sync.carry_on(id, result, round)?;
    }
    // A parent opens after its children and closes before them, or for a moment it would be offered.
    edited
        .sort_by_cached_key(|(now, _)| pull.depth(&now.item.id) * if now.memo.phase == Phase::Wanted { -1 } else { 1 });
    for (now, memo) in edited {
        sync.carry_on(&now.item.id, pull.follow_state(now, memo, round).await, round)?;
    }
    for complete in Vec::from_iter(unfinished).chunks(PARENTS_A_STEP) {
        let step = ImportItems { complete: complete.iter().cloned().collect(), ..ImportItems::default() };
        sync.session.client.write_retrying(&step).await?;
    }
    Ok(())
}

impl Pull<'_> {
    /// Returns the parents that must be called complete once the older items have their links.
    async fn add_new(&self, round: &mut Round) -> Result<BTreeSet<ItemId>> {
        let mut plan = Plan::new(self.session, Format::GitHub, self.survey.repo.clone())?;
        let mut unfinished = BTreeSet::new();
        let mut by_number: Vec<_> = self.survey.seen.values().collect();
        by_number.sort_by_key(|now| now.memo.number);
        for Seen { item, memo } in by_number {
            match self.known(&item.id) {
                Some(known) => {
                    unfinished.extend(
                        item.parent.clone().filter(|parent| {
                            known.item.parent.as_ref() != Some(parent) && self.known(parent).is_none()
                        }),
                    );
                    unfinished
                        .extend(known.item.progress.filter(|progress| progress.incomplete).map(|_| item.id.clone()));
                }
                None => {
                    plan.add(1, PortableItem { fields: memo.among(item.fields.clone())?, ..item.clone() })?;
                    round
                        .needs_approval
                        .extend((item.stranger.is_some() && memo.phase == Phase::Wanted).then(|| item.id.clone()));
                }
            }
        }
        unfinished.iter().for_each(|parent| plan.leave_unfinished(parent.clone()));
        round.added = plan.carry_out(false).await?.added;
        Ok(unfinished)
    }

    /// Applies what has changed in an issue's text, labels and links. Returns the memo that says so, but for the phase.
    async fn edit(&self, Seen { item, memo }: &Seen, round: &mut Round) -> Result<Memo> {
        let client = &self.session.client;
        let mut last = self.last_memo(&item.id, memo);
        let is_whole = memo.text.is_some();
        let mut edit = EditItem::of(item.id.clone());
        if is_whole {
            edit.labels = SetEdit::between(&last.labels, &memo.labels);
            edit.after = SetEdit::between(&last.after, &memo.after);
            last.labels.clone_from(&memo.labels);
            last.after.clone_from(&memo.after);
        }
        if last.parent != memo.parent && (is_whole || memo.parent.is_some()) {
            edit.parent.clone_from(&memo.parent);
            edit.remove_parent = memo.parent.is_none();
            last.parent.clone_from(&memo.parent);
        }
        let mut has_changed = !edit.changes_nothing();
        if has_changed {
            client.write_retrying(&edit).await?;
        }
        if is_whole && last.text != memo.text {
            let edit = EditItem {
                title: Some(item.title.clone()),
                body: Some(item.body.clone().map_or_else(|| "".parse(), Ok)?),
                stranger: item.stranger.clone(),
                ..EditItem::of(item.id.clone())
            };
            match client.write_retrying(&edit).await {
                // An agent is at work on the earlier text, and must not come to read this one. It waits for a later round.
                Err(refusal) if refusal.code == Code::Held => self.session.warn(refusal),
                edited => {
                    match edited?.unapproved {
                        Some(_) if item.stranger.is_some() => round.needs_approval.push(item.id.clone()),
                        Some(unapproved) => {
                            let approve =
                                ApproveItem { id: item.id.clone(), commit: None, text: Some(unapproved.text) };
                            client.write_retrying(&approve).await?;
                        }
                        None => {}
                    }
                    last.text = memo.text;
                    has_changed = true;
                }
            }
        }
        round.updated += usize::from(has_changed);
        Ok(last)
    }

    /// Closes or reopens an item if that has happened to its issue, and then saves its memo.
    async fn follow_state(&self, now: &Seen, mut memo: Memo, round: &mut Round) -> Result<()> {
        let (client, id) = (&self.session.client, now.item.id.clone());
        let was_reopened = now.memo.phase == Phase::Wanted && now.memo.reopened_at != memo.reopened_at;
        if now.memo.phase != memo.phase || was_reopened {
            let item = client.read(&ShowItem { id: id.clone() }).await?.detail.item;
            let is_closed = item.state.is_closed();
            let said = |text: &str| text.parse().map(Some);
            match now.memo.phase {
                Phase::Wanted if is_closed || (item.state == ItemState::Parked && memo.phase == Phase::Awaited) => {
                    client.write_retrying(&ReopenItem { id, note: None }).await.map(|_| round.reopened += 1)?;
                }
                Phase::Awaited if is_closed && item.unapproved.is_some() => {
                    client.write_retrying(&ReopenItem { id, note: None }).await.map(|_| round.reopened += 1)?;
                }
                Phase::Completed if !is_closed => {
                    let close = CloseItem { id, commit: None, note: said("Its issue was closed on GitHub.")? };
                    client.write_retrying(&close).await.map(|_| round.closed += 1)?;
                }
                Phase::Awaited | Phase::Dropped if !is_closed => {
                    let reason = said("Its issue is not planned, has lost the label, or is gone.")?;
                    client.write_retrying(&CancelItem { id, reason, steal: None }).await.map(|_| round.closed += 1)?;
                }
                _ => {}
            }
            memo.phase = now.memo.phase;
            memo.label = now.memo.label.clone();
        }
        let mut fields = self.known(&now.item.id).map(|known| known.fields.clone()).unwrap_or_default();
        let stored = fields.clone();
        if now.memo.text.is_some() {
            memo.reopened_at.clone_from(&now.memo.reopened_at);
            fields.retain(|name, _| !["assignees", "milestone"].contains(&name.as_str()));
            fields.extend(now.item.fields.clone());
        }
        if memo.among(fields.clone())? == stored { Ok(()) } else { memo.save(self.session, &now.item.id, fields).await }
    }

    /// An item that came from `work import` has none yet.
    fn last_memo(&self, id: &ItemId, now: &Memo) -> Memo {
        let known = self.known(id);
        known.and_then(Memo::of).unwrap_or_else(|| {
            let was_closed = known.is_some_and(|known| known.item.state.is_closed() && known.item.attempts == 0);
            Memo {
                phase: if was_closed { Phase::Completed } else { Phase::Wanted },
                text: None,
                labels: BTreeSet::new(),
                after: BTreeSet::new(),
                parent: None,
                ..now.clone()
            }
        })
    }

    fn known(&self, id: &ItemId) -> Option<&ItemDetail> {
        self.survey.known.get(id)
    }

    fn depth(&self, id: &ItemId) -> isize {
        std::iter::successors(Some(id), |id| self.known(id)?.item.parent.as_ref()).take(MAX_DEPTH).count() as isize
    }
}
