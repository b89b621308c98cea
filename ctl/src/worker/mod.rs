//! Running commands under leases.

pub mod task;
