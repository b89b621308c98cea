//! The calls that workers make, and the output of their running attempts.

use std::time::Duration;

use harness_board::Topic;
use harness_proto::api::{
    AppendOutput, AwaitWork, GetPrices, GetProspects, LiveOutput, Outlook, PriceList, Prospects, ReadOutput,
};
use harness_proto::board::command::Noted;
use harness_proto::board::worker::ReportWorker;
use harness_proto::secrets::Masker;
use harness_proto::wire::message::GetLiveOutput;
use harness_proto::{Error, Result};
use tokio::time::{sleep, timeout_at};

use super::{Context, leases};
use crate::runtime::blocking;

/// However busy the board is, a waiting worker makes the node look at it no more often than this.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// A worker makes no space, so that its node can still join one.
pub async fn report(context: Context, mut report: ReportWorker) -> Result<Noted> {
    // A worker in another container has a pid that means nothing here.
    report.process = report.process.filter(|process| context.is_caller(process.pid));
    report.process = context.identify(report.process).unwrap_or_default();
    context.space()?.board.submit(&context.caller, report).await
}

pub async fn await_work(context: Context, AwaitWork { intake, seen }: AwaitWork) -> Result<Outlook> {
    let Some(space) = context.space_if_any()? else {
        sleep(if seen.is_some() { 4 * LOOK_EVERY } else { Duration::ZERO }).await;
        return Ok(Outlook::default());
    };
    let node = context.agent().node;
    let look = || space.replica.read(|board| board.outlook(node, &intake));
    let Some(mut seen) = seen else {
        space.board.catch_up_if_led(context.caller.deadline).await;
        return Ok(look());
    };
    let news = async {
        loop {
            let changed =
                |board: &harness_board::Board<_>| Some(board.outlook(node, &intake)).filter(|now| *now != seen);
            let now = space.replica.wait_for(Topic::Work, changed).await;
            seen.version = now.version;
            if now.has_ready || now.has_landing || now != seen {
                return now;
            }
            sleep(LOOK_EVERY).await;
        }
    };
    Ok(timeout_at(context.caller.deadline, news).await.unwrap_or_else(|_| look()))
}

pub async fn prospects(context: Context, ask: GetProspects) -> Result<Prospects> {
    let Some(space) = context.space_if_any()? else { return Ok(Prospects { any: false }) };
    space.board.catch_up(context.caller.deadline).await?;
    let node = context.agent().node;
    let reach = |other| other == node || space.net.reaches(other);
    Ok(Prospects {
        any: crate::runtime::block_in_place(|| space.replica.read(|board| board.has_prospects(node, &ask, reach))),
    })
}

pub async fn prices(context: Context, _: GetPrices) -> Result<PriceList> {
    Ok(PriceList::clone(&context.api.prices))
}

pub async fn append_output(context: Context, AppendOutput { fence, offset, text }: AppendOutput) -> Result<Noted> {
    let space = leases::space_of_lease(&context)?;
    space.replica.read(|board| board.ttl_of(&context.agent(), fence))?.ok_or_else(|| Error::stale(fence))?;
    // Canonical JSON, in which it may travel, has no larger integer.
    Error::at_most(1 << 50, offset as usize, "bytes of output")?;
    space.outputs.append(fence, offset, text.as_str());
    Ok(Noted {})
}

pub async fn read_output(context: Context, ReadOutput { node, fence, from }: ReadOutput) -> Result<LiveOutput> {
    let space = context.space()?;
    let ask = GetLiveOutput { node: space.roster().named(&node)?.id, fence, from };
    let output = space.outputs.find(&ask).await.map_err(|error| error.context(format_args!("on {node}")))?;
    // `harnessctl` has masked it already, but another caller may not have.
    blocking(move || Ok(LiveOutput { text: Masker::default().mask(&output.text), ..output })).await
}
