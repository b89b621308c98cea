//! The command line of `harnessd`, and the only module that knows every part.

mod backup;
mod capabilities;
mod identity;
mod parts;
mod restart;
mod serve;
mod settings_files;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use harness_config::{Home, LogFormat, NodeFlags, Settings};
use harness_proto::api::Failure;
use harness_proto::board::command::Noted;
use harness_proto::{Error, Result};

use self::backup::SoleVoter;
pub use self::parts::{Machine, Node};
use self::restart::Restart;
use crate::access::Policy;
use crate::runtime::logging;

/// The harnessd node: coordinates agents' work with its peers, and keeps their receipts.
///
/// It runs in the foreground until SIGTERM. `harnessctl up` starts it in the background.
/// Set HARNESS_LOG (for example to `debug`) to change what it logs.
#[derive(Parser)]
#[command(
    name = "harnessd",
    version,
    after_help = "Examples:\n  harnessd\n  harnessd --name laptop --roaming\n  harnessd --home /srv/harnessd --listen 10.0.0.5:7420"
)]
struct Cli {
    /// Keep everything in this directory [default: the platform's state directory]
    #[arg(long, env = "HARNESS_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    #[command(flatten)]
    node: NodeFlags,
    /// Print a shell's completions for harnessd, and exit
    #[arg(long, value_name = "SHELL")]
    completions: Option<clap_complete::Shell>,
    /// Print the man page, and exit
    #[arg(long)]
    man: bool,
    /// For `harnessctl`: leave the terminal, and report the start as one line of JSON on standard output
    #[arg(long, hide = true)]
    detach: bool,
    /// For `harnessctl restore`
    #[arg(long, hide = true, requires = "sole_voter")]
    restore: Option<PathBuf>,
    #[arg(long, hide = true)]
    sole_voter: Option<SoleVoter>,
    #[arg(long, hide = true)]
    replace: bool,
    /// For `harnessctl policy check`
    #[arg(long, hide = true)]
    check_policy: Option<PathBuf>,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Some(shell) = cli.completions {
        clap_complete::generate(shell, &mut Cli::command(), "harnessd", &mut std::io::stdout());
        return ExitCode::SUCCESS;
    }
    if cli.man {
        let written = clap_mangen::Man::new(Cli::command()).render(&mut std::io::stdout());
        return written.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let reports = (cli.detach && !Restart::is_repeat()) || cli.restore.is_some() || cli.check_policy.is_some();
    let result = tokio::runtime::Runtime::new().map_err(Error::internal).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        runtime.shutdown_background();
        result
    });
    let Err(error) = result.map_err(Error::masked) else { return ExitCode::SUCCESS };
    let status = error.code.class() as u8;
    if reports {
        report(&Failure { error });
    } else {
        logging::fatal(&error);
    }
    status.into()
}

async fn run(cli: Cli) -> Result<()> {
    let home = Home::locate(cli.home.as_deref())?;
    if let Some((file, sole_voter)) = cli.restore.zip(cli.sole_voter) {
        logging::start(LogFormat::Text);
        report(&backup::restore(&home, &file, sole_voter, cli.replace).await?);
        return Ok(());
    }
    if let Some(file) = cli.check_policy {
        report(&Policy::summary_of(&file)?);
        return Ok(());
    }
    let settings = Settings::load(&home, cli.node)?;
    logging::start(settings.log_format);
    let restart = Restart::prepare()?;
    let is_launched = cli.detach && !Restart::is_repeat();
    if is_launched {
        nix::unistd::setsid().map_err(Error::internal)?;
    }
    if cli.detach {
        std::env::set_current_dir("/").map_err(Error::internal)?;
    }
    serve::until_stopped(&home, &settings, &restart, || {
        if is_launched {
            report(&Noted {});
        }
    })
    .await
}

/// Tells the `harnessctl` that started this process, if it is still listening.
fn report(outcome: &impl serde::Serialize) {
    let _ = writeln!(std::io::stdout(), "{}", serde_json::to_string(outcome).unwrap_or_default());
}
