//! Packs an import's items into commands.
//!
//! Workers run between the steps. So a parent is marked from the step that adds it, or its first new child, until the
//! step with its last child, and meanwhile is neither offered nor closed.

use std::collections::BTreeSet;

use harness_proto::board::command::MAX_COMMAND_BYTES;
use harness_proto::board::work::{ImportItems, ItemPart, PartContent, PortableItem};
use harness_proto::{Error, ItemId, Result};
use serde::Serialize;

const STEP_ITEMS: usize = 500;
/// Leaves room for the rest of the request.
const STEP_BYTES: usize = MAX_COMMAND_BYTES - 4096;

#[derive(Default)]
pub struct Steps {
    steps: Vec<ImportItems>,
    /// Of the last step.
    bytes: usize,
    /// Parents that the caller will call complete itself.
    unfinished: BTreeSet<ItemId>,
}

/// An item's place among the parents and children of its import.
#[derive(Clone, Copy)]
pub struct Family {
    pub has_children: bool,
    pub is_last_child: bool,
}

impl Steps {
    pub fn new(unfinished: BTreeSet<ItemId>) -> Self {
        Self { unfinished, ..Self::default() }
    }

    pub fn add(&mut self, item: PortableItem, family: Family) -> Result<()> {
        let awaits_children = family.has_children || self.unfinished.contains(&item.id);
        let own = awaits_children.then(|| item.id.clone());
        let parent = item.parent.clone();
        let bytes = json_size(&item)?;
        let marks = json_size(&(&own, &parent))?;
        if bytes > STEP_BYTES {
            self.steps.extend(in_parts(item)?);
            self.bytes = STEP_BYTES;
        } else {
            self.with_room(bytes + marks).items.push(item);
        }
        let is_finished = |parent: &ItemId| family.is_last_child && !self.unfinished.contains(parent);
        let Some(step) = self.steps.last_mut() else { return Ok(()) };
        step.awaiting.extend(own);
        match parent {
            Some(parent) if is_finished(&parent) => complete(step, parent),
            parent => step.awaiting.extend(parent),
        }
        Ok(())
    }

    /// For an item that is on the board, where an import that was cut short may have left it or its parent marked.
    pub fn skip(&mut self, item: &PortableItem, family: Family, is_marked: bool) {
        let own = (is_marked && !family.has_children).then_some(&item.id);
        for id in own.into_iter().chain(item.parent.as_ref().filter(|_| family.is_last_child)) {
            if !self.unfinished.contains(id) {
                complete(self.with_room(2 * ItemId::MAX_BYTES + 3), id.clone());
            }
        }
    }

    /// The steps so far.
    pub fn take(&mut self) -> Vec<ImportItems> {
        std::mem::take(&mut self.steps)
    }

    fn with_room(&mut self, bytes: usize) -> &mut ImportItems {
        let has_room = |step: &ImportItems| {
            step.items.len() < STEP_ITEMS && step.complete.len() < STEP_ITEMS && self.bytes + bytes <= STEP_BYTES
        };
        if !self.steps.last().is_some_and(has_room) {
            self.steps.push(ImportItems::default());
            self.bytes = 0;
        }
        self.bytes += bytes;
        let last = self.steps.len() - 1;
        &mut self.steps[last]
    }
}

fn complete(step: &mut ImportItems, parent: ItemId) {
    step.awaiting.remove(&parent);
    step.complete.insert(parent);
}

/// Refuses an item that no steps could carry. `bytes` is its whole size in JSON.
pub(crate) fn check_size(item: &PortableItem, bytes: usize) -> Result<()> {
    if bytes < STEP_BYTES { Ok(()) } else { in_parts(item.clone()).map(drop) }
}

/// With the comma that follows it.
fn json_size(value: &impl Serialize) -> Result<usize> {
    Ok(serde_json::to_vec(value).map_err(Error::internal)?.len() + 1)
}

/// The steps that add one large item: its body, its notes, and then the rest.
fn in_parts(mut item: PortableItem) -> Result<Vec<ImportItems>> {
    let id = item.id.clone();
    let step = |items, content| ImportItems {
        items,
        part: Some(ItemPart { id: id.clone(), content }),
        ..ImportItems::default()
    };
    let sent = PartContent::Sent { body: item.body.is_some(), notes: item.notes.len() as u32 };
    let mut parts = Vec::from_iter(item.body.take().map(PartContent::Body));
    let mut part_bytes = 0;
    for (after, note) in (0..).zip(std::mem::take(&mut item.notes)) {
        let bytes = json_size(&note)?;
        match parts.last_mut() {
            Some(PartContent::Notes { notes, .. }) if part_bytes + bytes <= STEP_BYTES => notes.push(note),
            _ => {
                parts.push(PartContent::Notes { after, notes: vec![note] });
                part_bytes = 0;
            }
        }
        part_bytes += bytes;
    }
    Error::at_most(STEP_BYTES, json_size(&item)?, "bytes in one item, besides its body and notes")?;
    Ok(parts.into_iter().map(|content| step(Vec::new(), content)).chain([step(vec![item], sent)]).collect())
}
