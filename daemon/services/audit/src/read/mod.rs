//! From a folder that may hold anything to text and trees that remember where each part was.

mod folder;
mod source;
mod tree;

pub use folder::{Folder, MAX_FILE_BYTES, replace};
pub use source::{Place, Source};
pub use tree::{Dialect, Node, Value};
