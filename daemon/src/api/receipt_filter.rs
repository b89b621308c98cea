//! Refuses a filter that names something unknown, since an empty list would say that nothing had happened.

use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::receipt::ReceiptFilter;
use harness_proto::{Code, Error, Result};
use tokio::time::Instant;

use crate::cluster::Space;

const ALIKE: f64 = 0.75;

/// With no `space`, only the kind can be checked.
pub async fn check(space: Option<&Space>, filter: &ReceiptFilter, deadline: Instant) -> Result<()> {
    let none = ReceiptFilter::default;
    let is_absent = |one: ReceiptFilter| space.map_or(Ok(true), |space| space.ledger.has_any(&one).map(|has| !has));
    if let Some(ReceiptKind::Other(kind)) = &filter.kind
        && is_absent(ReceiptFilter { kind: filter.kind.clone(), ..none() })?
    {
        let hint = format!("The kinds are {}.", ReceiptKind::KNOWN.join(", "));
        let error = Error::invalid(format!("no receipt has the kind {kind}"), hint);
        return Err(suggest(error, kind.as_str(), ReceiptKind::KNOWN.iter().copied()));
    }
    let Some(space) = space else { return Ok(()) };
    if let Some(item) = &filter.item
        && is_absent(ReceiptFilter { item: Some(item.clone()), ..none() })?
        // A stale copy of the board may lack an item that exists.
        && !space.board.catch_up_if_led(deadline).await.stale
    {
        space.replica.query(|board| board.show_item(item))?;
    }
    if let Some(by) = &filter.by {
        let known = space.mail.directory.agents();
        let names = || known.keys().map(|agent| agent.name.as_str());
        if names().all(|name| name != by.agent.as_str()) && is_absent(ReceiptFilter { by: Some(by.clone()), ..none() })?
        {
            let error = Code::NotFound.error(format!("no agent {by} is known"), "`harnessctl agents` lists them.");
            return Err(suggest(error, by.agent.as_str(), names()));
        }
    }
    Ok(())
}

fn suggest<'a>(error: Error, typed: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let typed = typed.to_ascii_lowercase();
    let likeness = |name: &str| {
        let name = name.to_ascii_lowercase();
        // In a short word, one slip is enough to spoil the other measure.
        strsim::jaro_winkler(&typed, &name) + f64::from(strsim::osa_distance(&typed, &name) <= 1)
    };
    let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let Some(meant) = nearest.filter(|name| likeness(name) >= ALIKE) else { return error };
    let asked = error.code.error(format!("{error}; did you mean {meant}?"), &error.hint);
    asked.with(|details| details.suggestions = vec![meant.into()])
}
