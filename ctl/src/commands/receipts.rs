use std::num::NonZeroUsize;

use clap::{Args, Subcommand};
use harness_proto::api::{self, ListReceipts, ReceiptSummary, ShowReceipt, ShownReceipt, Verified, VerifyLedger};
use harness_proto::receipt::{Receipt, Source};
use harness_proto::{Digest, Error, ItemId, Name, Result};

use super::work::more;
use crate::cli::examples;
use crate::output::{Cell, Report, bad, count, dim, good, list, plain, relative, strong};
use crate::session::Session;

#[derive(Subcommand)]
pub enum Receipts {
    List(List),
    /// Show one receipt
    #[command(after_help = examples!("harnessctl receipts show 3f2a9c"))]
    Show {
        /// Its id, or a unique prefix of it
        id: String,
    },
    /// Check every receipt on this node against its signature and its log's signed checkpoint
    #[command(after_help = examples!("harnessctl receipts verify"))]
    Verify,
}

/// List receipts from every node, newest first. Needs no quorum
#[derive(Args)]
#[command(after_help = examples!("harnessctl receipts list --item w-1", "harnessctl receipts list --kind run --node beta"))]
pub struct List {
    /// Only those of this kind, such as run
    #[arg(long, value_name = "K")]
    kind: Option<Name>,
    /// Only this node's, by name or id
    #[arg(long, value_name = "N")]
    node: Option<String>,
    /// Only those about this item
    #[arg(long, value_name = "ID")]
    item: Option<ItemId>,
    /// The most to list
    #[arg(long, default_value = "100", value_name = "N")]
    limit: NonZeroUsize,
    /// Go on from the `next` of an earlier list
    #[arg(long)]
    cursor: Option<String>,
}

impl Receipts {
    pub async fn execute(self, session: &Session) -> Result<()> {
        match self {
            Self::List(list) => list.execute(session).await,
            Self::Show { id } => {
                let shown = session.client.read(&ShowReceipt { id }).await?;
                let receipt = serde_json::from_str(shown.receipt.get()).map_err(Error::internal)?;
                session.output.show(&shown, |shown| describe(shown, &receipt))
            }
            Self::Verify => session.output.show(&session.client.long(&VerifyLedger {}).await?, verified),
        }
    }
}

impl List {
    async fn execute(self, session: &Session) -> Result<()> {
        let mut query =
            ListReceipts { kind: self.kind, node: self.node, item: self.item, limit: None, cursor: self.cursor };
        let mut receipts = Vec::new();
        let all = loop {
            query.limit = Some(self.limit.get() - receipts.len());
            let mut page = session.client.read(&query).await?;
            receipts.append(&mut page.receipts);
            if page.next.is_none() || receipts.len() >= self.limit.get() {
                break api::Receipts { receipts, ..page };
            }
            query.cursor = page.next;
        };
        if !all.unreachable.is_empty() && !session.output.json {
            let nodes = all.unreachable.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
            session
                .output
                .warn(format_args!("the latest receipts of {nodes} may be missing, as there is no link to them"));
        }
        session.output.show(&all, |all| {
            if all.receipts.is_empty() {
                return Report::line([dim("No receipts. `harnessctl run -- COMMAND` leaves one.")]);
            }
            let row = |receipt: &ReceiptSummary| {
                [
                    strong(short(receipt.id)),
                    plain(&receipt.kind),
                    plain(relative(receipt.at)),
                    plain(&receipt.agent),
                    list(&receipt.item),
                    exit(receipt.exit_code),
                ]
            };
            Report::default()
                .table(["ID", "KIND", "WHEN", "AGENT", "ITEM", "EXIT"], all.receipts.iter().map(row))
                .and(more(all.next.as_deref()))
        })
    }
}

/// A prefix that `receipts show` takes.
pub fn short(id: Digest) -> String {
    id.hex()[..12].to_owned()
}

fn exit(code: Option<u8>) -> Cell {
    match code {
        Some(0) => good(0),
        Some(code) => bad(code),
        None => plain(""),
    }
}

fn describe(shown: &ShownReceipt, receipt: &Receipt) -> Report {
    let run = receipt.run.as_ref();
    let state = |source: &Source| {
        format!("tree {}, {}", source.tree, if source.clean { "as committed" } else { "with uncommitted changes" })
    };
    let source = run.and_then(|run| run.source.as_ref());
    let anchor = match shown.position.filter(|_| shown.checkpoint.is_some()) {
        Some(position) => {
            format!("entry {} of the log of {}, under its signed checkpoint", position.index, receipt.node)
        }
        None => "signed, and not yet under a checkpoint here".into(),
    };
    Report::line([strong(&receipt.kind), plain(shown.id)]).fields([
        ("agent", plain(&receipt.agent)),
        ("when", plain(format_args!("{} ({})", receipt.at, relative(receipt.at)))),
        ("item", list(&receipt.item)),
        ("fence", list(receipt.fence)),
        ("command", list(run.map(|run| shell_words::join(&run.command)))),
        ("exit", exit(run.map(|run| run.exit_code))),
        ("stopped", list(run.filter(|run| run.lease_lost).map(|_| "because its lease was lost"))),
        ("took", list(run.map(|run| run.finished_at.since(run.started_at)))),
        ("commit", list(source.and_then(|source| source.commit.as_ref()))),
        ("source", list(source.map(state))),
        (
            "afterwards",
            list(run.and_then(|run| run.source_after.as_ref()).filter(|after| Some(*after) != source).map(state)),
        ),
        ("ledger", plain(anchor)),
    ])
}

fn verified(verified: &Verified) -> Report {
    let unanchored = (verified.unanchored > 0)
        .then(|| format!("({} by signature alone, awaiting a checkpoint)", verified.unanchored));
    let summary = Report::line([
        good("verified"),
        plain(format_args!("{} in {}", count(verified.receipts, "receipt"), count(verified.logs.len(), "log"))),
        list(unanchored),
    ]);
    summary.fields(verified.logs.iter().map(|log| {
        (log.node.as_str(), plain(format_args!("{}, root {}", count(log.size, "receipt"), short(log.root))))
    }))
}
