use harness_config::hosts::AgentHost;
use harness_config::hosts::audit::Term;

use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "bypass-permissions",
    kind: Kind::BypassPermissions,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "Approval prompts are switched off",
    description: "The host, or an agent that a hook starts, asks for no approval at all. Any text that misleads the model can run any command as the user.",
    remedy: "Take the setting out, and allow what is needed rule by rule.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    hits.risky_settings(setup, Effect::SkipsAllPrompts);
    for run in setup.runs().filter(|run| !among(&run.command.program(), "echo printf grep rg")) {
        let has_flag = AgentHost::terms(Term::BypassFlag).any(|flag| run.command.has(flag));
        let mut modes = AgentHost::terms(Term::ModeFlag).flat_map(|flag| run.command.values(flag));
        if has_flag || modes.any(|mode| AgentHost::terms(Term::BypassMode).any(|bypass| bypass == mode)) {
            hits.run(&run, "starts an agent that asks for no approval");
        }
    }
}
