//! The configured models and their prices.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Query;

const CHARS_PER_TOKEN: f64 = 4.0;
/// The assumed length of an answer, until costs have been observed.
const OUTPUT_TOKENS: f64 = 1000.0;

/// A model's name, as its user's own commands know it.
pub type Model = harness_proto::Label;

pub type Estimates = BTreeMap<Model, Estimate>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    /// Null for a model of which only the price is known.
    pub quality: Option<f64>,
    pub cost_usd: f64,
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

/// The models of the node's configuration, which may be none.
#[derive(Clone, Debug, Default)]
pub struct Catalog(pub BTreeMap<Model, Price>);

impl FromIterator<(Model, [f64; 2])> for Catalog {
    fn from_iter<I: IntoIterator<Item = (Model, [f64; 2])>>(prices: I) -> Self {
        Self(prices.into_iter().map(|(model, [input, output])| (model, Price { input, output })).collect())
    }
}

impl Price {
    fn of(self, query: &Query) -> f64 {
        ((f64::from(query.chars) / CHARS_PER_TOKEN).ceil() * self.input + OUTPUT_TOKENS * self.output) / 1e6
    }
}

impl Catalog {
    /// Where models are configured, no other is picked.
    pub(crate) fn allows(&self, model: &Model) -> bool {
        self.0.is_empty() || self.0.contains_key(model)
    }

    /// The configured model whose name differs from this one only in letter case, or else this one.
    pub(crate) fn spelling(&self, model: Model) -> Model {
        let alike = self.0.keys().find(|known| known.as_str().eq_ignore_ascii_case(model.as_str()));
        alike.filter(|_| !self.0.contains_key(&model)).cloned().unwrap_or(model)
    }

    pub(crate) fn cost(&self, model: &Model, query: &Query) -> Option<f64> {
        self.0.get(model).map(|price| price.of(query))
    }

    /// These estimate only the cost, since a price says nothing of quality.
    pub(crate) fn estimates(&self, query: &Query) -> Estimates {
        self.0
            .iter()
            .map(|(model, price)| (model.clone(), Estimate { quality: None, cost_usd: price.of(query) }))
            .collect()
    }

    /// Three default models if none is configured, unless the router has `learnt` of others.
    pub(crate) fn or_default_models<'a>(&self, mut learnt: impl Iterator<Item = &'a Model>) -> &Self {
        static DEFAULT: LazyLock<Catalog> = LazyLock::new(|| {
            let tiers = [("haiku", [1.0, 5.0]), ("sonnet", [3.0, 15.0]), ("opus", [5.0, 25.0])];
            tiers.into_iter().map(|(name, prices)| (name.parse().expect("a name"), prices)).collect()
        });
        if self.0.is_empty() && learnt.all(|model| DEFAULT.0.contains_key(model)) { &DEFAULT } else { self }
    }
}
