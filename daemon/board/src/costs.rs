//! What attempts have cost, by item and by time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use harness_proto::api::{BoardReport, GetReport, ItemCost, MAX_PAGE};
use harness_proto::{Dollars, ItemId, RepoId, Result, Timestamp};
use serde::{Deserialize, Serialize};

use crate::items::ItemRecord;
use crate::table::{Key, Tables};
use crate::{Board, Reader, Shared};

const COSTS_KEPT: u64 = 100_000;

/// Of one attempt.
#[derive(Serialize, Deserialize)]
struct Cost {
    item: ItemId,
    repo: Option<RepoId>,
    at: Timestamp,
    amount: Option<Dollars>,
}

fn costs() -> Key<Cost> {
    Key::table("cost")
}

impl<T: Tables> Board<T> {
    /// `amount` is `None` for a run whose cost is not known.
    pub(crate) fn add_cost(&mut self, item: &mut ItemRecord, amount: Option<Dollars>) -> Result<()> {
        item.cost = Dollars::sum_known([item.cost, amount]);
        self.meta.costs += 1;
        if let Some(oldest) = self.meta.costs.checked_sub(COSTS_KEPT) {
            self.tables.delete(costs().number(oldest));
        }
        let cost = Cost { item: item.id.clone(), repo: item.repo.clone(), at: self.meta.wall, amount };
        self.tables.put(costs().number(self.meta.costs), &cost)
    }
}

impl<S: Shared> Reader<S> {
    pub(crate) fn report_costs(
        &self,
        GetReport { repo, since, window }: &GetReport,
        report: &mut BoardReport,
    ) -> Result<()> {
        let mut by_item = BTreeMap::<ItemId, Dollars>::new();
        self.tables.walk(costs().all().descending(), |cost| {
            match cost.amount {
                _ if cost.at < *since => return Ok(ControlFlow::Break(())),
                _ if repo.is_some() && cost.repo.is_some() && cost.repo != *repo => {}
                Some(amount) => drop(by_item.entry(cost.item).and_modify(|sum| *sum = *sum + amount).or_insert(amount)),
                None => report.unpriced_runs += 1,
            }
            Ok(ControlFlow::Continue(()))
        })?;
        report.cost_usd = Dollars::sum_known(by_item.values().copied().map(Some));
        report.costs = by_item.into_iter().map(|(item, cost_usd)| ItemCost { item, cost_usd }).collect();
        report.costs.sort_by_key(|cost| Reverse(cost.cost_usd));
        report.truncated |= report.costs.len() > MAX_PAGE && window.is_none();
        report.costs.truncate(MAX_PAGE);
        Ok(())
    }
}
