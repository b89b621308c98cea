//! What a scan reports.

pub use harness_config::hosts::audit::Severity;
use harness_proto::keywords;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

keywords!(
    /// How likely it is that a finding is what it seems.
    Confidence, "confidence" {
        Low = "low",
        Medium = "medium",
        High = "high",
    }
);

keywords!(
    /// The OWASP MCP Top 10.
    Owasp, "OWASP MCP tag" {
        Secrets = "MCP01",
        ScopeCreep = "MCP02",
        ToolPoisoning = "MCP03",
        SupplyChain = "MCP04",
        CommandInjection = "MCP05",
        PromptInjection = "MCP06",
        Authentication = "MCP07",
        AuditGaps = "MCP08",
        ShadowServers = "MCP09",
        OverSharing = "MCP10",
    }
);

/// Its rule and kind are text, since a newer node may record some that this release lacks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AuditFinding")]
pub struct Finding {
    pub id: String,
    pub kind: String,
    pub severity: Severity,
    pub confidence: Confidence,
    pub owasp: Owasp,
    pub title: String,
    pub detail: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remedy: String,
    pub file: String,
    /// Lines and columns count from 1, in characters.
    pub line: usize,
    pub column: usize,
    pub end_line: usize,
    pub end_column: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snippet: Option<Snippet>,
    /// The same for as long as the same thing is wrong in the same file.
    pub fingerprint: String,
}

/// The finding's first line, with secrets masked, in three parts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Snippet {
    pub before: String,
    pub text: String,
    pub after: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub critical: usize,
    pub high: usize,
    pub medium: usize,
    pub low: usize,
}

impl Finding {
    pub(crate) fn worst_severity(findings: &[Self]) -> Severity {
        findings.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Clean)
    }
}

impl Counts {
    pub fn of(findings: &[Finding]) -> Self {
        let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
        let [critical, high, medium, low] =
            [Severity::Critical, Severity::High, Severity::Medium, Severity::Low].map(count);
        Self { critical, high, medium, low }
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let all = [(self.critical, "critical"), (self.high, "high"), (self.medium, "medium"), (self.low, "low")];
        let some: Vec<_> =
            all.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
        if some.is_empty() { f.write_str("no findings") } else { f.write_str(&some.join(", ")) }
    }
}
