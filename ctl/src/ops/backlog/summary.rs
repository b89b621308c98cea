//! What an import did, or would do.

use harness_proto::board::work::{ItemState, PortableItem};
use harness_proto::{ItemId, Title};
use serde::Serialize;

use super::formats::Format;

/// The most rows in each list, so that a summary doesn't grow with the file.
const MAX_ROWS: usize = 1000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    #[serde(skip)]
    pub format: Format,
    pub added: usize,
    /// Already on the board, and left as they were.
    pub skipped: usize,
    /// Added as parked, each with the reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_back: Vec<Remark>,
    /// Records that are no work, and parts of items that the board has no room for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<Remark>,
    #[serde(flatten)]
    pub preview: Option<Preview>,
    /// How many more rows the lists would have.
    #[serde(skip_serializing_if = "is_zero")]
    pub unlisted: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    dry_run: bool,
    format: Format,
    pub add: Vec<Entry>,
    pub skip: Vec<Entry>,
}

#[derive(Serialize)]
pub struct Entry {
    pub id: ItemId,
    pub title: Title,
    /// Null for an open item.
    pub state: Option<ItemState>,
    pub parent: Option<ItemId>,
    pub after: Vec<ItemId>,
}

#[derive(Serialize)]
pub struct Remark {
    /// Its id, or else where it is.
    pub item: String,
    pub message: String,
}

impl Summary {
    pub(super) fn new(format: Format) -> Self {
        Self { format, added: 0, skipped: 0, held_back: Vec::new(), left_out: Vec::new(), preview: None, unlisted: 0 }
    }

    pub(super) fn begin_preview(&mut self) {
        self.preview = Some(Preview { dry_run: true, format: self.format, add: Vec::new(), skip: Vec::new() });
    }

    pub(super) fn hold_back(&mut self, item: impl ToString, message: impl ToString) {
        push(&mut self.held_back, &mut self.unlisted, Remark::new(item, message));
    }

    pub(super) fn leave_out(&mut self, item: impl ToString, message: impl ToString) {
        push(&mut self.left_out, &mut self.unlisted, Remark::new(item, message));
    }

    pub(super) fn preview(&mut self, item: &PortableItem, is_new: bool) {
        let Some(preview) = &mut self.preview else { return };
        let PortableItem { id, title, state, parent, after, .. } = item.clone();
        let entry = Entry { id, title, state, parent, after: after.into_iter().collect() };
        push(if is_new { &mut preview.add } else { &mut preview.skip }, &mut self.unlisted, entry);
    }
}

impl Remark {
    fn new(item: impl ToString, message: impl ToString) -> Self {
        Self { item: format!("{:.300}", item.to_string()), message: format!("{:.1000}", message.to_string()) }
    }
}

fn push<T>(rows: &mut Vec<T>, unlisted: &mut usize, row: T) {
    if rows.len() < MAX_ROWS { rows.push(row) } else { *unlisted += 1 }
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}
