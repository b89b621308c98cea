//! The capability brain's commands. They keep their flags in a build without the brain, and answer that it is absent.

#[cfg(feature = "brain")]
mod gather;
#[cfg(feature = "brain")]
mod modes;
#[cfg(feature = "brain")]
mod reports;

use std::path::PathBuf;

#[cfg(not(feature = "brain"))]
use absent as modes;
use clap::{Args, Subcommand};
use harness_proto::Result;
use serde_json::{Map, Value};

use crate::cli::examples;
use crate::ops::session::Session;

#[derive(Subcommand)]
pub enum Brain {
    /// Sum up the tools, servers, agents and skills that are here
    #[command(after_help = examples!("harnessctl brain overview"))]
    Overview(Registry),
    /// List each tool with its domain, its risk and the five facts
    #[command(after_help = examples!("harnessctl brain capabilities --domain work-claims"))]
    Capabilities {
        /// Only this domain
        #[arg(long, value_name = "ID")]
        domain: Option<String>,
        #[command(flatten)]
        registry: Registry,
    },
    /// Count the tools that have a domain, and name those that have none
    #[command(after_help = examples!("harnessctl brain coverage --json | jq .coverage.coveragePercent"))]
    Coverage(Registry),
    /// List the MCP servers, agents, skills and plugins of this repository and its packages
    #[command(after_help = examples!("harnessctl brain ecosystem"))]
    Ecosystem,
    /// Show the twelve steps from a task to a release, with the tools that are here for each
    #[command(after_help = examples!("harnessctl brain implementation-loop"))]
    ImplementationLoop(Registry),
    Probe(Probe),
    /// Rank the tools, agents and skills that suit a task, and recall earlier work on its subject
    #[command(after_help = examples!(
        "harnessctl brain recommend 'review this pull request'",
        "harnessctl brain recommend 'find slow queries' --tools tools.json"
    ))]
    Recommend {
        /// What you want done, in a sentence
        #[arg(required = true)]
        task: Vec<String>,
        #[command(flatten)]
        registry: Registry,
    },
}

#[derive(Args, Default)]
pub struct Registry {
    /// Use the tools of this saved tools/list result, in place of the live ones; - is standard input
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
}

/// Start the MCP servers that you have approved, ask each for its tools, and stop them
#[derive(Args)]
#[command(after_help = examples!("harnessctl brain probe --approve filesystem", "harnessctl brain probe --timeout 1m"))]
pub struct Probe {
    /// Only these servers [default: all that are approved]
    #[arg(value_name = "NAME")]
    servers: Vec<String>,
    /// Let this server's command run as you, now and until its entry changes
    #[arg(long, value_name = "NAME")]
    approve: Vec<String>,
    /// Withdraw an approval and forget that server's tools. Nothing is started
    #[arg(long, value_name = "NAME", conflicts_with_all = ["servers", "approve"])]
    revoke: Vec<String>,
}

impl Brain {
    pub async fn execute(self, session: &Session) -> Result<()> {
        modes::execute(self, session).await
    }
}

/// Answers a call of `guidance_brain` or of one of the five older `guidance_*` tools, in under 8 KB.
///
/// `own_tools` are the entries of the MCP server's own `tools/list` result.
pub async fn guidance(
    session: &Session,
    own_tools: &[Value],
    tool: &str,
    arguments: &Map<String, Value>,
) -> Result<Value> {
    modes::guidance(session, own_tools, tool, arguments).await
}

#[cfg(not(feature = "brain"))]
mod absent {
    use super::{Brain, Map, Result, Session, Value};
    use crate::cli::degraded;

    pub async fn execute(_: Brain, session: &Session) -> Result<()> {
        degraded::show(session.output, degraded::without("brain"))
    }

    pub async fn guidance(_: &Session, _: &[Value], _: &str, _: &Map<String, Value>) -> Result<Value> {
        degraded::answer(degraded::without("brain"))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;

    use super::*;
    use crate::cli::Cli;
    use crate::ops::agent_name::StartedBy;

    async fn ask(tool: &str, arguments: Value) -> Result<Value> {
        let home = tempfile::tempdir().unwrap();
        let cli = Cli::parse_from(["harnessctl", "status", "--home", home.path().to_str().unwrap()]);
        let session = Session::new(&cli.globals, StartedBy::Shell)?;
        let own = [
            json!({"name": "work_claim", "description": "Claim an item."}),
            json!({"name": "mail_send", "description": "Send a message to another agent."}),
        ];
        guidance(&session, &own, tool, arguments.as_object().unwrap()).await
    }

    #[cfg(not(feature = "brain"))]
    #[tokio::test]
    async fn without_the_feature_guidance_says_so() {
        assert_eq!(ask("guidance_brain", json!({})).await.unwrap()["degraded"], true);
    }

    #[cfg(feature = "brain")]
    #[tokio::test]
    async fn every_guidance_tool_answers_from_the_servers_own_tools() {
        let task = "tell another agent";
        for (tool, arguments, pointer, expected) in [
            ("guidance_brain", json!({"mode": null}), "/implementationLoop/11", "publish"),
            ("guidance_brain", json!({"domain": "work-claims"}), "/capabilities/0/tools/0/name", "work_claim"),
            ("guidance_brain", json!({"mode": "coverage"}), "/assignments/0/tools/0", "work_claim"),
            ("guidance_brain", json!({"mode": "ecosystem"}), "/cliCommands/0", "up"),
            ("guidance_brain", json!({"mode": "recommend", "task": task}), "/tools/0/name", "mail_send"),
            ("guidance_brain", json!({"mode": "implementation-loop"}), "/steps/3/preferredTools/0", "work_claim"),
            ("guidance_capabilities", json!({"area": "claims-and-locks"}), "/capabilities/0/tools/0", "work_claim"),
            ("guidance_recommend", json!({"task": task}), "/recall/state", "unknown"),
            ("guidance_discover", json!({"type": "skills"}), "/schemaVersion", "ruflo.capability-brain/v1"),
            ("guidance_workflow", json!({"type": "swarm"}), "/topology/shape", "parallel"),
            ("guidance_quickref", json!({"domain": "daily-dev"}), "/tools/0/name", "work_claim"),
        ] {
            let reply = ask(tool, arguments).await.unwrap();
            assert_eq!(reply.pointer(pointer), Some(&json!(expected)), "{tool}: {reply}");
            assert!(reply.to_string().len() < 8000 && reply["more"].is_string(), "{tool}: {reply}");
        }
    }

    #[cfg(feature = "brain")]
    #[tokio::test]
    async fn bad_arguments_to_guidance_are_told_what_would_do() {
        for (tool, arguments, mentioned) in [
            ("guidance_brain", json!({"mode": "recommend"}), "task"),
            ("guidance_brain", json!({"mode": "everything"}), "implementation-loop"),
            ("guidance_brain", json!({"domain": "x".repeat(20_000)}), "work-claims"),
            ("guidance_recommend", json!({"task": 7}), "string"),
            ("guidance_workflow", json!({}), "bugfix"),
            ("guidance_oracle", json!({}), "guidance_brain"),
        ] {
            let error = json!(ask(tool, arguments).await.unwrap_err()).to_string();
            assert!(error.contains(mentioned) && error.len() < 8000, "{error}");
        }
    }
}
