//! How a message goes on a stream: four big-endian bytes of length, then an envelope's text or a packed value.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::ingress::check_size;
use crate::{Code, Error, Result};

pub const PREFIX_BYTES: usize = 4;

pub fn wrap(envelope: &str, limit_bytes: usize) -> Result<Vec<u8>> {
    check_size(envelope.len(), limit_bytes)?;
    Ok([&(envelope.len() as u32).to_be_bytes(), envelope.as_bytes()].concat())
}

/// A frame in postcard's format, which copies a batch's bytes as they are.
pub fn pack(value: &impl Serialize, limit_bytes: usize) -> Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(1024);
    frame.resize(PREFIX_BYTES, 0);
    let mut frame = postcard::to_extend(value, frame).map_err(Error::internal)?;
    let length = frame.len() - PREFIX_BYTES;
    check_size(length, limit_bytes)?;
    frame[..PREFIX_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(frame)
}

/// Reads what follows the prefix of a packed frame.
pub fn unpack<T: DeserializeOwned>(content: &[u8]) -> Result<T> {
    postcard::from_bytes(content).map_err(|cause| {
        Code::MalformedEnvelope.error(format!("malformed frame: {cause}"), "docs/protocol.md gives the format.")
    })
}

/// How many bytes follow this prefix.
pub fn length(prefix: [u8; PREFIX_BYTES], limit_bytes: usize) -> Result<usize> {
    let length = u32::from_be_bytes(prefix) as usize;
    check_size(length, limit_bytes).map(|()| length)
}
