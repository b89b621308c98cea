//! The modes that describe the map, under the keys that Ruflo's `guidance_brain` uses.

use harness_proto::Timestamp;
use serde::Serialize;

use crate::Brain;
use crate::catalog::ToolView;
use crate::classify::{Authority, Coverage, Domain, Risk};
use crate::ecosystem::Ecosystem;
use crate::facts::{Facts, TRUTH_MODEL, TruthModel};
use crate::files::Problem;
use crate::login::SignIn;
use crate::servers::ServerView;
use crate::steps::{INVARIANTS, Step};

/// Clients of Ruflo's tool look for this, and every key of that schema is here.
const SCHEMA_VERSION: &str = "ruflo.capability-brain/v1";
const AVAILABILITY_NOTE: &str = "These are files on disk. Finding one is no sign that a host has loaded it.";

/// One mode's answer, and whatever could not be read on the way to it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct View<'a, T> {
    schema_version: &'static str,
    #[serde(flatten)]
    pub body: T,
    pub problems: &'a [Problem],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview<'a> {
    generated_at: Timestamp,
    truth_model: TruthModel,
    pub coverage: &'a Coverage,
    domain_count: usize,
    pub cli_command_count: usize,
    cli_commands: Vec<&'a str>,
    pub registered_domains: Vec<RegisteredDomain>,
    implementation_loop: Vec<&'static str>,
    pub agent_count: usize,
    pub skill_count: usize,
    pub plugin_count: usize,
    pub servers: &'a [ServerView],
    pub issuers: &'a [SignIn],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RegisteredDomain {
    pub id: Domain,
    pub name: &'static str,
    pub tool_count: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities<'a> {
    truth_model: TruthModel,
    pub capabilities: Vec<Capability<'a>>,
}

/// A domain. Its authority and risk are what is assumed of a tool in it when nothing says more.
#[derive(Serialize)]
pub struct Capability<'a> {
    pub id: Domain,
    pub name: &'static str,
    pub authority: Authority,
    pub risk: Risk,
    pub health: Facts,
    pub tools: Vec<ToolView<'a>>,
    pub commands: Vec<&'a str>,
}

#[derive(Serialize)]
pub struct Assignments<'a> {
    pub coverage: &'a Coverage,
    pub assignments: Vec<Assignment<'a>>,
}

#[derive(Serialize)]
pub struct Assignment<'a> {
    pub domain: Domain,
    pub tools: Vec<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Surroundings<'a> {
    #[serde(flatten)]
    pub found: &'a Ecosystem,
    pub servers: &'a [ServerView],
    cli_commands: Vec<&'a str>,
    pub availability_note: &'static str,
}

#[derive(Serialize)]
pub struct Loop<'a> {
    pub steps: &'a [Step],
    pub invariants: &'static [&'static str],
}

impl Brain {
    pub fn overview(&self, now: Timestamp) -> View<'_, Overview<'_>> {
        let registered = |Assignment { domain, tools }| RegisteredDomain {
            id: domain,
            name: domain.profile().name,
            tool_count: tools.len(),
        };
        self.view(Overview {
            generated_at: now,
            truth_model: TRUTH_MODEL,
            coverage: &self.tools.coverage,
            domain_count: Domain::ALL.len(),
            cli_command_count: self.commands.tools.len(),
            cli_commands: self.command_names(),
            registered_domains: self.assignments().map(registered).collect(),
            implementation_loop: self.steps.iter().map(|step| step.id).collect(),
            agent_count: self.ecosystem.agents.len(),
            skill_count: self.ecosystem.skills.len(),
            plugin_count: self.ecosystem.plugins.len(),
            servers: &self.servers,
            issuers: &self.issuers,
        })
    }

    /// Every domain, or only one. Those with no tools here say that they are not registered.
    pub fn capabilities(&self, only: Option<Domain>) -> View<'_, Capabilities<'_>> {
        let capability = |id: Domain| Capability {
            id,
            name: id.profile().name,
            authority: id.profile().authority,
            risk: id.profile().risk,
            health: Facts::shared(self.tools.in_domain(id).map(|(tool, _)| tool.facts)),
            tools: self.tools.in_domain(id).map(ToolView::of).collect(),
            commands: self.commands.names_in(id),
        };
        let wanted = Domain::ALL.iter().copied().filter(|domain| only.is_none_or(|only| only == *domain));
        self.view(Capabilities { truth_model: TRUTH_MODEL, capabilities: wanted.map(capability).collect() })
    }

    pub fn coverage(&self) -> View<'_, Assignments<'_>> {
        self.view(Assignments { coverage: &self.tools.coverage, assignments: self.assignments().collect() })
    }

    pub fn ecosystem(&self) -> View<'_, Surroundings<'_>> {
        self.view(Surroundings {
            found: &self.ecosystem,
            servers: &self.servers,
            cli_commands: self.command_names(),
            availability_note: AVAILABILITY_NOTE,
        })
    }

    pub fn implementation_loop(&self) -> View<'_, Loop<'_>> {
        self.view(Loop { steps: &self.steps, invariants: &INVARIANTS })
    }

    fn view<T>(&self, body: T) -> View<'_, T> {
        View { schema_version: SCHEMA_VERSION, body, problems: &self.problems }
    }

    fn assignments(&self) -> impl Iterator<Item = Assignment<'_>> {
        let all = Domain::ALL.iter().map(|domain| Assignment { domain: *domain, tools: self.tools.names_in(*domain) });
        all.filter(|assignment| !assignment.tools.is_empty())
    }

    fn command_names(&self) -> Vec<&str> {
        self.commands.tools.iter().map(|command| command.name.as_str()).collect()
    }
}
