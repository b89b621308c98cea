use std::time::SystemTime;

use clap::{ArgGroup, Args};
use harness_proto::api::{GetStatus, RecordRun};
use harness_proto::lease::{Acquire, Finish, Lease, LeaseRef, Verdict};
use harness_proto::receipt::{self, MAX_RECEIPT_BYTES, SignedReceipt, Source};
use harness_proto::work::ItemState;
use harness_proto::{Digest, Error, Fence, ItemId, Label, Result, Span, canonical};
use serde::Serialize;

use super::leases::{Things, claim_request, extend};
use super::{receipts, work};
use crate::acquire::{Granted, acquire, renew};
use crate::cli::examples;
use crate::output::{Report, bad, dim, good, list, plain, strong};
use crate::session::Session;
use crate::supervise::{Exit, Job, Signals, Tenure};

/// Run a command under a lease that is kept alive for it, and leave a signed receipt
///
/// With --claim or --next, exit 0 completes the item and any other fails the attempt. The command
/// gets HARNESS_FENCE and HARNESS_ITEM, and is stopped if the lease is lost. `run` exits with the
/// command's status; its own failures are 120 plus their class.
#[derive(Args)]
#[command(group = ArgGroup::new("lease"), after_help = examples!(
    "harnessctl run --claim w-1 -- cargo test",
    "harnessctl run --next --label docs -- ./agent.sh",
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
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

/// One command to run and to give a receipt for.
pub struct Task<'a> {
    pub command: &'a [String],
    pub granted: Option<Granted>,
    /// The lease was taken for this run, and ends with it.
    pub owns_lease: bool,
    /// It is the only command, so it may have standard input and the terminal.
    pub foreground: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ran {
    receipt: Digest,
    pub exit_code: u8,
    fence: Option<Fence>,
    item: Option<ItemId>,
    state: Option<ItemState>,
}

impl Run {
    pub async fn execute(self, session: &Session) -> Result<u8> {
        check_command(&self.command)?;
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
        let task = Task { command: &self.command, granted, owns_lease: self.fence.is_none(), foreground: true };
        let ran = task.perform(session, &Signals::catch(true)?).await?;
        if session.output.json {
            session.output.show(&ran, Ran::describe)?;
        } else {
            session.output.aside(&ran.describe());
        }
        Ok(ran.exit_code)
    }
}

/// Refuses beforehand a command that would not fit its receipt.
pub fn check_command(command: &[String]) -> Result<()> {
    Error::at_most(MAX_RECEIPT_BYTES - 16 * 1024, canonical::to_string(&command)?.len(), "bytes in the command")
}

impl Task<'_> {
    pub async fn perform(self, session: &Session, signals: &Signals) -> Result<Ran> {
        let mut tenure = self.granted.as_ref().map(|granted| Tenure::keep(session.client.clone(), granted));
        let lease = self.granted.as_ref().map(|granted| &*granted.lease);
        let ran = async {
            let source = capture(session).await?;
            let started_at = SystemTime::now().into();
            let job = Job { session, command: self.command, lease, foreground: self.foreground };
            Ok((source, started_at, job.supervise(tenure.as_mut(), signals).await?))
        };
        let (source, started_at, exit) = match ran.await {
            Ok(ran) => ran,
            Err(error) => {
                // Nothing ran, so the item loses no attempt.
                let _ = self.finish(session, Verdict::Release, Some(format!("could not start: {error}")), None).await;
                return Err(error);
            }
        };

        let finished_at = SystemTime::now().into();
        let source_after = capture(session).await.unwrap_or_else(|error| {
            session.output.warn(format_args!("the receipt has no source state from after the run: {error}"));
            None
        });
        let Exit { code: exit_code, lost, ended_by_holder, interrupted } = exit;
        let command = self.command.to_vec();
        let run = receipt::Run {
            run_id: uuid::Uuid::now_v7(),
            command,
            exit_code,
            lease_lost: lost.is_some(),
            started_at,
            finished_at,
            source,
            source_after,
        };
        let (item, fence) = (lease.and_then(|lease| lease.item.clone()), lease.map(|lease| lease.fence));
        let signed = session.client.insist(&RecordRun { item: item.clone(), fence, run }).await;
        if let Some(lost) = lost {
            let receipt = signed.as_ref().ok().map(SignedReceipt::id);
            return Err(lost.context("stopped the command").with(|details| details.receipt = receipt));
        }

        let signed = signed
            .map_err(|error| error.context(format_args!("the command exited with {exit_code}, but left no receipt")))?;
        let receipt = signed.id();
        let (verdict, note) = match exit_code {
            0 => (Verdict::Done, None),
            // A worker that is being shut down says nothing against the item.
            _ if interrupted && !self.foreground => (Verdict::Release, Some("the worker was stopped".into())),
            _ => (Verdict::Fail, Some(format!("exit status {exit_code}"))),
        };
        let state = match self.finish(session, verdict, note, Some(signed)).await {
            Err(error) if ended_by_holder || Tenure::ended_by_holder(&error) => None,
            finished => finished.map_err(|error| error.with(|details| details.receipt = Some(receipt)))?,
        };
        Ok(Ran { receipt, exit_code, fence, item, state })
    }

    async fn finish(
        &self,
        session: &Session,
        verdict: Verdict,
        note: Option<String>,
        receipt: Option<SignedReceipt>,
    ) -> Result<Option<ItemState>> {
        let Some(Lease { fence, .. }) =
            self.granted.as_ref().filter(|_| self.owns_lease).map(|granted| &*granted.lease)
        else {
            return Ok(None);
        };
        let (note, branch) =
            (note.and_then(|note| note.parse().ok()), session.repo.as_ref().and_then(|repo| repo.branch()));
        Ok(session
            .client
            .insist(&Finish { lease: LeaseRef::Fence(*fence), verdict, note, branch, receipt })
            .await?
            .state)
    }
}

/// On another thread, so that renewals go on while git works.
async fn capture(session: &Session) -> Result<Option<Source>> {
    let Some(repo) = session.repo.clone() else { return Ok(None) };
    tokio::task::spawn_blocking(move || repo.source()).await.map_err(Error::internal)?.map(Some)
}

impl Ran {
    pub fn describe(&self) -> Report {
        let exit = if self.exit_code == 0 { good("exit 0") } else { bad(format_args!("exit {}", self.exit_code)) };
        let item = self
            .item
            .as_ref()
            .zip(self.state)
            .into_iter()
            .flat_map(|(item, state)| [strong(item), plain("is"), work::state(state)]);
        let receipt = dim(format_args!("receipt {}", receipts::short(self.receipt)));
        Report::line([exit, list(self.state.map(|_| "-"))].into_iter().chain(item).chain([plain("-"), receipt]))
    }
}
