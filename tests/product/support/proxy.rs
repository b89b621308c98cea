use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::runtime::Runtime;

use super::{Node, wait_for};

/// UDP relays on loopback that nodes advertise in place of their own ports, so that tests can spoil links.
pub struct Network {
    /// Taken only when it is dropped.
    runtime: Option<Runtime>,
    pub state: Arc<Mutex<State>>,
}

/// What befalls each packet. Its delay is anything up to `delay`, so packets also overtake each other.
#[derive(Clone, Copy, Default)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    pub delay: Duration,
}

pub struct State {
    addresses: HashMap<String, SocketAddr>,
    /// From the first to the second.
    cut: HashSet<[String; 2]>,
    pub weather: Weather,
    dice: fastrand::Rng,
}

impl Network {
    pub fn new() -> Self {
        let (addresses, cut, weather) = Default::default();
        Self {
            runtime: Some(tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()),
            state: Arc::new(Mutex::new(State { addresses, cut, weather, dice: fastrand::Rng::with_seed(1) })),
        }
    }

    pub fn node(&self, name: &str) -> Node {
        let mut node = Node::new(name);
        self.start(&mut node);
        node
    }

    /// Starts a node behind its relay, or starts it again.
    pub fn start(&self, node: &mut Node) {
        let is_new = !self.state.lock().unwrap().addresses.contains_key(&node.name);
        let front = is_new.then(|| std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        node.flags.extend(front.iter().map(|front| format!("--advertise={}", front.local_addr().unwrap())));
        node.start();
        // Its status would wait for a quorum, which it can't have until the relay knows where it is.
        let listen = |log: String| log.split_once(" listen=")?.1.split_once(' ')?.0.parse().ok();
        let real = wait_for("the daemon says where it listens", || listen(node.process().stderr()));
        self.state.lock().unwrap().addresses.insert(node.name.clone(), real);
        if let Some(front) = front {
            self.runtime.as_ref().unwrap().spawn(relay(front, node.name.clone(), self.state.clone()));
        }
    }

    pub fn cut_one_way(&self, from: &str, to: &str) {
        self.state.lock().unwrap().cut.insert([from, to].map(String::from));
    }

    /// These two reach all others, and not each other.
    pub fn cut(&self, [one, other]: [&str; 2]) {
        self.cut_one_way(one, other);
        self.cut_one_way(other, one);
    }

    /// These nodes reach only each other. An empty list mends every cut.
    pub fn isolate(&self, names: &[&str]) {
        let mut state = self.state.lock().unwrap();
        let outside = state.addresses.keys().filter(|name| !names.contains(&name.as_str()));
        let pairs = outside.flat_map(|other| names.iter().flat_map(move |one| [[*one, other], [other, *one]]));
        state.cut = pairs.map(|pair| pair.map(String::from)).collect();
    }
}

impl Drop for Network {
    /// A plain drop waits for the relays, which tokio forbids in an asynchronous test.
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

impl State {
    /// Sends a packet on from `socket`, or doesn't, or does so twice or late.
    fn carry(&mut self, socket: &Arc<UdpSocket>, packet: &[u8], ends @ [_, to]: [SocketAddr; 2]) {
        let name = |address| self.addresses.iter().find(|(_, real)| **real == address).map(|(name, _)| name.clone());
        let [Some(sender), Some(receiver)] = ends.map(name) else { return };
        if self.cut.contains(&[sender, receiver]) || self.dice.f64() < self.weather.loss {
            return;
        }
        for _ in 0..=u8::from(self.dice.f64() < self.weather.duplication) {
            let (socket, packet, delay) =
                (socket.clone(), packet.to_vec(), self.weather.delay.mul_f64(self.dice.f64()));
            tokio::spawn(async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                socket.send_to(&packet, to).await
            });
        }
    }
}

async fn relay(front: std::net::UdpSocket, name: String, state: Arc<Mutex<State>>) {
    front.set_nonblocking(true).unwrap();
    let front = Arc::new(UdpSocket::from_std(front).unwrap());
    let (mut backs, mut packet) = (HashMap::new(), [0; 2048]);
    while let Ok((length, caller)) = front.recv_from(&mut packet).await {
        let back = match backs.entry(caller) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let back = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
                tokio::spawn(relay_answers(back.clone(), front.clone(), caller, state.clone()));
                new.insert(back)
            }
        };
        let mut state = state.lock().unwrap();
        let real = state.addresses[&name];
        state.carry(back, &packet[..length], [caller, real]);
    }
}

async fn relay_answers(back: Arc<UdpSocket>, front: Arc<UdpSocket>, caller: SocketAddr, state: Arc<Mutex<State>>) {
    let mut packet = [0; 2048];
    while let Ok((length, real)) = back.recv_from(&mut packet).await {
        state.lock().unwrap().carry(&front, &packet[..length], [real, caller]);
    }
}
