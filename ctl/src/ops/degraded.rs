//! What a service answers when it was left out of the build, or is switched off.

use harness_proto::{Code, Error, Result};
use serde_json::{Value, json};

/// Evaluates a `Result` in a build that has the feature. In any other the code is left out, and the result is an error.
macro_rules! with_feature {
    ($feature:literal, $result:expr) => {{
        #[cfg(feature = $feature)]
        let result = $result;
        #[cfg(not(feature = $feature))]
        let result = Err($crate::ops::degraded::without($feature));
        result
    }};
}
pub(crate) use with_feature;

/// The error of a service that was left out. A check, a gate or a verification ends with it, and so never passes.
#[cfg(not(all(feature = "audit", feature = "brain", feature = "evolve", feature = "router")))]
pub fn without(feature: &str) -> Error {
    let reason = format!("this harnessctl was built without the `{feature}` feature");
    Code::Degraded.error(reason, "Install it with its default features.")
}

/// Turns a `degraded` error into an answer, for a command that only describes. Any other error is returned.
pub fn answer(error: Error) -> Result<Value> {
    if error.code == Code::Degraded { Ok(json!({"degraded": true, "reason": error.message})) } else { Err(error) }
}
