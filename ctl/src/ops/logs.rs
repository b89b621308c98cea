//! An attempt's output: from its node while it runs, and from its receipt or the board once it has ended.

use std::time::Duration;

use harness_proto::api::{ReadOutput, ShowItem, ShowLogs};
use harness_proto::board::work::{Attempt, ItemDetail, ItemState};
use harness_proto::{Code, Error, Fence, ItemId, Name, Result};
use serde::Serialize;
use tokio::time::sleep;

use crate::client::{is_transient, retry_until};
use crate::ops::session::Session;
use crate::text::count;

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Serialize)]
pub struct Output {
    pub item: ItemId,
    pub attempt: u32,
    pub fence: Fence,
    pub running: bool,
    pub text: String,
    /// Some of it is not kept, or is on a node that can't be reached.
    pub truncated: bool,
}

/// One attempt at an item, by its number from 1.
struct Chosen<'a> {
    session: &'a Session,
    item: ItemId,
    number: u32,
    fence: Fence,
    node: Name,
    ended: Option<Attempt>,
}

/// All that attempt `number`, or else the latest, has printed so far.
pub async fn read(session: &Session, id: &ItemId, number: Option<u32>) -> Result<Output> {
    let chosen = Chosen::among(session, show(session, id).await?, number)?;
    match &chosen.ended {
        Some(ended) => chosen.read_ended(ended).await,
        None => Ok(chosen.read_live(0).await?.0),
    }
}

/// Passes an attempt's output to `each` as it comes, until the attempt ends or that returns false.
/// For an item that has had no attempt yet, it waits for the first.
pub async fn follow(
    session: &Session,
    id: &ItemId,
    number: Option<u32>,
    each: &mut dyn FnMut(&Output) -> Result<bool>,
) -> Result<()> {
    let show_again = || retry_until(None, is_transient, || show(session, id));
    let mut detail = show(session, id).await?;
    let is_to_come = |state| matches!(state, ItemState::Ready | ItemState::Blocked | ItemState::Waiting);
    while detail.item.attempts < number.unwrap_or(1) && is_to_come(detail.item.state) {
        sleep(LOOK_EVERY).await;
        detail = show_again().await?;
    }
    let mut chosen = Chosen::among(session, detail, number)?;
    let mut from = 0;
    let mut has_warned = false;
    loop {
        if let Some(ended) = chosen.ended.as_ref().filter(|_| from == 0) {
            return each(&chosen.read_ended(ended).await?).map(drop);
        }
        match chosen.read_live(from).await {
            Ok((output, next)) if next > from => {
                from = next;
                if !each(&output)? {
                    return Ok(());
                }
            }
            Err(error) if error.code != Code::Unreachable && !is_transient(&error) => return Err(error),
            Err(error) if !std::mem::replace(&mut has_warned, true) => session.warn(error),
            _ => {}
        }
        // The last of the output reaches the node before the attempt ends, so this look has had it.
        if chosen.ended.is_some() {
            return Ok(());
        }
        sleep(LOOK_EVERY).await;
        chosen = Chosen::among(session, show_again().await?, Some(chosen.number))?;
    }
}

/// A receipt keeps the two streams apart.
fn join(stdout: String, stderr: &str) -> String {
    if stdout.is_empty() || stderr.is_empty() {
        return stdout + stderr;
    }
    format!("{}\n--- standard error ---\n{stderr}", stdout.strip_suffix('\n').unwrap_or(&stdout))
}

async fn show(session: &Session, id: &ItemId) -> Result<ItemDetail> {
    Ok(session.client.read(&ShowItem { id: id.clone() }).await?.detail)
}

impl<'a> Chosen<'a> {
    fn among(session: &'a Session, ItemDetail { item, history, .. }: ItemDetail, number: Option<u32>) -> Result<Self> {
        let running = item.holder.zip(item.fence).map(|(holder, fence)| (holder, fence, None));
        let ended = history.into_iter().rev().map(|attempt| (attempt.holder.clone(), attempt.fence, Some(attempt)));
        let number = number.unwrap_or(item.attempts);
        let found =
            item.attempts.checked_sub(number).and_then(|back| running.into_iter().chain(ended).nth(back as usize));
        let (holder, fence, ended) = found.ok_or_else(|| {
            let kept = if (1..=item.attempts).contains(&number) { ", and that one is no longer kept" } else { "" };
            let message = format!("{} has had {}{kept}", item.id, count(item.attempts, "attempt"));
            Code::NotFound
                .error(message, format!("`harnessctl work show {}` lists them, and --follow waits for one.", item.id))
        })?;
        let (_, node) = holder.rsplit_once('@').ok_or_else(|| Error::internal("a holder has no node"))?;
        Ok(Self { session, item: item.id, number, fence, node: node.parse()?, ended })
    }

    /// The output from byte `from`, and where it goes on.
    async fn read_live(&self, from: u64) -> Result<(Output, u64)> {
        let live = self.session.client.read(&ReadOutput { node: self.node.clone(), fence: self.fence, from }).await?;
        Ok((self.output(live.text, live.skipped > 0), live.next))
    }

    async fn read_ended(&self, ended: &Attempt) -> Result<Output> {
        let Some(receipt) = ended.receipt else {
            // Its worker may have died, and its node may still have what it had printed.
            let left = self.read_live(0).await.ok().filter(|(_, next)| *next > 0);
            let message = format!("attempt {} at {} left no output", self.number, self.item);
            return left
                .map(|(output, _)| output)
                .ok_or(Code::NotFound.error(message, "Only `run` and `worker` keep it."));
        };
        match (self.session.client.read(&ShowLogs { id: receipt.hex() }).await, &ended.summary.output) {
            (Ok(shown), _) => Ok(self.output(join(shown.logs.stdout, &shown.logs.stderr), shown.logs.truncated)),
            (Err(error), Some(end)) if matches!(error.code, Code::Unreachable | Code::NotFound) => {
                self.session.warn(format_args!("{error}, so this is only its end"));
                Ok(self.output(end.to_string(), true))
            }
            (Err(error), _) => Err(error),
        }
    }

    fn output(&self, text: String, truncated: bool) -> Output {
        Output {
            item: self.item.clone(),
            attempt: self.number,
            fence: self.fence,
            running: self.ended.is_none(),
            text,
            truncated,
        }
    }
}
