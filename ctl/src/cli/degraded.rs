//! What a service answers when it was left out of the build, or is switched off.

use harness_proto::{Code, Error, Result};
use serde_json::{Value, json};

use crate::output::{Output, Report, plain, warning};

/// A check, a gate or a verification ends with this error, so that it never passes.
#[cfg(not(all(feature = "audit", feature = "brain", feature = "evolve", feature = "router")))]
pub fn without(feature: &str) -> Error {
    let reason = format!("this harnessctl was built without the `{feature}` feature");
    Code::Degraded.error(reason, "Install it with its default features.")
}

/// A descriptive tool's answer in place of that error. Any other stands.
pub fn answer(error: Error) -> Result<Value> {
    if error.code == Code::Degraded { Ok(json!({"degraded": true, "reason": error.message})) } else { Err(error) }
}

/// The same for a descriptive command.
pub fn show(output: Output, error: Error) -> Result<()> {
    output.show(&answer(error.clone())?, |_| Report::line([warning("degraded:"), plain(error)]))
}
