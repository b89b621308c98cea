//! The QUIC endpoint, and the links that are up. It knows keys and addresses, and nothing of spaces.

mod certificate;
mod frames;
mod link;
mod members;
pub mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

pub use frames::{FrameReader, FrameWriter, frames};
use futures_util::future::select_ok;
use harness_proto::board::member::Presence;
use harness_proto::wire::manifest::Manifest;
use harness_proto::{Address, Code, Error, NodeId, PublicKey, Result, SecretKey};
pub use link::{Incoming, Link, MAX_FRAME_BYTES, MAX_STRANGER_FRAME_BYTES, Priority, unreachable};
pub use members::Members;
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use quinn::{AsyncUdpSocket, Endpoint, Runtime, TokioRuntime, TransportConfig, VarInt};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;
use tracing::debug;
use uuid::Uuid;

use self::certificate::Certificate;
use crate::runtime::Tasks;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(4);
const IDLE_TIMEOUT_MS: u32 = 4000;
const KEEP_ALIVE: Duration = Duration::from_secs(1);
const MAX_HANDSHAKES: usize = 64;
const MAX_INCOMPATIBLE: usize = 512;
const MAX_STREAMS: u32 = 256;
const RECEIVE_WINDOW_BYTES: u32 = 16 << 20;

/// For each peer, the link that it dialled and the one that we did, newest last.
pub type Links = BTreeMap<NodeId, Vec<Arc<Link>>>;

/// Where a node's packets go. A simulation gives it one of its own.
pub trait Network: Send + Sync {
    fn bind(&self, address: SocketAddr) -> io::Result<Arc<dyn AsyncUdpSocket>>;
}

/// The machine's own network.
pub struct Udp;

impl Network for Udp {
    fn bind(&self, address: SocketAddr) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(std::net::UdpSocket::bind(address)?)
    }
}

pub struct Net {
    endpoint: Endpoint,
    address: SocketAddr,
    id: NodeId,
    key: RwLock<Arc<SecretKey>>,
    /// Made when it is first needed, and again after a rotation.
    certificate: Mutex<Option<Arc<Certificate>>>,
    /// The keys that members are known to have moved on to.
    successors: RwLock<BTreeSet<(NodeId, PublicKey)>>,
    /// The nodes whose last `hello` showed another version of the protocol, and the error that says so.
    incompatible: RwLock<BTreeMap<NodeId, Error>>,
    transport: Arc<TransportConfig>,
    manifest: Manifest,
    links: watch::Sender<Links>,
    arrivals: mpsc::Sender<Arc<Link>>,
    tasks: Tasks,
}

impl Net {
    /// Each link that comes up, from either side, is also sent to the receiver, to be served.
    pub fn bind(
        network: &dyn Network,
        address: SocketAddr,
        key: Arc<SecretKey>,
    ) -> Result<(Arc<Self>, mpsc::Receiver<Arc<Link>>)> {
        let mut transport = TransportConfig::default();
        transport
            .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
            .keep_alive_interval(Some(KEEP_ALIVE))
            .initial_rtt(Duration::from_millis(50))
            .receive_window(RECEIVE_WINDOW_BYTES.into())
            .max_concurrent_bidi_streams(MAX_STREAMS.into())
            .max_concurrent_uni_streams(0_u8.into())
            .datagram_receive_buffer_size(None);
        let transport = Arc::new(transport);
        let mut server = tls::Credentials::new(&key)?.server()?;
        server.transport_config(transport.clone());

        let socket = network.bind(address).map_err(|cause| match cause.kind() {
            ErrorKind::AddrInUse => Code::AddressInUse.error(
                format!("UDP {address} is already in use"),
                "Stop what is using it, or choose another port with --listen.",
            ),
            _ => Code::InvalidConfig
                .error(format!("can't listen on UDP {address}: {cause}"), "Give --listen an address of this machine."),
        })?;
        let endpoint =
            Endpoint::new_with_abstract_socket(Default::default(), Some(server), socket, Arc::new(TokioRuntime))
                .map_err(Error::internal)?;
        let (arrivals, arrived) = mpsc::channel(MAX_HANDSHAKES);
        let net = Arc::new(Self {
            address: endpoint.local_addr().map_err(Error::internal)?,
            endpoint,
            id: key.id(),
            key: RwLock::new(key),
            certificate: Mutex::default(),
            successors: RwLock::default(),
            incompatible: RwLock::default(),
            transport,
            manifest: Manifest::new(Uuid::now_v7()),
            links: watch::Sender::default(),
            arrivals,
            tasks: Tasks::default(),
        });
        net.tasks.supervise("accepting links", &net, Self::accept_all);
        Ok((net, arrived))
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn key(&self) -> Arc<SecretKey> {
        self.key.read().clone()
    }

    pub fn certificate(&self) -> Result<Arc<Certificate>> {
        let (key, mut cached) = (self.key(), self.certificate.lock());
        match cached.as_ref().filter(|certificate| certificate.key == key.public()) {
            Some(certificate) => Ok(certificate.clone()),
            None => Ok(cached.insert(Arc::new(Certificate::new(&key)?)).clone()),
        }
    }

    /// Every link is made again under the new key.
    pub fn change_key(&self, next: impl FnOnce(&SecretKey) -> Result<SecretKey>) -> Result<Arc<SecretKey>> {
        let mut key = self.key.write();
        *key = Arc::new(next(&key)?);
        let mut server = tls::Credentials::new(&key)?.server()?;
        server.transport_config(self.transport.clone());
        self.endpoint.set_server_config(Some(server));
        let key = RwLockWriteGuard::downgrade(key).clone();
        self.close_retired();
        Ok(key)
    }

    /// From now on no link is kept with an earlier key of these nodes, which a thief might hold.
    pub fn require_keys(&self, successors: BTreeSet<(NodeId, PublicKey)>) {
        *self.successors.write() = successors;
        self.close_retired();
    }

    fn has_current_keys(&self, link: &Link) -> bool {
        let descends = |key| link.signer.as_ref().is_some_and(|signer| signer.descends_from(key));
        link.uses(&self.key())
            && self.successors.read().iter().all(|(node, key)| *node != link.peer() || descends(*key))
    }

    fn close_retired(&self) {
        let links: Vec<_> = self.links.borrow().values().flatten().cloned().collect();
        links.iter().filter(|link| !self.has_current_keys(link)).for_each(|link| link.close("the key is retired"));
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address it is bound to, or if that is all of them, those of this machine's interfaces now.
    pub fn own_addresses(&self) -> Vec<Address> {
        let mut ips = vec![self.address.ip()];
        if self.address.ip().is_unspecified() {
            let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
            let usable = interfaces.filter(|interface| !interface.is_loopback() && !interface.is_link_local());
            ips = usable.map(|interface| interface.ip()).filter(|ip| ip.is_ipv4() || self.address.is_ipv6()).collect();
        }
        if ips.is_empty() {
            ips.push(IpAddr::V4(Ipv4Addr::LOCALHOST));
        }
        let addresses =
            ips.into_iter().filter_map(|ip| SocketAddr::new(ip, self.address.port()).to_string().parse().ok());
        addresses.take(Presence::MAX_ADDRESSES).collect()
    }

    pub fn link(&self, node: NodeId) -> Option<Arc<Link>> {
        self.links.borrow().get(&node)?.last().cloned()
    }

    pub fn require_link(&self, node: NodeId) -> Result<Arc<Link>> {
        self.link(node).ok_or_else(|| unreachable(format!("node {} is not connected", node.short())))
    }

    /// The links to those of `nodes` that are connected.
    pub fn links_to(&self, nodes: impl Iterator<Item = NodeId>) -> Vec<Arc<Link>> {
        nodes.filter_map(|node| self.link(node)).collect()
    }

    pub fn reaches(&self, node: NodeId) -> bool {
        node == self.id || self.links.borrow().contains_key(&node)
    }

    /// Why this node can't talk to `node`, if they speak different versions of the protocol.
    pub fn incompatibility(&self, node: NodeId) -> Option<Error> {
        self.incompatible.read().get(&node).cloned()
    }

    pub fn watch_links(&self) -> watch::Receiver<Links> {
        self.links.subscribe()
    }

    /// Tries all of `addresses` at once, and keeps the first at which `node` answers, or with none any node.
    pub async fn dial(&self, node: Option<NodeId>, addresses: &[Address]) -> Result<Arc<Link>> {
        if addresses.is_empty() {
            return Err(unreachable("it has no address"));
        }
        // The far end keeps a node's newest connection, so only one at a time may say hello.
        let one_at_a_time = tokio::sync::Mutex::new(());
        let reach = async |address| {
            let (key, connection) = self.connect(address).await?;
            let _turn = one_at_a_time.lock().await;
            self.establish(connection, key, node).await
        };
        let first =
            timeout(HANDSHAKE_TIMEOUT, select_ok(addresses.iter().map(|address| Box::pin(reach(address))))).await;
        first.map_or_else(|_| Err(unreachable("no answer")), |first| first.map(|(link, _)| link))
    }

    pub async fn close(&self) {
        self.tasks.stop().await;
        self.endpoint.close(0_u8.into(), b"stopping");
        // Gives the close time to reach the peers, which would otherwise wait out the idle timeout.
        let _ = timeout(Duration::from_millis(100), self.endpoint.wait_idle()).await;
    }

    async fn connect(&self, address: &Address) -> Result<(Arc<SecretKey>, quinn::Connection)> {
        let mut resolved = tokio::net::lookup_host(address.as_str()).await.map_err(unreachable)?;
        let target = resolved.find(|target| target.is_ipv4() || self.address.is_ipv6());
        let target = target.ok_or_else(|| unreachable("it has only an IPv6 address, and this node listens on IPv4"))?;
        let key = self.key();
        let mut client = tls::Credentials::new(&key)?.client()?;
        client.transport_config(self.transport.clone());
        Ok((
            key,
            self.endpoint.connect_with(client, target, "harnessd").map_err(unreachable)?.await.map_err(unreachable)?,
        ))
    }

    async fn accept_all(self: Arc<Self>) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Some(incoming) = self.endpoint.accept().await {
            let Ok(permit) = handshakes.clone().try_acquire_owned() else {
                incoming.refuse();
                continue;
            };
            let (net, from) = (self.clone(), incoming.remote_address());
            self.tasks.spawn(async move {
                let accepted = timeout(HANDSHAKE_TIMEOUT, async {
                    net.establish(incoming.await.map_err(unreachable)?, net.key(), None).await
                })
                .await;
                if let Ok(Err(error)) = accepted {
                    debug!(%from, %error, "refused a connection");
                }
                drop(permit);
            });
        }
    }

    async fn establish(
        &self,
        connection: quinn::Connection,
        key: Arc<SecretKey>,
        wanted: Option<NodeId>,
    ) -> Result<Arc<Link>> {
        let on_refused = |node, refusal: &Error| {
            let mut incompatible = self.incompatible.write();
            if incompatible.len() >= MAX_INCOMPATIBLE {
                incompatible.pop_first();
            }
            incompatible.insert(node, refusal.clone());
        };
        let link = Arc::new(Link::open(connection, key, self.manifest.clone(), on_refused).await?);
        self.incompatible.write().remove(&link.peer());
        if wanted.is_some_and(|node| node != link.peer()) || !self.has_current_keys(&link) {
            return Err(unreachable("another key answers at that address"));
        }
        let slot = self.arrivals.reserve().await.map_err(unreachable)?;
        self.links.send_modify(|links| {
            let current = links.entry(link.peer()).or_default();
            for old in current.extract_if(.., |old| old.boot != link.boot || old.dialled() == link.dialled()) {
                old.close("replaced");
            }
            current.push(link.clone());
        });
        let (links, watched) = (self.links.clone(), link.clone());
        self.tasks.spawn(async move {
            watched.closed().await;
            links.send_modify(|links| {
                links.entry(watched.peer()).or_default().retain(|other| !Arc::ptr_eq(other, &watched));
                links.retain(|_, current| !current.is_empty());
            });
        });
        slot.send(link.clone());
        Ok(link)
    }
}
