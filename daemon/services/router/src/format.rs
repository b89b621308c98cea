//! The version of what the router stores and shares.

use harness_proto::{Code, Result};

/// The layout of artifacts, decisions and shared outcomes, and the meaning of the hashes in them.
pub const FORMAT: u32 = 1;

/// Refuses a record that a newer release wrote.
pub fn check_format(format: u32, what: &str) -> Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    let message = format!("{what} has format {format}, and this release knows format {FORMAT}");
    Err(Code::UnsupportedFormat.error(message, "Run the newer harnessd that wrote it."))
}
