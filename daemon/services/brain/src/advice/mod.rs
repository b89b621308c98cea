//! What to do a task with.

mod recall;
mod topology;

use std::str::FromStr;

use harness_proto::{Error, Result, Text};
pub use recall::{History, Recall, Recalled, Record};
use serde::Serialize;
pub use topology::{Candidate, Node, Placement, Shape, Topology};

use crate::Brain;
use crate::catalog::{Catalog, ToolView};
use crate::classify::{Authority, Domain, Risk};
use crate::ecosystem::Asset;
use crate::facts::{Facts, Observation};
use crate::files::Problem;
use crate::search::{Hit, Index, Meaning, OPERATIONS, Query};
pub use crate::steps::{Mutation, Step};

const MAX_TOOLS: usize = 5;
const MAX_OTHERS: usize = 3;
const MAX_DOMAINS: usize = 6;

const GUARDRAILS: [&str; 2] = [
    "A recommendation permits nothing: check a tool's facts and risk before you call it.",
    "Publish last, and only when a person has authorized it separately.",
];

/// What somebody wants done, in their own words.
pub struct Task {
    text: Text,
    query: Query,
    meanings: Vec<Meaning>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recommendation<'a> {
    pub task: &'a str,
    pub tools: Vec<Ranked<ToolView<'a>>>,
    /// No tool that is known here seems able to do the task.
    pub nothing_fits: bool,
    pub commands: Vec<Ranked<ToolView<'a>>>,
    pub agents: Vec<Ranked<&'a Asset>>,
    pub skills: Vec<Ranked<&'a Asset>>,
    pub domains: Vec<RankedDomain<'a>>,
    pub topology: Topology,
    pub federation: Observation<Placement>,
    pub recall: Observation<Recall>,
    pub implementation_loop: &'a [Step],
    pub guardrails: &'static [&'static str],
    /// Enabled servers whose tools are not known, and so could not be ranked.
    pub unprobed_servers: Vec<&'a str>,
    pub problems: &'a [Problem],
}

#[derive(Serialize)]
pub struct Ranked<T> {
    #[serde(flatten)]
    pub entry: T,
    pub score: f64,
}

/// The recommended tools of one domain. Its score is its best tool's, and its risk its worst's.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RankedDomain<'a> {
    pub id: Domain,
    pub name: &'static str,
    pub score: f64,
    pub registered_tools: Vec<&'a str>,
    pub health: Facts,
    pub authority: Authority,
    pub risk: Risk,
    pub verify_before_use: Vec<&'static str>,
}

impl FromStr for Task {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Err(Error::invalid("the task is empty", "Say in a sentence what you want done."));
        }
        Ok(Self { text: text.parse()?, query: Query::new(text), meanings: OPERATIONS.meant_by(text) })
    }
}

impl Brain {
    /// `nodes` and `history` come from a daemon, or are the reason why they couldn't.
    pub fn recommend<'a>(
        &'a self,
        task: &'a Task,
        nodes: Result<&[Node]>,
        history: Result<&History>,
    ) -> Recommendation<'a> {
        let ranked = |catalog: &'a Catalog, hits: Vec<Hit>| {
            hits.into_iter().map(|hit| Ranked::new(catalog.view(hit.document), hit)).collect::<Vec<_>>()
        };
        let tools = ranked(&self.tools, self.tools.index().suggest(&task.query, &task.meanings, MAX_TOOLS));
        let federation = Observation::from(nodes.map(|nodes| Placement::of(nodes, &task.query)));
        let [agents, skills] = self.asset_indexes();
        Recommendation {
            task: task.text.as_str(),
            domains: domains(&tools),
            nothing_fits: tools.is_empty(),
            tools,
            commands: ranked(&self.commands, self.commands.index().words.suggest(&task.query, MAX_OTHERS)),
            agents: best_assets(&self.ecosystem.agents, agents, task),
            skills: best_assets(&self.ecosystem.skills, skills, task),
            topology: Topology::smallest_for(&task.query, federation.observed()),
            federation,
            recall: history.map(|history| history.recall(task)).into(),
            implementation_loop: &self.steps,
            guardrails: &GUARDRAILS,
            unprobed_servers: self.unprobed_servers(),
            problems: &self.problems,
        }
    }
}

impl<T> Ranked<T> {
    fn new(entry: T, hit: Hit) -> Self {
        Self { entry, score: hit.rounded() }
    }
}

fn best_assets<'a>(assets: &'a [Asset], index: &Index, task: &Task) -> Vec<Ranked<&'a Asset>> {
    let hits = index.suggest(&task.query, MAX_OTHERS).into_iter();
    hits.map(|hit| Ranked::new(&assets[hit.document], hit)).collect()
}

fn domains<'a>(tools: &[Ranked<ToolView<'a>>]) -> Vec<RankedDomain<'a>> {
    let mut domains = Vec::<RankedDomain>::new();
    for best in tools {
        let id = best.entry.class.domain;
        if domains.len() == MAX_DOMAINS || domains.iter().any(|domain| domain.id == id) {
            continue;
        }
        let members = tools.iter().map(|tool| &tool.entry).filter(|tool| tool.class.domain == id);
        let health = Facts::shared(members.clone().map(|tool| tool.facts));
        domains.push(RankedDomain {
            id,
            name: id.profile().name,
            score: best.score,
            registered_tools: members.clone().map(|tool| tool.name).collect(),
            health,
            authority: members.clone().map(|tool| tool.class.authority).fold(Authority::Advisory, Ord::max),
            risk: members.map(|tool| tool.class.risk).fold(Risk::ReadOnly, Ord::max),
            verify_before_use: health.in_doubt(),
        });
    }
    domains
}
