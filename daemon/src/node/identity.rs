//! The node's key, name and address: made at the first start, and remembered for the next.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use harness_board::table::{Key, Lookup};
use harness_config::Settings;
use harness_proto::{Address, Code, Name, NodeId, Result, SecretKey};
use harness_store::{DataDir, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::capabilities;
use crate::cluster::{LocalMembership, LocalNode};
use crate::net::{Link, Net, Network};
use crate::runtime::random_seed;

/// What a node remembers of how it was last started.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub id: NodeId,
    pub name: Name,
    name_is_chosen: bool,
    pub roaming: bool,
    port: u16,
    listen: Option<SocketAddr>,
    #[serde(default)]
    advertise: Vec<Address>,
}

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 7420);

impl Identity {
    pub fn key() -> Key<Self> {
        Key::table("identity")
    }
}

/// Binds the node's port under its key. Each link that comes up is sent to the receiver.
pub async fn load(
    dir: &DataDir,
    store: &Store,
    network: &dyn Network,
    settings: &Settings,
) -> Result<(LocalNode, mpsc::Receiver<Arc<Link>>)> {
    let before = store.get(&Identity::key())?;
    let key = Arc::new(match (dir.read_key()?, &before) {
        (Some(key), before) if before.as_ref().is_none_or(|before| before.id == key.id()) => key,
        (None, None) => {
            let key = SecretKey::from_seed(random_seed()?);
            dir.write_key(&key)?;
            key
        }
        _ => {
            let hint = "Put this node's key back, or use `harnessctl restore`.";
            return Err(
                Code::InvalidConfig.error("node.key is missing, or is not the key that this data belongs to", hint)
            );
        }
    });

    let (name, name_is_chosen) = match (&settings.name, &before) {
        (Some(name), Some(before)) if *name != before.name && !LocalMembership::load_all(store)?.is_empty() => {
            let message = format!("this node is known to its spaces as {}, and can't become {name}", before.name);
            return Err(Code::InvalidConfig.error(message, "Start it under its old name, or leave its spaces first."));
        }
        (Some(name), _) => (name.clone(), true),
        (None, Some(before)) => (before.name.clone(), before.name_is_chosen),
        (None, None) => (host_name()?, false),
    };
    // A bare restart must not open a node that was kept to one interface on all of them.
    let last = before.as_ref().filter(|_| settings.listen.is_none());
    let listen = settings.listen.or(last.and_then(|last| last.listen));
    let advertise =
        last.filter(|_| settings.advertise.is_empty()).map_or(&settings.advertise, |last| &last.advertise).clone();
    let wanted = listen.unwrap_or(DEFAULT_LISTEN);
    // Port 0 means any, and the one that peers already know is the best of those.
    let known = before.as_ref().filter(|_| wanted.port() == 0).map(|before| SocketAddr::new(wanted.ip(), before.port));
    let (net, arrivals) = match known.map(|address| Net::bind(network, address, key.clone())) {
        Some(Ok(bound)) => bound,
        _ => Net::bind(network, wanted, key.clone())?,
    };

    let roaming = settings.roaming.unwrap_or(before.is_some_and(|before| before.roaming));
    let identity =
        Identity { id: key.id(), name, name_is_chosen, roaming, port: net.address().port(), listen, advertise };
    store.save(Identity::key(), &identity).await?;
    let Identity { name, advertise, .. } = identity;
    let capabilities = capabilities::of_this_machine(settings);
    Ok((LocalNode { net, name, name_is_chosen, roaming, advertise, capabilities }, arrivals))
}

fn host_name() -> Result<Name> {
    let host = gethostname::gethostname();
    host.to_string_lossy().split('.').next().and_then(Name::approximate).map_or_else(|| "node".parse(), Ok)
}
