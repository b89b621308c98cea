//! The spaces that this node is in, and its place in each: joining, dialling, serving members, leaving and recovery.

mod authorize;
mod dial;
mod follow;
mod join_request;
mod leave;
mod local_node;
mod membership;
mod recover;
mod revocation;
mod roster_sync;
mod server;
mod space;
mod spaces;
mod split;
mod survey;
mod workers;

pub use authorize::authorize;
pub use dial::stay_connected;
pub use local_node::LocalNode;
pub use membership::LocalMembership;
pub use server::serve;
pub use space::{Space, SpaceConfig};
pub use spaces::{Spaces, no_space};
