use std::collections::BTreeMap;

use harness_import::{Order, Outline, Steps};
use harness_proto::ItemId;
use harness_proto::api::{Added, Blocked, FindItems, FoundItems, ListBlocked};
use harness_proto::api::{
    Call, Events, Export, Exported, Import, Items, ListEvents, ListItems, MAX_PAGE, ShowItem, ShownItem,
};
use harness_proto::board::command::BoardCommand;
use harness_proto::board::work::PortableItem;
use harness_proto::board::work::{AddItem, CancelItem, ImportItems, Imported, Item};
use harness_proto::policy::{Action, Guarded, Need};
use harness_proto::{Code, Error, Result};
use tokio::time::{Instant, timeout_at};

use super::Context;
use crate::runtime::blocking;
use crate::space::Caller;

pub async fn add(context: Context, add: AddItem) -> Result<Added> {
    let space = context.space_or_first().await?;
    let item = *space.board.submit(&context.caller, add).await?;
    Ok(Added { duplicate_of: space.replica.read(|board| board.duplicate_of(&item.id)), item })
}

pub async fn change<C: Call + BoardCommand<Output = C::Reply>>(context: Context, change: C) -> Result<C::Reply> {
    context.space()?.board.submit(&context.caller, change).await
}

/// The board refuses to end another agent's claim unless the command says so, which policy is asked about only then.
pub async fn cancel(context: Context, cancel: CancelItem) -> Result<Box<Item>> {
    let board = &context.space()?.board;
    match board.submit(&context.caller, CancelItem { steal: Some(false), ..cancel.clone() }).await {
        Err(refusal) if refusal.code == Code::Held && cancel.steal != Some(false) => {
            context.authorize(Need { action: Action::Steal, ..cancel.need() }).await?;
            board.submit(&context.caller, CancelItem { steal: Some(true), ..cancel }).await
        }
        decided => decided,
    }
}

pub async fn list(context: Context, query: ListItems) -> Result<Items> {
    let Some(space) = context.space_if_any()? else { return Ok(Items { total: Some(0), ..Items::default() }) };
    let stale = space.board.try_catch_up(context.caller.deadline).await.stale;
    let agent = context.agent();
    Ok(Items { stale, ..blocking(move || space.replica.query(|board| board.list_items(&agent, &query))).await? })
}

pub async fn show(context: Context, ShowItem { id }: ShowItem) -> Result<ShownItem> {
    let space = context.space()?;
    let stale = space.board.try_catch_up(context.caller.deadline).await.stale;
    let may_read_output = context.may(Some(&space), Action::ReadOutput);
    let mut detail = blocking(move || space.replica.query(|board| board.show_item(&id))).await;
    for attempt in detail.iter_mut().flat_map(|detail| &mut detail.history).filter(|_| !may_read_output) {
        attempt.summary.output = None;
    }
    Ok(ShownItem {
        detail: detail
            .map_err(|error| if stale { error.context("in this node's copy, which may be stale") } else { error })?,
        stale,
    })
}

pub async fn blocked(context: Context, ask: ListBlocked) -> Result<Blocked> {
    let Some(space) = context.space_if_any()? else { return Ok(Blocked::default()) };
    space.board.catch_up_if_led(context.caller.deadline).await;
    blocking(move || space.replica.query(|board| board.list_blocked(&ask))).await
}

pub async fn export(context: Context, export: Export) -> Result<Exported> {
    let Some(space) = context.space_if_any()? else { return Ok(Exported::default()) };
    let stale = space.board.try_catch_up(context.caller.deadline).await.stale;
    Ok(Exported { stale, ..blocking(move || space.replica.query(|board| board.export_items(export.clone()))).await? })
}

/// Checks everything, then adds it a step at a time. The timeout is for each step.
pub async fn import(context: Context, Import { items }: Import) -> Result<Imported> {
    let time_limit = context.caller.deadline.saturating_duration_since(Instant::now());
    let known = context.space_if_any()?;
    if let Some(space) = &known {
        space.board.catch_up(context.caller.deadline).await?;
    }
    let on_board =
        move |id: &_| known.as_ref().map_or(Ok(false), |space| space.replica.query(|board| board.has_item(id)));
    let (steps, mut total) = blocking(move || plan_import(items, on_board)).await?;

    for step in steps {
        let caller = Caller { deadline: Instant::now() + time_limit, ..context.caller.next_request() };
        let done = submit_step(&context, &caller, step).await.map_err(|error| Imported::stopped(total.added, error))?;
        total.added += done.added;
        total.skipped += done.skipped;
    }
    Ok(total)
}

/// The steps, and what is known of the outcome before them.
fn plan_import(
    items: Vec<(usize, PortableItem)>,
    on_board: impl Fn(&ItemId) -> Result<bool>,
) -> Result<(Vec<ImportItems>, Imported)> {
    let mut outline = Outline::default();
    for (line, item) in &items {
        let bytes = serde_json::to_vec(item).map_err(Error::internal)?.len();
        outline.add(*line, item, bytes).map_err(|error| error.at_line(*line))?;
    }
    let mut order = Order::of(outline)?;
    order.refuse_cycles(|position| Ok(items[position as usize].1.id.clone()))?;
    let mut items: BTreeMap<_, _> = (0..).zip(items.into_iter().map(|(_, item)| item)).collect();
    let mut steps = Steps::default();
    let mut known = Imported::default();
    while let Some((position, mut item)) = order.take()?.and_then(|position| items.remove_entry(&position)) {
        let family = order.place(position, &mut item, &on_board)?.family;
        if on_board(&item.id)? {
            known.skipped += 1;
            steps.skip(&item, family, false);
        } else {
            known.held_back.extend(item.parked_because.as_ref().map(|_| item.id.clone()));
            steps.add(item, family)?;
        }
    }
    Ok((steps.take(), known))
}

/// One step of an import that the caller has planned itself.
pub async fn import_step(context: Context, step: ImportItems) -> Result<Imported> {
    submit_step(&context, &context.caller, step).await
}

async fn submit_step(context: &Context, caller: &Caller, step: ImportItems) -> Result<Imported> {
    context.space_or_first().await?.board.submit(caller, step).await
}

pub async fn find(context: Context, FindItems { ids }: FindItems) -> Result<FoundItems> {
    let Some(space) = context.space_if_any()? else { return Ok(FoundItems::default()) };
    space.board.catch_up(context.caller.deadline).await?;
    Ok(FoundItems { items: blocking(move || space.replica.query(|board| board.find_items(&ids))).await? })
}

pub async fn events(context: Context, ListEvents { cursor }: ListEvents) -> Result<Events> {
    let Some(space) = context.space_if_any()? else {
        // Nothing can have happened, and watching must not make a space.
        tokio::time::sleep(std::time::Duration::from_millis(if cursor.is_some() { 200 } else { 0 })).await;
        return Ok(Events { events: Vec::new(), cursor: cursor.unwrap_or(0) });
    };
    let last = || space.replica.read(|board| board.last_event());
    if cursor.is_none_or(|cursor| cursor > last()) {
        let reading = space.board.try_catch_up(context.caller.deadline).await;
        if cursor.is_some_and(|cursor| cursor > last() && !reading.stale) {
            return Err(Error::invalid(
                format!("this space's events end at cursor {}", last()),
                "Give the cursor of an event of this space.",
            ));
        }
    }
    let Some(cursor) = cursor else { return Ok(Events { events: Vec::new(), cursor: last() }) };
    let mut applied = space.replica.watch_applied();
    let _ = timeout_at(context.caller.deadline, async { while last() <= cursor && applied.changed().await.is_ok() {} })
        .await;
    let events = space.replica.query(|board| board.events_after(cursor, MAX_PAGE))?;
    Ok(Events { cursor: events.last().map_or(cursor, |event| event.cursor), events })
}
