//! A limit on open connections, so that they leave descriptors for the store and none can lock the others out.
//!
//! At the limit, a new connection takes the place of the one that has been idle longest.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use harness_proto::Name;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::lineage::PeerProcess;

/// Kept back for the Ruflo bridge, besides a quarter of all descriptors for the store and the Raft logs.
const BRIDGE_DESCRIPTORS: usize = 64;
const MIN_CONNECTIONS: usize = 16;
const MAX_TCP_CONNECTIONS: usize = 256;
/// Time for a new connection to send its request, or for an answer to go out, before it can be closed.
const GRACE: Duration = Duration::from_millis(100);

pub struct Connections {
    limit: usize,
    free: Arc<Semaphore>,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    count: u64,
    uses: BTreeMap<u64, Arc<Usage>>,
}

/// How one connection is being used. Each of its requests carries this as an extension.
pub struct Usage {
    /// The agent whose call is under way, and since when that has been so.
    state: Mutex<(Option<Name>, Instant)>,
    evicted: CancellationToken,
}

/// Keeps a connection from counting as idle.
pub struct InUse(Arc<Usage>);

/// The right to keep one connection open.
pub struct Place {
    connections: Arc<Connections>,
    number: u64,
    usage: Arc<Usage>,
    _permit: OwnedSemaphorePermit,
}

impl Connections {
    /// The limits of the private socket and of the TCP ports, in a process that may open so many files.
    pub fn within(descriptors: usize) -> [Arc<Self>; 2] {
        let all = (descriptors - descriptors / 4).saturating_sub(BRIDGE_DESCRIPTORS).max(MIN_CONNECTIONS);
        let tcp = (all / 4).min(MAX_TCP_CONNECTIONS);
        [all - tcp, tcp]
            .map(|limit| Arc::new(Self { limit, free: Semaphore::new(limit).into(), open: Mutex::default() }))
    }

    /// Waits for a place, and makes one if it can.
    pub async fn admit(self: &Arc<Self>) -> Place {
        let permit = loop {
            if self.free.available_permits() == 0 {
                self.evict_one();
            }
            if let Ok(Ok(permit)) = timeout(GRACE / 4, self.free.clone().acquire_owned()).await {
                break permit;
            }
        };
        let usage = Arc::new(Usage { state: Mutex::new((None, Instant::now())), evicted: CancellationToken::new() });
        let mut open = self.open.lock();
        open.count += 1;
        let number = open.count;
        open.uses.insert(number, usage.clone());
        Place { connections: self.clone(), number, usage, _permit: permit }
    }

    /// With none idle, an agent whose calls hold most of the places loses its newest.
    fn evict_one(&self) {
        let open = self.open.lock();
        let mut by_agent = BTreeMap::<_, Vec<_>>::new();
        for usage in open.uses.values() {
            let (agent, since) = usage.state.lock().clone();
            by_agent.entry(agent).or_default().push((since, usage));
        }
        let is_settled = |(since, _): &&(Instant, _)| since.elapsed() >= GRACE;
        let idle = by_agent.remove(&None).unwrap_or_default();
        let greedy = by_agent.values().find(|calls| calls.len() > self.limit / 2);
        let longest_idle = idle.iter().filter(is_settled).min_by_key(|(since, _)| *since);
        let newest_call = || greedy?.iter().filter(is_settled).max_by_key(|(since, _)| *since);
        if let Some((_, usage)) = longest_idle.or_else(newest_call) {
            usage.evicted.cancel();
        }
    }
}

impl Usage {
    pub fn begin_call(self: Arc<Self>, agent: Name) -> InUse {
        *self.state.lock() = (Some(agent), Instant::now());
        InUse(self)
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        *self.0.state.lock() = (None, Instant::now());
    }
}

impl Place {
    /// Serves HTTP on the stream that `opening` gives, until the caller leaves or is evicted.
    /// After `drain`, it only finishes the call that is under way.
    pub async fn serve<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        self,
        opening: impl Future<Output = Option<S>>,
        http: http1::Builder,
        router: Router,
        process: Option<PeerProcess>,
        drain: CancellationToken,
    ) {
        let router = TowerToHyperService::new(router);
        let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
            self.usage.state.lock().1 = Instant::now();
            request.extensions_mut().insert(self.usage.clone());
            process.into_iter().for_each(|process| _ = request.extensions_mut().insert(process));
            router.call(request)
        });
        let serving = async {
            let Some(stream) = opening.await else { return };
            let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
            if drain.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        };
        self.usage.evicted.run_until_cancelled(serving).await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.connections.open.lock().uses.remove(&self.number);
    }
}
