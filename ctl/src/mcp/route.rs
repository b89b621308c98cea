//! The router's tools. Training and promotion are for people, and are not among them.

use harness_proto::{Error, Result, Span};
#[cfg(feature = "router")]
use harness_router::api::{GetSpending, JudgeChallenger, Pick, RecordOutcome};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::tool::tools;
use crate::ops::degraded::with_feature;
use crate::ops::session::Session;
use crate::ops::{ago, degraded};

tools! {
    /// Choose the cheapest model that should do a task, and the order to escalate in if it fails.
    "route_pick", Writes, pick(PickArgs {
        prompt: String,
        /// Quality to reach, 0 to 1
        bar: Option<f64>,
        /// In place of a bar: the quality to give up to save the best model's cost
        cost_weight: Option<f64>,
        /// A name, the same for each attempt
        task: Option<String>,
        /// A check catches a bad result, and you will retry
        checked: Option<bool>,
        /// "rule" goes by keywords
        method: Option<String>,
        /// Attempts that have failed
        failures: Option<u64>,
    });

    /// Record how the model of a route_pick did, so that the router learns.
    "route_outcome", Writes, outcome(OutcomeArgs {
        decision: String,
        /// 0 to 1
        quality: f64,
        cost_usd: Option<f64>,
        latency_ms: Option<f64>,
    });

    /// Show what routed models have cost and saved, and whether a new router has earned promotion.
    "route_report", Reads, report(ReportArgs {
        /// Only the last so many
        days: Option<u16>,
    });
}

async fn pick(session: &Session, args: PickArgs) -> Result<Value> {
    let picked = with_feature!("router", {
        let call = Pick {
            prompt: args.prompt,
            bar: narrow("bar", args.bar)?,
            cost_weight: narrow("costWeight", args.cost_weight)?,
            failures: narrow("failures", args.failures.unwrap_or(0))?,
            task: narrow("task", args.task)?,
            checked: args.checked,
            method: narrow("method", args.method)?,
            ..Pick::default()
        };
        session.write(&call).await.map(|picked| {
            let mut reply = json!(picked.choice);
            reply["decision"] = json!(picked.decision);
            reply
        })
    });
    picked.or_else(degraded::answer)
}

async fn outcome(session: &Session, args: OutcomeArgs) -> Result<Value> {
    with_feature!("router", {
        let call = RecordOutcome {
            cost_usd: narrow("costUsd", args.cost_usd)?,
            decision: narrow("decision", args.decision)?,
            latency_ms: narrow("latencyMs", args.latency_ms)?,
            quality: narrow("quality", args.quality)?,
        };
        let recorded = session.write(&call).await?;
        Ok(json!({"decision": recorded.decision, "model": recorded.choice.model, "outcome": recorded.outcome}))
    })
}

async fn report(session: &Session, ReportArgs { days }: ReportArgs) -> Result<Value> {
    let report = async {
        with_feature!("router", {
            let since = days.map(|days| ago(Span::days(days.into())));
            let spending = session.client.read(&GetSpending { since }).await?;
            let judgement = session.client.read(&JudgeChallenger::default()).await?.judgement;
            let gate = json!({"verdict": judgement.verdict, "reasons": judgement.reasons});
            Ok(json!({"total": spending.total, "models": spending.models, "gate": gate}))
        })
    };
    report.await.or_else(degraded::answer)
}

/// Converts an argument to one of the router's checked types. The structs can't name those, as a build may lack them.
fn narrow<T: DeserializeOwned>(name: &str, value: impl Into<Value>) -> Result<T> {
    serde_json::from_value(value.into())
        .map_err(|cause| Error::invalid(format!("{name}: {cause}"), "Correct it, and call again."))
}
