use std::fs::File;
use std::io::ErrorKind;

use clap::{ArgGroup, Args};
use harness_proto::api::GetStatus;
use harness_proto::board::lease::{Acquire, LeaseRef};
use harness_proto::{Code, Digest, Error, Fence, ItemId, Label, Name, RequestId, Result, Span};
use tempfile::TempPath;

use super::leases::{Things, claim_request, extend};
use crate::cli::examples;
use crate::ops::acquire::{acquire, renew};
use crate::ops::build::Declared;
use crate::ops::session::Session;
use crate::process::Signals;
use crate::worker::task::{Plan, Ran, Task};

/// Run a command under a lease that is kept alive for it, and leave a signed receipt
///
/// With --claim or --next, exit 0 completes the item and any other fails the attempt. The command
/// gets HARNESS_FENCE and HARNESS_ITEM, and is stopped if the lease is lost. `run` exits with the
/// command's status; its own failures are 120 plus their class.
#[derive(Args)]
#[command(group = ArgGroup::new("lease"), after_help = examples!(
    "harnessctl run --claim w-1 -- cargo test",
    "harnessctl run --next --label docs -- ./agent.sh",
    "harnessctl run --profile test --cached",
    "harnessctl run --resource staging --wait 10m -- ./deploy.sh"
))]
pub struct Run {
    /// Claim this item
    #[arg(long, group = "lease", value_name = "ID")]
    claim: Option<ItemId>,
    /// Claim the best item that is ready
    #[arg(long, group = "lease")]
    next: bool,
    /// Run under a lease that you hold already, and leave it held
    #[arg(long, group = "lease", conflicts_with_all = ["ttl", "wait"], value_name = "N")]
    fence: Option<Fence>,
    /// With --next, only an item with this label
    #[arg(long, requires = "next", conflicts_with_all = ["claim", "fence"], value_name = "L")]
    label: Option<Label>,
    #[command(flatten)]
    things: Things,
    /// How soon the lease moves on if this process dies
    #[arg(long, default_value = "30s", value_name = "DUR")]
    ttl: Span,
    /// Wait in line for this long, rather than be refused
    #[arg(long, value_name = "DUR")]
    wait: Option<Span>,
    /// A check of .harness/project.toml. With no command, its own runs, at the repository's root
    #[arg(long, value_name = "NAME")]
    profile: Option<Name>,
    /// Skip it if these exact files have passed it on this node or a peer
    #[arg(long)]
    cached: bool,
    #[command(flatten)]
    declared: Declared,
    /// The program and its arguments, after --
    #[arg(required_unless_present = "profile", trailing_var_arg = true)]
    command: Vec<String>,
}

impl Run {
    pub async fn execute(self, session: &Session) -> Result<u8> {
        let plan =
            Plan { declared: self.declared, cached: self.cached, ..Plan::new(session, self.command, self.profile)? };
        let _only_try = session.given_request_id().map(|id| exclude_repeats(session, &id)).transpose()?;
        let has_things = !self.things.paths.is_empty() || !self.things.resources.is_empty();
        let ask = if self.next || self.claim.is_some() {
            claim_request(session, self.claim, false, self.label, &self.things)?
        } else {
            Acquire { hold: session.hold(&self.things.paths, &self.things.resources)?, ..Acquire::default() }
        };
        let granted = match self.fence {
            Some(fence) => {
                if has_things {
                    extend(session, fence, &self.things).await?;
                }
                Some(renew(&session.client, LeaseRef::Fence(fence)).await?)
            }
            None if has_things || ask.target.is_some() => {
                Some(acquire(session, Acquire { ttl_ms: Some(self.ttl), ..ask }, self.wait).await?)
            }
            // Nothing should run if there is no daemon to take its receipt.
            None => session.client.within(Span(200)).read(&GetStatus {}).await.map(|_| None)?,
        };
        let task =
            Task { plan: &plan, granted, owns_lease: self.fence.is_none(), foreground: true, echo: session.echo() };
        let ran = task.perform(session, &Signals::catch(true)?).await?;
        if session.output.json {
            session.output.show(&ran, Ran::describe)?;
        } else {
            session.output.aside(&ran.describe());
        }
        Ok(ran.exit_code)
    }
}

/// A repeated request gets the first one's lease, and two commands must never run under it at once.
fn exclude_repeats(session: &Session, id: &RequestId) -> Result<Option<(TempPath, File)>> {
    let name = format!("run-{:.32}.lock", Digest::of(format!("{} {id}", session.client.agent)).hex());
    let path = session.client.home.dir().join(name);
    let file = match File::create(&path) {
        // With no home there is no daemon, which the next call will say.
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        file => file.map_err(Error::storage)?,
    };
    file.try_lock().map_err(|_| {
        Code::AlreadyRunning.error(format!("another run with request id {id} is still going"), "Wait for that one.")
    })?;
    Ok(Some((TempPath::try_from_path(path).map_err(Error::storage)?, file)))
}
