//! The Ruflo nodes that this node's operator has joined. Each belongs to one space, and writes to one agent.

use std::collections::BTreeMap;
use std::sync::Arc;

use harness_board::table::{Key, Lookup, Tables};
use harness_proto::api::{RufloJoin, RufloPeer, RufloPeers};
use harness_proto::refusal::Reason;
use harness_proto::wire::ruflo::{MessageType, PeerState, Trust};
use harness_proto::{Agent, Code, Digest, Error, Name, Result, SpaceId};
use harness_ruflo::manifest::Manifest;
use harness_ruflo::{Endpoint, PeerId, PublicKey};
use harness_store::View;
use serde::{Deserialize, Serialize};

use super::Bridge;
use crate::mail::bridged;
use crate::runtime::uncancellable;

pub const MAX_PEERS: usize = 64;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub id: PeerId,
    pub name: Name,
    pub endpoint: Endpoint,
    /// `None` for one that was joined with no manifest.
    pub key: Option<PublicKey>,
    pub lists_jcs: bool,
    pub trust: Trust,
    pub state: PeerState,
    pub space: SpaceId,
    pub to: Name,
}

type Peers = BTreeMap<PeerId, Peer>;

fn table() -> Key<Peer> {
    Key::table("peer")
}

impl Peer {
    pub fn load_all(tables: &View) -> Result<Peers> {
        Ok(tables.list(table().all(), MAX_PEERS)?.into_iter().map(|peer| (peer.id.clone(), peer)).collect())
    }

    /// The peer's key, or an error if the peer is suspended or evicted.
    pub fn active_key(&self) -> Result<PublicKey> {
        let name = &self.name;
        match (self.state, self.key) {
            (PeerState::Active, Some(key)) => Ok(key),
            (PeerState::Active, None) => Err(Reason::PeerUnknown
                .error(format!("{name} is only an endpoint, with no key"), "Join it again with --manifest.")),
            (PeerState::Suspended, _) => Err(Reason::PeerSuspended
                .error(format!("{name} is suspended"), format!("Use `harnessctl ruflo resume {name}`."))),
            (PeerState::Evicted, _) => Err(self.evicted()),
        }
    }

    pub fn correspondent(&self) -> Agent {
        let key = self.key.map(|key| key.to_string()).unwrap_or_default();
        bridged::correspondent(self.name.clone(), &format!("{key} {}", self.id))
    }

    fn evicted(&self) -> Error {
        let hint = format!("To let it back, use `harnessctl ruflo remove {}` and join it again.", self.name);
        Reason::PeerEvicted.error(format!("{} was evicted", self.name), hint)
    }

    /// A second join may change the terms, but never who the peer is, nor how weakly it signs.
    fn check_rejoin(&self, again: &Self) -> Result<()> {
        let fault = if self.key != again.key {
            "with another key"
        } else if self.space != again.space {
            "to another space"
        } else if self.lists_jcs && !again.lists_jcs {
            "with JCS, which this manifest leaves out"
        } else {
            return Ok(());
        };
        let hint = format!("If the change is meant, use `harnessctl ruflo remove {}` there first.", self.name);
        Err(Code::AlreadyExists.error(format!("{} is already joined {fault}", self.id), hint))
    }
}

impl Bridge {
    pub async fn join(self: &Arc<Self>, space: SpaceId, caller: Name, join: RufloJoin) -> Result<RufloPeer> {
        let endpoint: Endpoint = join.endpoint.parse()?;
        let manifest = join.manifest.map(|text| Manifest::verify(&text)?.at(&endpoint)).transpose()?;
        if join.trust.is_some_and(|trust| (trust == Trust::Untrusted) != manifest.is_none()) {
            let message = "a peer is untrusted if it has no manifest, and at least verified if it has one";
            return Err(Error::invalid(message, "Change --trust or --manifest."));
        }
        let (id, key, lists_jcs, least) = match manifest {
            Some(manifest) => (manifest.node_id, Some(manifest.public_key), manifest.lists_jcs, Trust::Verified),
            None => {
                (format!("static-{:.8}", Digest::of(endpoint.as_str()).hex()).parse()?, None, false, Trust::Untrusted)
            }
        };
        let joined = self.change_peers(move |peers| {
            let before = peers.remove(&id);
            // An evicted key can't return under another id.
            let mut same = before.iter().chain(peers.values().filter(|peer| key.is_some() && peer.key == key));
            if let Some(evicted) = same.find(|peer| peer.state == PeerState::Evicted) {
                return Err(evicted.evicted());
            }
            let name =
                join.name.or_else(|| Some(before.as_ref()?.name.clone())).or_else(|| Name::approximate(id.as_str()));
            let peer = Peer {
                name: name.ok_or_else(|| Error::invalid("its nodeId makes no name", "Give it one with --name."))?,
                trust: join.trust.or(before.as_ref().map(|before| before.trust)).unwrap_or(least),
                state: before.as_ref().map_or(PeerState::Active, |before| before.state),
                to: join.to.or_else(|| Some(before.as_ref()?.to.clone())).unwrap_or(caller),
                id,
                endpoint,
                key,
                lists_jcs,
                space,
            };
            before.map_or(Ok(()), |before| before.check_rejoin(&peer))?;
            peers.retain(|_, other| other.key.is_some() || (&other.endpoint, other.space) != (&peer.endpoint, space));
            if named(peers, space, &peer.name).is_ok() {
                let message = format!("another Ruflo peer is named {}", peer.name);
                return Err(Code::AlreadyExists.error(message, "Give this one another with --name."));
            }
            Error::at_most(MAX_PEERS, peers.len() + 1, "Ruflo peers")?;
            peers.insert(peer.id.clone(), peer.clone());
            Ok(peer)
        });
        Ok(self.describe(&joined.await?))
    }

    pub async fn set_state(self: &Arc<Self>, space: SpaceId, name: Name, state: PeerState) -> Result<RufloPeer> {
        let peer = self.change_peers(move |peers| {
            let before = named(peers, space, &name)?;
            if before.state == PeerState::Evicted && state != PeerState::Evicted {
                return Err(before.evicted());
            }
            let peer = Peer { state, ..before };
            peers.insert(peer.id.clone(), peer.clone());
            Ok(peer)
        });
        let peer = peer.await?;
        if state == PeerState::Evicted {
            self.abandon_mail(&peer, "its recipient was evicted").await?;
        }
        Ok(self.describe(&peer))
    }

    pub async fn remove(self: &Arc<Self>, space: SpaceId, name: Name) -> Result<RufloPeer> {
        let peer =
            self.change_peers(move |peers| named(peers, space, &name).inspect(|peer| drop(peers.remove(&peer.id))));
        let peer = peer.await?;
        self.abandon_mail(&peer, "its recipient was removed").await?;
        self.traffic.lock().remove(&peer.id);
        Ok(self.describe(&peer))
    }

    pub fn list(&self, space: Option<SpaceId>) -> RufloPeers {
        let all = self.peers.borrow().clone();
        let peers = all.values().filter(|peer| Some(peer.space) == space).map(|peer| self.describe(peer)).collect();
        RufloPeers {
            node_id: self.node_id.to_string(),
            listen: self.listen,
            peers,
            refused: self.refused.lock().clone(),
        }
    }

    pub(super) fn peer(&self, space: SpaceId, name: &Name) -> Result<Peer> {
        named(&self.peers.borrow(), space, name)
    }

    async fn abandon_mail(&self, peer: &Peer, reason: &'static str) -> Result<()> {
        let Some(space) = self.spaces.get(peer.space) else { return Ok(()) };
        space.mail.abandon_bridged(peer.correspondent().node, reason).await
    }

    async fn change_peers(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Peers) -> Result<Peer> + Send + 'static,
    ) -> Result<Peer> {
        let bridge = self.clone();
        uncancellable(async move {
            let _deciding = bridge.deciding.lock().await;
            let mut peers = bridge.peers.borrow().clone();
            // Drops the peers of spaces that this node has left, which no command could name any more.
            peers.retain(|_, peer| bridge.spaces.get(peer.space).is_some());
            let (changed, mut changes) = (change(&mut peers)?, bridge.tables.stage());
            changes.delete_all(table().all())?;
            peers.values().try_for_each(|peer| changes.put(table().text(peer.id.as_str()), peer))?;
            changes.commit().await?;
            bridge.peers.send_replace(peers);
            Ok(changed)
        })
        .await
    }

    fn describe(&self, peer: &Peer) -> RufloPeer {
        let traffic = self.traffic.lock().get(&peer.id).map(|traffic| (traffic.accepted, traffic.last_seen));
        let (accepted, last_seen) = traffic.unwrap_or_default();
        let signing = self.settings.signature_mode.negotiate(peer.lists_jcs, MessageType::Heartbeat);
        RufloPeer {
            name: peer.name.clone(),
            node_id: peer.id.to_string(),
            endpoint: peer.endpoint.to_string(),
            public_key: peer.key.map(|key| key.to_string()),
            trust: peer.trust,
            state: peer.state,
            signing: peer.key.and(signing.ok()),
            space: peer.space,
            to: peer.to.clone(),
            accepted,
            last_seen,
        }
    }
}

fn named(peers: &Peers, space: SpaceId, name: &Name) -> Result<Peer> {
    peers.values().find(|peer| peer.space == space && peer.name == *name).cloned().ok_or_else(|| {
        Code::NotFound.error(format!("this space has no Ruflo peer {name}"), "`harnessctl ruflo list` shows them.")
    })
}
