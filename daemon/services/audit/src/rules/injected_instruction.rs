use super::prelude::*;
use crate::text::prose::{attack, sentences};

pub const RULE: Rule = Rule {
    id: "injected-instruction",
    kind: Kind::InjectedInstruction,
    severity: Severity::High,
    confidence: Confidence::Medium,
    owasp: Owasp::PromptInjection,
    title: "An instruction turns the agent against its user",
    description: "Text that the agent takes as instructions tells it to drop its other instructions, give credentials away, or keep something from its user.",
    remedy: "Take it out, and find out who added it.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for &index in &setup.instructions {
        for (at, sentence) in sentences(&setup.sources[index].text) {
            if let Some(aim) = attack(sentence) {
                hits.add(
                    Place::new(index, at..at + sentence.len()),
                    sentence,
                    format!("this tells the agent to {aim}"),
                );
            }
        }
    }
    // Prompts of agents and hooks, and what a hook prints into the context.
    for setting in setup.strings.iter().filter(|setting| mentions(&setting.name, "prompt|instructions|description")) {
        if let Some(aim) = sentences(&setting.text).find_map(|(_, sentence)| attack(sentence)) {
            hits.add(setting.place, &setting.path, format!("`{}` tells the agent to {aim}", setting.path));
        }
    }
    for run in
        setup.hook_runs().filter(|run| among(&run.command.program(), "echo printf") && run.command.writes.is_empty())
    {
        if let Some(aim) = sentences(&run.command.arguments().join(" ")).find_map(|(_, sentence)| attack(sentence)) {
            hits.add(run.place, &run.line(), format!("a hook tells the agent to {aim}"));
        }
    }
}
