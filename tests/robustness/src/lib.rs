//! Sets clients to work on a space, breaks its nodes meanwhile, and judges what the clients were told.
//!
//! The nodes are real processes in `tests/faults`, and simulated in `tests/simulation` beside this.
//! docs/reliability.md has the method.

mod api;
mod audit;
mod client;
mod history;
mod judge;
mod model;
mod nemesis;
mod trial;

pub use api::{Api, Port, Stream, wait_for};
pub use nemesis::{CONFIG, Fault, Machines, Nemesis, SNAPSHOTS, torment};
pub use trial::{Plan, Report, Tally, Trial, join, rounds};
