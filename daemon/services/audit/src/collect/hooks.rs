//! Hooks, which every host lists in nearly the same way.

use harness_config::hosts::audit::Auditor;

use super::reader::Reader;
use super::scripts::{self, named_file};
use crate::read::Node;
use crate::setup::{Guard, MissingScript};
use crate::text::exit::Exit;
use crate::text::shell::{Command, Script};
use crate::text::{among, file_in, mentions};

/// The keys that hold a hook's command: for any system, in exec form, and for one system.
const COMMANDS: &str = "command exec bash powershell linux osx windows";
/// What a build or an install makes, and a fresh clone lacks.
const GENERATED: &str = "node_modules .venv venv vendor dist build target out .git";
/// What stands for the project's folder at the start of a path.
const ROOTS: &str = "PROJECT_DIR|PLUGIN_ROOT|extensionPath|workspaceFolder|$PWD";

pub fn read(reader: &mut Reader, events: &Node) {
    reader.expect_types(events, "", "*/*/hooks");
    for (event, list) in events.entries() {
        let is_guard = among(event, reader.scope.host.description().audit.guard_events);
        for entry in list.elements().iter().flat_map(|group| [group].into_iter().chain(group.select("hooks/*"))) {
            reader.keys(Some(entry), "matcher hooks command");
            reader
                .setup
                .hook_addresses
                .extend(entry.texts("url").first().map(|(url, node)| ((*url).into(), node.place)));
            for (key, command) in entry.entries().filter(|(key, _)| among(key, COMMANDS)) {
                hook(reader, entry, key, command, is_guard);
            }
        }
    }
}

fn hook(reader: &mut Reader, entry: &Node, key: &str, command: &Node, is_guard: bool) {
    let mut words: Vec<_> = entry.texts(&format!("{key} args")).into_iter().map(|(word, _)| word.to_owned()).collect();
    let is_windows_path = |part: &str| {
        part.contains('\\') && [".py", ".js", ".ps1"].iter().any(|ending| part.trim_end_matches('"').ends_with(ending))
    };
    if among(key, "powershell windows") || words.iter().any(|word| word.split(' ').any(is_windows_path)) {
        words.iter_mut().for_each(|word| *word = word.replace('\\', "/"));
    }
    let line = words.join(" ");
    let script = if words.len() == 1 { Script::parse(&line) } else { Script::of_launch(words) };

    let project = reader.scope.project.clone();
    let folder = entry.get("cwd").and_then(Node::text).filter(|cwd| *cwd != ".").map(|cwd| file_in(&project, cwd));
    let mut folders = vec![project.to_string()];
    folders.extend(folder.clone().flatten().map(|folder| format!("{}/", folder.trim_end_matches('/'))));
    // A backslash is part of a path on Windows, and an escape anywhere else.
    if folder != Some(None) && !line.contains('\\') {
        note_missing(reader, &script, &folders, command, is_guard);
    }
    let exits = Exit::all_in(&script, &line);
    let scripts = scripts::hook(reader, script, command.place, folders);
    if is_guard && !entry.has("onFailure", "block") && !entry.has("failClosed", "true") {
        let is_async = entry.has("async", "true");
        reader.setup.guards.push(Guard { line, place: command.place, is_async, exits, scripts });
    }
}

/// Notes each script of the repository that the hook is sure to run, and that isn't there.
fn note_missing(reader: &mut Reader, script: &Script, folders: &[String], node: &Node, is_guard: bool) {
    // Such a hook looks before it runs a file, or makes the file, or runs it from somewhere else.
    let goes_to_root = |command: &&Command| {
        command.program() == "cd" && command.operands().any(|to| mentions(to, ROOTS) && !to.contains('/'))
    };
    let mut others = script.commands.iter().filter(|command| !goes_to_root(command));
    if others.any(|command| among(&command.program(), "[ [[ test test-path cd pushd curl wget")) {
        return;
    }
    for word in script.commands.iter().filter_map(named_file) {
        let is_rooted = !word.starts_with('$')
            || word.split('/').next().is_some_and(|top| {
                mentions(top, ROOTS) || script.commands.iter().any(|command| command.has("--show-toplevel"))
            });
        let Some(file) = file_in("", word).filter(|file| is_rooted && !file.contains(['$', '*', '%', '{', ':', ' ']))
        else {
            continue;
        };
        // Some hosts start from the repository's root, and some from the folder of their settings.
        let beside = scripts::folder_of(reader.setup.file(node.place)).to_owned();
        let is_there =
            |folder: &String| !reader.folder.resolve(&format!("{folder}{file}")).is_ok_and(|real| real.is_none());
        if file.split('/').any(|part| among(part, GENERATED))
            || folders.iter().chain(&[String::new(), beside]).any(is_there)
        {
            continue;
        }
        let path = format!("{}{file}", folders.last().map_or("", String::as_str));
        let has_neighbours = reader.folder.list(scripts::folder_of(&path)).is_ok_and(|entries| !entries.is_empty());
        reader.setup.missing_scripts.push(MissingScript { path, place: node.place, is_guard, has_neighbours });
    }
}
