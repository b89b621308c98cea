use std::sync::Arc;
use std::time::Duration;

use harness_board::{Board, Topic};
use harness_proto::api::{
    Attend, AwaitTurn, Call, Check, FindLeases, FoundLeases, GetTimeline, Keep, Kept, Leases, ListLeases, Timeline,
    Turn,
};
use harness_proto::board::command::{BoardCommand, Noted};
use harness_proto::board::lease::{Acquire, Acquired, Extend, Lease, LeaseRef, Renew, TakeOver, Target};
use harness_proto::{Code, Error, Result};
use harness_store::Staged;
use tokio::time::{Instant, sleep, sleep_until};

use super::Context;
use crate::cluster::Space;
use crate::runtime::blocking;

pub async fn acquire(context: Context, mut ask: Acquire) -> Result<Acquired> {
    ask.process = context.identify(ask.process)?;
    let space = match &ask.target {
        Some(Target::Item { create: false, .. }) => context.space()?,
        Some(Target::Lease { .. }) => space_of_lease(&context)?,
        Some(Target::Next { .. }) if !ask.wait => context.space_if_any()?.ok_or_else(|| {
            Code::NothingReady.error(
                "no item is ready, as this node is in no space yet",
                "Add work with `harnessctl work add`, or join a space.",
            )
        })?,
        _ => context.space_or_first().await?,
    };
    space.mail.directory.register(&context.caller.agent);
    let attempt = match ask.target {
        Some(Target::Lease { fence }) => Some(fence),
        Some(_) => None,
        None => space.replica.read(|board| board.attempt_of(&context.agent())),
    };
    let hold = attempt.map(|_| ask.hold.clone()).unwrap_or_default();
    let answer = space.board.submit_once(&context.caller, ask).await;
    if let Err(behind) | Ok((Acquired::Queued { behind, .. }, _)) = &answer {
        space.refusals.note(attempt, hold, behind);
    }
    match answer.map_err(|error| explain(&space, error))? {
        (Acquired::Granted(lease), true) => Ok(Acquired::Granted(refresh(&context, &space, lease).await?)),
        (acquired, _) => Ok(acquired),
    }
}

pub async fn extend(context: Context, extend: Extend) -> Result<Box<Lease>> {
    let space = space_of_lease(&context)?;
    let Extend { fence, hold, .. } = extend.clone();
    as_holder(context, extend).await.inspect_err(|refusal| space.refusals.note(Some(fence), hold, refusal))
}

pub async fn take_over(context: Context, mut take: TakeOver) -> Result<Box<Lease>> {
    take.process = context.identify(take.process)?;
    let space = space_of_lease(&context)?;
    space.mail.directory.register(&context.caller.agent);
    match space.board.submit_once(&context.caller, take).await.map_err(|error| explain(&space, error))? {
        (lease, true) => refresh(&context, &space, lease).await,
        (lease, false) => Ok(lease),
    }
}

/// A remembered grant may have run out since, so it is reported only once it has been renewed.
async fn refresh(context: &Context, space: &Space, lease: Box<Lease>) -> Result<Box<Lease>> {
    let renewed = space
        .board
        .submit(&context.caller.next_request(), Renew { lease: LeaseRef::Fence(lease.fence), ttl_ms: None })
        .await;
    renewed.map_err(|error| match error.code {
        Code::NoQuorum | Code::OutcomeUnknown => Error::outcome_unknown(&context.caller.request_id),
        _ => explain(space, error),
    })
}

pub async fn as_holder<C: Call + BoardCommand<Output = C::Reply>>(context: Context, order: C) -> Result<C::Reply> {
    let space = space_of_lease(&context)?;
    space.board.submit(&context.caller, order).await.map_err(|error| explain(&space, error))
}

pub async fn await_turn(context: Context, AwaitTurn { waiter }: AwaitTurn) -> Result<Turn> {
    let (space, agent) = (context.space()?, context.agent());
    let turn = once_known(&context, &space, |board| board.turn_of(&agent, waiter)).await?.ok_or_else(|| {
        Code::NotFound
            .error(format!("there is no waiter {}", waiter.0), "Give the `waiter` that leases/acquire answered with.")
    })??;
    if !matches!(turn, Turn::Waiting) {
        return Ok(turn);
    }
    let ended = |board: &Board<Staged>| board.turn_of(&agent, waiter).filter(|turn| !matches!(turn, Ok(Turn::Waiting)));
    tokio::select! {
        biased;
        turn = space.replica.wait_for(Topic::Waiter(waiter), ended) => turn,
        kept = space.renewer.keep_waiter(waiter) => kept.map(|()| Turn::Waiting),
    }
}

pub async fn renew(context: Context, renew: Renew) -> Result<Box<Lease>> {
    let space = space_of_lease(&context)?;
    if let Ok((fence, ttl)) = space.replica.read(|board| board.fence_and_ttl(&context.agent(), &renew.lease))
        && renew.ttl_ms.is_some_and(|asked| asked < ttl)
        && space.renewer.is_supervised(fence)
    {
        let message =
            format!("a command is running under fence {fence}, and is stopped in time only if it lasts {ttl}");
        return Err(Error::invalid(message, "Leave --ttl out, or give a longer one."));
    }
    as_holder(context, renew).await
}

pub async fn keep(context: Context, Keep { fence, ttl_ms: counted_on }: Keep) -> Result<Kept> {
    let called = Instant::now();
    let space = space_of_lease(&context)?;
    let agent = context.agent();
    let kept = async {
        let known = once_known(&context, &space, |board| board.ttl_of(&agent, fence).transpose()).await?;
        let mut ttl = known.ok_or_else(|| Error::stale(fence))??;
        let supervision = space.renewer.supervise(fence, ttl);
        let mut pace = ttl.min(counted_on.unwrap_or(ttl));
        let kept = loop {
            // A `renew` that was checked before this call began may still shorten the lease.
            let changed = |board: &Board<Staged>| {
                board.ttl_of(&agent, fence).transpose().filter(|now| !now.as_ref().is_ok_and(|now| *now >= ttl))
            };
            let changed = tokio::select! {
                biased;
                changed = space.replica.wait_for(Topic::Lease(fence), changed) => changed,
                renewed = space.renewer.keep_leases([fence], pace) => break renewed,
            };
            ttl = changed?;
            pace = pace.min(ttl);
        };
        supervision.answered();
        let renewed = kept?;
        if renewed.lost.contains(&fence) {
            space.board.try_catch_up(context.caller.deadline).await;
            return Err(Error::stale(fence));
        }
        let verdict_age_ms = space.replica.read(|board| board.verdict_age(fence));
        Ok(Kept { verdict_age_ms, waited_ms: renewed.sent.saturating_duration_since(called).into(), ttl_ms: ttl })
    };
    kept.await.map_err(|error| explain(&space, error))
}

pub async fn attend(context: Context, _: Attend) -> Result<Noted> {
    let Some(space) = context.space_if_any()? else {
        // There is nothing to wait on, and attending must not make a space.
        sleep(Duration::from_millis(200)).await;
        return Ok(Noted {});
    };
    let agent = context.agent();
    loop {
        let leases = space.replica.read(|board| board.attended_by(&agent));
        let shortest = leases.values().min().copied();
        tokio::select! {
            () = space.replica.wait_for(Topic::Holder(agent.clone()), |board| (board.attended_by(&agent) != leases).then_some(())) => {}
            () = sleep_until(context.caller.deadline), if shortest.is_none() => return Ok(Noted {}),
            renewed = space.renewer.keep_leases(leases.keys().copied(), shortest.unwrap_or_default()), if shortest.is_some() => {
                return renewed.map(|_| Noted {});
            }
        }
    }
}

pub async fn check(context: Context, check: Check) -> Result<Box<Lease>> {
    let space = space_of_lease(&context)?;
    let now = space.board.catch_up(context.caller.deadline).await?;
    space.replica.read(|board| board.check(&check, now)).map(Box::new).map_err(|error| explain(&space, error))
}

pub async fn list(context: Context, query: ListLeases) -> Result<Leases> {
    let Some(space) = context.space_if_any()? else { return Ok(Leases::default()) };
    let reading = space.board.try_catch_up(context.caller.deadline).await;
    Ok(Leases {
        stale: reading.stale,
        ..space.replica.read(|board| board.list_leases(&context.agent(), &query, reading.time))
    })
}

pub async fn find(context: Context, ask: FindLeases) -> Result<FoundLeases> {
    let Some(space) = context.space_if_any()? else { return Ok(FoundLeases::default()) };
    let now = space.board.catch_up_if_led(context.caller.deadline).await.time;
    blocking(move || space.replica.query(|board| Ok(board.find_leases(&ask, now)))).await
}

pub async fn timeline(context: Context, ask: GetTimeline) -> Result<Timeline> {
    let Some(space) = context.space_if_any()? else { return Ok(Timeline::default()) };
    blocking(move || space.replica.query(|board| board.timeline(&ask))).await
}

pub(super) fn space_of_lease(context: &Context) -> Result<Arc<Space>> {
    context.space_if_any()?.ok_or_else(|| {
        Code::StaleFence.error("no fence is current, as this node is in no space", "Check --home, or claim first.")
    })
}

/// What the board says of a lease or a waiter, which this replica may not have seen begin yet. `None` if there never was one.
async fn once_known<R>(
    context: &Context,
    space: &Space,
    look: impl Fn(&Board<Staged>) -> Option<R>,
) -> Result<Option<R>> {
    if let Some(seen) = space.replica.read(&look) {
        return Ok(Some(seen));
    }
    space.board.catch_up(context.caller.deadline).await?;
    Ok(space.replica.read(look))
}

/// Adds to a stale fence how its lease ended, when this replica still knows.
pub(super) fn explain(space: &Space, error: Error) -> Error {
    let fence = error.details.fence.filter(|_| error.code == Code::StaleFence && error.details.ended.is_none());
    let Some(event) = fence.and_then(|fence| space.replica.query(|board| board.ending_of(fence)).ok()?) else {
        return error;
    };
    let by = event.subject.by.map(|agent| format!(" {} {agent}", event.kind.preposition())).unwrap_or_default();
    let reason = event.subject.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let explained = Code::StaleFence.error(format!("{error}: {}{by}{reason}", event.kind), &error.hint);
    explained
        .with(|details| (details.fence, details.item, details.ended) = (fence, event.subject.item, Some(event.kind)))
}
