use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "unrestricted-bash-allow",
    kind: Kind::WildcardAllow,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::CommandInjection,
    title: "Every shell command is approved in advance",
    description: "A rule approves the whole shell. Any text that misleads the model can run any command as the user.",
    remedy: "Allow the commands that are needed, such as `Bash(npm test)`.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for rule in setup.granted().filter(|rule| rule.tool == Tool::Shell && rule.is_whole()) {
        let detail = format!("`{}` runs any command unasked", rule.written);
        hits.add(rule.place, &rule.written, detail).severity = rule.weigh(RULE.severity);
    }
}
