//! A node as a process: its private socket, its signals, and its restart after a storage failure.

use std::sync::Arc;
use std::time::Duration;

use harness_config::{Home, Settings};
use harness_proto::{Error, Result};
use harness_store::DataDir;
use harness_store::disk::FileSystem;
use harness_store::files::{Fault, fault_of};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::parts::{Machine, Node};
use super::restart::Restart;
use crate::api::{Connections, Socket, refusing};
use crate::net::Udp;
use crate::runtime::descriptors;

/// How long open API calls get to finish at a stop.
const DRAIN: Duration = Duration::from_millis(250);

/// Runs the node until a signal or `harnessctl down`. `on_ready` is called once the API takes calls.
pub async fn until_stopped(home: &Home, settings: &Settings, restart: &Restart, on_ready: impl FnOnce()) -> Result<()> {
    let stop = stop_on_signal()?;
    let machine =
        Machine { disk: Arc::new(FileSystem), network: Arc::new(Udp), descriptors: descriptors::raise_limit()? };
    let [local_connections, _] = Connections::within(machine.descriptors);
    let inherited = Restart::is_repeat().then(Socket::inherit).transpose()?;
    let dir = Arc::new(DataDir::open(home)?);
    // The directory's lock must outlast the store's own, so the end of the process releases it.
    std::mem::forget(dir.clone());
    let path = home.socket()?;
    let started = Node::start(&machine, home, dir.clone(), settings, stop.clone()).await;
    let (node, socket) = match (started, inherited) {
        (Ok(node), socket) => (node, socket.map_or_else(|| Socket::bind(&path), Ok)?),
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

    let restarting = restart.when_needed(&dir, socket.descriptor()?, || node.storage_health());
    let drain = CancellationToken::new();
    let mut serving = tokio::spawn(socket.serve(node.router(), local_connections, drain.clone()));
    let api = &node.api;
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
    node.stop(tokio::time::timeout(DRAIN, serving)).await;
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
