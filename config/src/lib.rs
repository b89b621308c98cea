//! Typed settings: where a node keeps things, its own file, and a repository's.

mod file;
mod home;
mod node;
mod project;

pub use home::Home;
pub use node::{NodeFlags, Settings};
pub use project::{Profile, Project};
