//! The shape of the command line. Each command's own flags are beside its code.

use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};
use harness_config::NodeFlags;
use harness_config::hosts::AgentHost;
use harness_proto::{Address, Name, RequestId, Span};

use crate::cli::{
    audit, backup, brain, describe, envelope, evolve, gate, guard, leases, mail, peers, receipts, route, ruflo, run,
    source, spaces, trust, ui, watch, work, worker,
};

/// Appends examples to a command's help.
macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  ", $line),+) };
}
pub(crate) use examples;

/// Coordinates coding agents across machines: no two hold the same work or files, and every run leaves a receipt.
#[derive(Parser)]
#[command(name = "harnessctl", version, max_term_width = 110, after_help = examples!(
    "harnessctl up                          start this machine's node",
    "harnessctl invite                      print a ticket for another machine",
    "harnessctl work add 'Fix the login'    put work on the board",
    "harnessctl run --next -- ./agent.sh    claim the next item, run a command for it, leave a receipt"
))]
pub struct Cli {
    #[command(flatten)]
    pub globals: Globals,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Everywhere")]
pub struct Globals {
    /// The node's directory [default: the platform's state directory]
    #[arg(long, global = true, env = "HARNESS_HOME", hide_env_values = true, value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// Who is acting [default: named after the git worktree, or else the user]
    #[arg(long, global = true, env = "HARNESS_AGENT", hide_env_values = true, value_name = "NAME")]
    pub agent: Option<Name>,
    /// The space, by name or id [default: the repository's, or else the node's current one]
    #[arg(long, global = true, env = "HARNESS_SPACE", hide_env_values = true, value_name = "NAME")]
    pub space: Option<Name>,
    /// Reach a node at this HOST:PORT, with the token in HARNESS_TOKEN [default: the home's socket]
    #[arg(long, global = true, env = "HARNESS_API", hide_env_values = true, value_name = "ADDR")]
    pub api: Option<Address>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Give the same id again to retry a write safely
    #[arg(long, global = true, value_name = "ID")]
    pub request_id: Option<RequestId>,
    /// How long to wait for a decision
    #[arg(long, global = true, default_value = "10s", value_name = "DUR")]
    pub timeout: Span,
}

// Building every command's flags would take longer than a claim.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Start this machine's node in the background, and wait until it is ready
    #[command(after_help = examples!("harnessctl up", "harnessctl up --name laptop --roaming"))]
    Up(NodeFlags),
    /// Stop the node
    #[command(after_help = examples!("harnessctl down"))]
    Down,
    /// Show the node and the health of its space
    #[command(after_help = examples!("harnessctl status", "harnessctl status --json | jq .space.quorum"))]
    Status,
    Ui(ui::Ui),
    Setup(crate::cli::setup::Setup),
    /// Check the daemon, its peers, clocks, disk and this repository's set-up, and prove that its guards block
    #[command(after_help = examples!("harnessctl doctor"))]
    Doctor,
    Invite(spaces::Invite),
    Join(spaces::Join),
    /// The nodes of the space
    #[command(subcommand, after_help = examples!("harnessctl peer list", "harnessctl peer suspend laptop"))]
    Peer(peers::Peer),
    /// The spaces that this node is in
    #[command(subcommand, after_help = examples!("harnessctl space create partner", "harnessctl space use partner"))]
    Space(spaces::Space),
    /// The items on the board
    #[command(subcommand, after_help = examples!("harnessctl work add 'Fix the login' --path src/auth", "harnessctl work list --state ready"))]
    Work(work::Work),
    Claim(leases::Claim),
    Lock(leases::Lock),
    Extend(leases::Extend),
    Leases(leases::List),
    Check(leases::Check),
    Renew(leases::Renew),
    /// Give a lease back. Its item is ready again, with no failure counted
    #[command(after_help = examples!("harnessctl release 7 --note 'needs the API key first'"))]
    Release(leases::Finish),
    /// Complete the item of a lease that you hold
    #[command(after_help = examples!("harnessctl done 7", "harnessctl done --item w-1"))]
    Done(leases::Finish),
    /// Give up an attempt. The item is ready again, or parked after too many failures
    #[command(after_help = examples!("harnessctl fail 7 --note 'the tests time out'"))]
    Fail(leases::Finish),
    Handoff(leases::Handoff),
    Accept(leases::Accept),
    Steal(leases::Steal),
    Run(run::Run),
    Worker(worker::Worker),
    Watch(watch::Watch),
    Send(mail::Send),
    Inbox(mail::Inbox),
    Ack(mail::Ack),
    Outbox(mail::Outbox),
    /// Show who is working, idle or gone
    #[command(after_help = examples!("harnessctl agents"))]
    Agents,
    Source(source::Source),
    Gate(gate::Gate),
    /// Leave to publish or to promote, which no role, lease or passing run implies
    #[command(subcommand, after_help = examples!("harnessctl grant add publish --to releaser@alpha"))]
    Grant(gate::Grant),
    /// Signed records of what was run, and of who held what
    #[command(subcommand, after_help = examples!("harnessctl receipts list --item w-1", "harnessctl receipts verify"))]
    Receipts(receipts::Receipts),
    /// The bridge to Ruflo nodes, and Ruflo's product actions
    #[command(subcommand, after_help = examples!("harnessctl ruflo manifest", "harnessctl ruflo list"))]
    Ruflo(ruflo::Ruflo),
    /// Check one of Ruflo's signed documents, with no daemon
    #[command(subcommand, after_help = examples!("harnessctl envelope verify frame.json --format ruflo --manifest sender.json --audience node-b"))]
    Envelope(envelope::Envelope),
    /// What tools, agents and skills are really here, and which of them suit a task
    #[command(subcommand, after_help = examples!("harnessctl brain recommend 'review this pull request'", "harnessctl brain probe"))]
    Brain(brain::Brain),
    #[command(flatten)]
    Route(route::Commands),
    #[command(flatten)]
    Audit(audit::Commands),
    #[command(flatten)]
    Evolve(evolve::Commands),
    /// Tokens for callers over TCP, or in a sandbox
    #[command(subcommand, after_help = examples!("harnessctl token create --agent ci --can read --can claim"))]
    Token(trust::Token),
    /// This node's own rules on who may do what
    #[command(subcommand, after_help = examples!("harnessctl policy check", "harnessctl policy explain steal --as bot@partner"))]
    Policy(trust::Policy),
    /// This node's key
    #[command(subcommand, after_help = examples!("harnessctl key rotate"))]
    Key(trust::Key),
    Mcp(crate::mcp::Mcp),
    #[command(about = format!("Answer a {} hook event on standard input. `setup` installs it", AgentHost::titles_with_hooks()))]
    #[command(after_help = examples!("harnessctl hook < event.json"))]
    Hook,
    /// What the git hooks call. `setup` installs them
    #[command(subcommand, after_help = examples!("harnessctl guard commit"))]
    Guard(guard::Guard),
    Backup(backup::Backup),
    Restore(backup::Restore),
    #[command(flatten)]
    Describe(describe::Commands),
    #[command(name = crate::process::watchdog::COMMAND, hide = true)]
    Watchdog,
}

/// A hook runs at each of an agent's tool calls, and even naming the other commands takes a fifth of its time.
#[derive(Parser)]
struct HookOnly {
    #[command(flatten)]
    globals: Globals,
    #[arg(value_parser = ["hook"])]
    _command: String,
}

impl Cli {
    /// Help and usage errors describe other commands, so they come from a second parse with all of them built.
    pub fn read() -> Result<Self, clap::Error> {
        if std::env::args_os().any(|word| word == "hook")
            && let Ok(HookOnly { globals, .. }) = HookOnly::try_parse()
        {
            return Ok(Self { globals, command: Command::Hook });
        }
        Self::try_parse().map_err(|error| {
            let mut program = Self::command();
            program.build();
            program.try_get_matches().err().unwrap_or(error)
        })
    }

    /// With every command built, and no `help` among them.
    pub fn in_full() -> clap::Command {
        let mut program = Self::command().disable_help_subcommand(true);
        program.build();
        program
    }
}
