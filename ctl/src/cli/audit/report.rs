//! The auditor's reports for people, but for that of `scan`.

use harness_audit::api::{Audits, Fleet};
use harness_audit::assess::{Evidence, Genome, Manifest, Score, ThreatModel};
use harness_audit::history::{Audit, Summary, Trend};
use harness_audit::{Counts, Finding, Severity};
use harness_proto::Digest;

use super::diagnostics::severity_cell;
use crate::output::{self, Cell, Report, dim, good, plain, relative, short, strong, warning};

pub fn threat_model(model: &ThreatModel) -> Report {
    let rules = format!(
        "{} allow ({} dangerous), {} deny",
        model.allowed_tools, model.dangerous_permissions, model.denied_tools
    );
    let report = Report::line([
        plain("verdict"),
        severity(model.verdict),
        dim(format_args!("({})", Counts::of(&model.findings))),
    ])
    .fields([
        ("rules", plain(rules)),
        ("default deny", yes(model.policy_default_deny)),
        ("audit log", yes(model.audit_log)),
    ]);
    model.threats.iter().fold(report, |report, threat| {
        report
            .section(&threat.title)
            .fields(threat.evidence.iter().map(|evidence| (&*evidence.file, plain(&evidence.fact))))
    })
}

pub fn score(score: &Score) -> Report {
    let dimensions = [
        ("harnessFit", score.harness_fit),
        ("compileConfidence", score.compile_confidence),
        ("taskCoverage", score.task_coverage),
        ("toolSafety", score.tool_safety),
        ("memoryUsefulness", score.memory_usefulness),
    ];
    let unmet = score.constraints.iter().filter(|(_, holds)| !**holds).map(|(id, _)| id);
    let report = Report::line([
        strong(&score.repo),
        plain(format_args!("scores {} of 100, grade {}", score.score, score.grade)),
    ])
    .fields([
        ("archetypes", output::list(score.candidates.iter().map(|candidate| &candidate.archetype))),
        ("template", plain(score.template)),
        ("constraints", plain(&score.hard_constraints)),
        ("not met", output::list(unmet)),
    ]);
    dimensions.into_iter().fold(report, |report, (name, points)| {
        let line = |evidence: &Evidence| {
            format!("{:+4}  {}: {}\n", evidence.points.unwrap_or(0), evidence.file, evidence.fact)
        };
        report
            .section(format_args!("{name} {points}"))
            .quote(&score.evidence.get(name).into_iter().flatten().map(line).collect::<String>())
    })
}

pub fn genome(genome: &Genome) -> Report {
    let values = [
        ("repo_type", plain(&genome.repo_type)),
        ("agent_topology", output::list(&genome.agent_topology)),
        ("mcp_surface", plain(genome.mcp_surface)),
        ("risk_score", plain(genome.risk_score)),
        ("test_confidence", plain(genome.test_confidence)),
        ("publish_readiness", plain(genome.publish_readiness)),
    ];
    let rows = values.map(|(name, value)| [plain(name), value, files(genome.evidence.get(name))]);
    Report::line([plain("verdict"), strong(genome.verdict)]).table(["TRAIT", "VALUE", "EVIDENCE"], rows)
}

pub fn manifest(manifest: &Manifest) -> Report {
    let rows =
        manifest.statuses().map(|(name, status)| [plain(name), strong(status), files(manifest.evidence.get(name))]);
    Report::default().table(["LAYER OR SPAN", "STATUS", "EVIDENCE"], rows)
}

pub fn record(audit: &Audit, key: Option<Digest>) -> Report {
    let done = key.map_or(plain("not recorded:"), |key| good(format_args!("recorded {}:", short(key))));
    let summary = audit.summary(key, None);
    let report = Report::line([
        done,
        strong(&audit.name),
        severity_cell(summary.worst, summary.counts),
        dim(format_args!("(score {})", summary.score)),
    ]);
    findings(report, "Findings", audit.findings())
}

pub fn list(audits: &Audits) -> Report {
    let more = audits.matched_since_filter - audits.returned;
    let report = summaries(&audits.records).and(remark(more > 0, format!("{more} more: raise --limit.")));
    report.and(remark(audits.incomplete, "Some audits may be missing here."))
}

pub fn trend(Trend { baseline, current, delta, incomplete, .. }: &Trend) -> Report {
    let side =
        |side: &Summary| severity_cell(side.worst, format_args!("{}, {}", side.counts, relative(side.finished_at)));
    let similarity = &delta.structural_distance;
    let sides = [
        ("before", side(baseline)),
        ("now", side(current)),
        ("similarity", plain(format_args!("{} ({})", similarity.overall, similarity.verdict))),
    ];
    let shifts = delta
        .components
        .iter()
        .map(|(name, shift)| (&**name, plain(format_args!("{} to {}", shift.baseline, shift.current))));
    let report = Report::line([strong(&current.name), plain(delta.verdict)]).fields(sides.into_iter().chain(shifts));
    let report =
        findings(findings(report, "Introduced", &delta.findings.introduced), "Cleared", &delta.findings.cleared);
    report.and(remark(*incomplete, "An audit had more findings than its record holds."))
}

pub fn fleet(fleet: &Fleet) -> Report {
    let mut report = summaries(&fleet.nodes);
    if !fleet.drift.is_empty() {
        let rows = fleet.drift.iter().map(|drift| {
            let [severity, rule, place, _] = row(&drift.finding);
            [plain(&drift.name), severity, rule, place, output::list(&drift.present_on), output::list(&drift.absent_on)]
        });
        report = report.section("Drift").table(["REPOSITORY", "SEVERITY", "RULE", "WHERE", "ON", "NOT ON"], rows);
    }
    let report = report
        .fields([("no audit", output::list(&fleet.unaudited)), ("out of reach", output::list(&fleet.unreachable))]);
    report.and(remark(fleet.incomplete, "Some audits or findings may be missing here."))
}

fn summaries(all: &[Summary]) -> Report {
    if all.is_empty() {
        return Report::line([plain("No audits.")]);
    }
    let rows = all.iter().map(|audit| {
        let key = output::list(audit.key.map(short));
        let node = output::list(&audit.node);
        [
            key,
            plain(&audit.name),
            node,
            plain(relative(audit.finished_at)),
            severity(audit.worst),
            plain(audit.counts),
            plain(audit.score),
        ]
    });
    Report::default().table(["KEY", "REPOSITORY", "NODE", "WHEN", "WORST", "FINDINGS", "SCORE"], rows)
}

fn findings(report: Report, heading: &str, all: &[Finding]) -> Report {
    if all.is_empty() {
        return report;
    }
    let heading = format!("{heading}: {}", all.len());
    report.section(heading).table(["SEVERITY", "RULE", "WHERE", "DETAIL"], all.iter().map(row))
}

fn row(finding: &Finding) -> [Cell; 4] {
    [
        severity(finding.severity),
        plain(&finding.id),
        plain(format_args!("{}:{}", finding.file, finding.line)),
        plain(&finding.detail),
    ]
}

fn files(evidence: Option<&Vec<Evidence>>) -> Cell {
    output::list(
        evidence.into_iter().flatten().map(|evidence| &evidence.file).collect::<std::collections::BTreeSet<_>>(),
    )
}

fn severity(severity: Severity) -> Cell {
    severity_cell(severity, severity)
}

fn yes(holds: bool) -> Cell {
    plain(if holds { "yes" } else { "no" })
}

fn remark(applies: bool, text: impl std::fmt::Display) -> Report {
    if applies { Report::line([warning(text)]) } else { Report::default() }
}
