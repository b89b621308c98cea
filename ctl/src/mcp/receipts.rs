//! The tool that searches receipts.

use harness_proto::api::{ListReceipts, ReceiptSummary, ShowLogs, ShowReceipt};
use harness_proto::ledger::receipt::ReceiptFilter;
use harness_proto::{ItemId, Name, Recipient, Result};
use serde_json::{Value, json};

use super::arguments::parse_cursor;
use super::reply::{excerpt, page, without_empty};
use super::tool::tools;
use crate::ops::receipts;
use crate::ops::session::Session;
use crate::output::{logs, short};

tools! {
    /// Search signed receipts: what was run, whether a tree passed, who held a file. With id, read a run's output.
    "receipts_find", Reads, find(FindArgs {
        id: Option<String>,
        /// run, claim, done, ...
        kind: Result<Option<Name>>,
        item: Result<Option<ItemId>>,
        path: Option<String>,
        /// Or a revision
        tree: Option<String>,
        /// An agent
        by: Result<Option<Recipient>>,
        /// `next` of the last reply
        cursor: Option<String>,
    });
}

async fn find(session: &Session, args: FindArgs) -> Result<Value> {
    if let Some(id) = args.id {
        let shown = session.client.read(&ShowReceipt { id: id.clone() }).await?;
        let mut reply = row(&ReceiptSummary::of(shown.id, receipts::parse(&shown)?));
        if reply.get("exitCode").is_some() {
            let start = parse_cursor(args.cursor)?.unwrap_or(0);
            excerpt(&mut reply, "output", &run_output(session, id).await, start, "receipts_find");
        }
        return Ok(reply);
    }
    let filter = ReceiptFilter { item: args.item?, by: args.by?, ..ReceiptFilter::default() };
    let filter = receipts::resolve_filter(session, filter, args.kind?, args.tree.as_deref(), args.path.as_deref())?;
    page(async |size| {
        let call = ListReceipts { filter: filter.clone(), limit: Some(size), cursor: args.cursor.clone() };
        let listed = session.client.read(&call).await?;
        let receipts: Vec<_> = listed.receipts.iter().map(row).collect();
        Ok(json!({"receipts": receipts, "incomplete": listed.incomplete, "next": listed.next}))
    })
    .await
}

pub async fn run_output(session: &Session, id: String) -> String {
    match session.client.read(&ShowLogs { id }).await {
        Ok(shown) => logs(&shown.logs).unstyled(),
        Err(error) => format!("(the output is not available: {error})"),
    }
}

fn row(receipt: &ReceiptSummary) -> Value {
    let mut row = without_empty(json!(receipt));
    row["id"] = short(receipt.id).into();
    row
}
