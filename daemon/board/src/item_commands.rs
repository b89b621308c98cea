//! The commands that add and change items.

use crate::cycles::Links;
use crate::items::{Children, check_depth, fields_of};
use crate::text_approval::check_takes_strangers_text;
use harness_proto::board::backlog::{Fields, MAX_FIELD_BYTES, MAX_FIELDS};
use harness_proto::board::work::{MAX_DEPENDENCIES, MAX_LABELS, MAX_NOTES, MAX_REASON_BYTES};
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use harness_proto::board::event::Subject;
use harness_proto::board::member::Role;
use harness_proto::board::work::{
    AddItem, AddNote, CancelItem, EditItem, ImportItems, Imported, Item, ItemState, Note, PortableItem, ReopenItem,
    SetEdit, cycle_error,
};
use harness_proto::ledger::evidence::check_checks;
use harness_proto::{Agent, Code, Error, EventKind, ItemId, Label, Result, Text};

use crate::Board;
use crate::apply::denied;
use crate::holds::{check_globs, check_paths};
use crate::items::{ItemRecord, Status, body_of, notes_of, serials};
use crate::leases::Ending;
use crate::table::Tables;

pub const MAX_OPEN_ITEMS: usize = 2_000_000;
const DEFAULT_MAX_ATTEMPTS: NonZeroU32 = NonZeroU32::new(3).unwrap();

/// Refuses an item that breaks a limit, whatever board it is for.
pub fn check_portable(item: &PortableItem) -> Result<()> {
    check_shape(item)?;
    check_globs(&item.paths)
}

/// The limits that all versions of the rules have.
fn check_shape(item: &PortableItem) -> Result<()> {
    Error::at_most(MAX_NOTES, item.notes.len(), "notes")?;
    check_counts(&item.labels, &item.needs, &item.after)?;
    check_checks(&item.checks)?;
    check_fields(&item.fields)?;
    Error::at_most(
        MAX_REASON_BYTES,
        item.parked_because.as_ref().map_or(0, |why| why.as_str().len()),
        "bytes in a reason",
    )?;
    check_paths(item.repo.as_ref(), item.paths.iter())?;
    if item.after.contains(&item.id) { Err(cycle_error(vec![item.id.clone(), item.id.clone()])) } else { Ok(()) }
}

fn check_fields(fields: &Fields) -> Result<()> {
    let bytes = fields.iter().map(|(name, value)| name.as_str().len() + value.as_str().len()).sum();
    Error::at_most(MAX_FIELDS, fields.len(), "kept fields")?;
    Error::at_most(MAX_FIELD_BYTES, bytes, "bytes in kept fields")
}

fn check_counts(labels: &BTreeSet<Label>, needs: &BTreeSet<Label>, after: &BTreeSet<ItemId>) -> Result<()> {
    Error::at_most(MAX_LABELS, needs.len(), "needed capabilities")?;
    Error::at_most(MAX_LABELS, labels.len(), "labels")?;
    Error::at_most(MAX_DEPENDENCIES, after.len(), "dependencies")
}

fn edit_set<V: Ord>(set: &mut BTreeSet<V>, edit: SetEdit<V>, same: impl Fn(&V, &V) -> bool) {
    set.retain(|value| !edit.remove.iter().chain(&edit.add).any(|other| same(value, other)));
    set.extend(edit.add);
}

impl<T: Tables> Board<T> {
    pub(crate) fn add_item(&mut self, agent: &Agent, add: AddItem) -> Result<Box<Item>> {
        let AddItem {
            id,
            title,
            body,
            priority,
            labels,
            after,
            repo,
            paths,
            needs,
            checks,
            max_attempts,
            not_before,
            parent,
        } = add;
        let (number, id) = match id {
            Some(id) => (self.meta.item_number, id),
            None => self.next_free_id()?,
        };
        if self.has_item(&id)? {
            let taken = Code::AlreadyExists
                .error(format!("there is already an item {id}"), "Choose another id, or leave --id out.");
            return Err(taken.with(|details| details.item = Some(id)));
        }
        let item = PortableItem {
            id,
            title,
            body,
            state: None,
            priority,
            labels,
            after,
            repo,
            paths,
            needs,
            checks,
            max_attempts,
            not_before,
            parent,
            parked_because: None,
            stranger: None,
            fields: Fields::new(),
            notes: Vec::new(),
        };
        self.check_new(&item, &BTreeSet::new())?;
        if let Some(parent) = &item.parent {
            self.check_adoption(&Links { id: &item.id, after: &item.after, parent: Some(parent) }, 0)?;
        }
        self.meta.item_number = number;
        let item = self.insert_item(agent, item)?;
        Ok(Box::new(self.view_item(&item)))
    }

    fn next_free_id(&self) -> Result<(u64, ItemId)> {
        let mut number = self.meta.item_number;
        loop {
            number += 1;
            let id = format!("w-{number}").parse()?;
            if !self.has_item(&id)? {
                return Ok((number, id));
            }
        }
    }

    pub(crate) fn import_items(&mut self, agent: &Agent, step: ImportItems) -> Result<Imported> {
        let ImportItems { items, part, awaiting, complete } = step;
        let mut depths = BTreeMap::new();
        let total = items.len();
        let mut ids = BTreeSet::new();
        let mut fresh = Vec::new();
        for item in items {
            if !ids.contains(&item.id) && !self.has_item(&item.id)? {
                self.check_new(&item, &ids)?;
                let depth = match &item.parent {
                    Some(parent) if let Some(depth) = depths.get(parent) => depth + 1,
                    Some(parent) => self.check_parent(parent, 0)?,
                    None => 0,
                };
                check_depth(depth)?;
                depths.insert(item.id.clone(), depth);
                ids.insert(item.id.clone());
                fresh.push(item);
            }
        }
        let ahead = part.map(|part| self.take_part(part)).transpose()?.flatten();
        for item in fresh {
            let ahead = ahead.as_ref().filter(|ahead| ahead.id == item.id);
            ahead.map(|ahead| self.keep_only(ahead)).transpose()?;
            let mut record = self.insert_item(agent, item)?;
            if let Some(ahead) = ahead {
                record.has_body |= ahead.has_body;
                record.notes = record.notes.max(ahead.notes.into());
                self.mark_text(&mut record, None)?;
                self.save_item(&record)?;
            }
        }
        // A slower import of the same file must not mark again what the faster has completed.
        awaiting.iter().filter(|_| !ids.is_empty()).try_for_each(|parent| self.set_incomplete(parent, true))?;
        complete.iter().try_for_each(|parent| self.set_incomplete(parent, false))?;
        Ok(Imported { added: ids.len(), skipped: total - ids.len(), held_back: Vec::new() })
    }

    /// `coming` are the items that will be added just before this one.
    pub(crate) fn check_new(&self, item: &PortableItem, coming: &BTreeSet<ItemId>) -> Result<()> {
        check_shape(item)?;
        Error::at_most(MAX_OPEN_ITEMS, self.items.open_count() + coming.len() + 1, "open items")?;
        item.after.difference(coming).try_for_each(|earlier| self.item(earlier).map(drop))
    }

    pub(crate) fn insert_item(&mut self, agent: &Agent, new: PortableItem) -> Result<ItemRecord> {
        self.discard_parts(&new.id)?;
        let mut item = ItemRecord {
            serial: self.meta.item_serial + 1,
            status: match new.state {
                Some(ItemState::Done) => Status::Done,
                Some(ItemState::Cancelled) => Status::Cancelled,
                Some(ItemState::Parked) => Status::Parked,
                _ => Status::Open,
            },
            blocked_by: BTreeSet::new(),
            id: new.id,
            title: new.title,
            priority: new.priority,
            labels: new.labels,
            after: new.after,
            repo: new.repo,
            paths: new.paths,
            needs: new.needs,
            checks: new.checks,
            attempts: 0,
            failures: 0,
            max_attempts: new.max_attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS),
            has_body: false,
            notes: 0,
            created_at: self.meta.wall,
            change: None,
            commit: None,
            landed_in: None,
            clones: BTreeSet::new(),
            parent: new.parent,
            inherited: BTreeSet::new(),
            children: Children { overruled: new.parked_because.is_some(), ..Children::default() },
            unapproved: None,
            parked_because: new.parked_because,
            has_fields: false,
            not_before: None,
            is_deferred: false,
            behind: None,
            cost: None,
        };
        self.defer(&mut item, new.not_before);
        self.read_dependencies(&mut item)?;
        for note in &new.notes {
            self.append_note(&mut item, note)?;
        }
        self.set_body(&mut item, new.body)?;
        self.set_fields(&mut item, Some(new.fields))?;
        self.mark_text(&mut item, new.stranger)?;
        self.tables.put(serials().number(item.serial), &(item.serial, item.id.clone()))?;
        self.save_and_record(&item, EventKind::Added, agent, None)?;
        self.meta.item_serial = item.serial;
        self.announce_text(&item)?;
        Ok(item)
    }

    pub(crate) fn edit_item(&mut self, agent: &Agent, edit: EditItem) -> Result<Box<Item>> {
        let mut item = self.item(&edit.id)?;
        let changes_checks = edit.changes_checks();
        if !edit.paths.add.is_empty() {
            if item.repo.is_some() && item.repo != edit.repo {
                return Err(Error::invalid(
                    format!("{} belongs to another repository", item.id),
                    "Add its paths from inside that repository.",
                ));
            }
            item.repo = edit.repo;
        }
        let added = edit.after.add.clone();
        let adopter = edit.parent.clone().filter(|parent| item.parent.as_ref() != Some(parent));
        let changes_links =
            !added.is_empty() || !edit.after.remove.is_empty() || adopter.is_some() || edit.remove_parent;
        if !added.is_empty() || adopter.is_some() || changes_checks {
            self.queues.check_not_frozen(&item.id)?;
        }
        if edit.stranger.is_some() {
            check_takes_strangers_text(&item)?;
        }
        edit.fields.iter().try_for_each(check_fields)?;
        item.checks.retain(|name, _| !edit.remove_checks.contains(name));
        item.checks.extend(edit.checks);
        if changes_checks {
            check_checks(&item.checks)?;
        }
        item.parent = edit.parent.or(item.parent.filter(|_| !edit.remove_parent));
        edit_set(&mut item.labels, edit.labels, PartialEq::eq);
        edit_set(&mut item.needs, edit.needs, |a, b| a.as_str().eq_ignore_ascii_case(b.as_str()));
        edit_set(&mut item.after, edit.after, PartialEq::eq);
        item.behind = item.behind.filter(|_| edit.paths.remove.is_empty());
        edit_set(&mut item.paths, edit.paths, |a, b| a.path() == b.path());
        check_counts(&item.labels, &item.needs, &item.after)?;
        check_paths(item.repo.as_ref(), item.paths.iter())?;
        let links = Links { id: &item.id, after: &item.after, parent: item.parent.as_ref() };
        self.check_new_predecessors(&links, added)?;
        if adopter.is_some() {
            self.check_adoption(&links, self.descendants(&item.id).len())?;
        }
        self.read_dependencies(&mut item)?;
        self.defer(&mut item, edit.not_before);
        item.title = edit.title.unwrap_or(item.title);
        item.priority = edit.priority.unwrap_or(item.priority);
        item.max_attempts = edit.max_attempts.unwrap_or(item.max_attempts);
        self.set_body(&mut item, edit.body)?;
        self.set_fields(&mut item, edit.fields)?;
        let text_before = item.unapproved.as_ref().map(|unapproved| unapproved.text);
        self.mark_text(&mut item, edit.stranger)?;
        self.search.note_change(&item.id, true);
        let edited = self.save_and_record(&item, EventKind::Edited, agent, None)?;
        if changes_links {
            self.pass_down(&item)?;
        }
        if text_before != item.unapproved.as_ref().map(|unapproved| unapproved.text) {
            self.announce_text(&item)?;
        }
        Ok(edited)
    }

    /// Refuses a new parent that can't take the item, which has `levels_below` it.
    fn check_adoption(&self, links: &Links, levels_below: usize) -> Result<()> {
        let Some(parent) = links.parent.map(|id| self.item(id)).transpose()? else { return Ok(()) };
        if parent.is_closed() && !parent.children.closed_it {
            return Err(closed_error(&parent));
        }
        self.check_parent(&parent.id, levels_below)?;
        self.check_new_parent(links)
    }

    pub(crate) fn add_note(&mut self, agent: &Agent, AddNote { id, text }: AddNote) -> Result<Box<Item>> {
        let mut item = self.item(&id)?;
        self.leave_note(&mut item, agent, text)?;
        if let Some(fence) = item.fence() {
            self.mark_holder_active(agent, fence)?;
        }
        self.save_and_record(&item, EventKind::Noted, agent, None)
    }

    pub(crate) fn cancel_item(
        &mut self,
        agent: &Agent,
        role: Role,
        CancelItem { id, reason, steal }: CancelItem,
    ) -> Result<Box<Item>> {
        let mut item = self.item(&id)?;
        if item.is_closed() {
            return Err(closed_error(&item));
        }
        self.queues.check_not_frozen(&id)?;
        let lease = item.fence().and_then(|fence| self.leases.get(fence));
        let Some((fence, own)) = lease.map(|lease| (lease.fence, lease.holder == *agent)) else {
            self.free_files(&item)?;
            item.status = Status::Cancelled;
            // Events are not kept for long, and with no attempt the reason has no other place.
            if self.meta.rules >= 2
                && (item.notes as usize) < MAX_NOTES
                && let Some(note) = reason.as_ref().and_then(|reason| format!("Cancelled: {reason}").parse().ok())
            {
                self.leave_note(&mut item, agent, note)?;
            }
            return self.save_and_record(&item, EventKind::Cancelled, agent, reason);
        };
        if !own && role != Role::Peer {
            return Err(denied(role, "cancel an item that another agent holds"));
        }
        if !own && !steal.unwrap_or(self.meta.rules < 2) {
            let held = Code::Held.error(format!("another agent holds {id}"), "Cancel it as one that may steal.");
            return Err(self.with_holder_details(self.lease(fence)?, held));
        }
        self.end_lease(fence, Ending { by: Some(agent.clone()), note: reason, ..Ending::new(EventKind::Cancelled) })?;
        Ok(Box::new(self.view_item(&self.item(&id)?)))
    }

    pub(crate) fn reopen_item(&mut self, agent: &Agent, ReopenItem { id, note }: ReopenItem) -> Result<Box<Item>> {
        let mut item = self.item(&id)?;
        if !item.is_closed() && item.status != Status::Parked {
            let message = format!("{id} is {}, so there is nothing to reopen", item.state());
            return Err(Error::invalid(message, "Only a done, cancelled or parked item can be reopened."));
        }
        self.read_dependencies(&mut item)?;
        let dependents = self.items.dependents_of(&id);
        dependents.iter().try_for_each(|later| self.queues.check_not_frozen(&later.id))?;
        note.clone().into_iter().try_for_each(|note| self.leave_note(&mut item, agent, note))?;
        self.defer(&mut item, None);
        item.behind = None;
        // Work that has landed is nothing to go on from.
        item.change = item.change.filter(|_| item.status != Status::Done);
        item.change.iter_mut().for_each(|change| change.returns = 0);
        item.commit = None;
        item.landed_in = None;
        item.status = Status::Open;
        item.failures = 0;
        item.parked_because = None;
        item.children.closed_it = false;
        item.children.overruled = item.children.done > 0;
        for mut later in dependents {
            later.blocked_by.insert(id.clone());
            self.save_item(&later)?;
        }
        let reopened = self.save_and_record(&item, EventKind::Reopened, agent, note)?;
        self.pass_down(&item)?;
        self.announce_text(&item).map(|()| reopened)
    }

    pub(crate) fn unblock_dependents(&mut self, done: &ItemRecord) -> Result<()> {
        for mut later in self.items.dependents_of(&done.id) {
            later.blocked_by.remove(&done.id);
            later.clones.extend(done.landed_in.filter(|_| later.repo == done.repo));
            self.save_item(&later)?;
            if later.state() == ItemState::Ready {
                self.emit(EventKind::Unblocked, Subject { item: Some(later.id), ..Subject::default() })?;
            }
        }
        Ok(())
    }

    /// Finds which of the item's predecessors it waits for, and where the others landed.
    pub(crate) fn read_dependencies(&self, item: &mut ItemRecord) -> Result<()> {
        item.blocked_by.clear();
        item.clones.clear();
        item.inherited = self.inheritance(item.parent.as_ref());
        for id in item.after.union(&item.inherited) {
            let earlier = self.item(id)?;
            item.blocked_by.extend((earlier.status != Status::Done).then_some(earlier.id));
            item.clones.extend(earlier.landed_in.filter(|_| earlier.repo == item.repo));
        }
        Ok(())
    }

    pub(crate) fn leave_note(&mut self, item: &mut ItemRecord, agent: &Agent, text: Text) -> Result<()> {
        Error::at_most(MAX_NOTES, item.notes as usize + 1, "notes")?;
        let note = Note { by: self.address_of(agent).parse()?, at: self.meta.wall, text };
        self.append_note(item, &note)
    }

    fn append_note(&mut self, item: &mut ItemRecord, note: &Note) -> Result<()> {
        item.notes += 1;
        self.tables.put(notes_of(&item.id).number(item.notes), note)
    }

    fn set_fields(&mut self, item: &mut ItemRecord, fields: Option<Fields>) -> Result<()> {
        let Some(fields) = fields.filter(|fields| item.has_fields || !fields.is_empty()) else { return Ok(()) };
        item.has_fields = true;
        self.tables.put(fields_of(&item.id), &fields)
    }

    fn set_body(&mut self, item: &mut ItemRecord, body: Option<Text>) -> Result<()> {
        item.has_body |= body.is_some();
        body.map_or(Ok(()), |body| self.tables.put(body_of(&item.id), &body))
    }

    pub(crate) fn save_and_record(
        &mut self,
        item: &ItemRecord,
        kind: EventKind,
        agent: &Agent,
        reason: Option<Text>,
    ) -> Result<Box<Item>> {
        self.save_item(item)?;
        self.record(
            kind,
            agent,
            Subject { item: Some(item.id.clone()), by: Some(self.address_of(agent)), reason, ..Subject::default() },
        )?;
        Ok(Box::new(self.view_item(item)))
    }
}

pub(crate) fn closed_error(item: &ItemRecord) -> Error {
    Code::Closed
        .error(
            format!("{} is {}", item.id, item.state()),
            format!("`harnessctl work reopen {}` puts it back on the board.", item.id),
        )
        .with(|details| details.item = Some(item.id.clone()))
}
