//! Money.

use std::fmt;
use std::iter::Sum;
use std::ops::Add;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MILLION: f64 = 1e6;
const MAX_DOLLARS: f64 = 1e9;

/// US dollars. They are counted in millionths, so that every replica's sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub struct Dollars(u64);

impl Dollars {
    pub const ZERO: Self = Self(0);

    pub const fn whole(dollars: u64) -> Self {
        Self(dollars * MILLION as u64)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// The sum of the amounts that are known. `None` if none is, since an unknown cost is not zero.
    pub fn sum_known(amounts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        amounts.into_iter().flatten().reduce(Add::add)
    }
}

impl Add for Dollars {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).min((MAX_DOLLARS * MILLION) as u64))
    }
}

impl Sum for Dollars {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl TryFrom<f64> for Dollars {
    type Error = Error;

    fn try_from(dollars: f64) -> Result<Self> {
        let is_in_range = (0.0..=MAX_DOLLARS).contains(&dollars);
        is_in_range.then(|| Self((dollars * MILLION).round() as u64)).ok_or_else(|| not_an_amount(&dollars.to_string()))
    }
}

impl From<Dollars> for f64 {
    fn from(amount: Dollars) -> Self {
        amount.0 as Self / MILLION
    }
}

impl FromStr for Dollars {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.strip_prefix('$').unwrap_or(text).parse::<f64>().map_err(|_| not_an_amount(text))?.try_into()
    }
}

/// In cents, but for an amount that would then look like nothing.
impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = f64::from(*self);
        f.pad(&if (1..10_000).contains(&self.0) { format!("${dollars}") } else { format!("${dollars:.2}") })
    }
}

fn not_an_amount(text: &str) -> Error {
    Error::invalid(format!("{text:?} is not a number of dollars"), "Write one number, such as 12.50.")
}
