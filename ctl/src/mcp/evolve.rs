//! The evolver's tools. They plan and report: no argument of theirs can spend or apply.

use clap::Parser;
use harness_proto::{Error, Result};
use serde_json::Value;

use super::arguments::Arguments;
use super::tools::Kind::{Decimal, Number, OneOf, Text};
use super::tools::{Parameter, Tool, may, tools};
use crate::cli::degraded;
use crate::cli::evolve::{Commands, advise};
use crate::ops::session::Session;

const REPO: Parameter = may("repo", Text, "A folder with .harness/evolve.toml");
const SANDBOX: Parameter = may("sandbox", OneOf(&["real", "agent", "mock"]), "");

pub static TOOLS: &[Tool] = tools! {
    "metaharness_evolve", reads_only: true, plan,
    "Plan and price a search for better agent files, and report the last one's verdict. Only a person can run or apply it.",
    [REPO, may("generations", Number, "To 50"), may("children", Number, "To 20"), may("concurrency", Number, "To 8"),
     may("seed", Number, ""), SANDBOX, may("selection", Text, ""), may("mutator", OneOf(&["deterministic", "llm", "ruvllm"]), ""),
     may("timeoutMs", Number, "")];

    "metaharness_learn", reads_only: true, plan,
    "Price a GEPA run in which a model rewrites the agent's files, and report the last verdict. Calls no model.",
    [REPO, may("host", Text, ""), may("model", Text, ""), may("slice", Text, "A file of tasks"), may("trainFirst", Number, ""),
     may("maxCost", Decimal, "Dollars"), SANDBOX];
};

/// Read as a command line, so that the defaults and the checks are the same.
#[derive(Parser)]
struct Line {
    #[command(subcommand)]
    command: Commands,
}

async fn plan(session: &Session, arguments: &Arguments) -> Result<Value> {
    let flag = |name: &String| {
        let dashed = name.chars().flat_map(|c| c.is_uppercase().then_some('-').into_iter().chain(c.to_lowercase()));
        format!("--{}={}", String::from_iter(dashed), arguments.text(name).unwrap_or_default())
    };
    let start = ["harnessctl", arguments.tool.name.trim_start_matches("metaharness_")].map(String::from);
    let line = Line::try_parse_from(start.into_iter().chain(arguments.values.keys().map(flag))).map_err(|cause| {
        Error::invalid(cause.to_string().lines().next().unwrap_or_default(), "Correct it, and call again.")
    })?;
    advise(session, line.command).await.or_else(degraded::answer)
}
