//! `receipts`: listing, showing, exporting and verifying them.

mod report;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use harness_proto::api::{EXPORT_PATH, ExportFormat, ExportReceipts, ShowLogs, ShowReceipt, VerifyLedger};
use harness_proto::ledger::receipt::ReceiptFilter;
use harness_proto::{ItemId, Name, NodeIdPrefix, Recipient, Result, Span};

use crate::cli::{Context, download, examples};
use crate::ops::{ago, receipts};
use crate::output::{Report, good, logs, plain, strong};
use crate::text::count;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Receipts {
    List(List),
    /// Show one receipt
    #[command(after_help = examples!("harnessctl receipts show 3f2a9c"))]
    Show {
        /// Its id, or a unique prefix of it
        id: String,
    },
    /// Print a run's output, from the node that has it
    #[command(after_help = examples!("harnessctl receipts logs 3f2a9c"))]
    Logs {
        /// The run's receipt, or a unique prefix of it
        id: String,
    },
    Export(Export),
    Verify(Verify),
}

/// List receipts from every node, newest first. Needs no quorum
#[derive(Args)]
#[command(after_help = examples!(
    "harnessctl receipts list --item w-1",
    "harnessctl receipts list --path src/app.rs      who held this file?",
    "harnessctl receipts list --tree HEAD            what was run on this exact tree?"
))]
pub struct List {
    #[command(flatten)]
    filter: Filter,
    /// The most to list
    #[arg(long, default_value = "100", value_name = "N")]
    limit: NonZeroUsize,
    /// Go on from the `next` of an earlier list
    #[arg(long)]
    cursor: Option<String>,
}

/// Write receipts to a file that can be checked on a machine with no daemon
#[derive(Args)]
#[command(after_help = examples!("harnessctl receipts export --item w-1 --out w-1.bundle", "harnessctl receipts export --kind run --format dsse --out runs.intoto.jsonl"))]
pub struct Export {
    #[command(flatten)]
    filter: Filter,
    /// Only the newest N
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// bundle, for `receipts verify`; or dsse, for in-toto statements in DSSE envelopes
    #[arg(long, default_value = "bundle")]
    format: ExportFormat,
    /// The file, or - for standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

/// Check this node's ledger against its signatures and checkpoints, or a bundle with no daemon
#[derive(Args)]
#[command(after_help = examples!("harnessctl receipts verify", "harnessctl receipts verify w-1.bundle --trust NODE_ID --trust OTHER_ID"))]
pub struct Verify {
    /// A bundle from `receipts export`, or - for standard input
    #[arg(requires = "trust")]
    file: Option<PathBuf>,
    /// A node to trust, by its id in `peer list`. Name the exporter and every node that signed a receipt. Give a node's present key to rule out its retired ones
    #[arg(long, requires = "file", num_args = 1.., value_delimiter = ',', value_name = "NODE_ID")]
    trust: Vec<NodeIdPrefix>,
}

#[derive(Args)]
struct Filter {
    /// run, gate, claim, extend, release, done, fail, expire, handoff, steal, cancel, join, leave, ...
    #[arg(long, value_name = "K")]
    kind: Option<Name>,
    /// Only this node's, by name or id
    #[arg(long, value_name = "N")]
    node: Option<String>,
    /// Only this agent's: AGENT@NODE, or an agent of that name on any node
    #[arg(long, value_name = "AGENT")]
    by: Option<Recipient>,
    /// Only those about this item
    #[arg(long, value_name = "ID")]
    item: Option<ItemId>,
    /// Only runs and gates on this tree: its id, or a revision of this repository
    #[arg(long, value_name = "T")]
    tree: Option<String>,
    /// Only leases that covered this file, or overlapped this folder or glob
    #[arg(long, value_name = "P")]
    path: Option<String>,
    /// Only those of the last DUR
    #[arg(long, value_name = "DUR")]
    since: Option<Span>,
}

impl Receipts {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        match self {
            Self::List(list) => list.execute(cx).await,
            Self::Show { id } => {
                let shown = cx.client.read(&ShowReceipt { id }).await?;
                let receipt = receipts::parse(&shown)?;
                cx.output.show(&shown, |shown| report::receipt(shown, &receipt))
            }
            Self::Logs { id } => cx.output.show(&cx.client.read(&ShowLogs { id }).await?, |shown| logs(&shown.logs)),
            Self::Export(Export { filter, limit, format, out }) => {
                let ask = ExportReceipts { filter: filter.resolve(cx)?, format, limit: limit.map(NonZeroUsize::get) };
                download::save(cx, EXPORT_PATH, &ask, &out, "").await
            }
            Self::Verify(Verify { file: None, .. }) => {
                cx.output.show(&cx.client.call_without_timeout(&VerifyLedger {}).await?, report::ledger)
            }
            Self::Verify(Verify { file: Some(file), trust }) => {
                let verified = receipts::verify_bundle(&cx.client, &file, &trust).await;
                cx.output.show(&verified.map_err(|error| error.context(file.display()))?, |bundle| {
                    let signers = bundle.signers.iter().map(|(id, name)| (name.as_str(), plain(id)));
                    let caution = bundle.incomplete.then(|| ("caution", plain("some may be missing: the node that exported them was catching up or could not reach a member")));
                    Report::line([good("verified"), strong(count(bundle.receipts, "receipt")), plain("signed by")])
                        .fields(signers.chain(caution))
                })
            }
        }
    }
}

impl List {
    async fn execute(self, cx: &Context) -> Result<()> {
        let all = receipts::list(&cx.client, self.filter.resolve(cx)?, self.cursor, self.limit.get()).await?;
        if all.incomplete && !cx.output.json {
            cx.warn(match all.unreachable.iter().map(Name::as_str).collect::<Vec<_>>().join(", ") {
                nodes if nodes.is_empty() => "some receipts may be missing, as this node is still catching up".into(),
                nodes => format!("the latest receipts of {nodes} may be missing, as there is no link to them"),
            });
        }
        cx.output.show(&all, report::list)
    }
}

impl Filter {
    fn resolve(self, cx: &Context) -> Result<ReceiptFilter> {
        let Self { kind, node, by, item, tree, path, since } = self;
        let filter = ReceiptFilter { node, by, item, since: since.map(ago), ..ReceiptFilter::default() };
        receipts::resolve_filter(cx, filter, kind, tree.as_deref(), path.as_deref())
    }
}
