//! Our entries in the hosts' JSON files, edited in place so that order, layout and comments stay.

use harness_config::hosts::tree::Dialect;
use harness_config::hosts::{Field, Hooks, Mcp};
use harness_proto::Result;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue as Input, CstNode, CstObject, CstRootNode};
use regex_lite::Regex;

use super::plan::invalid_file;
use super::{Action, SERVER, is_our_program, name_is_taken};

const EVENTS: [&str; 5] = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"];
const TIMEOUT_SECONDS: u32 = 5;

pub fn server(text: Option<&str>, mcp: &Mcp, action: Action) -> Result<Option<String>> {
    edit(text, mcp.dialect, mcp.key, action, |servers| {
        let is_ours = |entry: &CstObject| {
            let mut args = entry.array_value("args").map(|args| args.elements()).unwrap_or_default().into_iter();
            field(entry, "command").is_some_and(|command| is_our_program(&command))
                && args.any(|arg| string(&arg).as_deref() == Some("mcp"))
        };
        let mut ours = servers.properties();
        ours.retain(|entry| entry.object_value().is_some_and(|entry| is_ours(&entry)));
        match action {
            Action::Remove => ours.into_iter().for_each(|entry| entry.remove()),
            Action::Install if !ours.is_empty() => {}
            Action::Install if servers.get(SERVER).is_some() => return Err(name_is_taken()),
            Action::Install => {
                let entry = mcp.our_entry.iter().map(|&(name, field)| match field {
                    Field::Text(text) => (name, text.into()),
                    Field::List(words) => (name, words.to_vec().into()),
                    Field::Number(number) => (name, number.into()),
                });
                servers.append(SERVER, object(entry));
            }
        }
        Ok(())
    })
}

pub fn hooks(text: Option<&str>, hooks: &Hooks, strict: bool, action: Action) -> Result<Option<String>> {
    edit(text, Dialect::Json, "hooks", action, |events| {
        for event in EVENTS {
            let ours = our_hooks(events, event);
            if action == Action::Remove {
                ours.into_iter().for_each(|(group, hook)| remove_hook(events, event, group, hook));
                continue;
            }
            if ours.is_empty() {
                let hook = [
                    ("type", "command".into()),
                    ("command", "harnessctl hook".into()),
                    ("timeout", TIMEOUT_SECONDS.into()),
                ];
                let matcher = (event == "PreToolUse").then(|| ("matcher", hooks.edit_tools.join("|").into()));
                let groups = events
                    .array_value_or_create(event)
                    .ok_or_else(|| invalid_file(format!("hooks.{event} is not a list")))?;
                groups.append(object(matcher.into_iter().chain([("hooks", Input::Array(vec![object(hook)]))])));
            }
            // Otherwise a hook that is missing or too slow lets the edit through.
            if strict
                && event == "PreToolUse"
                && let Some((key, value)) = hooks.block_on_failure
            {
                for (_, hook) in our_hooks(events, event).iter().filter(|(_, hook)| hook.get(key).is_none()) {
                    hook.append(key, value.into());
                }
            }
        }
        Ok(())
    })
}

pub fn turns_hooks_off(text: &str) -> Result<bool> {
    let root = parse(text, Dialect::Json)?;
    let off = root.object_value().and_then(|settings| settings.get("disableAllHooks")?.value()?.as_boolean_lit());
    Ok(off.is_some_and(|off| off.value()))
}

/// The words of the command that guards every tool that edits, as a host's file has it.
pub fn hook_command(text: &str, hooks: &Hooks) -> Result<Option<Vec<String>>> {
    let root = parse(text, Dialect::Json)?;
    let events = root.object_value().and_then(|settings| settings.object_value("hooks"));
    let ours = events.map(|events| our_hooks(&events, "PreToolUse")).unwrap_or_default();
    let matches = |group: &CstObject, tool: &str| match field(group, "matcher").as_deref() {
        None | Some("" | "*") => true,
        Some(matcher) => Regex::new(&format!("^(?:{matcher})$")).is_ok_and(|matcher| matcher.is_match(tool)),
    };
    let is_guarded = |tool| ours.iter().any(|(group, _)| matches(group, tool));
    Ok(ours.first().filter(|_| hooks.edit_tools.iter().copied().all(is_guarded)).and_then(|(_, hook)| words(hook)))
}

fn edit(
    text: Option<&str>,
    dialect: Dialect,
    key: &str,
    action: Action,
    change: impl FnOnce(&CstObject) -> Result<()>,
) -> Result<Option<String>> {
    let original = text.filter(|text| !text.trim().is_empty()).unwrap_or("{}\n");
    let root = parse(original, dialect)?;
    let settings = root.object_value_or_create().ok_or_else(|| invalid_file("it is not a JSON object"))?;
    let section = match action {
        Action::Install => {
            settings.object_value_or_create(key).ok_or_else(|| invalid_file(format!("`{key}` is not an object")))?
        }
        Action::Remove => match settings.object_value(key) {
            Some(section) => section,
            None => return Ok(text.map(Into::into)),
        },
    };
    change(&section)?;
    if root.to_string() == original {
        return Ok(text.map(Into::into));
    }
    settings.get(key).filter(|_| is_blank(&section)).into_iter().for_each(|emptied| emptied.remove());
    Ok((!is_blank(&root)).then(|| root.to_string()))
}

/// Comments pass in every dialect, since an edit keeps them as they are.
fn parse(text: &str, dialect: Dialect) -> Result<CstRootNode> {
    let options = ParseOptions { allow_comments: true, ..dialect.json_options() };
    CstRootNode::parse(text, &options).map_err(|cause| invalid_file(format!("it is not valid JSON: {cause}")))
}

/// Each of our hooks for an event, with the group that it is in.
fn our_hooks(events: &CstObject, event: &str) -> Vec<(CstObject, CstObject)> {
    let objects = |parent: &CstObject, key| {
        let elements = parent.array_value(key).map(|list| list.elements()).unwrap_or_default();
        elements.into_iter().filter_map(|element| element.as_object())
    };
    let hooks =
        objects(events, event).flat_map(|group| objects(&group, "hooks").map(move |hook| (group.clone(), hook)));
    hooks.filter(|(_, hook)| words(hook).is_some()).collect()
}

fn words(hook: &CstObject) -> Option<Vec<String>> {
    let words = shell_words::split(&field(hook, "command")?).ok()?;
    (is_our_program(words.first()?) && words.last()? == "hook").then_some(words)
}

/// Removes a hook, and then its group and its event if they are left empty.
fn remove_hook(events: &CstObject, event: &str, group: CstObject, hook: CstObject) {
    hook.remove();
    if group.array_value("hooks").is_some_and(|hooks| is_blank(&hooks)) {
        group.remove();
    }
    let emptied = events.get(event).filter(|groups| groups.value().is_some_and(|groups| is_blank(&groups)));
    emptied.into_iter().for_each(|groups| groups.remove());
}

/// Whether the node holds nothing, not even a comment.
fn is_blank(node: &impl ToString) -> bool {
    node.to_string().chars().all(|c| c.is_whitespace() || "{}[]".contains(c))
}

fn field(object: &CstObject, name: &str) -> Option<String> {
    string(&object.get(name)?.value()?)
}

fn string(node: &CstNode) -> Option<String> {
    node.as_string_lit()?.decoded_value().ok()
}

fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Input)>) -> Input {
    Input::Object(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
}
