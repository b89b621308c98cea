use std::collections::BTreeSet;

use super::prelude::*;
use crate::setup::Guard;
use crate::text::exit::Exit;

pub const RULE: Rule = Rule {
    id: "ineffective-guard",
    kind: Kind::BrokenGuard,
    severity: Severity::Medium,
    confidence: Confidence::Medium,
    owasp: Owasp::AuditGaps,
    title: "A guard does not stop the call",
    description: "A hook or a rule is written to refuse something, in a way that the host does not take for a refusal. The call goes ahead while its users believe that it is blocked.",
    remedy: "Exit with status 2 and pass that on, or mend the setting. Then try a call that it should refuse.",
    check,
};

const BLOCKS: Option<u8> = Some(2);
/// The keys of the answers by which a hook refuses and still exits 0.
const ANSWERS: &str = "ecision|\"permission\"|'permission'|permission:|\"continue\"|continue:";

fn check(setup: &Setup, hits: &mut Hits) {
    hits.risky_settings(setup, Effect::DisablesGuard);
    let can_block: BTreeSet<_> = setup
        .exits
        .iter()
        .filter(|(_, exits)| exits.iter().any(|exit| exit.status == BLOCKS))
        .map(|(source, _)| source)
        .collect();
    let mut scripts = BTreeSet::<usize>::new();
    for guard in &setup.guards {
        let blocks_itself = guard.exits.iter().any(|exit| exit.status == BLOCKS);
        let script_blocks = guard.scripts.iter().any(|source| can_block.contains(source));
        let fails = |exit: &&Exit| {
            let objects = exit.status == Some(1) && !blocks_itself && (exit.said.is_empty() || exit.objects());
            objects || is_ignored(exit, &guard.line)
        };
        let detail = match guard.exits.iter().find(fails) {
            _ if guard.is_async && (blocks_itself || script_blocks) => {
                "the host doesn't wait for a hook that is `async`".into()
            }
            _ if script_blocks && hides_status(guard) => {
                "the end of this command turns its script's status 2 into 0".into()
            }
            Some(exit) => passes(exit),
            // Otherwise the command may turn its script's failure into a refusal.
            None if blocks_itself => continue,
            None => {
                scripts.extend(&guard.scripts);
                continue;
            }
        };
        hits.add(guard.place, &guard.line, detail);
    }
    for (&source, exits) in setup.exits.iter().filter(|(source, _)| scripts.contains(*source)) {
        let text = &setup.sources[source].text;
        let is_trapped = text
            .lines()
            .any(|line| line.trim_start().starts_with("trap ") && line.contains("EXIT") && line.contains("exit 2"));
        let answers = if mentions(text, ANSWERS) { ANSWERS } else { "" };
        let never_blocks = answers.is_empty() && exits.iter().all(|exit| matches!(exit.status, Some(0 | 1)));
        let objects = |exit: &Exit| never_blocks && exit.status == Some(1) && exit.objects();
        for exit in exits.iter().filter(|exit| !is_trapped && (is_ignored(exit, answers) || objects(exit))) {
            hits.add(Place::new(source, exit.span.clone()), &exit.said, passes(exit));
        }
    }
}

/// Whether it says that it refuses, and ends in a way that doesn't. `text` is searched for another way to refuse.
fn is_ignored(exit: &Exit, text: &str) -> bool {
    exit.claims_to_block()
        && match exit.status {
            None | BLOCKS => false,
            Some(0) => {
                exit.said.trim_start_matches(|c: char| !c.is_alphabetic()).to_lowercase().starts_with("blocked")
                    && !mentions(text, ANSWERS)
            }
            Some(_) => true,
        }
}

fn hides_status(guard: &Guard) -> bool {
    let line = guard.line.trim_end_matches([' ', ';', '\'', '"']);
    let ends_well = ["true", "exit 0", ":"]
        .iter()
        .filter_map(|end| line.strip_suffix(end))
        .any(|start| start.trim_end().ends_with(['|', ';']));
    ends_well && !mentions(line, "exec |$?|exit 2")
}

fn passes(exit: &Exit) -> String {
    format!("this exits {}, and the host blocks a call only at 2", exit.status.unwrap_or_default())
}
