//! Numbers that are known to be finite and in range.

use harness_proto::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! bounded {
    ($($(#[$doc:meta])* $type:ident up to $max:literal;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "f64")]
        pub struct $type(f64);

        impl $type {
            pub fn get(self) -> f64 {
                self.0
            }
        }

        impl TryFrom<f64> for $type {
            type Error = Error;

            fn try_from(number: f64) -> Result<Self> {
                if (0.0..=$max).contains(&number) {
                    // A receipt can't hold a negative zero.
                    return Ok(Self(number.abs()));
                }
                Err(Error::invalid(format!("{number:?} is not a number from 0 to {}", $max), "Correct the number."))
            }
        }
    )+};
}

bounded! {
    /// A quality, a probability or a share.
    Fraction up to 1.0;
    Usd up to 1e6;
    Millis up to 1e12;
    /// How much quality the best model's mean cost is worth.
    Weight up to 1e6;
}
