//! Instructions, agents, skills and commands: prose, with settings at its head.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::claude::{self, ACCEPT_EDITS, BYPASS};
use super::reader::Reader;
use crate::read::Place;
use crate::setup::{Decision, Host};
use crate::text::shell::Script;

/// Reads the prose at or below `path`. A file that several links lead to is read once.
pub fn read_all(reader: &mut Reader, path: &str, seen: &mut BTreeSet<PathBuf>) {
    let files = reader.folder.files(path).map_err(|cause| reader.unreadable(path, cause)).unwrap_or_default();
    for file in files {
        let is_prose = [".md", ".mdc", ".toml", "rules"].iter().any(|end| file.to_ascii_lowercase().ends_with(end));
        let is_wanted =
            reader.folder.resolve(&file).map_or(true, |real| is_prose && real.is_some_and(|real| seen.insert(real)));
        if is_wanted && let Some(source) = reader.source(&file) {
            reader.setup.instructions.push(source);
            (reader.scope.host, reader.scope.only) = (Host::Claude, Some(file.into()));
            let text = reader.setup.sources[source].text.clone();
            front_matter(reader, source, &text);
            inline_commands(reader, source, &text);
        }
    }
}

/// Goes by lines, because hosts also load front matter that is not valid YAML.
fn front_matter(reader: &mut Reader, source: usize, text: &str) {
    let mut lines = text.split_inclusive('\n');
    let Some(opening) = lines.next().filter(|line| line.trim_end() == "---") else { return };
    let (mut offset, mut section) = (opening.len(), "");
    for line in lines.take_while(|line| line.trim_end() != "---") {
        let place = Place::new(source, offset..offset + line.trim_end().len());
        offset += line.len();
        let mut value = line.trim().trim_start_matches("- ");
        if let Some((key, rest)) = line.split_once(':').filter(|_| line.starts_with(char::is_alphabetic)) {
            (section, value) = (key, rest.trim());
        }
        match (section, unquote(value)) {
            ("allowed-tools", list) => tools(list).for_each(|rule| claude::rule(reader, Decision::Allow, rule, place)),
            ("permissionMode", "bypassPermissions") => reader.loosen(line.trim().into(), place, &BYPASS),
            ("permissionMode", "acceptEdits") => reader.loosen(line.trim().into(), place, &ACCEPT_EDITS),
            ("hooks", _) if let Some(command) = value.strip_prefix("command:") => {
                reader.hook(Script::parse(unquote(command.trim())), place);
            }
            _ => {}
        }
    }
}

/// Claude Code runs ``!`this` `` before the model sees the text.
fn inline_commands(reader: &mut Reader, source: usize, text: &str) {
    for (at, _) in text.match_indices("!`").filter(|(at, _)| *at == 0 || text[..*at].ends_with(char::is_whitespace)) {
        let command = text[at + 2..].split(['`', '\n']).next().unwrap_or_default();
        reader.hook(Script::parse(command), Place::new(source, at..at + 2 + command.len()));
    }
}

fn unquote(value: &str) -> &str {
    ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(value)
}

/// Commas or spaces part the rules, except inside brackets.
fn tools(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let parts = list.split(move |c| {
        is_inside = (is_inside || c == '(') && c != ')';
        !is_inside && ", []\"'".contains(c)
    });
    parts.filter(|rule| !rule.is_empty())
}
