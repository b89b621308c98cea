use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::net::UdpSocket;
use tokio::runtime::Runtime;

use super::{Node, text};

/// UDP relays on loopback that nodes advertise in place of their own ports, so that tests can cut links.
pub struct Network {
    runtime: Runtime,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    addresses: HashMap<String, SocketAddr>,
    isolated: HashSet<String>,
    cut: HashSet<[SocketAddr; 2]>,
}

impl State {
    fn passes(&self, one: SocketAddr, other: SocketAddr) -> bool {
        let is_isolated = |address| self.isolated.iter().any(|name| self.addresses[name] == address);
        is_isolated(one) == is_isolated(other) && !self.cut.contains(&[one, other])
    }
}

impl Network {
    pub fn new() -> Self {
        Self {
            runtime: tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap(),
            state: Arc::default(),
        }
    }

    pub fn node(&self, name: &str) -> Node {
        let front = Arc::new(self.runtime.block_on(UdpSocket::bind("127.0.0.1:0")).unwrap());
        let node = Node::new(name).with_flags(&format!("--advertise {}", front.local_addr().unwrap())).running();
        let real = text(&node.status()["node"]["listen"]).parse().unwrap();
        self.state.lock().unwrap().addresses.insert(name.into(), real);
        self.runtime.spawn(relay(front, real, self.state.clone()));
        node
    }

    /// These two reach all others, and not each other.
    pub fn cut(&self, names: [&str; 2]) {
        let mut state = self.state.lock().unwrap();
        let [one, other] = names.map(|name| state.addresses[name]);
        state.cut.extend([[one, other], [other, one]]);
    }

    /// These nodes reach only each other. An empty list heals the network.
    pub fn isolate(&self, names: &[&str]) {
        self.state.lock().unwrap().isolated = names.iter().map(|name| name.to_string()).collect();
    }
}

async fn relay(front: Arc<UdpSocket>, real: SocketAddr, state: Arc<Mutex<State>>) {
    let (mut backs, mut packet) = (HashMap::new(), [0; 2048]);
    while let Ok((length, caller)) = front.recv_from(&mut packet).await {
        let back = match backs.entry(caller) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(new) => {
                let back = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
                tokio::spawn(relay_answers(back.clone(), front.clone(), caller, state.clone()));
                new.insert(back)
            }
        };
        if state.lock().unwrap().passes(caller, real) {
            let _ = back.send_to(&packet[..length], real).await;
        }
    }
}

async fn relay_answers(back: Arc<UdpSocket>, front: Arc<UdpSocket>, caller: SocketAddr, state: Arc<Mutex<State>>) {
    let mut packet = [0; 2048];
    while let Ok((length, real)) = back.recv_from(&mut packet).await {
        if state.lock().unwrap().passes(caller, real) {
            let _ = front.send_to(&packet[..length], caller).await;
        }
    }
}
