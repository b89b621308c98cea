//! The capability brain's commands. They keep their flags in a build without the brain, and answer that it is absent.

#[cfg(feature = "brain")]
mod login;
#[cfg(feature = "brain")]
mod modes;
#[cfg(feature = "brain")]
mod report;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use harness_proto::Result;

use crate::cli::{Context, examples};
use crate::ops::degraded::with_feature;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Brain {
    /// Sum up the tools, servers, agents and skills that are here
    #[command(after_help = examples!("harnessctl brain overview"))]
    Overview(Registry),
    /// List each tool with its domain, its risk, and whether it is registered, configured, reachable, healthy and authorized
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
    Login(Login),
    /// End a sign-in: delete its tokens, and revoke them if the provider can
    #[command(after_help = examples!("harnessctl brain logout sentry"))]
    Logout {
        /// A remote server, or an issuer in the node's file
        name: String,
    },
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

/// Sign in by OAuth to a remote MCP server that you have approved, or to an issuer in the node's file
#[derive(Args)]
#[command(after_help = examples!("harnessctl brain login sentry", "harnessctl brain login cognitum --paste"))]
pub struct Login {
    /// A remote server, or an issuer in the node's file
    name: String,
    /// The browser is on another machine: paste the address that it ends at, or the code
    #[arg(long)]
    paste: bool,
    /// Enter a short code on another device, if the provider offers that
    #[arg(long, conflicts_with = "paste")]
    device: bool,
}

/// Ask the MCP servers that you have approved for their tools. One that is a command is started, and stopped
#[derive(Args)]
#[command(after_help = examples!("harnessctl brain probe --approve filesystem", "harnessctl brain probe --timeout 1m"))]
pub struct Probe {
    /// Only these servers [default: all that are approved]
    #[arg(value_name = "NAME")]
    servers: Vec<String>,
    /// Let this server's command run as you, or its URL be called, now and until its entry changes
    #[arg(long, value_name = "NAME")]
    approve: Vec<String>,
    /// Withdraw an approval and forget that server's tools. Nothing is started
    #[arg(long, value_name = "NAME", conflicts_with_all = ["servers", "approve"])]
    revoke: Vec<String>,
}

impl Brain {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        // A sign-in that didn't happen must not exit 0.
        let only_describes = !matches!(self, Self::Login(_) | Self::Logout { .. });
        let outcome = with_feature!("brain", modes::execute(self, cx).await);
        outcome.or_else(|error| if only_describes { cx.output.show_degraded(error) } else { Err(error) })
    }
}
