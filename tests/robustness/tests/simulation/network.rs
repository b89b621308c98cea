//! A node's network card: a turmoil host that carries the packets of the node's QUIC socket, in the weather of the moment.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};
use tokio::sync::mpsc;
use tokio::time::sleep;
use turmoil::net::UdpSocket;

pub const PORT: u16 = 7420;
/// A socket's buffer. More packets are dropped, as for a node that is frozen.
pub const QUEUED_PACKETS: usize = 1024;

/// A packet, and where it is from or for.
type Packet = (SocketAddr, Vec<u8>);

#[derive(Clone, Copy, Default)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    /// The longest. Each packet has its own, so they overtake each other.
    pub delay: Duration,
    /// A node to which every packet takes this much longer.
    pub far: Option<(IpAddr, Duration)>,
}

pub struct Card {
    outbound: mpsc::UnboundedSender<Packet>,
    /// Leads to the socket that the node has bound, if it has one.
    inbound: Arc<Mutex<Option<mpsc::Sender<Packet>>>>,
}

#[derive(Debug)]
struct Socket {
    address: SocketAddr,
    outbound: mpsc::UnboundedSender<Packet>,
    inbound: Mutex<mpsc::Receiver<Packet>>,
}

#[derive(Debug)]
struct AlwaysWritable;

impl Card {
    pub fn install(sim: &mut turmoil::Sim, node: &str, weather: Rc<Cell<Weather>>, dice: Rng) -> Self {
        let (outbound, sent) = mpsc::unbounded_channel();
        let card = Self { outbound, inbound: Arc::default() };
        let parts = RefCell::new(Some((sent, card.inbound.clone(), weather, dice)));
        sim.host(node, move || {
            let (sent, inbound, weather, dice) = parts.take().expect("a card is never restarted");
            async move {
                let socket = Rc::new(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?);
                tokio::task::spawn_local(send_all(socket.clone(), sent, weather, dice));
                let mut buffer = [0; 2048];
                loop {
                    let (length, from) = socket.recv_from(&mut buffer).await?;
                    inbound.lock().iter().for_each(|node| drop(node.try_send((from, buffer[..length].to_vec()))));
                }
            }
        });
        card
    }
}

async fn send_all(
    socket: Rc<UdpSocket>,
    mut sent: mpsc::UnboundedReceiver<Packet>,
    weather: Rc<Cell<Weather>>,
    mut dice: Rng,
) {
    while let Some((to, bytes)) = sent.recv().await {
        let Weather { loss, duplication, delay, far } = weather.get();
        let distance = far.filter(|(node, _)| *node == to.ip()).map_or(Duration::ZERO, |(_, distance)| distance);
        let copies = if dice.f64() < loss { 0 } else { 1 + usize::from(dice.f64() < duplication) };
        for _ in 0..copies {
            let (socket, bytes, delay) = (socket.clone(), bytes.clone(), distance + delay.mul_f64(dice.f64()));
            tokio::task::spawn_local(async move {
                sleep(delay).await;
                socket.try_send_to(&bytes, to)
            });
        }
    }
}

impl harness_daemon::Network for Card {
    fn bind(&self, address: SocketAddr) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        let (sender, inbound) = mpsc::channel(QUEUED_PACKETS);
        *self.inbound.lock() = Some(sender);
        Ok(Arc::new(Socket { address, outbound: self.outbound.clone(), inbound: inbound.into() }))
    }
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.outbound.send((transmit.destination, transmit.contents.to_vec())).map_err(io::Error::other)
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let (addr, bytes) = ready!(self.inbound.lock().poll_recv(cx)).ok_or(io::ErrorKind::NotConnected)?;
        buffers[0][..bytes.len()].copy_from_slice(&bytes);
        meta[0] = RecvMeta { addr, len: bytes.len(), stride: bytes.len(), ecn: None, dst_ip: None };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
