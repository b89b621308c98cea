//! Ruflo's transport: plain WebSocket, one message a frame, and no answers.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use harness_proto::{Code, Result};
use harness_ruflo::Endpoint;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{accept_async_with_config, client_async_with_config};

use super::Bridge;
use crate::runtime::Tasks;

const MAX_FRAME_BYTES: usize = 512 << 10;
const MAX_CONNECTIONS: usize = 64;
const MAX_CONNECTIONS_PER_ADDRESS: usize = 16;
/// The time limit of a handshake, and of a whole send.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Ruflo connects anew for each message, so no honest connection needs longer.
const LIFETIME: Duration = Duration::from_secs(30);
/// A connection keeps its place this long after anything useless, which bounds the work that strangers can cause.
const PENALTY: Duration = Duration::from_millis(100);

fn limits() -> Option<WebSocketConfig> {
    let config = WebSocketConfig::default().read_buffer_size(16 << 10).max_write_buffer_size(2 * MAX_FRAME_BYTES);
    Some(config.max_message_size(Some(MAX_FRAME_BYTES)).max_frame_size(Some(MAX_FRAME_BYTES)))
}

pub async fn serve(bridge: Arc<Bridge>, listener: TcpListener, tasks: Tasks) {
    let (places, mut shares) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), BTreeMap::<IpAddr, Arc<Semaphore>>::new());
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, from)) = listener.accept().await else {
            sleep(PENALTY).await;
            continue;
        };
        shares.retain(|_, share| share.available_permits() < MAX_CONNECTIONS_PER_ADDRESS);
        let share = shares.entry(from.ip()).or_insert_with(|| Arc::new(Semaphore::new(MAX_CONNECTIONS_PER_ADDRESS)));
        let (Ok(share), bridge) = (share.clone().try_acquire_owned(), bridge.clone()) else { continue };
        tasks.spawn(async move {
            if listen(&bridge, stream).await.is_none() {
                sleep(PENALTY).await;
            }
            drop((place, share));
        });
    }
}

/// `None` unless the other side closed in good order.
async fn listen(bridge: &Arc<Bridge>, stream: TcpStream) -> Option<()> {
    let end = Instant::now() + LIFETIME;
    let mut socket = timeout(TIMEOUT, accept_async_with_config(stream, limits())).await.ok()?.ok()?;
    while let Some(message) = timeout_at(end, socket.next()).await.ok().filter(|_| Instant::now() < end)? {
        let useful = match message.ok()? {
            Message::Text(text) => bridge.receive(text.as_bytes()).await,
            Message::Binary(bytes) => bridge.receive(&bytes).await,
            Message::Close(_) => true,
            _ => false,
        };
        if !useful {
            sleep(PENALTY).await;
        }
    }
    Some(())
}

/// Succeeds once the peer has answered our close, which it does only after reading the frame.
pub async fn send(endpoint: &Endpoint, wire: String) -> Result<()> {
    let exchange = async {
        let stream = TcpStream::connect(endpoint.address().as_str()).await?;
        stream.set_nodelay(true)?;
        let (mut socket, _) = client_async_with_config(endpoint.url(), stream, limits()).await?;
        socket.send(Message::text(wire)).await?;
        socket.close(None).await?;
        while let Some(message) = socket.next().await {
            if message?.is_close() {
                return Ok(());
            }
        }
        Err(tungstenite::Error::ConnectionClosed)
    };
    let cause = match timeout(TIMEOUT, exchange).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(cause)) => cause.to_string(),
        Err(_) => "it didn't answer in time".into(),
    };
    Err(Code::Unreachable
        .error(format!("can't send to {endpoint}: {cause:.200}"), "Check that the Ruflo node is listening."))
}
