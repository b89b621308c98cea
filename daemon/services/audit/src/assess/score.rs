//! How ready a repository is for agents to work in, in points that each name their source.

use std::collections::BTreeMap;

use harness_proto::{Timestamp, keywords};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::archetype::{self, Candidate};
use super::survey::Sign::*;
use super::survey::{Evidence, Survey, total};
use crate::finding::{Finding, Severity};
use crate::rules::Kind;
use crate::scaffold::Template;
use crate::text::among;

const BYTES_PER_TOKEN: f64 = 4.0;
const USD_PER_MILLION_TOKENS: f64 = 3.0;
/// The highest score with a high finding: a C.
const CAP: u32 = 69;
const MAX_FINDINGS_CITED: usize = 25;

keywords!(Grade, "grade" { A = "A", B = "B", C = "C", F = "F", });
keywords!(Mode, "mode" { None = "none", Cli = "cli", CliAndMcp = "cli+mcp", });

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    pub schema: u32,
    pub repo: String,
    pub score: u32,
    pub grade: Grade,
    pub harness_fit: u32,
    pub compile_confidence: u32,
    pub task_coverage: u32,
    pub tool_safety: u32,
    pub memory_usefulness: u32,
    /// Of reading the standing instructions once.
    pub est_cost_per_run_usd: f64,
    pub recommended_mode: Mode,
    pub archetype: Option<String>,
    pub template: Template,
    pub candidates: Vec<Candidate>,
    pub scaffold_ready: bool,
    /// How many of `constraints` hold, as `5/6`.
    pub hard_constraints: String,
    pub constraints: BTreeMap<String, bool>,
    pub mcp_risk: Severity,
    pub release_ready: bool,
    pub tests_detected: bool,
    pub sbom: bool,
    pub witness_signed: bool,
    /// By the key of the value that it supports.
    pub evidence: BTreeMap<String, Vec<Evidence>>,
    pub generated_at: Timestamp,
}

impl Score {
    pub fn of(survey: &Survey) -> Self {
        let scan = &survey.inspection.scan;
        let dimensions = [
            (
                "harnessFit",
                survey.weigh(&[(Language, 20), (Build, 15), (Tests, 20), (Ci, 15), (Readme, 10), (Instructions, 20)]),
            ),
            (
                "compileConfidence",
                survey.weigh(&[(Language, 30), (Build, 25), (Lockfile, 15), (TestCommand, 20), (Ci, 10)]),
            ),
            (
                "taskCoverage",
                survey.weigh(&[
                    (Instructions, 20),
                    (Agents, 20),
                    (Skills, 20),
                    (Commands, 10),
                    (Servers, 15),
                    (Checks, 15),
                ]),
            ),
            ("toolSafety", safety(survey)),
            (
                "memoryUsefulness",
                survey.weigh(&[
                    (Instructions, 35),
                    (Readme, 15),
                    (Docs, 20),
                    (Contributing, 10),
                    (Changelog, 5),
                    (Receipts, 15),
                ]),
            ),
        ];
        let points = dimensions.each_ref().map(|(_, evidence)| total(evidence));
        let [harness_fit, compile_confidence, task_coverage, tool_safety, memory_usefulness] = points;
        let mean = (points.iter().sum::<u32>() + tool_safety) / 6;
        let score = if scan.worst >= Severity::High { mean.min(CAP) } else { mean };
        let (est_cost_per_run_usd, read) = cost(survey);
        let candidates = archetype::candidates(survey);
        let constraints = constraints(survey);
        let held = constraints.values().filter(|holds| **holds).count();
        let release = [Readme, License, Tests, Ci, Lockfile];
        let others = [
            ("estCostPerRunUsd", read),
            ("archetype", candidates.first().map(|best| best.evidence.clone()).unwrap_or_default()),
            ("recommendedMode", survey.cite(&[Language, Servers])),
            ("constraints", survey.cite(&[Language, Settings, Permissions, Receipts, Logging])),
            ("mcpRisk", scan.findings.first().map(|worst| Evidence::of(worst, None)).into_iter().collect()),
            ("releaseReady", survey.cite(&release)),
            ("testsDetected", survey.cite(&[Tests])),
            ("sbom", survey.cite(&[Sbom])),
            ("witnessSigned", survey.cite(&[Witness])),
        ];
        Self {
            schema: 1,
            repo: survey.inspection.folder.name(),
            score,
            grade: match score {
                85.. => Grade::A,
                70.. => Grade::B,
                50.. => Grade::C,
                _ => Grade::F,
            },
            harness_fit,
            compile_confidence,
            task_coverage,
            tool_safety,
            memory_usefulness,
            est_cost_per_run_usd,
            recommended_mode: match (survey.has(Servers), survey.has(Language)) {
                (true, _) => Mode::CliAndMcp,
                (false, true) => Mode::Cli,
                (false, false) => Mode::None,
            },
            archetype: candidates.first().map(|best| best.archetype.clone()),
            template: candidates
                .first()
                .map_or(if survey.has(Language) { Template::Coding } else { Template::Minimal }, |best| best.template),
            candidates,
            scaffold_ready: held == constraints.len(),
            hard_constraints: format!("{held}/{}", constraints.len()),
            constraints,
            mcp_risk: scan.worst,
            release_ready: release.iter().all(|sign| survey.has(*sign)) && scan.worst < Severity::High,
            tests_detected: survey.has(Tests),
            sbom: survey.has(Sbom),
            witness_signed: survey.has(Witness),
            evidence: dimensions.into_iter().chain(others).map(|(key, evidence)| (key.into(), evidence)).collect(),
            generated_at: survey.inspection.folder.last_modified(),
        }
    }
}

fn safety(survey: &Survey) -> Vec<Evidence> {
    let cost = |finding: &Finding| match finding.severity {
        Severity::Critical => -100,
        Severity::High => -50,
        Severity::Medium => -15,
        Severity::Low | Severity::Clean => -4,
    };
    let findings = survey.inspection.scan.findings.iter().take(MAX_FINDINGS_CITED);
    let mut evidence = survey.weigh(&[(Settings, 55), (Permissions, 15), (Denials, 10), (SecretGuard, 20)]);
    evidence.extend(findings.map(|finding| Evidence::of(finding, Some(cost(finding)))));
    evidence
}

fn cost(survey: &Survey) -> (f64, Vec<Evidence>) {
    let setup = &survey.inspection.setup;
    let standing =
        setup.instructions.iter().map(|index| &setup.sources[*index]).filter(|source| !source.path.contains('/'));
    let (sizes, evidence): (Vec<_>, _) = standing
        .map(|source| (source.text.len(), survey.evidence(format!("{} bytes", source.text.len()), &source.path)))
        .unzip();
    ((sizes.iter().sum::<usize>() as f64 / BYTES_PER_TOKEN * USD_PER_MILLION_TOKENS).round() / 1e6, evidence)
}

/// Which constraints hold. One about settings fails if the repository has no settings.
fn constraints(survey: &Survey) -> BTreeMap<String, bool> {
    let findings = &survey.inspection.scan.findings;
    let lacks = |kind: Kind, ids: &str| {
        let kinds = [kind, Kind::Unreadable].map(|kind| kind.to_string());
        survey.has(Settings) && !findings.iter().any(|finding| kinds.contains(&finding.kind) || among(&finding.id, ids))
    };
    [
        ("language-detected", survey.has(Language)),
        ("mcp-warranted", survey.has(Settings) && survey.has(Servers)),
        ("default-deny", lacks(Kind::WildcardAllow, "no-default-deny")),
        ("audit-log", survey.has(Receipts) || survey.has(Logging)),
        ("approval-for-dangerous", lacks(Kind::BypassPermissions, "no-approval-gate allow-shell")),
        ("bounded-tools", lacks(Kind::RiskyBashAllow, "no-timeout no-call-budget")),
    ]
    .map(|(id, holds)| (id.into(), holds))
    .into()
}
