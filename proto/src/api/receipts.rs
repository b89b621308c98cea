use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::board::grant::Grant;
use crate::ledger::ReceiptKind;
use crate::ledger::checkpoint::{Fork, LogId, Note};
use crate::ledger::evidence::{Build, Checks, Files, Logs, Run};
use crate::ledger::receipt::{Position, Receipt, ReceiptFilter};
use crate::ledger::retirement::Retirement;
use crate::{Digest, Fence, Finding, ItemId, Name, NodeId, RepoPath, Ruling, Signature, Timestamp, TreeId};

const SUMMARY_PATHS: usize = 8;
const SUMMARY_CHARS: usize = 120;

shapes! {
    calls {
        pub struct RecordRun {
            pub item: Option<ItemId>,
            pub fence: Option<Fence>,
            pub run: Run,
            pub logs: Logs,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct ListReceipts {
            pub filter: ReceiptFilter,
            pub limit: Option<usize>,
            pub cursor: Option<String>,
        }

        /// Answered with the bytes of a file, at [`super::EXPORT_PATH`].
        #[derive(Default)]
        #[serde(default)]
        pub struct ExportReceipts {
            pub filter: ReceiptFilter,
            pub format: ExportFormat,
            pub limit: Option<usize>,
        }

        pub struct ShowReceipt {
            /// An id or a unique prefix of one.
            pub id: String,
        }

        pub struct ShowLogs {
            pub id: String,
        }

        pub struct VerifyLedger {}

        pub struct ListRetirements {}

        /// Whether, for each check, the latest of the peers' own runs on `files` passed.
        pub struct Gate {
            pub files: Files,
            /// The commit whose files these are, if they have no other changes.
            pub commit: Option<String>,
            pub checks: Checks,
            /// Also require a commit and a grant, and record the decision.
            #[serde(default)]
            pub publish: bool,
        }

        /// A pass that a run can be skipped for: the latest verdict of this node and the peers, with the same declared build.
        pub struct FindPass {
            pub files: Files,
            pub command: Vec<String>,
            #[serde(default)]
            pub build: Build,
        }

        pub struct ListGrants {}
    }

    replies {
        /// A page may be short, or empty, and still have a `next`.
        #[derive(Default)]
        pub struct Receipts {
            pub receipts: Vec<ReceiptSummary>,
            pub next: Option<String>,
            /// Some may be missing: a member is `unreachable`, or this node is still catching up.
            pub incomplete: bool,
            pub unreachable: Vec<Name>,
        }

        pub struct ReceiptSummary {
            pub id: Digest,
            pub kind: ReceiptKind,
            pub node: Name,
            pub at: Timestamp,
            pub agent: Option<String>,
            pub item: Option<ItemId>,
            pub fence: Option<Fence>,
            pub holder: Option<String>,
            pub paths: Vec<RepoPath>,
            pub profile: Option<Name>,
            /// The start of the command.
            pub command: Option<String>,
            pub tree: Option<TreeId>,
            pub exit_code: Option<u8>,
            /// The start of a service's report, or of what was denied.
            pub summary: Option<String>,
        }

        pub struct ShownReceipt {
            pub id: Digest,
            #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
            pub receipt: Box<RawValue>,
            /// Null in the board's log.
            pub signature: Option<Signature>,
            /// Null while only the board has brought it here.
            pub position: Option<Position>,
            /// The newest checkpoint that covers it, and its inclusion proof.
            pub checkpoint: Option<Note>,
            pub proof: Vec<Digest>,
            /// The members, its own node aside, that have signed a checkpoint over it.
            pub witnesses: Vec<String>,
        }

        pub struct ShownLogs {
            pub id: Digest,
            #[serde(flatten)]
            pub logs: Logs,
        }

        #[derive(Default)]
        pub struct Verified {
            pub receipts: u64,
            /// How many of them have no checkpoint here yet.
            pub unanchored: u64,
            pub logs: Vec<VerifiedLog>,
        }

        /// The last rotation of each node that has had one.
        #[derive(Default)]
        pub struct Retirements {
            pub retirements: BTreeMap<NodeId, Retirement>,
        }

        pub struct VerifiedLog {
            pub log: LogId,
            /// Null for the board's.
            pub node: Option<String>,
            pub size: u64,
            pub root: Digest,
            pub witnesses: Vec<String>,
        }

        pub struct ForkStatus {
            pub node: String,
            pub node_id: NodeId,
            pub log: LogId,
            /// The size at which it signed two roots.
            pub size: u64,
            pub evidence: Fork,
        }

        pub struct Passed {
            pub tree: TreeId,
            pub checks: Vec<Finding>,
            /// With `publish`, the decision and its receipt.
            pub decision: Option<Ruling>,
            pub receipt: Option<Digest>,
        }

        pub struct FoundPass {
            pub receipt: Option<Digest>,
            pub node: Option<Name>,
        }

        #[derive(Default)]
        pub struct Grants {
            pub grants: Vec<Grant>,
            pub stale: bool,
        }
    }
}

keywords! {
    #[derive(Default)]
    ExportFormat, "format" {
        #[default]
        Bundle = "bundle",
        Dsse = "dsse",
    }
}

impl ReceiptSummary {
    pub fn of(id: Digest, receipt: Receipt) -> Self {
        let tree = receipt.tree().cloned();
        let Receipt { kind, node, at, agent, item, fence, run, change, report, denial, .. } = receipt;
        let (holder, mut paths) = change.map(|change| (change.holder, change.paths)).unwrap_or_default();
        paths.truncate(SUMMARY_PATHS);
        let command = run.as_ref().map(|run| run.command.join(" ").chars().take(SUMMARY_CHARS).collect());
        let (exit_code, profile) = (run.as_ref().map(|run| run.exit_code), run.and_then(|run| run.profile));
        let summary = report.map(|report| report.summary.to_string()).or(denial.map(|denial| denial.to_string()));
        let summary = summary.map(|summary| format!("{summary:.SUMMARY_CHARS$}"));
        Self { id, kind, node, at, agent, item, fence, holder, paths, profile, command, tree, exit_code, summary }
    }
}
