//! The map itself, which `advice`, `guidance` and `views` query.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use crate::catalog::Catalog;
use crate::ecosystem::Ecosystem;
use crate::facts::Fact;
use crate::files::Problem;
use crate::login::SignIn;
use crate::search::{Document, Index};
use crate::servers::{ServerView, Standing};
use crate::steps::{Step, steps};
use crate::tool::Tool;

/// What a map is made from.
#[derive(Default)]
pub struct Sources {
    pub tools: Vec<Tool>,
    /// The commands of `harnessctl`.
    pub commands: Vec<Tool>,
    pub servers: Vec<ServerView>,
    pub issuers: Vec<SignIn>,
    pub ecosystem: Ecosystem,
    pub problems: Vec<Problem>,
}

pub struct Brain {
    pub(crate) tools: Catalog,
    pub(crate) commands: Catalog,
    pub(crate) servers: Vec<ServerView>,
    pub(crate) issuers: Vec<SignIn>,
    pub(crate) ecosystem: Ecosystem,
    asset_indexes: OnceCell<[Index; 2]>,
    pub(crate) steps: Vec<Step>,
    pub(crate) problems: Vec<Problem>,
}

impl Brain {
    pub fn new(Sources { tools, commands, servers, issuers, mut ecosystem, mut problems }: Sources) -> Self {
        let tools = Catalog::new(tools);
        let commands = Catalog::new(commands);
        problems.append(&mut ecosystem.problems);
        let steps = steps(&tools, &commands);
        Self { tools, commands, servers, issuers, ecosystem, asset_indexes: OnceCell::new(), steps, problems }
    }

    /// The search indexes of agents and of skills. Of several with one name, only the first is found: the repository's own.
    pub(crate) fn asset_indexes(&self) -> &[Index; 2] {
        self.asset_indexes.get_or_init(|| {
            [&self.ecosystem.agents, &self.ecosystem.skills].map(|assets| {
                let mut seen = BTreeSet::new();
                let first = assets.iter().map(|asset| seen.insert(&asset.name).then(|| asset.document()));
                Index::new(first.map(Option::<Document>::unwrap_or_default))
            })
        })
    }

    pub(crate) fn unprobed_servers(&self) -> Vec<&str> {
        let unprobed = self.servers.iter().filter(|server| {
            server.facts.registered == Fact::Unknown && !matches!(server.standing, Standing::Own | Standing::Disabled)
        });
        unprobed.map(|server| server.name.as_str()).collect()
    }
}
