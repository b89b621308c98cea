//! A scan as SARIF 2.1.0, which code-scanning services show beside the lines.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::finding::{Finding, Severity};
use crate::rules::{self, Rule};
use crate::scan::Scan;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn log(scan: &Scan) -> Value {
    let suppressed = scan.suppressed.iter().map(|suppressed| {
        let mut result = result(&suppressed.finding);
        result["suppressions"] = json!([{"kind": "external", "justification": suppressed.reason}]);
        result
    });
    let root = format!("file://{}/", utf8_percent_encode(scan.dir.trim_end_matches('/'), ESCAPED));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "harnessctl audit",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": rules::ALL.iter().map(descriptor).collect::<Value>(),
            }},
            "originalUriBaseIds": {"SRCROOT": {"uri": root}},
            "columnKind": "unicodeCodePoints",
            "results": scan.findings.iter().map(result).chain(suppressed).collect::<Value>(),
        }],
    })
}

fn descriptor(rule: &Rule) -> Value {
    // GitHub's scale.
    let score = match rule.severity {
        Severity::Critical => "9.5",
        Severity::High => "8.0",
        Severity::Medium => "5.5",
        Severity::Low | Severity::Clean => "2.0",
    };
    json!({
        "id": rule.id,
        "shortDescription": {"text": rule.title},
        "help": {"text": rule.remedy},
        "defaultConfiguration": {"level": level(rule.severity)},
        "properties": {"tags": ["security", rule.owasp, rule.kind], "precision": rule.confidence, "security-severity": score},
    })
}

fn result(finding: &Finding) -> Value {
    // Brackets would start a link in a message, and braces a placeholder.
    let text = finding.detail.replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}");
    json!({
        "ruleId": finding.id,
        "level": level(finding.severity),
        "message": {"text": format!("{}: {text}.", finding.title)},
        "locations": [{"physicalLocation": {
            "artifactLocation": {"uri": utf8_percent_encode(&finding.file, ESCAPED).to_string(), "uriBaseId": "SRCROOT"},
            "region": {
                "startLine": finding.line,
                "startColumn": finding.column,
                "endLine": finding.end_line,
                "endColumn": finding.end_column,
            },
        }}],
        "partialFingerprints": {"harnessAudit/v1": finding.fingerprint},
        "properties": {"severity": finding.severity, "confidence": finding.confidence, "kind": finding.kind},
    })
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::Critical | Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low | Severity::Clean => "note",
    }
}
