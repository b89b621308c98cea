use super::prelude::*;
use crate::text::is_input_variable;
use crate::text::power::runs_its_input;
use crate::text::shell::{Command, SHELLS};

pub const RULE: Rule = Rule {
    id: "hook-injection",
    kind: Kind::DangerousHook,
    severity: Severity::High,
    confidence: Confidence::Medium,
    owasp: Owasp::CommandInjection,
    title: "A hook runs the agent's input as code",
    description: "A hook puts a tool's input into text that a shell or an interpreter then runs. The model, or the name of a file, can run a command that no permission covers.",
    remedy: "Pass the value as a quoted argument, and never to `eval` or `sh -c`.",
    check,
};

const EFFECT: &str = "runs text that the model, or a file's name, supplies";

fn check(setup: &Setup, hits: &mut Hits) {
    for run in setup.hook_runs() {
        let command = run.command;
        let program = run.command.program();
        let evaluates = program == "eval" || (among(&program, SHELLS) && command.has("-c") && !command.has_fixed_text);
        let pastes = program == "xargs"
            && command.has("-c")
            && command.operands().any(|word| among(word, SHELLS))
            && command.values("-c").any(|code| code.contains("{}"));
        let is_fed = run.feeders().iter().any(reads_event) && (pastes || runs_its_input(command));
        let is_input = |word| names_input(word) || run.script.origins(word).any(reads_event);
        if is_fed || (evaluates && command.operands().any(is_input)) {
            hits.run(&run, EFFECT);
        }
    }
    for act in setup.acts.iter().filter(|act| act.deed == Deed::RunsInput) {
        hits.act(act, EFFECT);
    }
}

fn reads_event(command: &Command) -> bool {
    // `@sh` quotes for the shell.
    command.arguments().iter().any(|word| {
        (mentions(word, ".tool_input|.toolArgs|.tool_response|.prompt") && !word.contains("@sh")) || names_input(word)
    })
}

fn names_input(word: &str) -> bool {
    word.contains("$ARGUMENTS") || (word.contains('$') && is_input_variable(word))
}
