//! The `[router]` section.

use std::collections::BTreeMap;

use harness_proto::Label;
use harness_proto::api::{Price, PriceList};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Router {
    /// The quality that a pick asks for, unless it names its own. Default: `0.7`.
    pub bar: UpTo<1>,
    /// The share of picks that go to a model at random, so that retraining learns about them all. Default: `0`.
    pub explore: UpTo<1>,
    /// Tell the space which model scored what, without the prompts. Default: `false`.
    pub share_outcomes: bool,
    /// A table for each model, with its `input_usd_per_mtok` and `output_usd_per_mtok`, and if that differs
    /// its `cached_input_usd_per_mtok`. Workers also price a host's tokens by these. Default: none.
    pub models: BTreeMap<Label, Prices>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub input_usd_per_mtok: UpTo<100_000>,
    pub cached_input_usd_per_mtok: Option<UpTo<100_000>>,
    pub output_usd_per_mtok: UpTo<100_000>,
}

/// A number from zero to `MAX`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct UpTo<const MAX: u32>(pub f64);

impl Router {
    pub fn price_list(&self) -> PriceList {
        let price = |of: &Prices| Price {
            input: of.input_usd_per_mtok.0,
            cached: of.cached_input_usd_per_mtok.unwrap_or(of.input_usd_per_mtok).0,
            output: of.output_usd_per_mtok.0,
        };
        PriceList { models: self.models.iter().map(|(model, of)| (model.clone(), price(of))).collect() }
    }

    /// Each model's prices for input and for output.
    pub fn prices(&self) -> impl Iterator<Item = (Label, [f64; 2])> {
        self.models.iter().map(|(model, of)| (model.clone(), [of.input_usd_per_mtok.0, of.output_usd_per_mtok.0]))
    }
}

impl Default for Router {
    fn default() -> Self {
        Self { bar: UpTo(0.7), explore: UpTo(0.0), share_outcomes: false, models: BTreeMap::new() }
    }
}

impl<const MAX: u32> TryFrom<f64> for UpTo<MAX> {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        let is_in_range = (0.0..=MAX.into()).contains(&number);
        is_in_range.then_some(Self(number.abs())).ok_or_else(|| format!("{number} is not a number from 0 to {MAX}"))
    }
}
