//! The bridge to Ruflo's nodes, and the decisions on its product actions. Each is off unless configured.
//!
//! Nothing here proposes a command to a board, so no Ruflo message can move a lease.

mod actions;
mod inbound;
mod outbound;
mod peers;
mod quota;
mod replay_cache;
mod socket;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

pub use actions::Actions;
use harness_board::table::{Key, Lookup};
use harness_config::ruflo::Ruflo;
use harness_proto::refusal::Reason;
use harness_proto::{Code, Error, Name, Result};
use harness_ruflo::manifest::Profile;
use harness_ruflo::{Endpoint, Mode, PeerId, PrivateKey};
use harness_store::{Store, View};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::inbound::Traffic;
use self::peers::Peer;
use self::replay_cache::ReplayCache;
use crate::access::Policy;
use crate::cluster::Spaces;
use crate::runtime::{Tasks, random_seed, wall_clock};

pub struct Bridge {
    settings: Ruflo,
    spaces: Arc<Spaces>,
    policy: Arc<Policy>,
    node_id: PeerId,
    listen: SocketAddr,
    endpoint: Endpoint,
    /// The bridge has a key of its own, since Ruflo pins a key for ever and signs with no domain prefix.
    key: PrivateKey,
    tables: View,
    /// What is durable.
    peers: watch::Sender<BTreeMap<PeerId, Peer>>,
    /// Locked while the peers change and while a message is accepted, so that no message gets in after a suspension.
    deciding: tokio::sync::Mutex<()>,
    seen: Arc<ReplayCache<()>>,
    traffic: Mutex<BTreeMap<PeerId, Traffic>>,
    refused: Mutex<BTreeMap<Reason, u64>>,
}

impl Bridge {
    pub async fn open(
        settings: &Ruflo,
        node_name: &Name,
        spaces: &Arc<Spaces>,
        policy: &Arc<Policy>,
        store: &Store,
        tasks: &Tasks,
    ) -> Result<Option<Arc<Self>>> {
        let Some(listen) = settings.listen else { return Ok(None) };
        if listen.ip().is_unspecified() && settings.endpoint.is_none() {
            let message = format!("the Ruflo bridge listens on {listen}, which no peer can dial");
            return Err(Code::InvalidConfig.error(message, "Set endpoint = \"ws://HOST:PORT\" under [ruflo]."));
        }
        let listener = TcpListener::bind(listen).await.map_err(|cause| {
            let message = format!("the Ruflo bridge can't listen on {listen}: {cause}");
            Code::AddressInUse.error(message, "Change `listen` under [ruflo].")
        })?;
        let listen = listener.local_addr().map_err(Error::internal)?;
        let tables = store.view(Key::<()>::table("ruflo").into_bytes());
        let bridge = Arc::new(Self {
            settings: settings.clone(),
            spaces: spaces.clone(),
            policy: policy.clone(),
            node_id: settings.node_id.clone().map_or_else(|| node_name.as_str().parse(), Ok)?,
            listen,
            endpoint: settings.endpoint.clone().map_or_else(|| format!("ws://{listen}").parse(), Ok)?,
            key: own_key(&tables).await?,
            peers: watch::Sender::new(Peer::load_all(&tables)?),
            tables,
            deciding: Default::default(),
            seen: ReplayCache::open(store, "ruflo-frames", tasks),
            traffic: Mutex::default(),
            refused: Mutex::default(),
        });
        tasks.watch("the Ruflo bridge's port", socket::serve(bridge.clone(), listener, tasks.clone()));
        tasks.supervise("delivering mail to Ruflo", &bridge, Self::deliver_all);
        tracing::info!(%listen, node_id = %bridge.node_id, "the Ruflo bridge is on");
        Ok(Some(bridge))
    }

    pub fn manifest(&self, legacy: bool) -> Result<Value> {
        let mode = self.settings.signature_mode;
        if legacy && mode == Mode::RequireJcs {
            let message = "this node requires JCS, so it would refuse all that a legacy manifest invites";
            return Err(Error::invalid(message, "Set signature_mode = \"prefer-jcs\" under [ruflo]."));
        }
        let node_id = &self.node_id;
        let endpoint = &self.endpoint;
        let lists_jcs = !legacy && mode != Mode::Legacy;
        Profile { node_id, endpoint, lists_jcs, max_sessions: peers::MAX_PEERS, at: wall_clock() }.sign(&self.key)
    }
}

async fn own_key(tables: &View) -> Result<PrivateKey> {
    let key = Key::<[u8; 32]>::table("seed");
    if let Some(seed) = tables.get(&key)? {
        return Ok(PrivateKey::from_seed(seed));
    }
    let seed = random_seed()?;
    tables.save(key, &seed).await.map(|()| PrivateKey::from_seed(seed))
}
