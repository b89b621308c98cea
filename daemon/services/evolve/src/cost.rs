//! What things cost. What has no price is given a high one, so that a budget holds all the same.

use std::ops::Add;

use harness_proto::api::Price;
use harness_proto::board::work::TokenCounts;
use serde::{Deserialize, Serialize};

/// A run's budget unless it is given one.
pub const DEFAULT_BUDGET_USD: f64 = 12.0;
/// For a model with no price: that of the dearest in common use.
pub const ASSUMED_PRICE: Price = Price { input: 15.0, cached: 1.5, output: 75.0 };
/// For an evaluation that can reach the network and says nothing of its cost.
pub const ASSUMED_EVALUATION_USD: f64 = 0.05;
/// For a host that was stopped before it counted its tokens.
pub const ASSUMED_HOST_RUN_USD: f64 = 1.0;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    pub usd: f64,
    /// The part of it that rests on an assumed price.
    pub assumed_usd: f64,
}

/// A model's prices.
#[derive(Clone, Copy)]
pub struct Tariff {
    pub price: Price,
    pub is_assumed: bool,
}

/// The costs seen so far of one kind of step, from which those of the next are projected.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: usize,
    pub total_usd: f64,
    pub dearest_usd: f64,
}

impl Cost {
    pub fn known(usd: f64) -> Self {
        Self { usd, assumed_usd: 0.0 }
    }

    pub fn assumed(usd: f64) -> Self {
        Self { usd, assumed_usd: usd }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { usd: self.usd + other.usd, assumed_usd: self.assumed_usd + other.assumed_usd }
    }
}

impl Tariff {
    pub const ASSUMED: Self = Self { price: ASSUMED_PRICE, is_assumed: true };

    pub fn cost(self, TokenCounts { input, cached, output }: TokenCounts) -> Cost {
        let price = self.price;
        let usd = (input as f64 * price.input + cached as f64 * price.cached + output as f64 * price.output) / 1e6;
        if self.is_assumed { Cost::assumed(usd) } else { Cost::known(usd) }
    }

    /// The longest reply to a prompt of `input` tokens that `usd` pays for.
    pub fn reply_tokens_for(self, usd: f64, input: u64) -> u32 {
        let left = usd - self.cost(TokenCounts { input, ..TokenCounts::default() }).usd;
        if self.price.output > 0.0 || left < 0.0 { (left * 1e6 / self.price.output) as u32 } else { u32::MAX }
    }
}

impl Tally {
    pub fn add(&mut self, usd: f64) {
        self.count += 1;
        self.total_usd += usd;
        self.dearest_usd = self.dearest_usd.max(usd);
    }

    /// The cost of `more`, if `outliers` of them are as dear as any so far and the rest are average.
    pub fn project(self, more: usize, outliers: usize) -> f64 {
        let mean = self.total_usd / self.count.max(1) as f64;
        more as f64 * mean + outliers.min(more) as f64 * (self.dearest_usd - mean)
    }
}
