//! Outcomes travel between the members of a space as receipts.

use harness_proto::Result;
use harness_proto::api::MAX_PAGE;
use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::receipt::{Receipt, ReceiptFilter, Report};
use harness_router::log::SharedOutcome;
use harness_router::rows::Example;
use harness_router::{Model, Query};

use super::journal::Entry;
use crate::api::{Context, receipts};
use crate::cluster::Space;

/// How far back in the ledger to look.
const MAX_PAGES: usize = 50;

/// Shares an outcome with the space in which the pick was made, and no other. A repeat makes the same receipt.
pub async fn publish(context: &Context, entry: &Entry, query: &Query) -> Result<()> {
    let space = entry.space.and_then(|space| context.api.spaces.get(space));
    let (Some(space), Some(shared), Some(at)) = (space, entry.decision.shared(query), entry.reported_at) else {
        return Ok(());
    };
    let report = Some(Report::new(&format!("an outcome of {}", shared.model), &shared)?);
    let receipt = Receipt { agent: None, report, ..receipts::draft(context, &space, ReceiptKind::RouteOutcome, at)? };
    space.ledger.record(receipt, None).await.map(drop)
}

/// The latest outcomes of the other members. Unknown models are left out, since a model's name is passed to a command.
pub fn collect(space: &Space, is_known: impl Fn(&Model) -> bool, limit: usize) -> Result<Vec<Example>> {
    let filter = ReceiptFilter { kind: Some(ReceiptKind::RouteOutcome), ..Default::default() };
    let roster = space.roster();
    let me = space.me()?;
    let is_from_other =
        |receipt: &Receipt| receipt.node_id != me.id && roster.present().any(|one| one.id == receipt.node_id);
    let (mut examples, mut start) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let page;
        (page, start) = space.ledger.search(&filter, start, MAX_PAGE)?;
        let theirs = page.into_iter().map(|(_, receipt)| receipt).filter(is_from_other);
        let outcomes = theirs.filter_map(|receipt| receipt.report?.read::<SharedOutcome>());
        examples.extend(outcomes.filter(|shared| is_known(&shared.model)).filter_map(SharedOutcome::example));
        if start.is_none() || examples.len() >= limit {
            break;
        }
    }
    examples.truncate(limit);
    Ok(examples)
}
