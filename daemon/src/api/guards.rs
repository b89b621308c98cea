use harness_board::Inspector;
use harness_proto::api::{Cleared, ListLosses, Losses, MAX_PAGE};
use harness_proto::board::guard::{GuardPoint, Inspect};
use harness_proto::board::lease::Hold;
use harness_proto::{Code, Error, Result, Scope};

use super::{Context, leases};
use crate::runtime::{block_in_place, wall_clock};

/// More take long enough to hold up other calls on the same thread.
const FEW_PATHS: usize = 32;

pub async fn inspect(context: Context, ask: Inspect) -> Result<Cleared> {
    Error::at_most(MAX_PAGE, ask.paths.len(), "paths to inspect")?;
    let Some(space) = context.space_if_any()? else {
        return match ask.fence {
            Some(fence) => Err(Error::stale(fence)),
            None if ask.strict && ask.landing == GuardPoint::Edit => Err(Code::NotCovered.error(
                "this project is strict, and this node holds no lease, as it is in no space",
                "Join the team's space with `harnessctl join`, or take a lease with `harnessctl lock --path PATH`.",
            )),
            None => Ok(Cleared { stale: false }),
        };
    };
    let stale = if ask.strict {
        space.board.catch_up(context.caller.deadline).await.map(|_| false)?
    } else if ask.landing == GuardPoint::Edit && ask.fence.is_none() && space.board.is_keeping_up() {
        // Edits are many and locks few, so it is a lock that waits, until this node knows of it.
        false
    } else {
        space.board.try_catch_up(context.caller.deadline).await.stale
    };
    let has_written = |fence, path: &_| space.renewer.is_supervised(fence) || space.edits.has(fence, path);
    let inspector = Inspector {
        agent: &context.agent(),
        wall: wall_clock(),
        stale,
        outlasts_expiry: &|_, _| false,
        has_written: &has_written,
    };
    if stale && let Some(leases) = space.replica.leases_before_crash() {
        return block_in_place(|| leases.inspect(space.id, &ask, &inspector)).map(|()| Cleared { stale });
    }
    let inspect = || space.replica.query(|board| board.inspect(&ask, &inspector));
    let covered = if ask.paths.len() > FEW_PATHS { block_in_place(inspect) } else { inspect() };
    if let Err(refusal) = &covered {
        let paths = refusal.details.paths.iter().cloned().map(|file| Scope::File { file }).collect();
        space.refusals.note(ask.fence, Hold { repo: ask.repo.clone(), paths, ..Hold::default() }, refusal);
    }
    let covered = covered.map_err(|error| leases::explain(&space, error))?;
    if ask.landing == GuardPoint::Edit {
        space.edits.note(covered);
    }
    if let Some(fence) = ask.fence {
        space.renewer.note_use(&context.caller.agent, fence);
    }
    Ok(Cleared { stale })
}

pub async fn losses(context: Context, _: ListLosses) -> Result<Losses> {
    let Some(space) = context.space_if_any()? else { return Ok(Losses::default()) };
    space.board.catch_up_if_led(context.caller.deadline).await;
    Ok(Losses { losses: space.replica.query(|board| board.losses_of(&context.agent(), wall_clock()))? })
}
