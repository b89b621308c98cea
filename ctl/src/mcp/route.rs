//! The router's tools. Training and promotion are for people, and are not among them.

use harness_proto::Result;
use serde_json::Value;

use super::arguments::Arguments;
use super::tools::Kind::{Decimal, Number, Text};
use super::tools::{Tool, may, must, tools};
use crate::cli::degraded;
use crate::ops::session::Session;

pub static TOOLS: &[Tool] = tools! {
    "route_pick", reads_only: false, describe,
    "Choose the cheapest model that should do a task, and the order to escalate in if it fails.",
    [must("prompt", Text, ""), may("bar", Decimal, "Quality to reach, 0 to 1"),
     may("costWeight", Decimal, "In place of a bar: the quality to give up to save the best model's cost"),
     may("task", Text, "A name, the same for each attempt"), may("failures", Number, "Attempts that have failed")];

    "route_outcome", reads_only: false, call,
    "Record how the model of a route_pick did, so that the router learns.",
    [must("decision", Text, ""), must("quality", Decimal, "0 to 1"), may("costUsd", Decimal, ""), may("latencyMs", Decimal, "")];

    "route_report", reads_only: true, describe,
    "Show what routed models have cost and saved, and whether a new router has earned promotion.",
    [may("days", Number, "Only the last so many")];
};

async fn describe(session: &Session, arguments: &Arguments) -> Result<Value> {
    call(session, arguments).await.or_else(degraded::answer)
}

#[cfg(not(feature = "router"))]
async fn call(_: &Session, _: &Arguments) -> Result<Value> {
    Err(degraded::without("router"))
}

#[cfg(feature = "router")]
async fn call(session: &Session, arguments: &Arguments) -> Result<Value> {
    use harness_proto::{Error, Span, Timestamp};
    use harness_router::api::{GetSpending, JudgeChallenger, Pick, RecordOutcome};
    use serde_json::json;

    /// The arguments of these tools are the fields of their calls.
    fn typed<C: serde::de::DeserializeOwned>(arguments: &Arguments) -> Result<C> {
        serde_path_to_error::deserialize(Value::Object(arguments.values.clone()))
            .map_err(|cause| Error::invalid(cause.to_string(), "Correct it, and call again."))
    }

    Ok(match arguments.tool.name {
        "route_pick" => {
            let picked = session.write(&typed::<Pick>(arguments)?).await?;
            let mut reply = json!(picked.choice);
            reply["decision"] = json!(picked.decision);
            reply
        }
        "route_outcome" => {
            let recorded = session.write(&typed::<RecordOutcome>(arguments)?).await?;
            json!({"decision": recorded.decision, "model": recorded.choice.model, "outcome": recorded.outcome})
        }
        _ => {
            let now = Timestamp::from(std::time::SystemTime::now());
            let since = arguments.optional::<u16>("days")?.map(|days| now - Span::days(days.into()));
            let spending = session.client.read(&GetSpending { since }).await?;
            let gated = session.client.read(&JudgeChallenger::default()).await?;
            let gate = json!({"verdict": gated.judgement.verdict, "reasons": gated.judgement.reasons});
            json!({"total": spending.total, "models": spending.models, "gate": gate})
        }
    })
}
