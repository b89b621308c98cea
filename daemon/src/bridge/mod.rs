//! The bridge to Ruflo's nodes, and the desk for its product actions. Each is off unless configured.
//!
//! Nothing here proposes a command to a board, so no Ruflo message can move a lease.

mod actions;
mod inbound;
mod marks;
mod outbound;
mod peers;
mod quota;
mod socket;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

pub use actions::Actions;
use harness_board::table::{Key, Lookup};
use harness_config::ruflo::Ruflo;
use harness_proto::refusal::Reason;
use harness_proto::{Code, Error, Result};
use harness_ruflo::manifest::Profile;
use harness_ruflo::{Endpoint, Mode, PeerId, PrivateKey};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::inbound::Traffic;
use self::marks::Marks;
use self::peers::Peer;
use crate::host::random_seed;
use crate::spaces::Spaces;
use crate::store::View;
use crate::tasks::{Tasks, wall_clock};

pub struct Bridge {
    spaces: Arc<Spaces>,
    node_id: PeerId,
    listen: SocketAddr,
    endpoint: Endpoint,
    /// Not the node's key: Ruflo pins a key for ever, and signs with no domain prefix.
    key: PrivateKey,
    tables: View,
    /// What is durable.
    peers: watch::Sender<BTreeMap<PeerId, Peer>>,
    /// Held while the peers change, and while a message is let in, so that none follows a suspension.
    deciding: tokio::sync::Mutex<()>,
    seen: Arc<Marks<()>>,
    traffic: Mutex<BTreeMap<PeerId, Traffic>>,
    refused: Mutex<BTreeMap<Reason, u64>>,
}

impl Bridge {
    pub async fn open(spaces: &Arc<Spaces>, tasks: &Tasks) -> Result<Option<Arc<Self>>> {
        let (host, settings) = (&spaces.host, &spaces.host.settings.ruflo);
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
        let tables = host.store.view(Key::<()>::table("ruflo").into_bytes());
        let bridge = Arc::new(Self {
            spaces: spaces.clone(),
            node_id: settings.node_id.clone().map_or_else(|| host.identity.name.as_str().parse(), Ok)?,
            listen,
            endpoint: settings.endpoint.clone().map_or_else(|| format!("ws://{listen}").parse(), Ok)?,
            key: own_key(&tables).await?,
            peers: watch::Sender::new(Peer::load_all(&tables)?),
            tables,
            deciding: Default::default(),
            seen: Marks::open(&host.store, "ruflo-frames", tasks),
            traffic: Mutex::default(),
            refused: Mutex::default(),
        });
        tasks.spawn(socket::serve(bridge.clone(), listener, tasks.clone()));
        tasks.spawn(bridge.clone().deliver_all());
        tracing::info!(%listen, node_id = %bridge.node_id, "the Ruflo bridge is on");
        Ok(Some(bridge))
    }

    pub fn manifest(&self, legacy: bool) -> Result<Value> {
        let mode = self.settings().signature_mode;
        if legacy && mode == Mode::RequireJcs {
            let message = "this node requires JCS, so it would refuse all that a legacy manifest invites";
            return Err(Error::invalid(message, "Set signature_mode = \"prefer-jcs\" under [ruflo]."));
        }
        let (node_id, endpoint, lists_jcs) = (&self.node_id, &self.endpoint, !legacy && mode != Mode::Legacy);
        Profile { node_id, endpoint, lists_jcs, max_sessions: peers::MAX_PEERS, at: wall_clock() }.sign(&self.key)
    }

    fn settings(&self) -> &Ruflo {
        &self.spaces.host.settings.ruflo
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
