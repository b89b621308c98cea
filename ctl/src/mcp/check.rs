//! The tool that runs one of the project's checks.

use std::path::PathBuf;

use harness_proto::{Fence, Name, Result};
use serde_json::{Value, json};

use super::receipts::run_output;
use super::reply::excerpt;
use super::tool::tools;
use super::worktree;
use crate::ops::session::Session;
use crate::process::Signals;
use crate::process::capture::Echo;
use crate::worker::execute::Plan;
use crate::worker::run::lease_for_check;
use crate::worker::task::{Place, RunResult, Task};

/// A failure is usually explained at the end of the output.
const TAIL_BYTES: usize = 3000;

tools! {
    /// Run a check (tests, lint, build) that the project names in .harness/project.toml, and record a signed receipt.
    "check_run", Writes, run(RunArgs {
        /// The check's name
        profile: Name,
        /// Skip it if these files have passed
        cached: bool,
        /// Your lease, if you hold several
        fence: Option<Fence>,
        /// If you work in another worktree
        cwd: Option<PathBuf>,
    });
}

async fn run(session: &Session, args: RunArgs) -> Result<Value> {
    let cwd = args.cwd.as_deref();
    let session = &worktree::enter(session, cwd)?;
    let plan = Plan { cached: args.cached, ..Plan::new(session, Vec::new(), Some(args.profile))? };
    let held = lease_for_check(&session.client, args.fence).await?;
    held.iter().try_for_each(|held| worktree::check(session, cwd, &held.lease))?;
    let task = Task {
        session,
        plan: &plan,
        held: held.as_ref(),
        owns_lease: false,
        foreground: false,
        echo: Echo::Nowhere,
        place: Place::Here,
        signals: &Signals::none(),
        job: None,
    };
    let RunResult { exit_code, receipt, cached, .. } = task.run().await?;
    let mut reply = json!({"passed": exit_code == 0, "exitCode": exit_code, "receipt": receipt, "cached": cached});
    if exit_code != 0 {
        let output = run_output(session, receipt.hex()).await;
        excerpt(&mut reply, "output", &output, output.len().saturating_sub(TAIL_BYTES), "receipts_find");
        reply["hint"] =
            "Fix it and run it again. receipts_find with this receipt as id gives the output from its start.".into();
    }
    Ok(reply)
}
