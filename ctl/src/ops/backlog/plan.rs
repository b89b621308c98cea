//! An import on its way to the board. The items wait in a temporary file until all have been read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use harness_import::spill::Spool;
use harness_import::{Order, Outline, Steps};
use harness_proto::api::{FindItems, FoundItem, MAX_PAGE};
use harness_proto::board::work::{ImportItems, Imported, PortableItem};
use harness_proto::secrets::refuse_in;
use harness_proto::{Digest, Error, ItemId, RepoId, Result};

use super::draft::{Draft, item_id, short_hash};
use super::formats::Format;
use super::summary::Summary;
use crate::client::Client;
use crate::ops::session::{Notice, Session};

/// How much is read back, and looked up on the board, at once.
const BATCH_ITEMS: usize = 500;
const BATCH_BYTES: usize = 1 << 20;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub struct Plan<'a> {
    session: &'a Session,
    repo: Option<RepoId>,
    items: Spool<PortableItem>,
    outline: Outline,
    /// Parents that are to get children by other means, after the import.
    unfinished: BTreeSet<ItemId>,
    summary: Summary,
    last_progress: Instant,
}

impl<'a> Plan<'a> {
    pub fn new(session: &'a Session, format: Format, repo: Option<RepoId>) -> Result<Self> {
        Ok(Self {
            session,
            repo,
            items: Spool::new()?,
            outline: Outline::default(),
            unfinished: BTreeSet::new(),
            summary: Summary::new(format),
            last_progress: Instant::now(),
        })
    }

    /// One of our own, which must be right as it is.
    pub fn add(&mut self, line: usize, item: PortableItem) -> Result<()> {
        refuse_in(&item)?;
        self.keep(line, item)
    }

    /// Another tracker's. Its program may not mind an id that comes twice, so the second gets another.
    pub fn add_draft(&mut self, line: usize, draft: Draft) -> Result<()> {
        let parks_descendants = draft.parks_descendants;
        let (mut item, left_out) = draft.fit()?;
        let first = item.id.clone();
        if self.outline.contains(&first)? {
            item.id = item_id(&format!("{first}-{}", short_hash(&format!("{}{:?}", item.title, item.body))))?;
            if self.outline.contains(&item.id)? {
                self.leave_out(first, "a repeat of an earlier record");
                return Ok(());
            }
            self.leave_out(&item.id, format_args!("its id, {first}, which an earlier record has"));
        }
        left_out.iter().for_each(|what| self.leave_out(&item.id, what));
        let id = item.id.clone();
        self.keep(line, item)?;
        if parks_descendants { self.outline.park_descendants_of(&id) } else { Ok(()) }
    }

    pub fn leave_out(&mut self, item: impl ToString, what: impl ToString) {
        self.summary.leave_out(item, what);
    }

    /// Keeps `parent` from being offered or closed until a later step calls it complete.
    pub fn leave_unfinished(&mut self, parent: ItemId) {
        self.unfinished.insert(parent);
    }

    fn keep(&mut self, line: usize, mut item: PortableItem) -> Result<()> {
        item.repo = item.repo.or_else(|| self.repo.clone());
        let bytes = self.items.push(&item)?;
        self.outline.add(line, &item, bytes)?;
        let count = self.items.count();
        self.show_progress(format_args!("read {count} items"));
        Ok(())
    }

    pub async fn carry_out(mut self, dry_run: bool) -> Result<Summary> {
        let mut order = Order::of(std::mem::take(&mut self.outline))?;
        if self.summary.format == Format::Own {
            order.refuse_cycles(|index| Ok(self.items.get(index)?.0.id))?;
        }
        if dry_run {
            self.summary.begin_preview();
        }
        let mut steps = Steps::new(std::mem::take(&mut self.unfinished));
        let total = self.items.count() as usize;
        let mut done = 0;
        while done < total {
            let mut batch = Vec::new();
            let mut bytes = 0;
            while batch.len() < BATCH_ITEMS
                && bytes < BATCH_BYTES
                && let Some(index) = order.take()?
            {
                let (item, size) = self.items.get(index)?;
                batch.push((index, item));
                bytes += size;
            }
            done += batch.len();
            let placed = self.place(batch, &mut order, &mut steps).await;
            placed.map_err(|error| if self.summary.added > 0 { self.stopped(error) } else { error })?;
            for step in steps.take() {
                self.send(step, dry_run).await.map_err(|error| self.stopped(error))?;
            }
            self.show_progress(format_args!("{done} of {total} items"));
        }
        Ok(self.summary)
    }

    async fn place(&mut self, batch: Vec<(u32, PortableItem)>, order: &mut Order, steps: &mut Steps) -> Result<()> {
        let named = batch.iter().flat_map(|(_, item)| item.after.iter().chain(&item.parent).chain([&item.id]));
        let mut board = find(&self.session.client, named.cloned().collect()).await?;
        let renamed = self.rename_foreign(&board)?;
        board.extend(find(&self.session.client, renamed.values().cloned().collect()).await?);
        let name = |id: &ItemId| renamed.get(id).unwrap_or(id).clone();

        for (index, mut item) in batch {
            let placed = order.place(index, &mut item, |id| Ok(board.contains_key(&name(id))))?;
            item.id = name(&item.id);
            item.parent = item.parent.as_ref().map(name);
            item.after = item.after.iter().map(name).collect();
            let there = board.get(&item.id);
            self.summary.preview(&item, there.is_none());
            let Some(there) = there else {
                placed.left_out.iter().for_each(|what| self.summary.leave_out(&item.id, what));
                item.parked_because.iter().for_each(|why| self.summary.hold_back(&item.id, why));
                steps.add(item, placed.family)?;
                continue;
            };
            if there.title != Digest::of(item.title.as_str()) && self.summary.format != Format::Own {
                self.leave_out(&item.id, format_args!("\"{}\": the item with its id has another title", item.title));
            }
            self.summary.skipped += 1;
            steps.skip(&item, placed.family, there.is_incomplete);
        }
        Ok(())
    }

    /// Trackers number each repository's tasks from 1, and a space has several repositories.
    fn rename_foreign(&self, board: &BTreeMap<ItemId, FoundItem>) -> Result<BTreeMap<ItemId, ItemId>> {
        let Some(repo) = self.repo.as_ref().filter(|_| self.summary.format != Format::Own) else {
            return Ok(BTreeMap::new());
        };
        let taken = board.values().filter(|found| found.repo.as_ref().is_some_and(|theirs| theirs != repo));
        taken.map(|found| Ok((found.id.clone(), qualified(&found.id, repo.as_str())?))).collect()
    }

    async fn send(&mut self, step: ImportItems, dry_run: bool) -> Result<()> {
        let Imported { added, skipped, .. } = match dry_run {
            true => Imported { added: step.items.len(), ..Imported::default() },
            false => self.session.client.write_retrying(&step).await?,
        };
        self.summary.added += added;
        self.summary.skipped += skipped;
        Ok(())
    }

    fn stopped(&self, error: Error) -> Error {
        Imported::stopped(self.summary.added, error)
    }

    fn show_progress(&mut self, message: impl std::fmt::Display) {
        if self.last_progress.elapsed() >= PROGRESS_EVERY {
            self.last_progress = Instant::now();
            self.session.notify(Notice::Progress(&message));
        }
    }
}

/// The id for a task whose own is taken by one that doesn't belong to `owner`.
pub fn qualified(id: &ItemId, owner: &str) -> Result<ItemId> {
    item_id(&format!("{id}-{:.6}", short_hash(owner)))
}

async fn find(client: &Client, ids: BTreeSet<ItemId>) -> Result<BTreeMap<ItemId, FoundItem>> {
    let mut found = BTreeMap::new();
    for ids in Vec::from_iter(ids).chunks(MAX_PAGE) {
        let page = client.read(&FindItems { ids: ids.to_vec() }).await?;
        found.extend(page.items.into_iter().map(|item| (item.id.clone(), item)));
    }
    Ok(found)
}
