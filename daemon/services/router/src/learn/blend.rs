//! Mixes the methods by how their held-out predictions do together.

use std::collections::BTreeMap;
use std::ops::Range;

use ndarray::{Axis, Slice};

use super::Method;
use super::targets::{Both, Table, Targets, least};

/// Each round gives one share to the method that helps most, so the weights are tenths.
const ROUNDS: usize = 10;

pub type Mix = BTreeMap<Method, f64>;

/// Caruana's ensemble selection, for quality and for cost. Also gives the mixed predictions.
pub fn select(held_out: &[(Method, Table)], targets: &Targets) -> (Both<Mix>, Table) {
    let mut mixed = Table::zeros(targets.values.dim());
    let choose = |columns: Range<usize>| {
        let mut shares = BTreeMap::<Method, f64>::new();
        let mut sum = Table::zeros(targets.values.dim());
        for round in 1..=ROUNDS {
            let error = |(_, table): &(Method, Table)| targets.error(&((&sum + table) / round as f64), columns.clone());
            let (method, table) = &held_out[least(held_out.iter().map(error))];
            *shares.entry(*method).or_default() += 1.0;
            sum += table;
        }
        let part = Slice::from(columns);
        mixed.slice_axis_mut(Axis(1), part).assign(&(&sum.slice_axis(Axis(1), part) / ROUNDS as f64));
        shares.into_iter().map(|(method, shares)| (method, shares / ROUNDS as f64)).collect()
    };
    (Both::from_fn(choose, targets.models()), mixed)
}
