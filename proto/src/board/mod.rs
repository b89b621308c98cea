//! Items, leases and members, the commands that change them, and the events that follow.

pub mod backlog;
pub mod command;
pub mod event;
pub mod grant;
pub mod guard;
pub mod landing;
pub mod lease;
pub mod member;
pub mod work;
pub mod worker;
