//! The local API: `POST` a call's JSON to its path, and get its reply or `{"error": ...}`.
//!
//! What is common to all calls travels in [`header`]s.

mod hand_in;
mod landing;
mod mail;
mod needs;
mod overview;
mod receipts;
mod ruflo;
mod trust;
mod workers;

use crate::{Digest, RepoId, Text};
use std::collections::BTreeSet;
use std::net::SocketAddr;

pub use hand_in::*;
pub use landing::*;
pub use mail::*;
pub use overview::*;
pub use receipts::*;
pub use ruflo::*;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use trust::*;
pub use workers::*;

use crate::board::command::{DirectCommand, Noted};
use crate::board::event::Event;
use crate::board::grant::{AddGrant, Grant};
use crate::board::guard::{Inspect, Loss};
use crate::board::landing::Land;
use crate::board::lease::{
    Acquire, Acquired, Extend, Finish, Finished, Handoff, Hold, Lease, Renew, TakeOver, Withdraw,
};
use crate::board::member::Role;
use crate::board::work::{AddItem, CancelItem, ImportItems, Imported, Item, ItemDetail, ItemState, PortableItem};
use crate::board::worker::ReportWorker;
use crate::ledger::receipt::SignedReceipt;
use crate::policy::Guarded;
use crate::policy::token::{CreateToken, Created, ListTokens, RevokeToken, Tokens};
pub use crate::wire::mail::{DeadLetter, DeadMail, Posted};
use crate::{
    Address, Error, Fence, ItemId, Label, MemberState, Name, NodeId, PublicKey, SpaceId, Span, Timestamp, WaiterId,
};

pub mod header {
    pub const AGENT: &str = "harness-agent";
    /// A space's name, or a unique prefix of its id.
    pub const SPACE: &str = "harness-space";
    pub const REQUEST_ID: &str = "harness-request-id";
    /// `mcp`, from a caller that acts for a model and wants the narrower rights that go with that.
    pub const VIA: &str = "harness-via";
    pub const TIMEOUT_MS: &str = "harness-timeout-ms";
}

pub const DEFAULT_TIMEOUT: Span = Span::seconds(10);
/// Well within the time for which a request id is remembered.
pub const MAX_TIMEOUT: Span = Span::seconds(300);
/// The most rows in one reply.
pub const MAX_PAGE: usize = 1000;
/// These two answer with the bytes of a file, not JSON.
pub const BACKUP_PATH: &str = "/v1/node/backup";
pub const EXPORT_PATH: &str = "/v1/receipts/export";

pub trait Call: Guarded + DeserializeOwned + JsonSchema {
    const PATH: &str;
    type Reply: Serialize + DeserializeOwned + JsonSchema;
}

impl<C: DirectCommand> Call for C {
    const PATH: &str = <C as DirectCommand>::PATH;
    type Reply = C::Output;
}

/// Gives each call its path under `/v1/` and its reply.
#[macro_export]
macro_rules! calls {
    ($($path:literal $call:ty => $reply:ty,)+) => {
        $(impl $crate::api::Call for $call {
            const PATH: &str = concat!("/v1/", $path);
            type Reply = $reply;
        })+
    };
}

calls! {
    "node/status" GetStatus => Status,
    "node/examine" Examine => Examined,
    "node/stop" Stop => Noted,
    "node/dashboard" OpenDashboard => Dashboard,
    "node/rotate-key" RotateKey => Rotated,
    "peers/govern" GovernPeer => Peer,
    "peers/invite" Invite => Invitation,
    "peers/join" Join => Joined,
    "peers/list" ListPeers => Peers,
    "spaces/list" ListSpaces => Spaces,
    "spaces/overview" GetOverview => Overview,
    "spaces/create" CreateSpace => SpaceSummary,
    "spaces/use" UseSpace => SpaceSummary,
    "spaces/leave" LeaveSpace => SpaceSummary,
    "spaces/recover" RecoverSpace => Recovered,
    "work/add" AddItem => Added,
    "work/cancel" CancelItem => Box<Item>,
    "work/list" ListItems => Items,
    "work/show" ShowItem => ShownItem,
    "work/find" FindItems => FoundItems,
    "work/import" Import => Imported,
    "work/import-step" ImportItems => Imported,
    "work/export" Export => Exported,
    "work/report" GetReport => BoardReport,
    "work/blocked" ListBlocked => Blocked,
    "work/diff" ShowDiff => Diff,
    "workers/report" ReportWorker => Noted,
    "workers/await" AwaitWork => Outlook,
    "workers/prospects" GetProspects => Prospects,
    "workers/prices" GetPrices => PriceList,
    "output/append" AppendOutput => Noted,
    "output/read" ReadOutput => LiveOutput,
    "landing/queue" ListQueue => Queue,
    "landing/branch" ShowBranch => ShownBranch,
    "landing/step" Land => Noted,
    "leases/acquire" Acquire => Acquired,
    "leases/await" AwaitTurn => Turn,
    "leases/withdraw" Withdraw => Noted,
    "leases/renew" Renew => Box<Lease>,
    "leases/keep" Keep => Kept,
    "leases/attend" Attend => Noted,
    "leases/extend" Extend => Box<Lease>,
    "leases/handoff" Handoff => Box<Lease>,
    "leases/take-over" TakeOver => Box<Lease>,
    "leases/finish" Finish => Finished,
    "leases/check" Check => Box<Lease>,
    "leases/list" ListLeases => Leases,
    "leases/find" FindLeases => FoundLeases,
    "leases/timeline" GetTimeline => Timeline,
    "guards/inspect" Inspect => Cleared,
    "guards/losses" ListLosses => Losses,
    "events/list" ListEvents => Events,
    "receipts/record" RecordRun => SignedReceipt,
    "receipts/hand-in" HandIn => HandedIn,
    "receipts/list" ListReceipts => Receipts,
    "receipts/show" ShowReceipt => ShownReceipt,
    "receipts/logs" ShowLogs => ShownLogs,
    "receipts/verify" VerifyLedger => Verified,
    "receipts/retirements" ListRetirements => Retirements,
    "receipts/gate" Gate => Passed,
    "receipts/find-pass" FindPass => FoundPass,
    "grants/add" AddGrant => Grant,
    "grants/list" ListGrants => Grants,
    "tokens/create" CreateToken => Created,
    "tokens/list" ListTokens => Tokens,
    "tokens/revoke" RevokeToken => Tokens,
    "policy/reload" ReloadPolicy => PolicySummary,
    "policy/explain" Explain => Explained,
    "policy/rights" ListRights => Rights,
    "policy/tool" UseTool => Noted,
    "ruflo/manifest" RufloManifest => serde_json::Value,
    "ruflo/join" RufloJoin => RufloPeer,
    "ruflo/list" RufloList => RufloPeers,
    "ruflo/set-state" RufloSetState => RufloPeer,
    "ruflo/remove" RufloRemove => RufloPeer,
    "ruflo/send" RufloSend => RufloSent,
    "ruflo/submit" SubmitAction => AcceptedAction,
    "mail/send" SendMail => Sent,
    "mail/inbox" ReadInbox => Inbox,
    "mail/ack" Acknowledge => Acknowledged,
    "mail/outbox" ReadOutbox => Outbox,
    "mail/dead" ListDeadMail => DeadMail,
    "agents/list" ListAgents => Agents,
}

shapes! {
    calls {
        pub struct GetStatus {}

        pub struct Examine {}

        pub struct Stop {}

        pub struct Invite {
            pub role: Role,
            pub ttl_ms: Span,
            pub uses: u32,
        }

        pub struct TakeBackup {}

        pub struct Join {
            /// A ticket, or the HOST:PORT of a peer to ask.
            pub ticket: String,
        }

        pub struct ListPeers {}

        pub struct ListSpaces {}

        pub struct CreateSpace {
            pub name: Name,
        }

        /// Makes the call's space the node's current one.
        pub struct UseSpace {}

        pub struct LeaveSpace {
            /// Delete this node's copy without the space's consent, as its last member must.
            #[serde(default)]
            pub force: bool,
        }

        /// Unconfirmed, this answers `confirmation-needed` with what it would do.
        pub struct RecoverSpace {
            /// Unreachable voters that stay members all the same.
            #[serde(default)]
            pub keep: Vec<Name>,
            #[serde(default)]
            pub confirmed: bool,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct ListItems {
            pub state: Option<ItemState>,
            pub label: Option<Label>,
            /// Words that must each be somewhere in an item's id, title, labels, body or notes, in any case.
            pub search: Option<Text>,
            /// Only the children of this item.
            pub parent: Option<ItemId>,
            pub mine: bool,
            pub limit: Option<usize>,
            pub cursor: Option<String>,
            /// How many to leave out first, for numbered pages. With this, only the last page is short.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub skip: Option<u32>,
        }

        pub struct ShowItem {
            pub id: ItemId,
        }

        /// Which of up to 1,000 ids are taken. It tells an importer no more than adding them would.
        pub struct FindItems {
            pub ids: Vec<ItemId>,
        }

        pub struct Import {
            /// Each with the number of the line it came from.
            pub items: Vec<(usize, PortableItem)>,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct Export {
            pub cursor: Option<u64>,
            pub newest_first: bool,
            /// Lets a page end within an item's notes. Give 0 at first, and then each reply's `nextNote`.
            pub from_note: Option<u32>,
        }

        /// Keeps a place in the queue, and answers within about a second.
        pub struct AwaitTurn {
            pub waiter: WaiterId,
        }

        /// Answers when the node has next renewed the lease, or as soon as it is lost.
        pub struct Keep {
            pub fence: Fence,
            /// The TTL that the caller is counting on, if it may since have been raised.
            pub ttl_ms: Option<Span>,
        }

        /// Answers when the node has next renewed the agent's attended leases, or with none at the timeout.
        pub struct Attend {}

        pub struct ListLosses {}

        pub struct Check {
            pub fence: Fence,
            pub item: Option<ItemId>,
            #[serde(default)]
            pub hold: Hold,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct ListLeases {
            pub mine: bool,
            pub cursor: Option<Fence>,
        }

        /// Waits, up to the call's timeout, for events after `cursor`. With none, gives the latest cursor.
        pub struct ListEvents {
            pub cursor: Option<u64>,
        }
    }

    replies {
        pub struct Failure {
            pub error: Error,
        }

        pub struct Status {
            pub node: NodeStatus,
            pub agent: Name,
            pub space: Option<SpaceStatus>,
            /// A join by address that no peer has approved yet.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub pending: Option<Joined>,
            /// Why there is no `space`, if one was asked for.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub problem: Option<Error>,
        }

        pub struct Examined {
            /// On the disk that holds the node's home.
            pub free_bytes: u64,
            pub clocks: Vec<ClockOffset>,
        }

        /// How far a connected member's wall clock is ahead of this node's.
        pub struct ClockOffset {
            pub node: Name,
            pub ahead_ms: i64,
        }

        pub struct Cleared {
            /// It went by this node's own copy of the board.
            pub stale: bool,
        }

        #[derive(Default)]
        pub struct Losses {
            pub losses: Vec<Loss>,
        }

        pub struct NodeStatus {
            pub id: NodeId,
            pub name: Name,
            /// The present key, which is the id until the first rotation.
            pub key: PublicKey,
            pub listen: SocketAddr,
            pub advertise: Vec<Address>,
            /// Where callers with a token are served.
            pub api_listen: Option<SocketAddr>,
            /// What other programs know that port by: the key as curl's `--pinnedpubkey` takes it, and the certificate in PEM.
            pub api_pin: Option<String>,
            pub api_certificate: Option<String>,
            pub metrics_listen: Option<SocketAddr>,
            pub roaming: bool,
            pub pid: u32,
            pub version: String,
            /// Background tasks that have failed, and storage that has if no space says so.
            #[serde(default)]
            pub problems: Vec<Error>,
        }

        pub struct SpaceStatus {
            pub id: SpaceId,
            pub name: Name,
            pub leader: Option<Name>,
            pub voters: Vec<Name>,
            /// A leader confirmed just now that it has a majority.
            pub quorum: bool,
            /// How many more voters can fail, besides those that are `unavailable`.
            pub tolerates: usize,
            /// The voters that this node can't reach, or whose storage has failed, or whose copy of the space has halted.
            #[serde(default)]
            pub unavailable: Vec<Name>,
            /// The peers that are in another incarnation, after a recovery or a restore. `problem` says how to end that.
            #[serde(default)]
            pub split: Vec<String>,
            pub members: usize,
            pub incarnation: u64,
            /// The Raft entries applied here, and those dropped from the log by compaction.
            pub applied: Option<u64>,
            pub compacted: Option<u64>,
            /// Why this replica is not taking part, or that the space has split.
            pub problem: Option<Error>,
            /// Nodes that are proved to have rewritten their receipts.
            pub forks: Vec<ForkStatus>,
            /// Members that speak another version of the protocol, or whose board differs from this node's.
            #[serde(default)]
            pub mismatches: Vec<Error>,
            /// The version of the board's rules.
            #[serde(default)]
            pub rules: u32,
        }

        pub struct Invitation {
            pub ticket: String,
            pub space: Name,
            pub role: Role,
            pub uses: u32,
            pub expires_at: Timestamp,
        }

        pub struct Joined {
            pub space: Name,
            pub space_id: SpaceId,
            pub state: MemberState,
            /// This node's name and role there.
            pub name: Name,
            pub role: Option<Role>,
            /// While it is pending. The peer that approves must see the same.
            pub fingerprint: Option<String>,
        }

        pub struct Peers {
            pub peers: Vec<Peer>,
        }

        pub struct Peer {
            pub id: NodeId,
            pub name: Name,
            pub role: Role,
            pub voter: bool,
            pub state: MemberState,
            pub connected: bool,
            pub roaming: bool,
            pub addresses: Vec<Address>,
            pub capabilities: BTreeSet<Label>,
            /// While it is pending.
            pub fingerprint: Option<String>,
        }

        pub struct Spaces {
            pub spaces: Vec<SpaceSummary>,
        }

        pub struct SpaceSummary {
            pub id: SpaceId,
            pub name: Name,
            pub current: bool,
            pub members: usize,
        }

        pub struct Recovered {
            pub space: Name,
            pub incarnation: u64,
            pub members: Vec<Name>,
            pub removed: Vec<Name>,
        }

        /// What `restore` put back.
        pub struct Restored {
            pub node: Name,
            /// Spaces that start a new incarnation, and spaces that the node will ask to rejoin.
            pub recovered: Vec<Name>,
            pub rejoining: Vec<Name>,
            /// The policy and the settings.
            pub files: Vec<String>,
            /// Copies of the different ones that were in their place.
            pub set_aside: Vec<String>,
            /// What the backup lacks.
            pub warning: Option<String>,
        }

        /// A page may be short, or empty, and still have a `next`.
        #[derive(Default)]
        pub struct Items {
            pub items: Vec<Item>,
            /// Of all pages. Among more than 110,000 items it can be null, for a label or a closed state with no search.
            pub total: Option<usize>,
            pub stale: bool,
            pub next: Option<String>,
        }

        pub struct Added {
            #[serde(flatten)]
            pub item: Item,
            /// An earlier open item with the same title.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub duplicate_of: Option<ItemId>,
        }

        #[derive(Default)]
        pub struct FoundItems {
            pub items: Vec<FoundItem>,
        }

        pub struct FoundItem {
            pub id: ItemId,
            pub repo: Option<RepoId>,
            pub title: Digest,
            /// An import has left it waiting for children.
            pub is_incomplete: bool,
        }

        pub struct ShownItem {
            #[serde(flatten)]
            pub detail: ItemDetail,
            pub stale: bool,
        }

        #[derive(Default)]
        pub struct Exported {
            pub items: Vec<PortableItem>,
            pub stale: bool,
            pub next: Option<u64>,
            /// Above 0, the last item has only this many notes so far, and starts the next page again with more.
            #[serde(default)]
            pub next_note: u32,
        }

        pub enum Turn {
            Waiting,
            /// Renew this fence to confirm it. Until then it confers nothing.
            Offered(Fence),
            /// The place in the queue was lost.
            Lapsed,
        }

        pub struct Kept {
            /// The lease lasts `ttl_ms` from `waited_ms` after the call was made.
            pub waited_ms: Span,
            pub ttl_ms: Span,
            /// How long ago the holder gave a verdict that waits for the lease's supervisor.
            pub verdict_age_ms: Option<Span>,
        }

        #[derive(Default)]
        pub struct Leases {
            pub leases: Vec<Lease>,
            pub stale: bool,
            pub next: Option<Fence>,
        }

        pub struct Events {
            pub events: Vec<Event>,
            pub cursor: u64,
        }
    }
}
