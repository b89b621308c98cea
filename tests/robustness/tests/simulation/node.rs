//! One simulated machine, and the daemon's own code running on it.
//!
//! Each run of a node has a runtime of its own, on paused time, since turmoil can't freeze a host.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use harness_config::{Home, NodeFlags, Settings};
use harness_daemon::{Machine, Node};
use harness_robustness::{CONFIG, Port, Stream};
use harness_store::DataDir;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::DuplexStream;
use tokio::runtime::{self, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::disk::Disk;
use crate::network::Card;

pub const TICK: Duration = Duration::from_millis(1);

/// Takes the connections to a node's API while it listens.
type Listener = Arc<Mutex<Option<mpsc::UnboundedSender<DuplexStream>>>>;

pub struct Host {
    pub name: String,
    pub disk: Arc<Disk>,
    /// How far its wall clock is from the true time.
    pub clock_offset_ms: i64,
    pub run: Option<Run>,
    address: SocketAddr,
    card: Arc<Card>,
    listener: Listener,
    /// For the files that the disk doesn't hold: the key, the format, the guards' copy of the leases, and snapshots on their way.
    home: TempDir,
}

pub struct Run {
    pub state: State,
    pub stop: CancellationToken,
    main: JoinHandle<()>,
    /// Time that has passed for its monotonic clock while it was frozen.
    missed: Duration,
    runtime: Runtime,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    /// As under SIGSTOP: its clocks go on.
    Frozen,
    /// As a laptop: its monotonic clock stands still.
    Asleep,
}

impl Host {
    pub fn new(name: &str, address: SocketAddr, card: Card, disk: Disk) -> Self {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("config.toml"), CONFIG).unwrap();
        let (disk, card) = (Arc::new(disk), Arc::new(card));
        Self { name: name.into(), disk, clock_offset_ms: 0, run: None, address, card, listener: Arc::default(), home }
    }

    pub fn start(&mut self, roaming: bool) {
        let home = Home::locate(Some(self.home.path())).unwrap();
        // The last run's lock went with its process, but here a cycle of references may still hold it.
        let _ = std::fs::remove_file(home.pid_file());
        let name = Some(self.name.parse().unwrap());
        let flags = NodeFlags { name, listen: Some(self.address), roaming: Some(roaming), ..Default::default() };
        let machine = Machine { disk: self.disk.clone(), network: self.card.clone(), descriptors: 1024 };
        let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let stop = CancellationToken::new();
        let main = runtime.spawn(serve(machine, home, flags, self.listener.clone(), stop.clone()));
        self.run = Some(Run { state: State::Running, stop, main, missed: Duration::ZERO, runtime });
    }

    /// Drops every task where it stands. Returns how many writes the disk lost.
    pub fn cut_power(&mut self) -> usize {
        self.listener.lock().take();
        self.run = None;
        self.disk.cut_power()
    }

    pub fn is_listening(&self) -> bool {
        self.listener.lock().is_some()
    }

    pub fn port(&self) -> Port {
        let listener = self.listener.clone();
        let connect = move || {
            let (ours, theirs) = tokio::io::duplex(1 << 20);
            let is_taken = listener.lock().as_ref().is_some_and(|node| node.send(theirs).is_ok());
            let stream = is_taken.then(|| Box::new(ours) as Box<dyn Stream>);
            Box::pin(std::future::ready(stream.ok_or(std::io::ErrorKind::ConnectionRefused.into()))) as _
        };
        Port { node: self.name.clone(), connect: Arc::new(connect) }
    }
}

impl Run {
    /// Lets one tick pass.
    pub fn step(&mut self) {
        match self.state {
            State::Running => self.runtime.block_on(async {
                if !self.missed.is_zero() {
                    tokio::time::advance(std::mem::take(&mut self.missed)).await;
                }
                tokio::time::sleep(TICK).await;
            }),
            State::Frozen => self.missed += TICK,
            State::Asleep => {}
        }
    }

    pub fn has_ended(&self) -> bool {
        self.main.is_finished()
    }
}

async fn serve(machine: Machine, home: Home, flags: NodeFlags, listener: Listener, stop: CancellationToken) {
    let settings = Settings::load(&home, flags).unwrap();
    let dir = Arc::new(DataDir::open(&home).unwrap());
    let node = Node::start(&machine, &home, dir, &settings, stop.clone()).await.unwrap();
    let router = node.router();
    let (sender, mut connections) = mpsc::unbounded_channel();
    *listener.lock() = Some(sender);
    while let Some(Some(stream)) = stop.run_until_cancelled(connections.recv()).await {
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
    listener.lock().take();
    node.stop(async {}).await;
}
