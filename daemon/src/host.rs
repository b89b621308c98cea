//! What all of a node's spaces share: its key, its disk and its network.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use harness_board::table::{Key, Lookup};
use harness_config::Settings;
use harness_proto::board::member::{Applicant, Presence};
use harness_proto::{Address, Code, Error, Label, Name, NodeId, Result, SecretKey};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::files::DataDir;
use crate::net::{Link, Net};
use crate::policy::Policy;
use crate::space::seat::Seat;
use crate::store::Store;
use crate::tokens::Tokens;

pub struct Host {
    pub id: NodeId,
    pub identity: Identity,
    pub settings: Settings,
    capabilities: BTreeSet<Label>,
    pub dir: DataDir,
    pub store: Store,
    pub net: Arc<Net>,
    pub policy: Policy,
    pub tokens: Tokens,
}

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

impl Host {
    pub async fn open(dir: DataDir, settings: Settings) -> Result<(Arc<Self>, mpsc::Receiver<Arc<Link>>)> {
        let (policy, store) = (Policy::open(&settings.policy_file)?, Store::open(&dir.store())?);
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
            (Some(name), Some(before)) if *name != before.name && !Seat::load_all(&store)?.is_empty() => {
                let message = format!("this node is known to its spaces as {}, and can't become {name}", before.name);
                return Err(
                    Code::InvalidConfig.error(message, "Start it under its old name, or leave its spaces first.")
                );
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
        let known =
            before.as_ref().filter(|_| wanted.port() == 0).map(|before| SocketAddr::new(wanted.ip(), before.port));
        let (net, arrivals) = match known.map(|address| Net::bind(address, key.clone())) {
            Some(Ok(bound)) => bound,
            _ => Net::bind(wanted, key.clone())?,
        };

        let roaming = settings.roaming.unwrap_or(before.is_some_and(|before| before.roaming));
        let identity =
            Identity { id: key.id(), name, name_is_chosen, roaming, port: net.address().port(), listen, advertise };
        store.save(Identity::key(), &identity).await?;
        let capabilities = crate::capabilities::of_this_machine(&settings);
        let tokens = Tokens::open(store.clone())?;
        Ok((
            Arc::new(Self { id: key.id(), identity, settings, capabilities, dir, store, net, policy, tokens }),
            arrivals,
        ))
    }

    pub fn key(&self) -> Arc<SecretKey> {
        self.net.key()
    }

    /// The new key is on disk before anything is signed with it.
    pub fn rotate_key(&self) -> Result<Arc<SecretKey>> {
        self.net.change_key(|old| old.rotated(random_seed()?).and_then(|new| self.dir.write_key(&new).map(|()| new)))
    }

    pub fn presence(&self) -> Presence {
        let addresses =
            if self.identity.advertise.is_empty() { self.net.own_addresses() } else { self.identity.advertise.clone() };
        let key = Some(self.key().public()).filter(|key| *key != self.id.first_key());
        Presence { addresses, roaming: self.identity.roaming, capabilities: self.capabilities.clone(), key }
    }

    pub fn applicant(&self) -> Applicant {
        Applicant {
            name: self.identity.name.clone(),
            name_is_chosen: self.identity.name_is_chosen,
            presence: self.presence(),
        }
    }
}

pub fn random_seed() -> Result<[u8; 32]> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map(|()| seed).map_err(Error::internal)
}

fn host_name() -> Result<Name> {
    let host = gethostname::gethostname();
    host.to_string_lossy().split('.').next().and_then(Name::approximate).map_or_else(|| "node".parse(), Ok)
}
