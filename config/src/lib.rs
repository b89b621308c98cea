//! What both programs read from their machine: a node's directories and file, a repository's file, and processes.

pub mod ruflo;

mod file;
mod home;
mod node;
mod process;
mod project;

pub use home::Home;
pub use node::{NodeFlags, Settings};
pub use process::{Living, Processes};
pub use project::{Profile, Project};
