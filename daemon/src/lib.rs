//! `harnessd`. This file is the one place where its parts are wired together.
//!
//! Dependencies point one way: `services` uses `api`; `api` and `peers` use `spaces`, which uses `space`, `ledger` and
//! `mail`, which use `host`, `net` and `store`.

mod api;
mod applying;
mod attend;
mod backup;
mod bridge;
mod capabilities;
mod dial;
mod files;
mod host;
mod import;
mod ledger;
mod logging;
mod mail;
mod message;
mod net;
mod pace;
mod peers;
mod policy;
mod services;
mod space;
mod spaces;
mod store;
mod tasks;
mod tokens;
mod watermark;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use futures_util::future::join_all;
use harness_config::{Home, LogFormat, NodeFlags, Settings};
use harness_proto::api::Failure;
use harness_proto::{Error, Result};
pub use net::tls::Credentials;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::api::monitor::{self, Meters};
use crate::api::{Api, Dashboards, Socket, Tcp};
use crate::backup::SoleVoter;
use crate::bridge::{Actions, Bridge};
use crate::files::DataDir;
use crate::host::Host;
use crate::spaces::Spaces;
use crate::tasks::Tasks;

/// How long open API calls get to finish at a stop.
const DRAIN: Duration = Duration::from_millis(250);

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
    let reports = cli.detach || cli.restore.is_some() || cli.check_policy.is_some();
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
        report(&backup::restore(&DataDir::open(&home)?, &file, sole_voter, cli.replace).await?);
        return Ok(());
    }
    if let Some(file) = cli.check_policy {
        report(&policy::Policy::open(&file)?.summary());
        return Ok(());
    }
    let settings = Settings::load(&home, cli.node)?;
    logging::start(settings.log_format);
    if cli.detach {
        nix::unistd::setsid().map_err(Error::internal)?;
        std::env::set_current_dir("/").map_err(Error::internal)?;
    }
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;

    let (host, arrivals) = Host::open(DataDir::open(&home)?, settings).await?;
    let spaces = Spaces::open(host.clone()).await?;
    let (tasks, stop, drain) = (Tasks::default(), CancellationToken::new(), CancellationToken::new());
    tasks.spawn(peers::serve(spaces.clone(), arrivals, tasks.clone()));
    tasks.spawn(spaces.clone().await_approval());
    tasks.spawn(dial::stay_connected(spaces.clone()));

    let (bridge, actions) = (Bridge::open(&spaces, &tasks).await?, Actions::open(&host, &tasks));

    let services = services::start(&spaces, &tasks).await?;

    let socket = home.socket()?;
    let tcp = host.settings.api_listen.map(|address| Tcp::bind(address, "--api-listen")).transpose()?;
    let metrics = host.settings.metrics_listen.map(|address| Tcp::bind(address, "--metrics-listen")).transpose()?;
    let api = Api {
        spaces: spaces.clone(),
        stop: stop.clone(),
        tcp: tcp.as_ref().map(Tcp::address),
        metrics: metrics.as_ref().map(Tcp::address),
        needs_token: false,
        bridge,
        actions,
        services: Arc::new(services),
        dashboards: Arc::new(Dashboards::new(tasks.clone())),
        meters: Arc::new(Meters::new()?),
    };
    if let Some(tcp) = tcp {
        tasks.spawn(tcp.serve(Api { needs_token: true, ..api.clone() }.router()));
    }
    if let Some(tcp) = metrics {
        tasks.spawn(tcp.serve(monitor::routes().with_state(api.clone())));
    }
    let api = tokio::spawn(
        axum::serve(Socket::bind(&socket)?, api.router())
            .with_graceful_shutdown(drain.clone().cancelled_owned())
            .into_future(),
    );
    info!(name = %host.identity.name, id = %host.id.short(), listen = %host.net.address(), home = %home.dir().display(), "ready");
    if cli.detach {
        report(&harness_proto::board::command::Noted {});
    }

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = stop.cancelled() => {}
    }
    info!("stopping");
    let _ = std::fs::remove_file(&socket);
    drain.cancel();
    let all = spaces.all();
    let _ = tokio::join!(tokio::time::timeout(DRAIN, api), join_all(all.iter().map(|space| space.hand_over())));
    join_all(all.iter().map(|space| space.stop())).await;
    tasks.stop().await;
    host.net.close().await;
    info!("stopped");
    // The lock must outlast the store's own, so it is left for the end of the process to release.
    std::mem::forget(host);
    Ok(())
}

/// Tells the `harnessctl` that started this process, if it is still listening.
fn report(outcome: &impl serde::Serialize) {
    let _ = writeln!(std::io::stdout(), "{}", serde_json::to_string(outcome).unwrap_or_default());
}
