use harness_proto::api::{GetStatus, ListReceipts, ReceiptSummary, ShowLogs, ShowReceipt};
use harness_proto::board::lease::LeaseRef;
use harness_proto::{Error, Result, Span};
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::leases;
use super::reply::{excerpt, lean, page};
use crate::cli::receipts::{Filter, short};
use crate::ops::acquire::renew;
use crate::ops::session::Session;
use crate::output::Report;
use crate::process::Signals;
use crate::process::capture::Echo;
use crate::worker::task::{Plan, Task};

/// A failure is usually explained at the end.
const TAIL_BYTES: usize = 3000;

pub async fn run(session: &Session, arguments: &Arguments) -> Result<Value> {
    let plan = Plan {
        cached: arguments.flag("cached"),
        ..Plan::new(session, Vec::new(), Some(arguments.required("profile")?))?
    };
    let has_quorum =
        session.client.within(Span::seconds(2)).read(&GetStatus {}).await?.space.is_some_and(|space| space.quorum);
    let fence = match arguments.optional("fence")? {
        None if has_quorum => leases::of_only_item(session).await?.map(|lease| lease.fence),
        given => given,
    };
    let granted = match fence {
        Some(fence) => Some(renew(&session.client, LeaseRef::Fence(fence)).await?),
        None => None,
    };
    granted.iter().try_for_each(|granted| arguments.check_place(session, &granted.lease))?;
    let task = Task { plan: &plan, granted, owns_lease: false, foreground: false, echo: Echo::Nowhere };
    let ran = task.perform(session, &Signals::none()).await?;
    let mut reply =
        json!({"passed": ran.exit_code == 0, "exitCode": ran.exit_code, "receipt": ran.receipt, "cached": ran.cached});
    if ran.exit_code != 0 {
        let output = output(session, ran.receipt.hex()).await;
        excerpt(&mut reply, "output", &output, output.len().saturating_sub(TAIL_BYTES), "receipts_find");
        reply["hint"] =
            "Fix it and run it again. receipts_find with this receipt as id gives the output from its start.".into();
    }
    Ok(reply)
}

pub async fn find(session: &Session, arguments: &Arguments) -> Result<Value> {
    if let Some(id) = arguments.text("id") {
        let shown = session.client.read(&ShowReceipt { id: id.clone() }).await?;
        let receipt: harness_proto::ledger::receipt::Receipt =
            serde_json::from_str(shown.receipt.get()).map_err(Error::internal)?;
        let mut reply = row(&ReceiptSummary::of(shown.id, receipt));
        if reply.get("exitCode").is_some() {
            excerpt(
                &mut reply,
                "output",
                &output(session, id).await,
                arguments.optional("cursor")?.unwrap_or(0),
                "receipts_find",
            );
        }
        return Ok(reply);
    }
    let (kind, item, by) = (arguments.optional("kind")?, arguments.optional("item")?, arguments.optional("by")?);
    let filter =
        Filter { kind, item, by, tree: arguments.text("tree"), path: arguments.text("path"), node: None, since: None };
    let (filter, cursor) = (filter.resolve(session)?, arguments.text("cursor"));
    page(async |size| {
        let listed = session.client.read(&ListReceipts { filter: filter.clone(), limit: Some(size), cursor: cursor.clone() }).await?;
        Ok(json!({"receipts": listed.receipts.iter().map(row).collect::<Value>(), "incomplete": listed.incomplete, "next": listed.next}))
    })
    .await
}

async fn output(session: &Session, id: String) -> String {
    match session.client.read(&ShowLogs { id }).await {
        Ok(shown) => Report::verbatim(&shown.logs.stdout).and(Report::verbatim(&shown.logs.stderr)).unstyled(),
        Err(error) => format!("(the output is not available: {error})"),
    }
}

fn row(receipt: &ReceiptSummary) -> Value {
    let mut row = lean(json!(receipt));
    row["id"] = short(receipt.id).into();
    row
}
