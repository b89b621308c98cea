//! The product as users meet it: real binaries, real QUIC on loopback, real git.
//!
//! Tests named `scenario_N` are ways in which similar tools have failed their users.

#[macro_use]
mod support;

mod backlog;
mod backup;
#[cfg(feature = "brain")]
mod brain;
#[cfg(target_os = "linux")]
mod clocks;
mod cluster;
mod daemon;
mod demo;
mod join;
mod leases;
mod outside_data;
mod paths;
mod receipts;
mod run;
mod spaces;
#[cfg(target_os = "linux")]
mod terminal;
mod waiting;
mod wire;
mod work;
