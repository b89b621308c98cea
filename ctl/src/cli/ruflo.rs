//! `ruflo`: the bridge to Ruflo nodes.

use std::path::PathBuf;

use clap::Subcommand;
use harness_proto::api::{
    RufloJoin, RufloList, RufloManifest, RufloPeer, RufloPeers, RufloRemove, RufloSend, RufloSetState, SubmitAction,
};
use harness_proto::ledger::receipt::ProductDecision;
use harness_proto::wire::ruflo::{MessageType, PeerState, Trust};
use harness_proto::{Name, Result};
use serde_json::Value;

use crate::cli::{Context, examples};
use crate::ops::input::read_document;
use crate::output::{Cell, Report, bad, dim, good, list, plain, relative, short, strong};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Ruflo {
    /// Print this node's signed manifest, for a Ruflo node's federation_join
    #[command(after_help = examples!("harnessctl ruflo manifest > ours.json"))]
    Manifest {
        /// Leave JCS out. Ruflo 3.42 can send only to peers whose manifest does
        #[arg(long)]
        legacy: bool,
    },
    /// Pin a Ruflo node's key and exchange messages with it, or change its terms
    #[command(after_help = examples!("harnessctl ruflo join ws://10.0.0.7:9100 --manifest theirs.json --trust attested"))]
    Join {
        /// ws://HOST:PORT, exactly as its manifest has it
        endpoint: String,
        /// Its signed manifest. Without one it is only listed, and gets nothing
        #[arg(long, value_name = "FILE")]
        manifest: Option<PathBuf>,
        /// Its address in mail is NAME@ruflo [default: its nodeId]
        #[arg(long)]
        name: Option<Name>,
        /// verified (heartbeats, status), attested (tasks), trusted (shared context) or privileged [default: verified]
        #[arg(long, value_name = "LEVEL")]
        trust: Option<Trust>,
        /// The agent of this node who gets its messages [default: this agent]
        #[arg(long, value_name = "AGENT")]
        to: Option<Name>,
    },
    /// List this space's Ruflo peers, and count the frames refused
    #[command(after_help = examples!("harnessctl ruflo list"))]
    List,
    /// Stop a peer's messages, both ways, until it is resumed
    #[command(after_help = examples!("harnessctl ruflo suspend node-a"))]
    Suspend { peer: Name },
    /// End a suspension
    #[command(after_help = examples!("harnessctl ruflo resume node-a"))]
    Resume { peer: Name },
    /// Stop a peer's messages for good, and refuse to join its id or its key again
    #[command(after_help = examples!("harnessctl ruflo evict node-a"))]
    Evict { peer: Name },
    /// Forget a peer and its key
    #[command(after_help = examples!("harnessctl ruflo remove node-a"))]
    Remove { peer: Name },
    /// Send one message of any type, now. For mail, use `harnessctl send NAME@ruflo`
    #[command(after_help = examples!("harnessctl ruflo send node-a heartbeat", "harnessctl ruflo send node-a task-assignment '{\"task\":\"review\"}'"))]
    Send {
        peer: Name,
        /// heartbeat, status-broadcast, task-assignment, ...
        #[arg(value_name = "TYPE")]
        kind: MessageType,
        /// JSON
        #[arg(default_value = "{}", value_parser = |text: &str| text.parse::<Value>())]
        payload: Value,
    },
    /// Exit 0 only if a signed product action is allowed and new, and record the decision
    #[command(after_help = examples!("harnessctl ruflo submit action.json", "harnessctl ruflo submit publish.json --observation seen.json"))]
    Submit {
        /// The signed envelope, or - for standard input
        file: PathBuf,
        /// The RuView observation that it publishes
        #[arg(long, value_name = "FILE")]
        observation: Option<PathBuf>,
    },
}

impl Ruflo {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let set = async |peer, state| cx.write(&RufloSetState { peer, state }).await;
        let (verb, peer) = match self {
            Self::Join { endpoint, manifest, name, trust, to } => {
                let manifest = manifest.as_deref().map(read_document).transpose()?;
                if manifest.is_none() {
                    cx.warn("with no --manifest, nothing is sent to this peer or accepted from it");
                }
                ("joined", cx.write(&RufloJoin { endpoint, manifest, name, trust, to }).await?)
            }
            Self::Suspend { peer } => ("suspended", set(peer, PeerState::Suspended).await?),
            Self::Resume { peer } => ("resumed", set(peer, PeerState::Active).await?),
            Self::Evict { peer } => ("evicted", set(peer, PeerState::Evicted).await?),
            Self::Remove { peer } => ("removed", cx.write(&RufloRemove { peer }).await?),
            Self::List => return cx.output.show(&cx.client.read(&RufloList {}).await?, peers),
            Self::Manifest { legacy } => {
                let manifest = cx.client.read(&RufloManifest { legacy }).await?;
                return cx.output.show(&manifest, |manifest| Report::verbatim(&format!("{manifest:#}")));
            }
            Self::Send { peer, kind, payload } => {
                let sent = cx.write(&RufloSend { peer, r#type: kind, payload }).await?;
                return cx.output.show(&sent, |sent| {
                    Report::line([good("sent"), strong(&sent.id), plain("signed with"), plain(sent.signing)])
                });
            }
            Self::Submit { file, observation } => {
                let signed = read_document(&file)?;
                let observation = observation.as_deref().map(read_document).transpose()?;
                return cx.output.show(&cx.write(&SubmitAction { signed, observation }).await?, |done| {
                    let rest = format!("from {} (receipt {})", done.issuer, short(done.receipt));
                    Report::line([good("accepted"), strong(&done.action), plain(rest)])
                });
            }
        };
        cx.output.show(&peer, |peer| {
            Report::line([good(verb), address(peer)]).fields([
                ("key", list(&peer.public_key)),
                ("trust", plain(peer.trust)),
                ("signing", list(peer.signing)),
                ("writes to", plain(&peer.to)),
            ])
        })
    }
}

fn address(peer: &RufloPeer) -> Cell {
    strong(format_args!("{}@ruflo", peer.name))
}

fn peers(all: &RufloPeers) -> Report {
    let row = |peer: &RufloPeer| {
        [
            address(peer),
            plain(&peer.endpoint),
            plain(peer.state),
            plain(peer.trust),
            list(peer.signing),
            plain(&peer.to),
            plain(peer.accepted),
            list(peer.last_seen.map(relative)),
        ]
    };
    let report = Report::line([strong(&all.node_id), plain("listens on"), plain(all.listen)])
        .fields([("refused", list(all.refused.iter().map(|(reason, count)| format!("{count} {reason}"))))]);
    if all.peers.is_empty() {
        return report.then([dim("No Ruflo peers. `harnessctl ruflo join` adds one.")]);
    }
    report.table(["PEER", "ENDPOINT", "STATE", "TRUST", "SIGNING", "TO", "ACCEPTED", "SEEN"], all.peers.iter().map(row))
}

/// What a receipt of a product action adds.
pub fn decision(decision: &ProductDecision) -> [(&'static str, Cell); 7] {
    [
        ("decision", decision.refusal.map_or_else(|| good("accepted"), bad)),
        ("action", list(&decision.product_action)),
        ("issuer", list(&decision.issuer)),
        ("event", list(&decision.event_id)),
        ("envelope", plain(decision.envelope_digest)),
        ("observation", list(decision.observation_digest)),
        ("unrecorded", list(Some(decision.unrecorded).filter(|count| *count > 0))),
    ]
}
