//! Starting each part with what it uses, and stopping them in order.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use harness_config::{Home, Settings};
use harness_proto::api::{BACKUP_PATH, TakeBackup};
use harness_proto::{Code, Error, Result};
use harness_store::files::{Fault, fault_of};
use harness_store::{DataDir, Store, migration};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::restart::Restart;
use super::settings_files::SettingsPaths;
use super::{backup, identity};
use crate::access::{Policy, Tokens};
use crate::api::monitor::{self, Metrics};
use crate::api::{Api, Connections, Dashboards, Socket, Tcp, deliver_saved_results, refusing};
use crate::bridge::{Actions, Bridge};
use crate::cluster::{self, SpaceConfig, Spaces};
use crate::runtime::{Tasks, descriptors};
use crate::{consensus, notify, services};

/// How long open API calls get to finish at a stop.
const DRAIN: Duration = Duration::from_millis(250);

/// Runs the node until a signal or `harnessctl down`. `on_ready` is called once the API takes calls.
pub async fn until_stopped(home: &Home, settings: &Settings, restart: &Restart, on_ready: impl FnOnce()) -> Result<()> {
    let stop = stop_on_signal()?;
    let [local_connections, tcp_connections] = Connections::within(descriptors::raise_limit()?);
    let inherited = Restart::is_repeat().then(Socket::inherit).transpose()?;
    let tasks = Tasks::default();
    let dir = Arc::new(DataDir::open(home)?);
    // The directory's lock must outlast the store's own, so the end of the process releases it.
    std::mem::forget(dir.clone());
    let path = home.socket()?;
    let (api, socket) = match (
        start(home, dir.clone(), settings, &tasks, tcp_connections, stop.clone()).await,
        inherited,
    ) {
        (Ok(api), socket) => (api, socket.map_or_else(|| Socket::bind(&path), Ok)?),
        // The room that there was before the restart has been taken again.
        (Err(failure), Some(socket)) if fault_of(&failure) == Fault::NoRoom => {
            let restarting = restart.when_needed(&dir, socket.descriptor()?, || Err(failure.clone()));
            tokio::select! {
                () = socket.serve(refusing(failure.clone(), stop.clone()), local_connections, stop) => return Ok(()),
                never = restarting => match never {},
            }
        }
        (Err(failure), _) => return Err(failure),
    };

    let restarting = restart.when_needed(&dir, socket.descriptor()?, || storage_health(&api));
    let drain = CancellationToken::new();
    let mut serving = tokio::spawn(socket.serve(api.clone().router(), local_connections, drain.clone()));
    info!(name = %api.node.name, id = %api.net.id().short(), listen = %api.net.address(), home = %home.dir().display(), "ready");
    on_ready();

    tokio::select! {
        () = stop.cancelled() => {}
        _ = &mut serving => return Err(Error::internal("the API's socket is no longer served")),
        never = restarting => match never {},
    }
    info!("stopping");
    let _ = std::fs::remove_file(&path);
    drain.cancel();
    let spaces = api.spaces.all();
    let _ = tokio::join!(tokio::time::timeout(DRAIN, serving), join_all(spaces.iter().map(|space| space.hand_over())));
    join_all(spaces.iter().map(|space| space.stop())).await;
    tasks.stop().await;
    api.net.close().await;
    info!("stopped");
    Ok(())
}

fn stop_on_signal() -> Result<CancellationToken> {
    // With a handler, a write beyond the limit on a file's size fails as on a full disk, and doesn't kill the process.
    drop(signal(SignalKind::from_raw(Signal::SIGXFSZ as i32)).map_err(Error::internal)?);
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind).map_err(Error::internal)?;
        let stop = stop.clone();
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

/// The first failure of the store, or of any space's Raft log.
fn storage_health(api: &Api) -> Result<()> {
    api.store.health()?;
    let mut failures = api.spaces.all().into_iter().filter_map(|space| space.board.group().ok()?.health().err());
    failures.find(|failure| failure.code == Code::StorageFailed).map_or(Ok(()), Err)
}

/// Starts everything but the private socket.
async fn start(
    home: &Home,
    dir: Arc<DataDir>,
    settings: &Settings,
    tasks: &Tasks,
    tcp_connections: Arc<Connections>,
    stop: CancellationToken,
) -> Result<Api> {
    let policy = Arc::new(Policy::open(&settings.policy_file, dir.leases().clone())?);
    let store = Store::open(&dir.store())?;
    migration::migrate(&dir, &store).await?;
    let (node, arrivals) = identity::load(&dir, &store, settings).await?;
    let node = Arc::new(node);
    let tokens = Arc::new(Tokens::open(store.clone(), node.net.clone())?);

    let raft = Arc::new(consensus::config(settings.heartbeat, settings.log_entries.get().into())?);
    let config = SpaceConfig { raft, peer_ledger_bytes: settings.peer_ledger_bytes, tokens: tokens.clone() };
    let spaces = Spaces::open(node.clone(), store.clone(), dir.clone(), config).await?;
    tasks.watch("serving other nodes", cluster::serve(spaces.clone(), policy.clone(), arrivals, tasks.clone()));
    tasks.supervise("asking to join", &spaces, Spaces::await_approval);
    tasks.supervise("dialling", &spaces, cluster::stay_connected);

    notify::start(settings, home, &spaces, tasks)?;
    let bridge = Bridge::open(&settings.ruflo, &node.name, &spaces, &policy, &store, tasks).await?;
    let actions = settings.ruflo.product.clone().map(|product| Actions::open(product, policy.clone(), &store, tasks));
    let service_routes = services::start(settings, &spaces, &policy, &store, tasks).await?;

    let api_port = settings.api_listen.map(|address| Tcp::bind(address, "--api-listen")).transpose()?;
    let metrics_port = settings.metrics_listen.map(|address| Tcp::bind(address, "--metrics-listen")).transpose()?;
    let paths = SettingsPaths::of(settings);
    let take_backup = move |context, _: TakeBackup| backup::take(context, paths.clone());
    let api = Api {
        net: node.net.clone(),
        stop,
        tcp_connections,
        api_listen: api_port.as_ref().map(Tcp::address),
        metrics_listen: metrics_port.as_ref().map(Tcp::address),
        needs_token: false,
        home: home.clone(),
        prices: Arc::new(settings.router.price_list()),
        more_routes: Arc::new(service_routes.download(BACKUP_PATH, take_backup)),
        dashboards: Arc::new(Dashboards::new(tasks.clone())),
        metrics: Arc::new(Metrics::new()?),
        spaces,
        node,
        policy,
        tokens,
        store,
        dir,
        bridge,
        actions,
    };
    if let Some(port) = api_port {
        let routes = Api { needs_token: true, ..api.clone() }.router();
        tasks.watch("the API's port", port.serve_with_tls(routes, api.tcp_connections.clone(), api.net.clone()));
    }
    if let Some(port) = metrics_port {
        let routes = monitor::routes().with_state(Arc::new(api.clone()));
        tasks.watch("the port for metrics", port.serve(routes, api.tcp_connections.clone()));
    }
    let saved = (Arc::new(api.clone()), home.results_dir());
    tasks.supervise("handing in saved results", &saved, |(api, dir)| deliver_saved_results(api, dir));
    Ok(api)
}
