//! Reads the issues that concern a sync, and says what each should be on the board. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use harness_proto::api::{ListItems, ShowItem};
use harness_proto::board::work::{Item, ItemDetail, PortableItem};
use harness_proto::{Code, Digest, ItemId, RepoId, Result, Text};
use serde_json::json;

use super::GitHubSync;
use super::issues::{self, Issue, Link};
use super::memo::{Memo, Phase};
use super::remote::Repository;
use crate::ops::backlog::draft::{Draft, Standing, item_id};
use crate::ops::backlog::formats::github;
use crate::ops::backlog::plan::qualified;
use crate::ops::backlog::record::Record;
use crate::ops::work;

pub struct Survey {
    pub seen: BTreeMap<ItemId, Seen>,
    /// Their items and those that they link to, as the board had them, without their text.
    pub known: BTreeMap<ItemId, ItemDetail>,
    pub repo: Option<RepoId>,
}

/// An issue as it is now, in the board's terms.
pub struct Seen {
    pub item: PortableItem,
    pub memo: Memo,
}

struct Surveyor<'a, 'b> {
    sync: &'a mut GitHubSync<'b>,
    repository: &'a Repository,
    repo: Option<RepoId>,
    /// Each item that was looked up, if the board has it.
    board: BTreeMap<ItemId, Option<ItemDetail>>,
}

pub async fn survey(sync: &mut GitHubSync<'_>, repository: &Repository) -> Result<Survey> {
    let repo = sync.session.repo_id()?;
    let mut surveyor = Surveyor { sync, repository, repo, board: BTreeMap::new() };
    let tracked = surveyor.tracked().await?;
    let (issues, wanted) = surveyor.read_issues(&tracked).await?;
    let mut seen = surveyor.interpret(&issues, &wanted).await?;
    for (id, memo) in tracked {
        if let (false, Some(detail)) = (seen.contains_key(&id), surveyor.known(&id)) {
            let item = PortableItem {
                fields: detail.fields.clone(),
                ..PortableItem::new(id.clone(), detail.item.title.clone())
            };
            seen.insert(id, Seen { item, memo: Memo { phase: Phase::Dropped, ..memo } });
        }
    }
    let known = surveyor.board.into_iter().filter_map(|(id, detail)| Some((id, detail?))).collect();
    Ok(Survey { seen, known, repo: surveyor.repo })
}

impl Surveyor<'_, '_> {
    /// The items of this sync on which the last word has not been said.
    async fn tracked(&mut self) -> Result<BTreeMap<ItemId, Memo>> {
        let query = ListItems { label: Some(self.sync.label.clone()), ..ListItems::default() };
        let mut tracked = BTreeMap::new();
        for item in work::list(&self.sync.session.client, &query, usize::MAX, usize::MAX).await?.items {
            let memo = if item.id.as_str().starts_with("gh-") { self.look_up(&item.id).await? } else { None }
                .and_then(Memo::of);
            let is_ours = |memo: &Memo| memo.repository == self.repository.node_id && memo.label == self.sync.label;
            let is_live = |memo: &Memo| !item.state.is_closed() || matches!(memo.phase, Phase::Wanted | Phase::Awaited);
            tracked.extend(
                memo.filter(|memo| is_ours(memo) && is_live(memo) && self.is_here(&item)).map(|memo| (item.id, memo)),
            );
        }
        Ok(tracked)
    }

    /// The issues with the label, their sub-issues and those of `tracked`, and the numbers of those that are wanted.
    async fn read_issues(&mut self, tracked: &BTreeMap<ItemId, Memo>) -> Result<(BTreeMap<u64, Issue>, BTreeSet<u64>)> {
        let GitHubSync { remote, label, .. } = &mut *self.sync;
        let mut issues = issues::labelled(remote, self.repository, label).await?;
        let mut asked: BTreeSet<_> = issues.keys().copied().collect();
        let mut next: BTreeSet<_> = tracked.values().filter_map(|memo| memo.number).collect();
        let mut children = BTreeSet::<u64>::new();
        let mut wanted = BTreeSet::new();
        loop {
            let unread: Vec<_> = std::mem::take(&mut next).into_iter().filter(|number| asked.insert(*number)).collect();
            let read = issues::numbered(remote, self.repository, &unread).await?;
            issues.extend(read.into_iter().map(|issue| (issue.link.number, issue)));
            for (number, issue) in issues.iter().filter(|(_, issue)| issue.link.is_open()) {
                // Closed sub-issues count for progress. With no open one they would close an issue that we never worked on.
                if (issue.has_label(label) || children.contains(number))
                    && wanted.insert(*number)
                    && issue.sub_issues.iter().any(Link::is_open)
                {
                    next.extend(issue.sub_issues.iter().filter(|sub| sub.is_in(self.repository)).map(|sub| sub.number));
                }
            }
            if next.is_empty() {
                return Ok((issues, wanted));
            }
            children.extend(&next);
        }
    }

    async fn interpret(
        &mut self,
        issues: &BTreeMap<u64, Issue>,
        wanted: &BTreeSet<u64>,
    ) -> Result<BTreeMap<ItemId, Seen>> {
        let mut seen = BTreeMap::new();
        for issue in issues.values().filter(|issue| wanted.contains(&issue.link.number) || !issue.link.is_open()) {
            let now = self.see(issue, wanted).await?;
            seen.insert(now.item.id.clone(), now);
        }
        for issue in issues.values().filter(|issue| wanted.contains(&issue.link.number)) {
            let own = self.id_of(&issue.link).await?;
            let children = issue.sub_issues.iter().map(|link| (link, Some(own.clone())));
            for (link, parent) in children.chain(issue.blocked_by.iter().map(|link| (link, None))) {
                let id = self.id_of(link).await?;
                if !seen.contains_key(&id) && (link.is_open() || self.known(&id).is_some()) {
                    seen.insert(id.clone(), self.see_outsider(id, link, parent)?);
                }
            }
        }
        // Another label's sync, or an import, has brought these in, and they are its to look after.
        seen.retain(|id, now| {
            let is_ours = |detail| Memo::of(detail).is_some_and(|memo| memo.label == self.sync.label);
            now.memo.phase != Phase::Awaited || self.known(id).is_none_or(is_ours)
        });
        Ok(seen)
    }

    async fn see(&mut self, issue: &Issue, wanted: &BTreeSet<u64>) -> Result<Seen> {
        let id = self.id_of(&issue.link).await?;
        let mut body = issue.body.clone();
        // Masking can make it longer.
        if body.len() > Text::MAX_BYTES - 2048 {
            body.truncate(body.floor_char_boundary(Text::MAX_BYTES - 2048));
            body += "\n\n[The rest was too long for the board.]";
        }
        let fields = json!({
            "url": issue.url,
            "author": issue.author.as_ref().map(|author| &author.login),
            "assignees": Vec::from_iter(issue.assignees.iter().map(|assignee| &assignee.login)),
            "milestone": issue.milestone.as_ref().map(|milestone| &milestone.name),
            "createdAt": issue.link.created_at,
        });
        let labels = issue.labels.iter().map(|label| label.name.clone());
        // A sub-issue gets the label too, for `worker --label`. It keeps that of another sync which took it first.
        let first =
            self.known(&id).and_then(Memo::of).filter(|memo| memo.phase == Phase::Wanted).map(|memo| memo.label);
        let mut draft = Draft {
            id: id.to_string(),
            title: if issue.title.trim().is_empty() { id.to_string() } else { issue.title.clone() },
            body,
            labels: [first.unwrap_or_else(|| self.sync.label.clone()).to_string()].into_iter().chain(labels).collect(),
            rest: Record::from_value(fields).unwrap_or_default(),
            ..Draft::default()
        };
        for blocker in issue.blocked_by.iter() {
            let earlier = self.id_of(blocker).await?;
            // One that was done here stays a predecessor, so that its work is known to come first.
            let counts = match self.known(&earlier) {
                Some(_) => blocker.is_open() || blocker.is_completed(),
                None => blocker.is_open() && issue.link.is_open(),
            };
            draft.after.extend(counts.then(|| earlier.to_string()));
        }
        if let Some(link) = issue.parent.as_ref().filter(|link| link.is_in(self.repository)) {
            let parent = self.id_of(link).await?;
            let is_whole = self.known(&parent).and_then(Memo::of).is_some_and(|memo| memo.text.is_some());
            draft.parent = (wanted.contains(&link.number) || is_whole).then(|| parent.to_string());
        }
        if issue.sub_issues.iter().next().is_some() && !issue.sub_issues.iter().any(Link::is_open) {
            draft.park("all its sub-issues are closed already");
        }

        let text = Some(Digest::of(format!("{}\n{}", issue.title, issue.body)));
        if self.known(&id).and_then(Memo::of).is_none_or(|memo| memo.text != text) {
            draft.stranger = issue.stranger(&mut self.sync.remote, self.repository).await?;
        }
        let Seen { item, memo } = self.finish(draft, &issue.link, Phase::Wanted)?;
        Ok(Seen { item, memo: Memo { text, reopened_at: issue.reopened_at(), ..memo } })
    }

    /// An issue that holds up one of ours. Its item has none of its text, and is there only to be waited for.
    fn see_outsider(&self, id: ItemId, link: &Link, parent: Option<ItemId>) -> Result<Seen> {
        let name = format!("{}#{}", link.repository.name, link.number);
        let draft = Draft {
            id: id.to_string(),
            standing: Standing::Parked(format!("others wait for {name}, which this sync doesn't take")),
            title: name,
            labels: vec![self.sync.label.to_string()],
            parent: parent.map(|parent| parent.to_string()),
            stranger: Some("someone on GitHub".into()),
            rest: Record::from_value(json!({"createdAt": link.created_at})).unwrap_or_default(),
            ..Draft::default()
        };
        self.finish(draft, link, Phase::Awaited)
    }

    fn finish(&self, mut draft: Draft, link: &Link, if_open: Phase) -> Result<Seen> {
        let phase;
        (phase, draft.standing) = match (link.is_open(), link.is_completed()) {
            (true, _) => (if_open, draft.standing),
            (_, true) => (Phase::Completed, Standing::Done),
            _ => (Phase::Dropped, Standing::Cancelled),
        };
        let (item, _) = draft.fit()?;
        let memo = Memo {
            repository: self.repository.node_id.clone(),
            label: self.sync.label.clone(),
            number: link.is_in(self.repository).then_some(link.number),
            phase,
            reopened_at: None,
            text: None,
            labels: item.labels.clone(),
            after: item.after.clone(),
            parent: item.parent.clone(),
            comment: None,
            is_posting: false,
        };
        Ok(Seen { item, memo })
    }

    /// The id that `work import` would give it, unless that is the id of another repository's issue.
    async fn id_of(&mut self, link: &Link) -> Result<ItemId> {
        let plain = match link.is_in(self.repository) {
            true => item_id(&github::id_of(link.number))?,
            false => item_id(&github::foreign_id_of(&link.repository.name, link.number))?,
        };
        let in_repo = self.repo.as_ref().map(|repo| qualified(&plain, repo.as_str())).transpose()?;
        for id in [plain.clone()].into_iter().chain(in_repo) {
            self.look_up(&id).await?;
            let Some(known) = self.known(&id) else { return Ok(id) };
            let created = known.fields.iter().find(|(name, _)| name.as_str() == "createdAt");
            if self.is_here(&known.item) && created.is_none_or(|(_, at)| at.as_str() == link.created_at) {
                return Ok(id);
            }
        }
        let id = qualified(&plain, &self.repository.node_id)?;
        self.look_up(&id).await?;
        Ok(id)
    }

    async fn look_up(&mut self, id: &ItemId) -> Result<Option<&ItemDetail>> {
        if !self.board.contains_key(id) {
            let found = match self.sync.session.client.read(&ShowItem { id: id.clone() }).await {
                Err(error) if error.code == Code::NotFound => None,
                shown => Some(ItemDetail { body: None, notes: Vec::new(), ..shown?.detail }),
            };
            self.board.insert(id.clone(), found);
        }
        Ok(self.known(id))
    }

    /// A sync outside any clone goes with every repository.
    fn is_here(&self, item: &Item) -> bool {
        item.repo.as_ref().zip(self.repo.as_ref()).is_none_or(|(theirs, ours)| theirs == ours)
    }

    fn known(&self, id: &ItemId) -> Option<&ItemDetail> {
        self.board.get(id)?.as_ref()
    }
}
