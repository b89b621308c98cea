mod describe;

use std::collections::BTreeSet;
use std::io::{BufRead, Read};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::{Args, Subcommand};
pub use describe::short;
use harness_proto::api::{
    self, EXPORT_PATH, ExportFormat, ExportReceipts, ListReceipts, ShowLogs, ShowReceipt, VerifyLedger,
};
use harness_proto::ledger::bundle::{Verified, Verifier};
use harness_proto::ledger::receipt::ReceiptFilter;
use harness_proto::{Error, ItemId, Name, NodeId, Recipient, Result, Scope, Span, Timestamp};

use super::input;
use crate::cli::examples;
use crate::client::download;
use crate::ops::session::Session;
use crate::output::{Report, count, good, plain, strong};

/// Longer than any line that an export has.
const MAX_LINE_BYTES: u64 = 4 << 20;

#[derive(Subcommand)]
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
    /// The whole id of a node to trust. The exporter and every receipt's signer must be among them
    #[arg(long, requires = "file", num_args = 1.., value_delimiter = ',', value_name = "NODE_ID")]
    trust: Vec<NodeId>,
}

#[derive(Args)]
pub struct Filter {
    /// run, gate, claim, extend, release, done, fail, expire, handoff, steal, cancel, join, leave, ...
    #[arg(long, value_name = "K")]
    pub kind: Option<Name>,
    /// Only this node's, by name or id
    #[arg(long, value_name = "N")]
    pub node: Option<String>,
    /// Only this agent's: AGENT@NODE, or an agent of that name on any node
    #[arg(long, value_name = "AGENT")]
    pub by: Option<Recipient>,
    /// Only those about this item
    #[arg(long, value_name = "ID")]
    pub item: Option<ItemId>,
    /// Only runs and gates on this tree: its id, or a revision of this repository
    #[arg(long, value_name = "T")]
    pub tree: Option<String>,
    /// Only leases that covered this file, or overlapped this folder or glob
    #[arg(long, value_name = "P")]
    pub path: Option<String>,
    /// Only those of the last DUR
    #[arg(long, value_name = "DUR")]
    pub since: Option<Span>,
}

impl Receipts {
    pub async fn execute(self, session: &Session) -> Result<()> {
        match self {
            Self::List(list) => list.execute(session).await,
            Self::Show { id } => {
                let shown = session.client.read(&ShowReceipt { id }).await?;
                let receipt = serde_json::from_str(shown.receipt.get()).map_err(Error::internal)?;
                session.output.show(&shown, |shown| describe::receipt(shown, &receipt))
            }
            Self::Logs { id } => session.output.show(&session.client.read(&ShowLogs { id }).await?, |shown| {
                Report::verbatim(&shown.logs.stdout).and(Report::verbatim(&shown.logs.stderr))
            }),
            Self::Export(Export { filter, limit, format, out }) => {
                let ask =
                    ExportReceipts { filter: filter.resolve(session)?, format, limit: limit.map(NonZeroUsize::get) };
                download::save(session, EXPORT_PATH, &ask, &out, "").await
            }
            Self::Verify(Verify { file: None, .. }) => {
                session.output.show(&session.client.long(&VerifyLedger {}).await?, describe::ledger)
            }
            Self::Verify(Verify { file: Some(file), trust }) => {
                let verified = verify_bundle(&file, &trust.into_iter().collect());
                session.output.show(&verified.map_err(|error| error.context(file.display()))?, |bundle| {
                    let signers = bundle.signers.iter().map(|(id, name)| (name.as_str(), plain(id)));
                    Report::line([good("verified"), strong(count(bundle.receipts, "receipt")), plain("signed by")])
                        .fields(
                            signers.chain(
                                bundle.incomplete.then(|| ("caution", plain("its exporter may have lacked some"))),
                            ),
                        )
                })
            }
        }
    }
}

impl List {
    async fn execute(self, session: &Session) -> Result<()> {
        let mut query = ListReceipts { filter: self.filter.resolve(session)?, limit: None, cursor: self.cursor };
        let mut all = api::Receipts::default();
        loop {
            query.limit = Some(self.limit.get() - all.receipts.len());
            let page = session.client.read(&query).await?;
            all.receipts.extend(page.receipts);
            (all.next, all.unreachable, all.incomplete) =
                (page.next, page.unreachable, all.incomplete || page.incomplete);
            if all.next.is_none() || all.receipts.len() >= self.limit.get() {
                break;
            }
            query.cursor.clone_from(&all.next);
        }
        if all.incomplete && !session.output.json {
            session.output.warn(match all.unreachable.iter().map(Name::as_str).collect::<Vec<_>>().join(", ") {
                nodes if nodes.is_empty() => "some receipts may be missing, as this node is still catching up".into(),
                nodes => format!("the latest receipts of {nodes} may be missing, as there is no link to them"),
            });
        }
        session.output.show(&all, describe::list)
    }
}

impl Filter {
    pub fn resolve(self, session: &Session) -> Result<ReceiptFilter> {
        let Self { kind, node, by, item, tree, path, since } = self;
        let repo = session.repo.as_ref();
        let tree = tree.map(|typed| {
            repo.and_then(|repo| repo.tree_of(&typed)).map_or_else(|| typed.to_ascii_lowercase().parse(), Ok)
        });
        let (path, repo) = match (path, repo) {
            (None, _) => (None, None),
            (Some(typed), Some(repo)) => (Some(repo.as_written(repo.scope(&typed)?)), session.repo_id()?),
            // With no checkout to go by, it is from the root of any repository.
            (Some(typed), None) => {
                (Some(Scope::Pattern(typed.trim_start_matches("./").trim_end_matches('/').parse()?)), None)
            }
        };
        let kind = kind.map(|kind| kind.as_str().to_ascii_lowercase().parse()).transpose()?;
        let since = since.map(|span| Timestamp::from(SystemTime::now()) - span);
        Ok(ReceiptFilter { kind, node, by, item, tree: tree.transpose()?, path, repo, since })
    }
}

fn verify_bundle(path: &Path, trusted: &BTreeSet<NodeId>) -> Result<Verified> {
    let unreadable =
        |cause| Error::invalid(format!("can't read it: {cause}"), "Give a file from `harnessctl receipts export`.");
    let mut reader = input::open(path).map_err(unreadable)?;
    let (mut verifier, mut line) = (Verifier::default(), Vec::new());
    for number in 1.. {
        line.clear();
        if reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
            break;
        }
        verifier.read(&line).map_err(|error| error.at_line(number))?;
    }
    verifier.finish(trusted)
}
