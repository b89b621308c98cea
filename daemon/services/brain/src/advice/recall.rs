//! The loop's first step: what earlier items, notes and receipts say on a task's subject.

use harness_proto::api::ReceiptSummary;
use harness_proto::board::work::PortableItem;
use harness_proto::{Digest, ItemId, Timestamp, exact_words};
use serde::Serialize;

use super::Task;
use crate::search::words::clip;
use crate::search::{Document, Index};

const MAX_HITS: usize = 5;
const MAX_EXCERPT_BYTES: usize = 200;

/// The most recent part of a space's past, newest first.
#[derive(Default)]
pub struct History {
    pub items: Vec<PortableItem>,
    pub receipts: Vec<ReceiptSummary>,
    /// Nothing was left unread, and nothing read may be out of date.
    pub complete: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recall {
    pub hits: Vec<Recalled>,
    pub items_searched: usize,
    pub receipts_searched: usize,
    pub complete: bool,
}

exact_words! {
    Record, "kind of record" { Item = "item", Note = "note", Receipt = "receipt" }
}

#[derive(Clone, Serialize)]
pub struct Recalled {
    pub kind: Record,
    pub item: Option<ItemId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Digest>,
    /// Who wrote or ran it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    pub text: String,
    pub score: f64,
}

impl History {
    pub fn recall(&self, task: &Task) -> Recall {
        let blank = |kind, item, text| Recalled { kind, item, receipt: None, by: None, at: None, text, score: 0.0 };
        // Each with the title that it is also found by, and its body.
        let mut records = Vec::new();
        for item in &self.items {
            let body = item.body.as_ref().map_or("", |body| body.as_str());
            records.push((blank(Record::Item, Some(item.id.clone()), item.title.to_string()), body));
            records.extend(item.notes.iter().rev().map(|note| {
                let record = blank(Record::Note, Some(item.id.clone()), note.text.to_string());
                (Recalled { by: Some(note.by.to_string()), at: Some(note.at), ..record }, item.title.as_str())
            }));
        }
        let mut runs = Vec::new();
        for receipt @ ReceiptSummary { command, .. } in &self.receipts {
            // Of many runs of one command for one item, the newest is the one that matters.
            if runs.contains(&(&receipt.item, &receipt.kind, command)) {
                continue;
            }
            runs.push((&receipt.item, &receipt.kind, command));
            let what = command.clone().unwrap_or_else(|| receipt.kind.to_string());
            let ending = receipt.exit_code.map_or("", |code| if code == 0 { "passed: " } else { "failed: " });
            let record = blank(Record::Receipt, receipt.item.clone(), format!("{ending}{what}"));
            let item = self.items.iter().find(|item| Some(&item.id) == receipt.item.as_ref());
            records.push((
                Recalled { receipt: Some(receipt.id), by: receipt.agent.clone(), at: Some(receipt.at), ..record },
                item.map_or("", |item| item.title.as_str()),
            ));
        }

        let index = Index::new(records.iter().map(|(record, context)| match record.kind {
            Record::Item => Document { name: &record.text, description: context, details: "" },
            Record::Note | Record::Receipt => Document { name: "", description: &record.text, details: context },
        }));
        let hits = index.search(&task.query, MAX_HITS).into_iter().map(|hit| {
            let (record, _) = &records[hit.document];
            Recalled { text: clip(&record.text, MAX_EXCERPT_BYTES), score: hit.rounded(), ..record.clone() }
        });
        Recall {
            hits: hits.collect(),
            items_searched: self.items.len(),
            receipts_searched: self.receipts.len(),
            complete: self.complete,
        }
    }
}
