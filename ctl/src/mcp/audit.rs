//! The auditor's tools, under MetaHarness's names.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use harness_proto::{Code, Result, Span};
use serde_json::{Value, json};

use super::arguments::{Kind, scalar};
use super::tool::tools;
use crate::flags::Threshold;
#[cfg(feature = "audit")]
use crate::ops::audit::{self, Comparison, Outcome, Side};
use crate::ops::degraded::with_feature;
use crate::ops::session::Session;
use crate::ops::{ago, degraded};

tools! {
    /// Scan agent settings, MCP servers, hooks and instructions for security risks and secrets. Runs nothing.
    "metaharness_mcp_scan", Reads, scan(ScanArgs {
        /// The folder, if not this one
        path: Option<PathBuf>,
        /// The default is high
        fail_on: Option<Threshold>,
    });

    /// Give a threat model: the shell, network, files and secrets that an agent can reach unasked, with a verdict.
    "metaharness_threat_model", Reads, threat_model(ThreatModelArgs {
        /// The folder, if not this one
        path: Option<PathBuf>,
        /// The default is high
        fail_on: Option<Threshold>,
    });

    /// Score how ready a repository's harness is for agents, with evidence.
    "metaharness_score", Reads, score(ScoreArgs {
        /// The folder, if not this one
        path: Option<PathBuf>,
        /// 0 to 100
        alert_on_fit_below: Option<f64>,
    });

    /// Sum up a repository's type, agent roles, MCP surface, risk and readiness to publish.
    "metaharness_genome", Reads, genome(GenomeArgs {
        /// The folder, if not this one
        path: Option<PathBuf>,
        /// 0 to 1
        alert_on_risk_above: Option<f64>,
    });

    /// Run the whole audit of a harness, and record it as a signed receipt.
    "metaharness_oia_audit", Writes, record(RecordArgs {
        /// The folder, if not this one
        path: Option<PathBuf>,
        /// Record nothing
        dry_run: bool,
        alert_on_worst: Option<Threshold>,
    });

    /// List the recorded audits, newest first.
    "metaharness_audit_list", Reads, list(ListArgs {
        /// Such as 7d
        since: Option<Span>,
        limit: Option<usize>,
        repo: Option<String>,
        node: Option<String>,
    });

    /// Compare two recorded audits, by default the last two: findings introduced and cleared.
    "metaharness_audit_trend", Reads, trend(TrendArgs {
        /// The folder, if not this one
        path: Option<PathBuf>,
        baseline_key: Option<String>,
        current_key: Option<String>,
        baseline_file: Option<PathBuf>,
        current_file: Option<PathBuf>,
        alert_on_worsening: bool,
        /// A floor on similarity, 0 to 1
        alert_on_distance_below: Option<f64>,
    });
}

scalar!(
    Kind::OneOf(&["clean", "low", "medium", "high", "critical", "never"]) => Threshold: |word| Self::from_str(word, true)
);

async fn scan(_: &Session, ScanArgs { path, fail_on }: ScanArgs) -> Result<Value> {
    let fail_on = fail_on.unwrap_or_default();
    let result =
        with_feature!("audit", audit::scan(path.as_deref(), &Default::default(), fail_on.severity()).map(parts));
    reply(result, fail_on != Threshold::Never)
}

async fn threat_model(_: &Session, ThreatModelArgs { path, fail_on }: ThreatModelArgs) -> Result<Value> {
    let fail_on = fail_on.unwrap_or_default();
    let result = with_feature!(
        "audit",
        audit::threat_model(path.as_deref(), &Default::default(), fail_on.severity()).map(parts)
    );
    reply(result, fail_on != Threshold::Never)
}

async fn score(_: &Session, ScoreArgs { path, alert_on_fit_below: floor }: ScoreArgs) -> Result<Value> {
    let result =
        with_feature!("audit", audit::score(path.as_deref(), &Default::default(), floor, false, None).map(parts));
    reply(result, floor.is_some())
}

async fn genome(_: &Session, GenomeArgs { path, alert_on_risk_above: ceiling }: GenomeArgs) -> Result<Value> {
    let result = with_feature!("audit", audit::genome(path.as_deref(), &Default::default(), ceiling).map(parts));
    reply(result, ceiling.is_some())
}

async fn record(session: &Session, args: RecordArgs) -> Result<Value> {
    let result = with_feature!("audit", {
        let fail_on = args.alert_on_worst.and_then(Threshold::severity);
        audit::record(session, args.path.as_deref(), args.dry_run, fail_on).await.map(parts)
    });
    let mut reply = reply(result, args.alert_on_worst.is_some())?;
    // The components together are more than a reply holds, and each has a tool of its own.
    let components = reply["data"].get_mut("components").and_then(Value::as_object_mut);
    for (_, component) in components.into_iter().flatten().filter(|(name, _)| *name != "mcpScan") {
        component["json"].take();
    }
    Ok(reply)
}

async fn list(session: &Session, ListArgs { since, limit, repo, node }: ListArgs) -> Result<Value> {
    let result = with_feature!("audit", {
        let call = harness_audit::api::ListAudits { repo, node, since: since.map(ago), limit };
        session.client.read(&call).await.map(|audits| (json!(audits), 0))
    });
    reply(result, false)
}

async fn trend(session: &Session, args: TrendArgs) -> Result<Value> {
    let result = with_feature!("audit", {
        // A bare `-` would read standard input, which carries the protocol.
        let side = |file: Option<PathBuf>, key| Side { file: file.map(|file| Path::new(".").join(file)), key };
        let comparison = Comparison {
            dir: args.path.as_deref(),
            baseline: side(args.baseline_file, args.baseline_key),
            current: side(args.current_file, args.current_key),
            alert_on_worsening: args.alert_on_worsening,
            least_similarity: args.alert_on_distance_below,
        };
        audit::trend(session, comparison).await.map(parts)
    });
    reply(result, args.alert_on_worsening || args.alert_on_distance_below.is_some())
}

/// The JSON and the exit status of a check.
#[cfg(feature = "audit")]
fn parts<T>((_, outcome): (T, Outcome)) -> (Value, u8) {
    let status = outcome.status();
    (outcome.data, status)
}

/// `is_check` says that the caller asked for an alert, so that an absent auditor must not exit 0.
fn reply(result: Result<(Value, u8)>, is_check: bool) -> Result<Value> {
    let is_degraded = result.is_err();
    let (mut data, status) = match result {
        Ok(parts) => parts,
        Err(error) => (degraded::answer(error)?, if is_check { Code::Degraded.class() as u8 } else { 0 }),
    };
    // A snippet may be the very text that was planted for a model to read.
    for list in ["findings", "suppressed"] {
        let findings = data.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for finding in findings.filter_map(Value::as_object_mut) {
            finding.retain(|key, _| !matches!(&**key, "snippet" | "column" | "endLine" | "endColumn"));
        }
    }
    Ok(json!({"success": status == 0 && !is_degraded, "data": data, "degraded": is_degraded, "exitCode": status}))
}
