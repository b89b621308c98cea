//! One command in the foreground, or one check for an agent.

use std::fs::File;
use std::io::ErrorKind;

use harness_proto::api::{GetStatus, PriceList};
use harness_proto::board::lease::{Acquire, Supervisor};
use harness_proto::{Code, Digest, Error, Fence, RequestId, Result, Span};
use tempfile::TempPath;
use tokio::time::timeout;

use super::execute::{Held, Plan};
use super::job::Job;
use super::settings::TimeLimits;
use super::task::{Place, RunResult, Task};
use super::{attempt, saving};
use crate::client::Client;
use crate::ops::hand_in::resend_saved;
use crate::ops::landing::target::Target;
use crate::ops::leases;
use crate::ops::leases::{ItemChoice, Lifetime, Wanted};
use crate::ops::session::Session;
use crate::process::Signals;
use crate::process::capture::Echo;

pub struct Settings {
    pub lease: LeaseChoice,
    /// What the lease must hold, besides its item's paths.
    pub wanted: Wanted,
    pub ttl: Span,
    pub wait: Option<Span>,
    pub echo: Echo,
    /// Give the claim a worktree of its own, and queue its work.
    pub worktree: bool,
}

/// The lease that a command runs under.
pub enum LeaseChoice {
    /// A new claim, which the command's exit status completes or fails.
    Claim(ItemChoice),
    /// A new lock on what is wanted, or no lease if nothing is.
    Lock,
    /// A lease that the agent holds already, and keeps.
    Held(Fence),
}

pub async fn run(session: &Session, plan: &Plan, settings: Settings) -> Result<RunResult> {
    let Settings { lease, wanted, ttl, wait, echo, worktree } = settings;
    let _lock = session.given_request_id().map(|id| lock_request_id(session, &id)).transpose()?;
    if let Err(error) = resend_saved(&session.client).await {
        session.warn(format_args!("an earlier command's result is still to be handed in: {error}"));
    }
    let target = worktree.then(|| Target::open(session)).transpose()?;
    let mut session = session.clone();
    if let Some(target) = &target {
        target.check_tip_is_set_up(&target.tip().await?)?;
        saving::recover(&session, target).await?;
        session = attempt::with_own_name(&session)?;
    }
    let session = &session;
    let supervisor =
        Some(target.as_ref().map_or(Supervisor::InPlace, |target| Supervisor::Worktree(target.queue.clone())));
    let owns_lease = !matches!(lease, LeaseChoice::Held(_));
    let acquire = |request| leases::acquire(session, request, Lifetime { ttl: Some(ttl), ..Lifetime::default() }, wait);
    let granted = match lease {
        LeaseChoice::Claim(item) => {
            Some(acquire(Acquire { supervisor, ..leases::claim_request(session, item, &wanted)? }).await?)
        }
        // Nothing should run if there is no daemon to take its receipt.
        LeaseChoice::Lock if wanted.is_empty() => {
            // The node waits only briefly for a quorum, while we wait for a busy node as long as for any answer.
            let hurried = session.client.within(Span(200));
            let status = timeout(session.client.timeout.duration(), hurried.call_without_timeout(&GetStatus {})).await;
            status.map_err(|_| hurried.no_answer(None))?.map(|_| None)?
        }
        LeaseChoice::Lock => Some(acquire(leases::lock_request(session, &wanted, false)?).await?),
        LeaseChoice::Held(fence) => {
            if !wanted.is_empty() {
                leases::extend(session, fence, &wanted, None).await?;
            }
            Some(leases::confirm(&session.client, fence).await?)
        }
    };
    let held = granted.map(|granted| Held::keep(&session.client, granted));
    let limits = TimeLimits { time_limit: None, silence_limit: None };
    let job = held
        .as_ref()
        .filter(|_| worktree)
        .map(|held| Job::new(&held.lease, None, limits, PriceList::default(), None))
        .transpose()?;
    let place = target.as_ref().map_or(Place::Here, Place::Worktree);
    Task {
        session,
        plan,
        held: held.as_ref(),
        owns_lease,
        foreground: true,
        echo,
        place,
        signals: &Signals::catch(true)?,
        job: job.as_ref(),
    }
    .run()
    .await
}

/// The lease for a check: `fence`, or else the agent's only claim. A check needs no quorum, and then has no lease.
pub async fn lease_for_check(client: &Client, fence: Option<Fence>) -> Result<Option<Held>> {
    let has_quorum = client.within(Span::seconds(2)).read(&GetStatus {}).await?.space.is_some_and(|space| space.quorum);
    let fence = match fence {
        None if has_quorum => leases::only_claim(client).await?.map(|lease| lease.fence),
        given => given,
    };
    let Some(fence) = fence else { return Ok(None) };
    Ok(Some(Held::keep(client, leases::confirm(client, fence).await?)))
}

/// Takes a file lock, since a repeated request gets the first one's lease and two commands must never share that.
fn lock_request_id(session: &Session, id: &RequestId) -> Result<Option<(TempPath, File)>> {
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
