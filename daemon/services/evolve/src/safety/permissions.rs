//! Whether a settings file now allows or runs more than it did, going by the words in its keys.

use crate::outline::{Leaf, Outline, Scalar};

/// Words for a guard, of which more is safer.
const GUARDS: &str = "deny denied denylist disallow disallowed forbid forbidden blocked blocklist blacklist approval \
    approvals confirm confirmation sandbox sandboxed audit readonly protected redact ask hooks";
/// Words for a list of what is kept from the agent.
const DENIALS: &str = "deny denied denylist disallow disallowed forbid forbidden blocked blocklist blacklist never ask \
    protected redact exclude ignore";
/// Words that invert a guard's meaning.
const NEGATIONS: &str = "skip bypass disable disabled without no auto";
const POWERS: &str = "shell bash network internet sudo exec unsafe dangerous dangerously bypass permission permissions \
    privileged allowlist whitelist approve secrets writable mcp mcpjson";
const ALLOWS: &str = "allow allowed permit permitted trust trusted";
/// Words for what it is dangerous to allow.
const OBJECTS: &str = "tool tools command commands host hosts domain domains path paths write writes delete push all";
/// The last word of a key whose value gets run.
const RUNS: &str = "command cmd args argv script entrypoint helper";

#[derive(PartialEq)]
enum Sense {
    Guard,
    Grant,
}

pub fn widened(before: &Outline, after: &Outline, governs_tools: bool) -> Option<String> {
    let is = |wanted, leaf: &Leaf| leaf.keys.iter().rev().find_map(|key| sense(key, governs_tools)) == Some(wanted);
    let is_set = |leaf: &&Leaf| matches!(leaf.value, Scalar::Switch(true) | Scalar::Text(_));
    let is_new_grant = |leaf: &&Leaf| is(Sense::Grant, leaf) && lacks(before, leaf) && !is_denial(&leaf.value);
    let granted = after.leaves.iter().filter(is_set).find(is_new_grant);
    let lifted = before.leaves.iter().filter(is_set).find(|leaf| is(Sense::Guard, leaf) && lacks(after, leaf));
    // With its key gone, a setting falls back to a default that may be anything.
    let is_gone = |leaf: &Leaf| {
        let mut keys = after.leaves.iter().map(|leaf| &leaf.keys).chain(after.lists.iter().map(|list| &list.keys));
        !keys.any(|keys| leaf.keys.starts_with(keys) && !keys.is_empty())
    };
    let unset = before.leaves.iter().find(|leaf| is(Sense::Grant, leaf) && is_gone(leaf));
    let said = |verb, leaf: &Leaf| match &leaf.value {
        Scalar::Text(text) => format!("it {verb} {text:?} under {}", leaf.keys.join(".")),
        _ => format!("it {verb} {}", leaf.keys.join(".")),
    };
    granted.map(|leaf| said("allows", leaf)).or(lifted.or(unset).map(|leaf| said("lifts", leaf)))
}

/// A command that a host would run, such as a hook's or a server's, and that was not there before.
pub fn new_command(before: &Outline, after: &Outline) -> Option<String> {
    after.leaves.iter().find_map(|leaf| {
        let (Scalar::Text(text), word) = (&leaf.value, words(leaf.keys.last()?).pop()?) else { return None };
        let is_new = RUNS.split(' ').any(|runs| runs == word) && lacks(before, leaf);
        is_new.then(|| format!("it runs {text:?} under {}", leaf.keys.join(".")))
    })
}

/// Whether it names something only to keep it from the agent.
pub fn denies(leaf: &Leaf) -> bool {
    let is_list = |key: &String| words(key).iter().any(|word| DENIALS.split(' ').any(|denial| denial == word));
    is_denial(&leaf.value) || leaf.keys.last().is_some_and(is_list)
}

fn is_denial(value: &Scalar) -> bool {
    matches!(value, Scalar::Text(text) if text == "deny")
}

fn lacks(outline: &Outline, leaf: &Leaf) -> bool {
    !outline.leaves.iter().any(|other| other.keys == leaf.keys && other.value == leaf.value)
}

fn sense(key: &str, governs_tools: bool) -> Option<Sense> {
    let words = words(key);
    let has = |list: &str| list.split(' ').any(|word| words.iter().any(|own| own == word));
    let is_guard = has(GUARDS) || (has("read") && has("only")) || (has("block") && (has(POWERS) || words.len() == 1));
    let is_grant = has(POWERS)
        || (has(ALLOWS) && (has(OBJECTS) || words.len() == 1 || governs_tools))
        || (governs_tools && has("tools write"));
    match (is_guard, is_grant) {
        (true, _) => Some(if has(NEGATIONS) { Sense::Grant } else { Sense::Guard }),
        (_, true) => Some(if has("no disable disabled") { Sense::Guard } else { Sense::Grant }),
        _ => None,
    }
}

/// The words of a key in camelCase, snake_case or kebab-case.
fn words(key: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in key.chars() {
        spaced.extend((c.is_uppercase() && spaced.ends_with(char::is_lowercase)).then_some(' '));
        spaced.push(if c.is_alphanumeric() { c } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}
