//! The Unix socket, which only the daemon's own user can use.

use std::fs::Permissions;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use axum::serve::Listener;
use harness_proto::api::{Call, Stop};
use harness_proto::{Code, Error, Result};
use hyper::server::conn::http1;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Connections;
use super::lineage::PeerProcess;
use super::routes::failure;

pub struct Socket(UnixListener);

impl Socket {
    /// The caller holds the home's lock, so whatever is at `path` is left over from a crash.
    pub fn bind(path: &Path) -> Result<Self> {
        let _ = std::fs::remove_file(path);
        let bound = UnixListener::bind(path)
            .and_then(|listener| std::fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener));
        bound.map(Self).map_err(|cause| {
            Code::InvalidConfig
                .error(format!("can't listen on {}: {cause}", path.display()), "Use a --home on a local file system.")
        })
    }

    /// The socket that this process had before it restarted, and passed on as its standard input.
    pub fn inherit() -> Result<Self> {
        let listener = io::stdin().as_fd().try_clone_to_owned().and_then(|own| UnixListener::from_std(own.into()));
        listener.map(Self).map_err(Error::internal)
    }

    pub fn descriptor(&self) -> Result<OwnedFd> {
        self.0.as_fd().try_clone_to_owned().map_err(Error::internal)
    }

    /// Serves until `drain`, and then until the calls that are under way have ended.
    pub async fn serve(mut self, router: Router, limit: Arc<Connections>, drain: CancellationToken) {
        let mut connections = JoinSet::new();
        let accepting = async {
            loop {
                let (stream, _) = Listener::accept(&mut self.0).await;
                while connections.try_join_next().is_some() {}
                // The mode is set just after binding, and this closes that gap. Root could read the key anyway.
                if stream.peer_cred().is_ok_and(|peer| [0, nix::unistd::geteuid().as_raw()].contains(&peer.uid())) {
                    let pid = stream.peer_cred().ok().and_then(|peer| u32::try_from(peer.pid()?).ok());
                    let process = PeerProcess(pid.filter(|pid| *pid != 0));
                    let place = limit.admit().await;
                    connections.spawn(place.serve(
                        async { Some(stream) },
                        http1::Builder::new(),
                        router.clone(),
                        Some(process),
                        drain.clone(),
                    ));
                }
            }
        };
        drain.run_until_cancelled(accepting).await;
        while connections.join_next().await.is_some() {}
    }
}

/// The routes of a node that could not open its storage. They refuse every call, but for one to stop.
pub fn refusing(error: Error, stop: CancellationToken) -> Router {
    let stopping = async move || {
        stop.cancel();
        "{}"
    };
    Router::new().route(Stop::PATH, post(stopping)).fallback(async move || failure(error))
}
