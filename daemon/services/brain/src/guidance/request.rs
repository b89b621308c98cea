//! The arguments of `guidance_brain`, and of the five older tools that are views of it.

use harness_proto::{Code, Error, Result, exact_words};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Task;
use crate::classify::Domain::{self, *};
use crate::search::words::clip;

const MAX_ECHO_BYTES: usize = 400;

pub enum Request {
    Overview,
    Capabilities { domain: Option<Domain>, detailed: bool },
    Coverage,
    Ecosystem(AssetKind),
    Recommend(Task),
    Loop,
    QuickReference(&'static [Domain]),
}

exact_words! {
    AssetKind, "shelf" { Agents = "agents", Skills = "skills", Plugins = "plugins", Packages = "packages", All = "all" }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    Overview,
    Capabilities,
    Coverage,
    Ecosystem,
    Recommend,
    ImplementationLoop,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Format {
    Summary,
    Detailed,
}

/// Each kind of `guidance_workflow`, as the task that it is recommended for.
const WORKFLOWS: [(&str, &str); 14] = [
    ("bugfix", "debug a failure, fix it and run the tests"),
    ("feature", "plan, implement and test a new feature"),
    ("refactor", "refactor code and review the diff"),
    ("testing", "write and run tests, and find gaps in coverage"),
    ("security", "audit security and scan for vulnerabilities"),
    ("performance", "benchmark, profile and optimize performance"),
    ("memory", "store and search knowledge in memory"),
    ("github-pr", "open and review a pull request"),
    ("release", "verify the checks and publish a release"),
    ("swarm", "coordinate several agents in parallel"),
    ("learning", "learn patterns from earlier outcomes"),
    ("wasm", "run an agent in a WASM sandbox"),
    ("automation", "automate a recurring workflow with hooks"),
    ("setup", "set up and configure the project"),
];

const QUICK_REFERENCES: [(&str, &[Domain]); 6] = [
    ("getting-started", &[Guidance, Federation, Configuration]),
    ("daily-dev", &[Tasks, Claims, Testing, Files]),
    ("swarm-ops", &[Swarm, Agents, Federation, Collaboration]),
    ("memory-ops", &[Memory, Branching, Evidence]),
    ("github-ops", &[Delivery, Evidence]),
    ("diagnostics", &[System, Performance, Evidence]),
];

impl Request {
    pub fn parse(tool: &str, arguments: &Map<String, Value>) -> Result<Self> {
        // Errors quote what they were given, and must stay as small as any other reply.
        Self::read(tool, Arguments(arguments))
            .map_err(|error| error.code.error(clip(&error.message, MAX_ECHO_BYTES), &error.hint))
    }

    fn read(tool: &str, arguments: Arguments) -> Result<Self> {
        Ok(match tool {
            "guidance_brain" => match arguments.optional("mode")? {
                // A task or a domain with no mode can only be meant for the mode that takes it.
                None if arguments.has("task") => Self::Recommend(arguments.task()?),
                None if !arguments.has("domain") => Self::Overview,
                None | Some(Mode::Capabilities) => {
                    let domain = arguments.optional::<String>("domain")?.map(|id| id.parse()).transpose()?;
                    Self::Capabilities { domain, detailed: domain.is_some() }
                }
                Some(Mode::Overview) => Self::Overview,
                Some(Mode::Coverage) => Self::Coverage,
                Some(Mode::Ecosystem) => Self::Ecosystem(AssetKind::All),
                Some(Mode::Recommend) => Self::Recommend(arguments.task()?),
                Some(Mode::ImplementationLoop) => Self::Loop,
            },
            "guidance_capabilities" => Self::Capabilities {
                domain: arguments.optional::<String>("area")?.as_deref().map(area).transpose()?,
                detailed: arguments.optional("format")? == Some(Format::Detailed),
            },
            "guidance_recommend" => Self::Recommend(arguments.task()?),
            "guidance_discover" => Self::Ecosystem(arguments.optional("type")?.unwrap_or(AssetKind::All)),
            "guidance_workflow" => Self::Recommend(arguments.choice("type", &WORKFLOWS)?.parse()?),
            "guidance_quickref" => Self::QuickReference(arguments.choice("domain", &QUICK_REFERENCES)?),
            _ => return Err(Code::NotFound.error(format!("there is no tool {tool}"), "Call guidance_brain.")),
        })
    }
}

/// The older tool has its own names for areas, such as `swarm-orchestration`.
fn area(name: &str) -> Result<Domain> {
    name.parse()
        .or_else(|error| Some(Domain::suggested_by(name, "", "")).filter(|near| *near != Unclassified).ok_or(error))
}

#[derive(Clone, Copy)]
struct Arguments<'a>(&'a Map<String, Value>);

impl Arguments<'_> {
    /// Models often send null or an empty string for an argument that they mean to leave out.
    fn has(self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_null() && value != "")
    }

    fn optional<T: DeserializeOwned>(self, name: &str) -> Result<Option<T>> {
        let read = self.has(name).then(|| T::deserialize(&self.0[name])).transpose();
        read.map_err(|cause| Error::invalid(format!("{name}: {cause}"), format!("Correct `{name}` and call again.")))
    }

    fn task(self) -> Result<Task> {
        let missing = || Error::invalid("there is no task", "Give `task`: a sentence on what you want done.");
        self.optional::<String>("task")?.ok_or_else(missing)?.parse()
    }

    fn choice<T: Copy>(self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.optional::<String>(name)?;
        choices.iter().find(|(word, _)| Some(*word) == given.as_deref()).map(|(_, choice)| *choice).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            Error::invalid(format!("`{name}` is missing or unknown"), format!("Use one of {}.", words.join(", ")))
        })
    }
}
