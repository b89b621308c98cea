//! Reads an untrusted folder into texts, and into trees that know where each value was written.

mod folder;
mod parse;
mod source;

pub(crate) use folder::Entry;
pub use folder::{Folder, MAX_FILE_BYTES};
pub use harness_config::hosts::tree::{Dialect, Node, Place, Value};
pub use parse::parse;
pub use source::Source;
