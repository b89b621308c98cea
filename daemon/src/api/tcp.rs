//! HTTP over TCP. Anybody may connect, so connections are few and idle ones are short.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use harness_proto::{Code, Error, Result};
use hyper::server::conn::http1;
use hyper_util::rt::TokioTimer;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Connections;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 16 << 10;

pub struct Tcp {
    listener: TcpListener,
    address: SocketAddr,
}

impl Tcp {
    /// `flag` is how the user chooses the address.
    pub fn bind(address: SocketAddr, flag: &str) -> Result<Self> {
        let listener = std::net::TcpListener::bind(address).map_err(|cause| {
            let code = if cause.kind() == ErrorKind::AddrInUse { Code::AddressInUse } else { Code::InvalidConfig };
            code.error(
                format!("can't listen on TCP {address}: {cause}"),
                format!("Give {flag} one that is free on this machine."),
            )
        })?;
        let address = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(Error::internal)?;
        Ok(Self { listener: TcpListener::from_std(listener).map_err(Error::internal)?, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn serve(mut self, router: Router, limit: Arc<Connections>) {
        let (mut http, mut connections) = (http1::Builder::new(), JoinSet::new());
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
        loop {
            let (stream, _) = Listener::accept(&mut self.listener).await;
            while connections.try_join_next().is_some() {}
            let stream = async move { stream.set_nodelay(true).ok().map(|()| stream) };
            connections.spawn(limit.admit().await.serve(
                stream,
                http.clone(),
                router.clone(),
                CancellationToken::new(),
            ));
        }
    }
}
