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
pub mod servers;
pub mod views;

mod catalog;
mod classify;
mod ecosystem;
mod facts;
mod files;
mod search;
mod tool;

use std::cell::OnceCell;
use std::collections::BTreeSet;

pub use advice::{History, Node, Task};
use catalog::Catalog;
pub use catalog::ToolView;
pub use classify::{Authority, Class, Classification, Coverage, Domain, Risk, classify};
pub use ecosystem::{Asset, Ecosystem};
pub use facts::{Fact, Facts, Observation};
pub use files::Problem;
use search::{Document, Index};
use servers::{ServerView, Standing};
pub use tool::Tool;

/// What a map is made from.
#[derive(Default)]
pub struct Sources {
    pub tools: Vec<Tool>,
    /// Those of `harnessctl`.
    pub commands: Vec<Tool>,
    pub servers: Vec<ServerView>,
    pub ecosystem: Ecosystem,
    pub problems: Vec<Problem>,
}

pub struct Brain {
    tools: Catalog,
    commands: Catalog,
    servers: Vec<ServerView>,
    ecosystem: Ecosystem,
    asset_indexes: OnceCell<[Index; 2]>,
    steps: Vec<advice::Step>,
    problems: Vec<Problem>,
}

impl Brain {
    pub fn new(Sources { tools, commands, servers, mut ecosystem, mut problems }: Sources) -> Self {
        let (tools, commands) = (Catalog::new(tools), Catalog::new(commands));
        problems.append(&mut ecosystem.problems);
        let steps = advice::steps::steps(&tools, &commands);
        Self { tools, commands, servers, ecosystem, asset_indexes: OnceCell::new(), steps, problems }
    }

    /// Of agents and of skills. Where several share a name only the first is found, which is the repository's own.
    fn asset_indexes(&self) -> &[Index; 2] {
        self.asset_indexes.get_or_init(|| {
            [&self.ecosystem.agents, &self.ecosystem.skills].map(|assets| {
                let mut seen = BTreeSet::new();
                let first = assets.iter().map(|asset| seen.insert(&asset.name).then(|| asset.document()));
                Index::new(first.map(Option::<Document>::unwrap_or_default))
            })
        })
    }

    fn unprobed_servers(&self) -> Vec<&str> {
        let unprobed = self.servers.iter().filter(|server| {
            server.facts.registered == Fact::Unknown && !matches!(server.standing, Standing::Own | Standing::Disabled)
        });
        unprobed.map(|server| server.name.as_str()).collect()
    }
}
