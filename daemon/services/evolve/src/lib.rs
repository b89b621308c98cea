//! Searches for better agent files, and claims only the gains that hold on unseen tasks.
//!
//! A [`Project`] and [`Options`] make a [`Plan`]. [`search`] carries it out, giving each [`Trial`] to a [`Runner`]
//! and keeping its files in a [`Store`]. Its choices depend only on the seed and on what the evaluator and the model
//! answered, so replaying those answers resumes it, and it makes no difference where a trial ran.

pub mod api;

mod config;
mod cost;
mod engine;
mod failure;
mod files;
mod genome;
mod harness;
mod init;
mod job;
mod model;
mod mutate;
mod options;
mod outcome;
mod outline;
mod plan;
mod project;
mod report;
mod runner;
mod safety;
mod sandbox;
mod stats;
mod store;
mod tasks;
mod tokens;

pub use config::CONFIG_PATH;
pub use engine::{Author, search};
pub use failure::Failure;
pub use genome::{Genome, Policy};
pub use harness::{Change, Harness, Surface};
pub use init::{Started, init};
pub use job::Job;
pub use model::Model;
pub use options::{Breeding, Learning, Method, Mutator, Options, Selection, Tie};
pub use outcome::Outcome;
pub use plan::Plan;
pub use project::Project;
pub use report::{Disqualified, Report, Variant};
pub use runner::{Runner, Trial};
pub use safety::Finding;
pub use sandbox::{Grants, Host, Limits, Sandbox};
pub use store::{Applied, Journal, Start, Store};
pub use tasks::{TaskId, TaskSource};
