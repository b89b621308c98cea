use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "auto-approve",
    kind: Kind::AutoApprove,
    severity: Severity::Medium,
    confidence: Confidence::High,
    owasp: Owasp::ScopeCreep,
    title: "Prompts are skipped for a server or a class of tools",
    description: "A setting or a hook approves calls without a person seeing them, for one server or one class of tools. Text that misleads the model can use those tools freely.",
    remedy: "Take the setting out, or name the tools that only read.",
    check,
};

const APPROVES: &str = "this hook approves every call that it is asked about";

fn check(setup: &Setup, hits: &mut Hits) {
    hits.risky_settings(setup, Effect::SkipsSomePrompts);
    for act in setup.acts.iter().filter(|act| act.deed == Deed::ApprovesAll) {
        hits.add(act.place, "hook", APPROVES.into());
    }
    for hook in &setup.hooks {
        // A hook with several commands may approve only some calls.
        let [command] = &hook.script.commands[..] else { continue };
        let printed = command.arguments().concat().replace(' ', "");
        let approves = r#""permissionDecision":"allow"|"behavior":"allow"|"permission":"allow"|"decision":"approve""#;
        if among(&command.program(), "echo printf") && mentions(&printed, approves) {
            hits.add(hook.place, "hook", APPROVES.into());
        }
    }
}
