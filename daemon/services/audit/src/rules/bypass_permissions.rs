use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "bypass-permissions",
    kind: Kind::BypassPermissions,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "Approval prompts are switched off",
    remedy: "Take the setting out, and allow what is needed rule by rule.",
    check,
};

const FLAGS: &str = "--dangerously-skip-permissions --dangerously-bypass-approvals-and-sandbox --yolo";

fn check(setup: &Setup, hits: &mut Hits) {
    hits.risky_settings(setup, Effect::SkipsAllPrompts);
    for run in setup.runs().filter(|run| !among(&run.command.program(), "echo printf grep rg")) {
        let modes = "--permission-mode --approval-mode --ask-for-approval --sandbox";
        let is_off = |mode| among(mode, "bypassPermissions yolo never danger-full-access");
        if run.command.has(FLAGS) || run.command.values(modes).any(is_off) {
            hits.run(&run, "starts an agent that asks for no approval");
        }
    }
}
