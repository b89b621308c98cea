//! Our entries in the hosts' JSON files, edited in place so that order, layout and comments stay.

use harness_config::hosts::tree::Dialect;
use harness_config::hosts::{EventKind, HookForm, Hooks, Mcp};
use harness_proto::Result;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue as Input, CstNode, CstObject, CstRootNode};
use regex_lite::Regex;
use serde_json::Value;

use super::plan::invalid_file;
use super::text::whole_file;
use super::{Action, SERVER, is_our_program, name_is_taken};

const COMMAND: &str = "harnessctl hook";
const COMMAND_KEYS: [&str; 2] = ["command", "bash"];
/// Lets a teammate who has no harnessctl work.
const IF_INSTALLED: &str = "command -v harnessctl >/dev/null || exit 0; exec ";

pub fn server(text: Option<&str>, mcp: &Mcp, action: Action) -> Result<Option<String>> {
    let schema = mcp.schema.map(|url| ("$schema", url.into()));
    edit(text, mcp.dialect, mcp.key, schema, action, |servers| {
        let is_ours = |entry: &CstObject| {
            let list = |key| entry.array_value(key).map(|list| list.elements()).unwrap_or_default();
            let listed = [list("command"), list("args")].concat();
            let words: Vec<_> = field(entry, "command").into_iter().chain(listed.iter().filter_map(string)).collect();
            words.first().is_some_and(|program| is_our_program(program)) && words.iter().any(|word| word == "mcp")
        };
        let mut ours = servers.properties();
        ours.retain(|entry| entry.object_value().is_some_and(|entry| is_ours(&entry)));
        match action {
            Action::Remove => ours.into_iter().for_each(|entry| entry.remove()),
            Action::Install if !ours.is_empty() => {}
            Action::Install if servers.get(SERVER).is_some() => return Err(name_is_taken()),
            Action::Install => {
                let entry = mcp.our_entry.iter().map(|&(name, field)| (name.into(), input(field.into())));
                servers.append(SERVER, Input::Object(entry.collect()));
            }
        }
        Ok(())
    })
}

pub fn hooks(text: Option<&str>, hooks: &Hooks, strict: bool, action: Action) -> Result<Option<String>> {
    let version = match hooks.form {
        HookForm::Plugin(plugin) => return whole_file(text, plugin("harnessctl"), action),
        HookForm::Flat { .. } => Some(("version", 1_u32.into())),
        HookForm::Grouped { .. } => None,
    };
    edit(text, Dialect::Json, "hooks", version, action, |events| {
        for &(event, kind) in hooks.events {
            match action {
                Action::Install => install_hook(events, hooks, event, kind, strict)?,
                Action::Remove => our_hooks(events, event)
                    .into_iter()
                    .for_each(|(group, hook)| remove_hook(events, event, group, hook)),
            }
        }
        Ok(())
    })
}

/// Adds our hook for one event, or brings up to date what the user has not changed of it.
fn install_hook(events: &CstObject, hooks: &Hooks, event: &str, kind: EventKind, strict: bool) -> Result<()> {
    let is_guard = kind == EventKind::BeforeTool;
    let wanted = hooks.entry(kind, COMMAND);
    // A strict project wants a missing guard to block edits. Without a matcher it would block every tool.
    let must_be_found = !hooks.is_run_by_copilot || (strict && wanted.get("matcher").is_some());
    let forgiving = format!("{IF_INSTALLED}{COMMAND}");
    let command = if must_be_found { COMMAND } else { &forgiving };
    if our_hooks(events, event).is_empty() {
        let list = events.array_value_or_create(event);
        list.ok_or_else(|| invalid_file(format!("hooks.{event} is not a list")))?
            .append(input(hooks.entry(kind, command)));
    }
    for (group, hook) in our_hooks(events, event) {
        COMMAND_KEYS.iter().for_each(|key| replace(&hook, key, &[COMMAND, &forgiving], command));
        if is_guard {
            replace(&group, "matcher", &[&hooks.edit_tools.join("|")], &hooks.matcher());
        }
        // Otherwise a hook that is missing or too slow lets the edit through.
        if let Some((key, value)) =
            hooks.block_on_failure.filter(|(key, _)| strict && is_guard && hook.get(key).is_none())
        {
            hook.append(key, value.into());
        }
    }
    Ok(())
}

/// Sets a field that has one of the values `old`.
fn replace(object: &CstObject, key: &str, old: &[&str], new: &str) {
    let is_old = field(object, key).is_some_and(|value| value != new && old.contains(&&*value));
    object.get(key).filter(|_| is_old).into_iter().for_each(|property| property.set_value(new.into()));
}

pub fn turns_hooks_off(text: &str) -> Result<bool> {
    let root = parse(text, Dialect::Json)?;
    let off = root.object_value().and_then(|settings| settings.get("disableAllHooks")?.value()?.as_boolean_lit());
    Ok(off.is_some_and(|off| off.value()))
}

/// The words of the command that guards every tool that edits, as a host's file has it.
pub fn hook_command(text: &str, hooks: &Hooks) -> Result<Option<Vec<String>>> {
    if matches!(hooks.form, HookForm::Plugin(_)) {
        return Ok(Some(COMMAND.split(' ').map(Into::into).collect()));
    }
    let root = parse(text, Dialect::Json)?;
    let guard = hooks.events.iter().find(|(_, kind)| *kind == EventKind::BeforeTool);
    let events = root.object_value().and_then(|settings| settings.object_value("hooks"));
    let ours = events.zip(guard).map(|(events, (name, _))| our_hooks(&events, name)).unwrap_or_default();
    let matches = |group: &CstObject, tool: &str| match field(group, "matcher").as_deref() {
        None | Some("" | "*") => true,
        Some(matcher) => Regex::new(&format!("^(?:{matcher})$")).is_ok_and(|matcher| matcher.is_match(tool)),
    };
    let is_guarded = |tool| ours.iter().any(|(group, _)| matches(group, tool));
    Ok(ours.first().filter(|_| hooks.edit_tools.iter().copied().all(is_guarded)).and_then(|(_, hook)| words(hook)))
}

/// Changes the object under `key`. `heading` is a field that a new file starts with, and that goes if nothing else is left.
fn edit(
    text: Option<&str>,
    dialect: Dialect,
    key: &str,
    heading: Option<(&str, Input)>,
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
    match (heading, action, &settings.properties()[..]) {
        (Some((name, value)), Action::Install, [_]) => drop(settings.insert(0, name, value)),
        (Some((name, _)), Action::Remove, [_]) => settings.get(name).into_iter().for_each(|alone| alone.remove()),
        _ => {}
    }
    Ok((!is_blank(&root)).then(|| root.to_string()))
}

/// Comments pass in every dialect, since an edit keeps them as they are.
fn parse(text: &str, dialect: Dialect) -> Result<CstRootNode> {
    let options = ParseOptions { allow_comments: true, ..dialect.json_options() };
    CstRootNode::parse(text, &options).map_err(|cause| invalid_file(format!("it is not valid JSON: {cause}")))
}

/// Each of our hooks for an event, with the group that it is in. In a host with no groups, that is the hook itself.
fn our_hooks(events: &CstObject, event: &str) -> Vec<(CstObject, CstObject)> {
    let objects = |parent: &CstObject, key| {
        let elements = parent.array_value(key).map(|list| list.elements()).unwrap_or_default();
        elements.into_iter().filter_map(|element| element.as_object())
    };
    let hooks = objects(events, event)
        .flat_map(|group| objects(&group, "hooks").chain([group.clone()]).map(move |hook| (group.clone(), hook)));
    hooks.filter(|(_, hook)| words(hook).is_some()).collect()
}

fn words(hook: &CstObject) -> Option<Vec<String>> {
    let command = COMMAND_KEYS.iter().find_map(|key| field(hook, key))?;
    let words = shell_words::split(command.strip_prefix(IF_INSTALLED).unwrap_or(&command)).ok()?;
    (is_our_program(words.first()?) && words.last()? == "hook").then_some(words)
}

/// Removes a hook, and then its group and its event if they are left empty.
fn remove_hook(events: &CstObject, event: &str, group: CstObject, hook: CstObject) {
    let siblings = group.array_value("hooks");
    hook.remove();
    if siblings.is_some_and(|hooks| is_blank(&hooks)) {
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

fn input(value: Value) -> Input {
    match value {
        Value::Null => Input::Null,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => Input::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(parts) => Input::Array(parts.into_iter().map(input).collect()),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.into_iter().map(|(name, value)| (name, input(value))).collect();
            // The order in which the hosts' manuals write them.
            fields.sort_by_key(|(name, _)| !matches!(&**name, "matcher" | "type"));
            Input::Object(fields)
        }
    }
}
