//! How an envelope goes on a stream: four big-endian bytes of length, then its text.

use crate::Result;
use crate::wire::ingress::check_size;

pub fn wrap(envelope: &str, limit_bytes: usize) -> Result<Vec<u8>> {
    check_size(envelope.len(), limit_bytes)?;
    Ok([&(envelope.len() as u32).to_be_bytes(), envelope.as_bytes()].concat())
}

/// How many bytes follow this prefix.
pub fn length(prefix: [u8; 4], limit_bytes: usize) -> Result<usize> {
    let length = u32::from_be_bytes(prefix) as usize;
    check_size(length, limit_bytes).map(|()| length)
}
