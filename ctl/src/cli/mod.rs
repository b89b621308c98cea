//! The command line. Each group of commands has a module with its flags, its calls to `ops` and its reports.

mod access;
mod audit;
mod backlog;
mod backup;
mod brain;
mod doctor;
mod download;
mod envelope;
mod evolve;
mod fleet;
mod gate;
mod guard;
mod leases;
mod mail;
mod node;
mod overview;
mod parse;
mod peers;
mod receipts;
mod reference;
mod reopen;
mod report;
mod route;
mod ruflo;
mod run;
mod setup;
mod source;
mod spaces;
mod ui;
mod watch;
mod work;
mod worker;

use std::io;
use std::ops::Deref;
use std::path::Path;

use clap::{Parser, Subcommand};
use futures_util::future::LocalBoxFuture;
use harness_proto::{Error, Result};
use serde_json::Value;

pub use self::parse::refuse_usage;
use crate::flags::{Globals, ToolSet};
use crate::ops::agent_name::StartedBy;
use crate::ops::session::Session;
use crate::output::Output;
use crate::process::capture::Echo;

/// Appends examples to a command's help.
macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  ", $line),+) };
}
pub(crate) use examples;

/// Runs coding agents on your backlog, across machines, and lands only green work
#[derive(Parser)]
#[command(name = "harnessctl", version, max_term_width = 110, after_help = examples!(
    "harnessctl up                                        start this machine's node",
    "harnessctl setup --check 'cargo test' --land main    say what work must pass, and where it lands",
    "harnessctl work add 'Fix the login'                  put work on the board",
    "harnessctl worker --host claude --until 07:00        work through the night",
    "harnessctl report                                    see what landed, and what needs you"
))]
pub struct Cli {
    #[command(flatten)]
    pub globals: Globals,
    #[command(subcommand)]
    pub command: Command,
}

// `defer` builds only the flags of the command that is run. Building them all would take longer than a claim.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(flatten)]
    Node(node::Commands),
    Ui(ui::Ui),
    Setup(setup::Setup),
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
    #[command(flatten)]
    Leases(leases::Commands),
    Run(run::Run),
    Worker(worker::Worker),
    Report(report::ShowReport),
    #[command(flatten)]
    Fleet(fleet::Commands),
    Watch(watch::Watch),
    #[command(flatten)]
    Mail(mail::Commands),
    Source(source::Source),
    Gate(gate::Gate),
    /// Allow an agent to publish a release or promote a router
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
    /// Pick the cheapest model that does the job, and learn from what came of it
    #[command(subcommand, after_help = examples!("harnessctl route pick 'Fix the typo in the README'", "harnessctl route train rows.jsonl"))]
    Route(route::Route),
    #[command(flatten)]
    Audit(audit::Commands),
    #[command(flatten)]
    Evolve(evolve::Commands),
    /// Tokens for callers over TCP, or in a sandbox
    #[command(subcommand, after_help = examples!("harnessctl token create --agent ci --can read --can claim"))]
    Token(access::Token),
    /// This node's own rules on who may do what
    #[command(subcommand, after_help = examples!("harnessctl policy check", "harnessctl policy explain steal --as bot@partner"))]
    Policy(access::Policy),
    /// This node's key
    #[command(subcommand, after_help = examples!("harnessctl key rotate"))]
    Key(access::Key),
    /// Serve MCP on standard input and output. Leases that are taken through it renew while it runs
    #[command(after_help = examples!("harnessctl mcp", "harnessctl mcp --tools all"))]
    Mcp {
        #[arg(long, default_value = "core")]
        tools: ToolSet,
    },
    /// Answer an agent host's hook event on standard input. `setup` installs it
    #[command(after_help = examples!("harnessctl hook < event.json"))]
    Hook,
    /// What the git hooks call. `setup` installs them
    #[command(subcommand, after_help = examples!("harnessctl guard commit"))]
    Guard(guard::Guard),
    Backup(backup::Backup),
    Restore(backup::Restore),
    #[command(flatten)]
    Reference(reference::Commands),
    #[command(name = crate::process::watchdog::COMMAND, hide = true)]
    Watchdog(crate::process::watchdog::Arguments),
}

/// A session, and how to print what comes of it.
pub struct Context {
    session: Session,
    output: Output,
    /// The entries of the MCP server's `tools/list` result, which the brain describes.
    mcp_tools: fn() -> Vec<Value>,
}

impl Context {
    /// Where the output of a command under `run` or `worker` goes.
    fn echo(&self) -> Echo {
        if self.output.json { Echo::ToStderr } else { Echo::Through }
    }
}

impl Deref for Context {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

fn unwritable(file: &Path, cause: io::Error) -> Error {
    Error::invalid(format!("can't write {}: {cause}", file.display()), "Choose another place.")
}

/// Runs a command, and returns the exit status.
pub async fn execute(globals: &Globals, command: Command, mcp_tools: fn() -> Vec<Value>) -> Result<u8> {
    if let Command::Reference(command) = command {
        // These work even in a repository whose project file is broken.
        return command.execute(globals.output()).map(|()| 0);
    }
    let cx = &Context { session: globals.session(StartedBy::Shell)?, output: globals.output(), mcp_tools };
    // Each command's future is boxed, so that this function doesn't become one state machine for them all.
    let done: LocalBoxFuture<Result<()>> = match command {
        Command::Run(run) => return Box::pin(run.execute(cx)).await,
        Command::Doctor => return Box::pin(doctor::execute(cx)).await,
        Command::Route(route) => return Box::pin(route.execute(cx)).await,
        Command::Audit(audit) => return Box::pin(audit.execute(cx)).await,
        Command::Evolve(evolve) => return Box::pin(evolve.execute(cx)).await,
        Command::Setup(setup) => return setup.execute(cx).map(|()| 0),
        Command::Guard(guard) => Box::pin(guard.execute(cx)),
        Command::Node(node) => Box::pin(node.execute(cx)),
        Command::Ui(ui) => Box::pin(ui.execute(cx)),
        Command::Invite(invite) => Box::pin(invite.execute(cx)),
        Command::Join(join) => Box::pin(join.execute(cx)),
        Command::Peer(peer) => Box::pin(peer.execute(cx)),
        Command::Space(space) => Box::pin(space.execute(cx)),
        Command::Work(work) => Box::pin(work.execute(cx)),
        Command::Leases(leases) => Box::pin(leases.execute(cx)),
        Command::Worker(worker) => Box::pin(worker.execute(cx)),
        Command::Report(report) => Box::pin(report.execute(cx)),
        Command::Fleet(fleet) => Box::pin(fleet.execute(cx)),
        Command::Watch(watch) => Box::pin(watch.execute(cx)),
        Command::Mail(mail) => Box::pin(mail.execute(cx)),
        Command::Source(source) => Box::pin(source.execute(cx)),
        Command::Gate(gate) => Box::pin(gate.execute(cx)),
        Command::Grant(grant) => Box::pin(grant.execute(cx)),
        Command::Receipts(receipts) => Box::pin(receipts.execute(cx)),
        Command::Ruflo(ruflo) => Box::pin(ruflo.execute(cx)),
        Command::Envelope(envelope) => return envelope.execute(cx.output).map(|()| 0),
        Command::Brain(brain) => Box::pin(brain.execute(cx)),
        Command::Token(token) => Box::pin(token.execute(cx)),
        Command::Policy(policy) => Box::pin(policy.execute(cx)),
        Command::Key(key) => Box::pin(key.execute(cx)),
        Command::Backup(backup) => Box::pin(backup.execute(cx)),
        Command::Restore(restore) => Box::pin(restore.execute(cx)),
        Command::Watchdog(_) | Command::Hook | Command::Mcp { .. } | Command::Reference(_) => {
            return Err(Error::internal("this command takes no session"));
        }
    };
    done.await.map(|()| 0)
}
