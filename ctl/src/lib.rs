//! `harnessctl`. It reaches a node only through that node's API.

mod git;

mod process;

mod client;

mod ops;

mod worker;

mod output;

mod cli;

mod mcp;

mod hook;

use std::process::ExitCode;

use clap::CommandFactory;
use clap::error::ErrorKind;
use harness_proto::secrets::Masker;
use harness_proto::{Error, Result};

use crate::cli::{Cli, Command};
use crate::ops::agent_name::StartedBy;
use crate::ops::session::Session;
use crate::output::Output;

/// `run` exits with its command's status, so its own failures are moved out of the way.
const RUN_FAILURES: u8 = 120;

pub fn main() -> ExitCode {
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(error) => return refuse_usage(&error),
    };
    let output = Output { json: cli.globals.json };
    let offset = if matches!(cli.command, Command::Run(_)) { RUN_FAILURES } else { 0 };
    execute(cli).unwrap_or_else(|error| output.fail(&error, offset)).into()
}

fn execute(Cli { globals, command }: Cli) -> Result<u8> {
    if matches!(command, Command::Watchdog) {
        return process::watchdog::guard_group();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::internal)?;
    let status = runtime.block_on(async {
        match command {
            // These two find out where they are for each thing that their host asks.
            Command::Hook => hook::execute(&globals).await.map(|()| 0),
            Command::Mcp(server) => server.execute(globals).await.map(|()| 0),
            Command::Describe(command) => command.execute(Output { json: globals.json }).map(|()| 0),
            command => cli::dispatch(&Session::new(&globals, StartedBy::Shell)?, command).await,
        }
    });
    runtime.shutdown_background();
    status
}

/// Bad usage follows the same rules as any other error, as far as the arguments can be made out.
fn refuse_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    let words: Vec<_> = std::env::args_os().skip(1).take_while(|word| word != "--").collect();
    let program = Cli::command();
    let is_run = words.iter().find(|word| program.find_subcommand(word).is_some()).is_some_and(|word| word == "run");
    let offset = if is_run { RUN_FAILURES } else { 0 };
    if !words.iter().any(|word| word == "--json") {
        anstream::eprint!("{}", Masker::default().mask(&error.render().to_string()));
        return (offset + harness_proto::Class::BadInput as u8).into();
    }
    let text = match error.kind() {
        ErrorKind::MissingSubcommand | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            "a command is missing".into()
        }
        _ => error.render().to_string(),
    };
    let message = text
        .split("\n\n")
        .next()
        .unwrap_or_default()
        .trim_start_matches("error: ")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    Output { json: true }.fail(&Error::invalid(message, "Add --help to see how the command is used."), offset).into()
}
