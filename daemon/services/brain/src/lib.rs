//! The capability brain: a map of the tools, agents and skills that are really here, and which suit a task.
//!
//! It reads files and, when asked, talks to servers that the user has approved. What a daemon knows is passed in.
//! It advises only: nothing here grants or checks a permission.
//!
//! ```
//! use harness_brain::{Brain, History, Sources, Tool};
//!
//! let tools = Tool::parse_list(r#"[{"name": "read_file"}, {"name": "delete_file"}]"#)?;
//! let brain = Brain::new(Sources { tools, ..Sources::default() });
//! let task = "get rid of an old file".parse()?;
//! let advice = brain.recommend(&task, Ok(&[]), Ok(&History::default()));
//! assert_eq!(advice.tools[0].entry.name, "delete_file");
//! # Ok::<(), harness_proto::Error>(())
//! ```

pub mod advice;
pub mod guidance;
pub mod login;
pub mod servers;
pub mod views;

mod brain;
mod catalog;
mod classify;
mod ecosystem;
mod facts;
mod files;
mod http;
mod search;
mod steps;
mod tool;

pub use advice::{History, Node, Task};
pub use brain::{Brain, Sources};
pub use catalog::ToolView;
pub use classify::{Authority, Class, Classification, Coverage, Domain, Risk, classify};
pub use ecosystem::{Asset, Ecosystem};
pub use facts::{Fact, Facts, Observation};
pub use files::Problem;
pub use tool::Tool;
