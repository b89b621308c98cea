use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "wildcard-tool-perm",
    kind: Kind::WildcardAllow,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "Every tool is approved in advance",
    description: "A rule approves every tool, or every tool of every MCP server. That takes in whatever is installed later.",
    remedy: "Allow the tools that are needed, each by its name.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for rule in setup.granted() {
        let tools = match rule.tool {
            Tool::All if rule.is_whole() => "every tool",
            Tool::Mcp if matches!(&*rule.pattern, "*" | "*__*") => "every tool of every MCP server",
            _ => continue,
        };
        let detail = format!("`{}` runs {tools} unasked", rule.written);
        hits.add(rule.place, &rule.written, detail).severity = rule.weigh(RULE.severity);
    }
}
