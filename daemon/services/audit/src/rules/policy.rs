//! The rules on MetaHarness's `.harness/mcp-policy.json`, each of which checks one of its settings.

use super::prelude::*;
use crate::read::Value;

pub const NO_DEFAULT_DENY: Rule = Rule {
    id: "no-default-deny",
    kind: Kind::LoosePolicy,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy allows what it does not name",
    description: "The MCP policy lacks `defaultDeny`, so a tool that it does not name may run.",
    remedy: "Set `defaultDeny` to true.",
    check: |setup, hits| require_on("defaultDeny", setup, hits),
};

pub const ALLOW_SHELL: Rule = Rule {
    id: "allow-shell",
    kind: Kind::LoosePolicy,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::CommandInjection,
    title: "The policy gives tools a shell",
    description: "The MCP policy has `allowShell`, so a tool may run any command.",
    remedy: "Set `allowShell` to false.",
    check: |setup, hits| require_off("allowShell", setup, hits),
};

pub const ALLOW_NETWORK: Rule = Rule {
    id: "allow-network",
    kind: Kind::LoosePolicy,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy gives tools the network",
    description: "The MCP policy has `allowNetwork`, so a tool may send what it reads to another machine.",
    remedy: "Set `allowNetwork` to false.",
    check: |setup, hits| require_off("allowNetwork", setup, hits),
};

pub const ALLOW_FILE_WRITE: Rule = Rule {
    id: "allow-file-write",
    kind: Kind::LoosePolicy,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy lets tools write files",
    description: "The MCP policy has `allowFileWrite`, so a tool may change files.",
    remedy: "Set `allowFileWrite` to false.",
    check: |setup, hits| require_off("allowFileWrite", setup, hits),
};

pub const NO_APPROVAL_GATE: Rule = Rule {
    id: "no-approval-gate",
    kind: Kind::LoosePolicy,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy runs dangerous tools unasked",
    description: "The MCP policy lacks `requireApprovalForDangerous`, so nobody is asked before a dangerous call.",
    remedy: "Set `requireApprovalForDangerous` to true.",
    check: |setup, hits| require_on("requireApprovalForDangerous", setup, hits),
};

pub const NO_AUDIT_LOG: Rule = Rule {
    id: "no-audit-log",
    kind: Kind::LoosePolicy,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::AuditGaps,
    title: "The policy keeps no log of calls",
    description: "The MCP policy lacks `auditLog`, so calls leave no record to look into afterwards.",
    remedy: "Set `auditLog` to true.",
    check: |setup, hits| require_on("auditLog", setup, hits),
};

pub const NO_TIMEOUT: Rule = Rule {
    id: "no-timeout",
    kind: Kind::LoosePolicy,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy lets a call run for ever",
    description: "The MCP policy has no positive `toolTimeoutMs`, so one call can hold the agent for ever.",
    remedy: "Set `toolTimeoutMs` to 30000.",
    check: |setup, hits| require_limit("toolTimeoutMs", setup, hits),
};

pub const NO_CALL_BUDGET: Rule = Rule {
    id: "no-call-budget",
    kind: Kind::LoosePolicy,
    severity: Severity::Low,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The policy does not limit a turn's calls",
    description: "The MCP policy has no positive `maxToolCallsPerTurn`, so a loop of calls has no end.",
    remedy: "Set `maxToolCallsPerTurn` to 8.",
    check: |setup, hits| require_limit("maxToolCallsPerTurn", setup, hits),
};

fn require_on(key: &str, setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting(key)
        && !matches!(value, Value::Bool(true))
    {
        hits.add(place, "", format!("`{key}` is not true"));
    }
}

fn require_off(key: &str, setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting(key)
        && matches!(value, Value::Bool(true))
    {
        hits.add(place, "", format!("`{key}` is true"));
    }
}

fn require_limit(key: &str, setup: &Setup, hits: &mut Hits) {
    if let Some((value, place)) = setup.policy_setting(key)
        && !matches!(value, Value::Number(limit) if *limit > 0.0)
    {
        hits.add(place, "", format!("`{key}` is not a positive number"));
    }
}
