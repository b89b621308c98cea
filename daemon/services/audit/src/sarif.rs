//! A scan as SARIF 2.1.0, in the part of it that GitHub's code scanning reads.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::finding::{Finding, Severity};
use crate::rules::{self, Rule};
use crate::scan::Scan;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// GitHub refuses a run with more. The worst findings come first.
const MAX_RESULTS: usize = 25_000;

/// Findings that are set aside are left out, since GitHub ignores `suppressions` and would open an alert for each.
pub fn log(scan: &Scan) -> Value {
    let folder = Path::new(&scan.dir);
    let is_top = |above: &&Path| above.join(".git").is_file() || above.join(".git/HEAD").is_file();
    let top = folder.ancestors().find(is_top).unwrap_or(folder);
    let results =
        scan.findings.iter().take(MAX_RESULTS).map(|finding| result(finding, &uri(top, &folder.join(&finding.file))));
    let root = format!("file://{}/", utf8_percent_encode(top.to_string_lossy().trim_end_matches('/'), ESCAPED));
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
            "results": results.collect::<Value>(),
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
        "fullDescription": {"text": rule.description},
        "help": {"text": rule.remedy},
        "defaultConfiguration": {"level": level(rule.severity)},
        "properties": {"tags": ["security", rule.owasp, rule.kind], "precision": rule.confidence, "security-severity": score},
    })
}

/// GitHub takes a path from the top of the repository, and shows no result in a file that is reached by a link.
fn uri(top: &Path, file: &Path) -> String {
    let real = file.canonicalize().ok().filter(|real| real.starts_with(top));
    let path = real.as_deref().unwrap_or(file).strip_prefix(top).unwrap_or(file).to_string_lossy();
    if path.is_empty() { ".".into() } else { utf8_percent_encode(&path, ESCAPED).to_string() }
}

fn result(finding: &Finding, uri: &str) -> Value {
    // Brackets would start a link in a message, and braces a placeholder.
    let text = finding.detail.replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}");
    json!({
        "ruleId": finding.id,
        "level": level(finding.severity),
        "message": {"text": format!("{}: {text}.", finding.title)},
        "locations": [{"physicalLocation": {
            "artifactLocation": {"uri": uri, "uriBaseId": "SRCROOT"},
            "region": {
                "startLine": finding.line,
                "startColumn": finding.column,
                "endLine": finding.end_line,
                "endColumn": finding.end_column,
            },
        }}],
        // GitHub reads only the first.
        "partialFingerprints": {"primaryLocationLineHash": finding.fingerprint, "harnessAudit/v1": finding.fingerprint},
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
