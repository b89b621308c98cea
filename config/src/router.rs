//! The `[router]` section.

use std::collections::BTreeMap;

use harness_proto::api::{Price, PriceList};
use harness_proto::{Code, Label};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Router {
    /// The quality that a pick asks for, unless it names a bar or a cost weight. Default: the router's own operating point.
    pub bar: Option<UpTo<1>>,
    /// In place of `bar`: how much quality a pick gives up to save the best model's mean cost.
    /// Default: the router's own operating point.
    pub cost_weight: Option<UpTo<1_000_000>>,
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
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct UpTo<const MAX: u32>(pub f64);

impl Router {
    pub(crate) fn checked(self) -> harness_proto::Result<Self> {
        if self.bar.is_some() && self.cost_weight.is_some() {
            return Err(Code::InvalidConfig.error("[router] has both `bar` and `cost_weight`", "Keep one of them."));
        }
        Ok(self)
    }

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

/// The model's name in the key at `offset` of a TOML text, if it needs quotes and has none.
pub(crate) fn unquoted_model(text: &str, offset: usize) -> Option<&str> {
    let is_delimiter = |c: char| c.is_whitespace() || "=[]{},\"'".contains(c);
    let start = text.get(..offset)?.trim_end_matches(|c| !is_delimiter(c)).len();
    let (key, rest) = text[start..].split_at(text[start..].find(is_delimiter)?);
    let is_priced = rest.lines().next()?.contains("_per_mtok");
    let name = match key.split_once("models.") {
        Some(("" | "router.", name)) => name,
        _ if is_priced || key.ends_with("_per_mtok") => key,
        _ => return None,
    };
    // Before a plain value, the last part of the key is a setting of the model's.
    let is_table = rest.trim_start_matches([' ', '\t', '=']).starts_with(['{', ']']);
    let name = if is_table { name } else { name.rsplit_once('.')?.0 };
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (!is_bare && name != "router.models" && rest.trim_start().starts_with(['=', ']'])).then_some(name)
}

impl<const MAX: u32> TryFrom<f64> for UpTo<MAX> {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        let is_in_range = (0.0..=MAX.into()).contains(&number);
        is_in_range.then_some(Self(number.abs())).ok_or_else(|| format!("{number} is not a number from 0 to {MAX}"))
    }
}
