use harness_config::hosts::AgentHost;

use super::prelude::*;
use crate::text::covers;

pub const RULE: Rule = Rule {
    id: "self-config-write",
    kind: Kind::SelfConfigWrite,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "The agent may edit its own permissions or hooks",
    description: "An edit rule covers a host's settings, servers or hooks. The agent can grant itself every other permission by changing them.",
    remedy: "Take the rule out, or deny edits to the settings and hooks.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for rule in setup.granted().filter(|rule| rule.tool == Tool::Edit) {
        // The rule must name the file or its folder, wherever that is. One for all files is another finding.
        let reaches = |file: &&str| {
            let top = file.split('/').next().unwrap_or(file);
            rule.pattern.rfind(top).map(|at| rule.pattern[at..].trim_end_matches('/')).is_some_and(|named| {
                let is_in_folder = |folder| named.starts_with(folder) || covers(named, &format!("{folder}/x"));
                named == top || file.strip_suffix('/').map_or_else(|| covers(named, file), is_in_folder)
            })
        };
        if let Some(file) = AgentHost::descriptions().flat_map(|host| host.audit.control_files).copied().find(reaches) {
            let detail = format!(
                "`{}` lets the agent rewrite {}, and so grant itself anything",
                rule.written,
                file.trim_end_matches('/')
            );
            hits.add(rule.place, &rule.written, detail).severity = rule.weigh(RULE.severity);
        }
    }
}
