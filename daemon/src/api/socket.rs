//! The Unix socket, which only the daemon's own user can use.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use axum::serve::Listener;
use harness_proto::{Code, Result};
use tokio::net::unix::SocketAddr;
use tokio::net::{UnixListener, UnixStream};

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
}

impl Listener for Socket {
    type Io = UnixStream;
    type Addr = SocketAddr;

    // The mode is set just after binding, and this closes that gap. Root could read the key anyway.
    async fn accept(&mut self) -> (UnixStream, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.0).await;
            if stream.peer_cred().is_ok_and(|peer| [0, nix::unistd::geteuid().as_raw()].contains(&peer.uid())) {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
