//! HTTP over TCP. Anybody may connect, so connections are few and idle ones are short.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use harness_proto::{Code, Error, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::Connections;
use super::routes::failure;
use crate::net::Net;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 16 << 10;
/// The first byte that a TLS client sends, and that no HTTP request starts with.
const TLS_HANDSHAKE: u8 = 0x16;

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

    /// Serves plain HTTP, for a port that is on loopback or that takes no token.
    pub async fn serve(self, router: Router, limit: Arc<Connections>) {
        self.accept_all(router, limit, |stream| std::future::ready(Some(stream))).await;
    }

    /// Serves TLS under the node's key, and plain HTTP only to callers on loopback.
    pub async fn serve_with_tls(self, router: Router, limit: Arc<Connections>, net: Arc<Net>) {
        self.accept_all(router, limit, move |stream| open_privately(stream, net.clone())).await;
    }

    async fn accept_all<S, F>(mut self, router: Router, limit: Arc<Connections>, open: impl Fn(TcpStream) -> F)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        F: Future<Output = Option<S>> + Send + 'static,
    {
        let mut connections = JoinSet::new();
        loop {
            let (stream, _) = Listener::accept(&mut self.listener).await;
            while connections.try_join_next().is_some() {}
            if stream.set_nodelay(true).is_ok() {
                let place = limit.admit().await;
                connections.spawn(place.serve(open(stream), http(), router.clone(), None, CancellationToken::new()));
            }
        }
    }
}

/// `None` if the handshake fails, or if what the caller sends would cross the network in the clear.
async fn open_privately(stream: TcpStream, net: Arc<Net>) -> Option<Either<TlsStream<TcpStream>, TcpStream>> {
    let deadline = Instant::now() + HEADER_TIMEOUT;
    let mut first = [0];
    timeout_at(deadline, stream.peek(&mut first)).await.ok()?.ok()?;
    if first == [TLS_HANDSHAKE] {
        let acceptor = TlsAcceptor::from(net.certificate().ok()?.server.clone());
        return timeout_at(deadline, acceptor.accept(stream)).await.ok()?.ok().map(Either::Left);
    }
    if stream.peer_addr().ok()?.ip().to_canonical().is_loopback() {
        return Some(Either::Right(stream));
    }
    let refuse = service_fn(|_| {
        let hint = "Use https, as docs/policy.md shows. A token in this request crossed the network in the clear, so revoke it.";
        std::future::ready(Ok::<_, Infallible>(failure(
            Code::Denied.error("beyond loopback this port takes only TLS", hint),
        )))
    });
    let _ = http().keep_alive(false).serve_connection(TokioIo::new(stream), refuse).await;
    None
}

fn http() -> http1::Builder {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    http
}
