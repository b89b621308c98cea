//! `peer`: the nodes of a space.

use clap::Subcommand;
use harness_proto::api::{self, GovernPeer, ListPeers};
use harness_proto::board::member::{Measure, Role};
use harness_proto::{MemberState, Result};

use crate::cli::{Context, examples};
use crate::output::{Cell, Report, bad, dim, good, list, plain, strong, warning};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Peer {
    /// List the members, this node included, and the nodes that are pending or barred
    #[command(after_help = examples!("harnessctl peer list"))]
    List,
    /// Let in a node that has asked to join by address. Compare its fingerprint first
    #[command(after_help = examples!("harnessctl peer approve 3f2a-9c01-... --role guest"))]
    Approve {
        /// Its fingerprint, its id or its name
        node: String,
        /// peer, guest or observer
        #[arg(long, default_value = "peer")]
        role: Role,
    },
    /// Cut a node off until it is resumed. Its leases are left to expire
    #[command(after_help = examples!("harnessctl peer suspend laptop"))]
    Suspend { node: String },
    /// Let a suspended node back in
    #[command(after_help = examples!("harnessctl peer resume laptop"))]
    Resume { node: String },
    /// Cut a node off for good, or turn a pending one away. Its receipts stay
    #[command(after_help = examples!("harnessctl peer evict partner-ci"))]
    Evict { node: String },
}

impl Peer {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let (node, measure, role) = match self {
            Self::List => return list_peers(cx).await,
            Self::Approve { node, role } => (node, Measure::Approve, Some(role)),
            Self::Suspend { node } => (node, Measure::Suspend, None),
            Self::Resume { node } => (node, Measure::Resume, None),
            Self::Evict { node } => (node, Measure::Evict, None),
        };
        cx.output.show(&cx.write(&GovernPeer { node, measure, role }).await?, |peer| {
            let now = if peer.state == MemberState::Member {
                good(format_args!("a member, as {}", peer.role))
            } else {
                bad(peer.state)
            };
            Report::line([strong(&peer.name), dim(peer.id.short()), plain("is"), now])
        })
    }
}

async fn list_peers(cx: &Context) -> Result<()> {
    cx.output.show(&cx.client.read(&ListPeers {}).await?, |listed| {
        let rows = listed.peers.iter().map(|peer| {
            let traits = [peer.voter.then_some("voter"), peer.roaming.then_some("roaming")];
            [
                strong(&peer.name),
                dim(peer.id.prefix()),
                list(Some(peer.role).filter(|_| peer.state != MemberState::Pending)),
                list(traits.into_iter().flatten()),
                connection(peer),
                list(&peer.fingerprint),
                list(&peer.addresses),
                list(&peer.capabilities),
            ]
        });
        Report::default().table(["NAME", "ID", "ROLE", "TRAITS", "STATE", "FINGERPRINT", "ADDRESS", "HAS"], rows)
    })
}

fn connection(peer: &api::Peer) -> Cell {
    match peer.state {
        MemberState::Member if peer.connected => good("connected"),
        MemberState::Member => bad("unreachable"),
        MemberState::Pending | MemberState::Leaving => warning(peer.state),
        MemberState::Left | MemberState::Suspended | MemberState::Evicted => bad(peer.state),
    }
}
