//! The auditor's tools, under MetaHarness's names. Each is one of its commands.

use clap::ValueEnum;
use harness_proto::{Code, Error, Result};
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::tools::Kind::{Decimal, Flag, Number, OneOf, Text};
use super::tools::{Kind, Parameter, Tool, may, tools};
use crate::cli::audit::Commands;
use crate::cli::audit::flags::{self, Audit, Common, Place, Threshold};
use crate::cli::degraded;
use crate::ops::session::Session;

const PATH: Parameter = may("path", Text, "The folder, if not this one");
const SEVERITIES: Kind = OneOf(&["clean", "low", "medium", "high", "critical", "never"]);
const FAIL_ON: Parameter = may("failOn", SEVERITIES, "The default is high");

pub static TOOLS: &[Tool] = tools! {
    "metaharness_mcp_scan", reads_only: true, scan,
    "Scan agent settings, MCP servers, hooks and instructions for security risks and secrets. Runs nothing.",
    [PATH, FAIL_ON];

    "metaharness_threat_model", reads_only: true, threat_model,
    "Give a threat model: the shell, network, files and secrets that an agent can reach unasked, with a verdict.",
    [PATH, FAIL_ON];

    "metaharness_score", reads_only: true, score,
    "Score how ready a repository's harness is for agents, with evidence.",
    [PATH, may("alertOnFitBelow", Decimal, "0 to 100")];

    "metaharness_genome", reads_only: true, genome,
    "Sum up a repository's type, agent roles, MCP surface, risk and readiness to publish.",
    [PATH, may("alertOnRiskAbove", Decimal, "0 to 1")];

    "metaharness_oia_audit", reads_only: false, record,
    "Run the whole audit of a harness, and record it as a signed receipt.",
    [PATH, may("dryRun", Flag, "Record nothing"), may("alertOnWorst", SEVERITIES, "")];

    "metaharness_audit_list", reads_only: true, list,
    "List the recorded audits, newest first.",
    [may("since", Text, "Such as 7d"), may("limit", Number, ""), may("repo", Text, ""), may("node", Text, "")];

    "metaharness_audit_trend", reads_only: true, trend,
    "Compare two recorded audits, by default the last two: findings introduced and cleared.",
    [PATH, may("baselineKey", Text, ""), may("currentKey", Text, ""), may("baselineFile", Text, ""), may("currentFile", Text, ""),
     may("alertOnWorsening", Flag, ""), may("alertOnDistanceBelow", Decimal, "A floor on similarity, 0 to 1")];
};

async fn scan(session: &Session, arguments: &Arguments) -> Result<Value> {
    let fail_on = threshold(arguments, "failOn")?.unwrap_or_default();
    run(session, Audit::Scan(flags::Scan { common: common(arguments), fail_on, ..Default::default() })).await
}

async fn threat_model(session: &Session, arguments: &Arguments) -> Result<Value> {
    let fail_on = threshold(arguments, "failOn")?.unwrap_or_default();
    run(session, Audit::ThreatModel(flags::ThreatModel { common: common(arguments), fail_on })).await
}

async fn score(session: &Session, arguments: &Arguments) -> Result<Value> {
    let alert_on_fit_below = arguments.optional("alertOnFitBelow")?;
    run(session, Audit::Score(flags::Score { common: common(arguments), alert_on_fit_below, ..Default::default() }))
        .await
}

async fn genome(session: &Session, arguments: &Arguments) -> Result<Value> {
    let alert_on_risk_above = arguments.optional("alertOnRiskAbove")?;
    run(session, Audit::Genome(flags::Genome { common: common(arguments), alert_on_risk_above })).await
}

async fn record(session: &Session, arguments: &Arguments) -> Result<Value> {
    let (dry_run, alert_on_worst) = (arguments.flag("dryRun"), threshold(arguments, "alertOnWorst")?);
    let flags = flags::Record { place: place(arguments), dry_run, alert_on_worst, ..Default::default() };
    let mut reply = run(session, Audit::Record(flags)).await?;
    // Together they are more than a reply holds, and each has a tool of its own.
    let components = reply["data"].get_mut("components").and_then(Value::as_object_mut);
    for (_, component) in components.into_iter().flatten().filter(|(name, _)| *name != "mcpScan") {
        component["json"].take();
    }
    Ok(reply)
}

async fn list(session: &Session, arguments: &Arguments) -> Result<Value> {
    let (since, limit) = (arguments.optional("since")?, arguments.optional("limit")?);
    let flags =
        flags::List { since, limit, repo: arguments.text("repo"), node: arguments.text("node"), ..Default::default() };
    run(session, Audit::List(flags)).await
}

async fn trend(session: &Session, arguments: &Arguments) -> Result<Value> {
    // `-` would be the protocol's own input.
    let file = |name| arguments.text(name).map(|file| std::path::Path::new(".").join(file));
    let flags = flags::Trend {
        place: place(arguments),
        baseline: file("baselineFile"),
        current: file("currentFile"),
        baseline_key: arguments.text("baselineKey"),
        current_key: arguments.text("currentKey"),
        alert_on_worsening: arguments.flag("alertOnWorsening"),
        alert_on_distance_below: arguments.optional("alertOnDistanceBelow")?,
        ..Default::default()
    };
    run(session, Audit::Trend(flags)).await
}

async fn run(session: &Session, audit: Audit) -> Result<Value> {
    let command = Commands::Audit(audit);
    let (mut data, status, is_degraded) = match command.answer(session).await {
        Ok(answer) => (answer.data, answer.status, false),
        Err(error) => {
            (degraded::answer(error)?, if command.only_describes() { 0 } else { Code::Degraded.class() as u8 }, true)
        }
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

fn threshold(arguments: &Arguments, name: &str) -> Result<Option<Threshold>> {
    arguments.text(name).map(|word| Threshold::from_str(&word, true).map_err(Error::internal)).transpose()
}

fn common(arguments: &Arguments) -> Common {
    Common { place: place(arguments), ..Common::default() }
}

fn place(arguments: &Arguments) -> Place {
    Place { dir: arguments.text("path").map(Into::into), path: None }
}
