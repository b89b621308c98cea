//! The daemon's calls, under `/v1/audit/`. A caller audits its own files, and the daemon signs and keeps the result.

use harness_proto::policy::{Action, Need};
use harness_proto::{Digest, Name, Timestamp, calls, needs, shapes};

use crate::finding::{Counts, Severity};
use crate::history::{Audit, Drift, Summary, Trend};

calls! {
    "audit/record" RecordAudit => Recorded,
    "audit/show" ShowAudit => ShownAudit,
    "audit/list" ListAudits => Audits,
    "audit/trend" CompareAudits => Trend,
    "audit/history" AuditHistory => History,
    "audit/fleet" AuditFleet => Fleet,
}

shapes! {
    calls {
        pub struct RecordAudit {
            pub audit: Audit,
        }

        pub struct ShowAudit {
            /// A receipt's id, or a unique prefix of one.
            pub key: String,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct ListAudits {
            pub repo: Option<String>,
            pub node: Option<String>,
            pub since: Option<Timestamp>,
            pub limit: Option<usize>,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct CompareAudits {
            /// With none, the audit before the current one, of the same repository on the same node.
            pub baseline_key: Option<String>,
            /// With none, this node's latest, of `repo` or else of the baseline's repository.
            pub current_key: Option<String>,
            pub repo: Option<String>,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct AuditHistory {
            pub repo: Option<String>,
            pub since: Option<Timestamp>,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct AuditFleet {
            pub repo: Option<String>,
        }
    }

    replies {
        #[schemars(rename = "RecordedAudit")]
        pub struct Recorded {
            pub key: Digest,
        }

        pub struct ShownAudit {
            pub summary: Summary,
            pub audit: Audit,
        }

        pub struct Audits {
            /// The kind of their receipts.
            pub namespace: String,
            pub filters: ListAudits,
            pub total_in_namespace: usize,
            pub matched_since_filter: usize,
            pub returned: usize,
            /// The newest first.
            pub records: Vec<Summary>,
            /// A node is out of reach, or there were more audits than are searched.
            pub incomplete: bool,
            pub generated_at: Timestamp,
        }

        #[derive(Default)]
        pub struct History {
            pub series: Vec<Series>,
            pub incomplete: bool,
        }

        /// One repository on one node.
        pub struct Series {
            pub repo: String,
            pub name: String,
            pub node: Name,
            /// The oldest first.
            pub points: Vec<Point>,
        }

        #[schemars(rename = "TrendPoint")]
        pub struct Point {
            pub key: Digest,
            pub at: Timestamp,
            pub worst: Severity,
            pub counts: Counts,
            pub score: u32,
            /// Since the point before. The first has none.
            pub introduced: usize,
            pub cleared: usize,
        }

        #[derive(Default)]
        pub struct Fleet {
            /// Each node's latest audit of each repository.
            pub nodes: Vec<Summary>,
            pub drift: Vec<Drift>,
            /// Members with no audit.
            pub unaudited: Vec<Name>,
            pub unreachable: Vec<Name>,
            pub incomplete: bool,
        }
    }
}

needs! { RecordAudit: |call| Need::on(Action::Audit, &call.audit.repo); }
needs! { ShowAudit, ListAudits, CompareAudits, AuditHistory, AuditFleet => ReadReceipts; }
