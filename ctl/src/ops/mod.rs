//! What a user can do, as typed functions.

pub mod acquire;
pub mod agent_name;
pub mod backlog;
pub mod build;
pub mod doctor;
pub mod guard;
pub mod renewer;
pub mod session;
pub mod setup;
