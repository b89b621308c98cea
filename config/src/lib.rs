//! What both programs read from their machine: directories, settings, processes and agent hosts.

pub mod audit;
pub mod files;
pub mod hosts;
pub mod issuers;
pub mod notify;
pub mod results;
pub mod router;
pub mod ruflo;

mod file;
mod home;
mod lease_files;
mod node;
mod process;
mod project;

pub use home::Home;
pub use lease_files::{EditRule, LeaseFiles, LeaseIndex};
pub use node::{LogFormat, NodeFlags, Service, Settings};
pub use process::{ATTEMPT_VARIABLE, Living, Processes};
pub use project::{GitName, Land, Profile, Project};
