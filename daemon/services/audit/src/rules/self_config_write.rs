use super::prelude::*;
use crate::text::covers;

pub const RULE: Rule = Rule {
    id: "self-config-write",
    kind: Kind::SelfConfigWrite,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The agent may edit its own permissions or hooks",
    remedy: "Take the rule out, or deny edits to the settings and hooks.",
    check,
};

const OWN_FILES: &str = ".claude/settings.json .claude/settings.local.json .claude/hooks/x .claude.json .mcp.json
    .codex/config.toml .codex/hooks.json .cursor/mcp.json .cursor/cli.json .cursor/hooks.json .vscode/mcp.json
    .vscode/settings.json .gemini/settings.json .opencode/opencode.json opencode.json opencode.jsonc";

fn check(setup: &Setup, hits: &mut Hits) {
    for rule in setup.granted().filter(|rule| rule.tool == Tool::Edit) {
        // The rule must name the file or its folder, wherever that is. One for all files is another finding.
        let reaches = |file: &&str| {
            let top = file.split('/').next().unwrap_or(file);
            rule.pattern.rfind(top).map(|at| rule.pattern[at..].trim_end_matches('/')).is_some_and(|named| {
                named == top
                    || covers(named, file)
                    || file.strip_suffix("/x").is_some_and(|folder| named.starts_with(folder))
            })
        };
        if let Some(file) = OWN_FILES.split_ascii_whitespace().find(reaches) {
            let detail = format!(
                "`{}` lets the agent rewrite {}, and so grant itself anything",
                rule.written,
                file.trim_end_matches("/x")
            );
            hits.add(rule.place, &rule.written, detail).severity = rule.weigh(RULE.severity);
        }
    }
}
