//! The capability brain's tools. The arguments of all six are read into one type, the brain's `guidance::Request`.

use harness_proto::Result;
use serde_json::{Map, Value};

use super::arguments::Kind::{self, OneOf, Text};
use super::arguments::Parameter;
use super::listing;
use super::tool::{Effect, Tool};
use crate::ops::degraded;
use crate::ops::degraded::with_feature;
use crate::ops::session::Session;

const MODES: Kind = OneOf(&["overview", "capabilities", "coverage", "ecosystem", "recommend", "implementation-loop"]);

pub static TOOLS: &[Tool] = &[tool(
    "guidance_brain",
    "Map the tools, agents and skills that are really here, and recommend those that suit a task.",
    &[
        optional("mode", MODES, ""),
        optional("task", Text, "For recommend"),
        optional("domain", Text, "For capabilities"),
    ],
)];

pub static OLDER_TOOLS: &[Tool] = &[
    tool(
        "guidance_capabilities",
        "List the tools of each area.",
        &[optional("area", Text, ""), optional("format", OneOf(&["summary", "detailed"]), "")],
    ),
    tool("guidance_recommend", "Recommend tools, agents and skills for a task.", &[required("task", "")]),
    tool(
        "guidance_discover",
        "List the agents, skills and plugins that are installed.",
        &[optional("type", OneOf(&["agents", "skills", "plugins", "packages", "all"]), "")],
    ),
    tool(
        "guidance_workflow",
        "Give the steps for a kind of work.",
        &[required("type", "bugfix, feature, refactor, testing, release, ...")],
    ),
    tool(
        "guidance_quickref",
        "Give a short card of commands and tools.",
        &[required("domain", "getting-started, daily-dev, diagnostics, ...")],
    ),
];

/// `mcp` and `commands` are what harnessctl itself offers.
pub async fn answer(
    session: &Session,
    mcp: Vec<Value>,
    commands: Vec<(String, String)>,
    tool: &str,
    arguments: &Map<String, Value>,
) -> Result<Value> {
    with_feature!("brain", {
        use crate::ops::brain::{OwnTools, guidance};
        guidance(session, &OwnTools { mcp, commands }, &harness_brain::guidance::Request::parse(tool, arguments)?).await
    })
    .or_else(degraded::answer)
}

const fn tool(name: &'static str, about: &'static str, parameters: &'static [Parameter]) -> Tool {
    Tool {
        name,
        about,
        effect: Effect::Reads,
        parameters,
        run: |call| {
            Box::pin(answer(
                &call.session,
                listing(call.tool_set),
                (call.commands)(),
                call.tool.name,
                &call.arguments.0,
            ))
        },
    }
}

const fn optional(field: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { field, kind, required: false, about }
}

const fn required(field: &'static str, about: &'static str) -> Parameter {
    Parameter { field, kind: Text, required: true, about }
}
