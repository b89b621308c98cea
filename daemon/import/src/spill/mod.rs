//! Collections that move to a temporary file once they outgrow a fixed amount of memory.

mod list;
mod map;
mod spool;

use harness_proto::Error;
pub(crate) use list::{List, Plain};
pub use map::{Key, Map};
pub use spool::Spool;

pub fn no_room(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("can't use a temporary file: {cause}"), "Check TMPDIR, and the room on its disk.")
}
