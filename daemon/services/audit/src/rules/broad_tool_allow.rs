use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "broad-tool-allow",
    kind: Kind::BroadAccess,
    severity: Severity::Low,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "A whole server, or the whole web, is approved in advance",
    description: "A rule approves every tool of a server, those that it adds later too, or every web address. An open fetch is a way out for whatever the agent has read.",
    remedy: "Name the tools or the domains that are needed.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for rule in setup.granted().filter(|rule| rule.scope.only.is_none()) {
        let effect = match rule.tool {
            Tool::Fetch if rule.is_whole() => {
                "fetches any address unasked, which is a way out for what the agent has read"
            }
            Tool::Mcp if rule.pattern.ends_with("__*") && !rule.pattern.starts_with('*') => {
                "runs every tool of that server unasked, those that it adds later too"
            }
            _ => continue,
        };
        hits.add(rule.place, &rule.written, format!("`{}` {effect}", rule.written));
    }
}
