//! Parses the command line, reports bad usage, and lists the commands.

use std::io::Write;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use harness_proto::secrets::Masker;
use harness_proto::{Error, Result};

use super::{Cli, Command, leases, overview};
use crate::flags::Globals;
use crate::output::Output;

/// `run` exits with its command's status, so its own failures exit with this plus their class.
const RUN_FAILURES: u8 = 120;

/// Parses `hook` alone. It runs at each of an agent's tool calls, and the full parser would take a fifth of its time.
#[derive(Parser)]
struct HookOnly {
    #[command(flatten)]
    globals: Globals,
    #[arg(value_parser = ["hook"])]
    _command: String,
}

impl Cli {
    /// Help and usage errors describe other commands, so they come from a later parse with all of them built.
    pub fn read() -> Result<Self, clap::Error> {
        if std::env::args_os().any(|word| word == "hook")
            && let Ok(HookOnly { globals, .. }) = HookOnly::try_parse()
        {
            return Ok(Self { globals, command: Command::Hook });
        }
        Self::parse_named().or_else(|_| Self::try_parse()).map_err(|error| {
            let mut program = Self::command().override_help(overview::text());
            program.build();
            program.try_get_matches().err().unwrap_or(error)
        })
    }

    /// Parses with only the commands that some word names, since clap copies the global flags into each that it has.
    fn parse_named() -> Result<Self, clap::Error> {
        let words: Vec<_> = std::env::args_os().collect();
        // Agents run these most, and even listing the other commands takes a twentieth of their time.
        let is_for_leases = words.get(1).and_then(|word| word.to_str()).is_some_and(leases::Commands::has_subcommand);
        let list = if is_for_leases { leases::Commands::augment_subcommands } else { Command::augment_subcommands };
        let all = list(clap::Command::default());
        let named = all.get_subcommands().filter(|command| words.iter().any(|word| word == command.get_name()));
        let program = Globals::augment_args(clap::Command::new("harnessctl")).subcommands(named.cloned());
        Self::from_arg_matches_mut(&mut program.try_get_matches_from(&words)?)
    }

    /// The parser with every command built, and no `help` among them.
    pub fn in_full() -> clap::Command {
        let mut program = Self::command().disable_help_subcommand(true);
        program.build();
        program
    }

    /// The name, as it is typed, and the description of each command that has no subcommands.
    pub fn leaf_commands() -> Vec<(String, String)> {
        leaves(&Self::in_full(), "")
    }

    /// What is added to an error's class to give the exit status.
    pub fn failure_offset(&self) -> u8 {
        if matches!(self.command, Command::Run(_)) { RUN_FAILURES } else { 0 }
    }
}

fn leaves(parent: &clap::Command, prefix: &str) -> Vec<(String, String)> {
    let below = |command: &clap::Command| {
        let name = format!("{prefix}{}", command.get_name());
        if command.has_subcommands() {
            return leaves(command, &format!("{name} "));
        }
        vec![(name, command.get_about().map(ToString::to_string).unwrap_or_default())]
    };
    parent.get_subcommands().filter(|command| !command.is_hide_set()).flat_map(below).collect()
}

/// Prints help, or reports bad usage like any other error: in JSON with `--json`, and with `run`'s exit statuses.
pub fn refuse_usage(mut error: clap::Error) -> ExitCode {
    if !error.use_stderr() {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    let words: Vec<_> = std::env::args_os().skip(1).take_while(|word| word != "--").collect();
    let program = Cli::command();
    let command = words.iter().find(|word| program.find_subcommand(word).is_some());
    let wants_json = words.iter().any(|word| word == "--json");
    let lacks_command =
        matches!(error.kind(), ErrorKind::MissingSubcommand | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand);
    if words.windows(2).any(|pair| pair == ["help", "--all"]) && command.is_none() {
        let _ = Cli::in_full().print_help();
        return ExitCode::SUCCESS;
    }
    if lacks_command && command.is_none() && !wants_json {
        let _ = anstream::stdout().write_all(overview::text().as_bytes());
        return ExitCode::SUCCESS;
    }
    if let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand)
        && error.kind() == ErrorKind::InvalidSubcommand
        && !words.iter().take_while(|word| *word != typed.as_str()).any(|word| Some(word) == command)
    {
        let meant = overview::meant_by(typed, Cli::leaf_commands().into_iter().map(|(name, _)| name));
        if !meant.is_empty() {
            error.insert(ContextKind::SuggestedSubcommand, ContextValue::Strings(meant));
        }
    }
    for kind in [ContextKind::ValidSubcommand, ContextKind::SuggestedSubcommand] {
        if let Some(ContextValue::Strings(names)) = error.get(kind) {
            let names = names.iter().filter(|name| *name != crate::process::watchdog::COMMAND).cloned().collect();
            error.insert(kind, ContextValue::Strings(names));
        }
    }
    let is_run = command.is_some_and(|word| word == "run");
    let offset = if is_run { RUN_FAILURES } else { 0 };
    if !wants_json {
        anstream::eprint!("{}", Masker::default().mask(&error.render().to_string()));
        return (offset + harness_proto::Class::BadInput as u8).into();
    }
    let text = if lacks_command { "a command is missing".into() } else { error.render().to_string() };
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
