//! `harnessctl`. It reaches a node only through that node's API.

// A build that lacks a service keeps its flags and MCP tools, so that they can answer that it is absent.
#![cfg_attr(
    not(all(feature = "audit", feature = "brain", feature = "evolve", feature = "router")),
    allow(dead_code, unused_imports, unused_variables)
)]

// From the bottom up: each module imports only those before it, and `cli`, `mcp` and `hook` never import each other.
mod text;

mod git;

mod process;

mod client;

mod ops;

mod worker;

mod output;

mod flags;

mod cli;

mod mcp;

mod hook;

use std::process::ExitCode;

use harness_config::Home;
use harness_proto::{Error, Result};

use crate::cli::{Cli, Command};
use crate::flags::ToolSet;

pub fn main() -> ExitCode {
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(error) => return cli::refuse_usage(error),
    };
    let output = cli.globals.output();
    let offset = cli.failure_offset();
    let status = execute(cli).unwrap_or_else(|error| output.fail(&error, offset));
    process::outlet::flush();
    status.into()
}

fn execute(Cli { globals, command }: Cli) -> Result<u8> {
    if let Command::Watchdog(arguments) = command {
        return process::watchdog::run(arguments, Home::locate(globals.home.as_deref())?);
    }
    ops::activity::note_call();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::internal)?;
    // The brain describes both the commands and the MCP tools, so each of those two is handed the other's list.
    let status = match command {
        Command::Hook => runtime.block_on(hook::execute(&globals)).map(|()| 0),
        Command::Mcp { tools } => runtime.block_on(mcp::serve(globals, tools, Cli::leaf_commands)).map(|()| 0),
        command => runtime.block_on(cli::execute(&globals, command, || mcp::listing(ToolSet::Core))),
    };
    runtime.shutdown_background();
    status
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::{Value, json};

    use super::*;
    use crate::ops::agent_name::StartedBy;

    async fn ask(tool: &str, arguments: Value) -> Result<Value> {
        let home = tempfile::tempdir().unwrap();
        let cli = Cli::parse_from(["harnessctl", "status", "--home", home.path().to_str().unwrap()]);
        let session = cli.globals.session(StartedBy::Shell)?;
        let own = vec![
            json!({"name": "work_claim", "description": "Claim an item."}),
            json!({"name": "mail_send", "description": "Send a message to another agent."}),
        ];
        mcp::guidance::answer(&session, own, Cli::leaf_commands(), tool, arguments.as_object().unwrap()).await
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
