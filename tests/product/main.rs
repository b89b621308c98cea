//! The product as users meet it: real binaries, real QUIC on loopback, real git.

// The tests that need Linux are the only users of some helpers.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

#[macro_use]
mod support;

mod audit;
mod backlog;
mod backup;
#[cfg(feature = "brain")]
mod brain;
#[cfg(target_os = "linux")]
mod clocks;
mod cluster;
mod daemon;
mod dashboard;
mod demo;
mod doctor;
mod evolve;
mod export;
mod gate;
mod git_habits;
mod guards;
mod hook;
mod hook_managers;
mod hostile;
#[cfg(target_os = "linux")]
mod hosts;
mod install;
mod join;
mod landing;
mod leases;
mod ledger;
mod mail;
mod manual;
mod masking;
mod mcp;
mod members;
mod monitor;
mod names;
mod neighbours;
mod outages;
mod outside_data;
mod outside_programs;
mod paths;
mod policy;
mod processes;
mod receipts;
#[cfg(target_os = "linux")]
mod resources;
mod retired_keys;
mod router;
mod ruflo;
mod ruflo_actions;
mod ruflo_outside;
#[cfg(target_os = "linux")]
mod ruflo_vectors;
mod run;
mod setup;
mod source;
mod spaces;
mod split;
#[cfg(target_os = "linux")]
mod terminal;
mod tls;
mod tokens;
#[cfg(target_os = "linux")]
mod upgrade;
mod versions;
mod waiting;
mod wire;
mod work;
mod workers;
