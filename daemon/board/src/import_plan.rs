//! Checks a whole import before any of it is proposed, and puts it in an order that the board accepts.

use std::collections::{BTreeMap, HashMap};

use harness_proto::board::command::MAX_COMMAND_BYTES;
use harness_proto::board::work::{ImportItems, ItemPart, PartContent, PortableItem, cycle_error};
use harness_proto::{Code, Error, ItemId, Result, canonical};

use crate::item_commands::check_portable;

const STEP_ITEMS: usize = 500;
/// Leaves room for the rest of the request.
const STEP_BYTES: usize = MAX_COMMAND_BYTES - 4096;

pub struct ImportPlan {
    pub steps: Vec<ImportItems>,
    pub skipped: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    OnPath,
    Placed,
}

/// `items` come with their line numbers, which errors name.
pub fn plan_import(
    items: Vec<(usize, PortableItem)>,
    on_board: impl Fn(&ItemId) -> Result<bool>,
) -> Result<ImportPlan> {
    let total = items.len();
    let mut first_lines = HashMap::new();
    let mut fresh = Vec::new();
    for (line, item) in items {
        check_portable(&item).map_err(|error| error.at_line(line))?;
        if let Some(first) = first_lines.insert(item.id.clone(), line) {
            return Err(Error::invalid(format!("item {} is also on line {first}", item.id), "Keep one of the two.")
                .at_line(line));
        }
        if !on_board(&item.id)? {
            fresh.push((line, item));
        }
    }
    for (line, item) in &fresh {
        for earlier in &item.after {
            if !first_lines.contains_key(earlier) && !on_board(earlier)? {
                let message =
                    format!("{} comes after {earlier}, which is neither in the file nor on the board", item.id);
                return Err(Code::NotFound.error(message, "Add that item, or remove the dependency.").at_line(*line));
            }
        }
    }

    let order = dependency_order(&fresh)?;
    let mut plan = ImportPlan { steps: Vec::new(), skipped: total - fresh.len() };
    let mut fresh: BTreeMap<_, _> = fresh.into_iter().enumerate().collect();
    let mut step_bytes = 0;
    for (line, item) in order.into_iter().filter_map(|index| fresh.remove(&index)) {
        let bytes = canonical::to_string(&item)?.len() + 1;
        if bytes > STEP_BYTES {
            plan.steps.extend(in_parts(item).map_err(|error| error.at_line(line))?);
            step_bytes = STEP_BYTES;
            continue;
        }
        match plan.steps.last_mut().filter(|step| step.items.len() < STEP_ITEMS && step_bytes + bytes <= STEP_BYTES) {
            Some(step) => step.items.push(item),
            None => {
                plan.steps.push(ImportItems { items: vec![item], part: None });
                step_bytes = 0;
            }
        }
        step_bytes += bytes;
    }
    Ok(plan)
}

/// The steps that add one large item: its body, its notes, and then the rest.
fn in_parts(mut item: PortableItem) -> Result<Vec<ImportItems>> {
    let id = item.id.clone();
    let step = |items, content| ImportItems { items, part: Some(ItemPart { id: id.clone(), content }) };
    let sent = PartContent::Sent { body: item.body.is_some(), notes: item.notes.len() as u32 };
    let mut parts = Vec::from_iter(item.body.take().map(PartContent::Body));
    let mut part_bytes = 0;
    for (after, note) in (0..).zip(std::mem::take(&mut item.notes)) {
        let bytes = canonical::to_string(&note)?.len() + 1;
        match parts.last_mut() {
            Some(PartContent::Notes { notes, .. }) if part_bytes + bytes <= STEP_BYTES => notes.push(note),
            _ => {
                parts.push(PartContent::Notes { after, notes: vec![note] });
                part_bytes = 0;
            }
        }
        part_bytes += bytes;
    }
    Error::at_most(STEP_BYTES, canonical::to_string(&item)?.len(), "bytes in one item, besides its body and notes")?;
    Ok(parts.into_iter().map(|content| step(Vec::new(), content)).chain([step(vec![item], sent)]).collect())
}

/// The file's own order, except that each item follows those it depends on. A chain can be as long
/// as the file, so the search keeps its own stack.
fn dependency_order(items: &[(usize, PortableItem)]) -> Result<Vec<usize>> {
    let index_of: HashMap<_, _> = items.iter().enumerate().map(|(index, (_, item))| (&item.id, index)).collect();
    let (mut marks, mut order) = (vec![Mark::Unseen; items.len()], Vec::with_capacity(items.len()));
    for root in 0..items.len() {
        let mut path = Vec::from_iter((marks[root] == Mark::Unseen).then(|| (root, items[root].1.after.iter())));
        while let Some((current, earlier)) = path.last_mut() {
            marks[*current] = Mark::OnPath;
            match earlier.filter_map(|id| index_of.get(id).copied()).find(|index| marks[*index] != Mark::Placed) {
                None => {
                    marks[*current] = Mark::Placed;
                    order.push(*current);
                    path.pop();
                }
                Some(next) if marks[next] == Mark::Unseen => path.push((next, items[next].1.after.iter())),
                Some(again) => {
                    let cycle = path.iter().map(|(index, _)| *index).skip_while(|index| *index != again).chain([again]);
                    return Err(
                        cycle_error(cycle.map(|index| items[index].1.id.clone()).collect()).at_line(items[again].0)
                    );
                }
            }
        }
    }
    Ok(order)
}
