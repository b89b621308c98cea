//! The two halves of a standing stream. A signed envelope opened it, so TLS alone vouches for its frames.

use harness_proto::Result;
use harness_proto::wire::frame::{self, PREFIX_BYTES};
use quinn::{RecvStream, SendStream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::link::{FRAME_TIMEOUT, MAX_FRAME_BYTES, unreachable};

const BUFFER_BYTES: usize = 16 << 10;

pub struct FrameWriter(SendStream);

pub struct FrameReader {
    stream: RecvStream,
    /// It grows as bytes arrive, so that a false length allocates nothing.
    buffer: Vec<u8>,
}

pub fn frames((send, stream): (SendStream, RecvStream)) -> (FrameWriter, FrameReader) {
    (FrameWriter(send), FrameReader { stream, buffer: Vec::new() })
}

impl FrameWriter {
    pub async fn send(&mut self, value: &impl Serialize) -> Result<()> {
        let frame = frame::pack(value, MAX_FRAME_BYTES)?;
        timeout(FRAME_TIMEOUT, self.0.write_chunk(frame.into())).await.map_err(unreachable)?.map_err(unreachable)
    }
}

impl FrameReader {
    /// Waits as long as the connection lasts for a frame to begin. Nothing is lost if this is cancelled.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            if let Some((prefix, rest)) = self.buffer.split_first_chunk()
                && let Some(content) = rest.get(..frame::length(*prefix, MAX_FRAME_BYTES)?)
            {
                let (value, length) = (frame::unpack(content), PREFIX_BYTES + content.len());
                self.buffer.drain(..length);
                self.buffer.shrink_to(4 * BUFFER_BYTES);
                return value;
            }
            let has_begun = !self.buffer.is_empty();
            self.buffer.reserve(BUFFER_BYTES);
            let read = self.stream.read_buf(&mut self.buffer);
            let read = if has_begun { timeout(FRAME_TIMEOUT, read).await.map_err(unreachable)? } else { read.await };
            if read.map_err(unreachable)? == 0 {
                return Err(unreachable("the peer has ended the stream"));
            }
        }
    }
}
