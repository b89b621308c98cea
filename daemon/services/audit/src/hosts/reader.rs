//! What the hosts' modules have in common: reading a file, and noting what it says.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::Interpret;
use crate::finding::Severity;
use crate::read::{Dialect, Folder, MAX_FILE_BYTES, Node, Place, Source, Value};
use crate::setup::{Decision, Effect, Hook, Host, Permission, Scope, Setting, Setup, Switch, Tool};
use crate::text::shell::{SHELLS, Script, assignment};
use crate::text::{among, file_in, is_home_or_root};

const MAX_TOTAL_BYTES: usize = 64 * 1024 * 1024;
const MAX_PERMISSIONS: usize = 5000;

pub struct Reader<'a> {
    pub folder: &'a Folder,
    pub setup: Setup,
    /// Whom the file that is being read speaks for.
    pub scope: Scope,
    total_bytes: usize,
    scripts: BTreeSet<String>,
}

/// What a setting takes away, how grave that is, and the same in words.
pub struct Loss(pub Effect, pub Severity, pub &'static str);

impl<'a> Reader<'a> {
    pub fn new(folder: &'a Folder) -> Self {
        let scope = Scope { host: Host::Claude, project: "".into(), only: None };
        Self { folder, setup: Setup::default(), scope, total_bytes: 0, scripts: BTreeSet::new() }
    }

    /// Only a file that is absent gives `None` with no fault.
    pub fn source(&mut self, path: &str) -> Option<usize> {
        if self.total_bytes > MAX_TOTAL_BYTES {
            self.unreadable(path, format!("the agents' files are over the limit of {MAX_TOTAL_BYTES} bytes in all"));
            return None;
        }
        let text = self.folder.text(path, MAX_FILE_BYTES).map_err(|cause| self.unreadable(path, cause)).ok()??;
        self.total_bytes += text.len();
        self.setup.sources.push(Source::new(path.into(), text));
        Some(self.setup.sources.len() - 1)
    }

    /// The files that `folder/*.ending` stands for. Any other path stands for itself.
    pub fn matching(&mut self, path: &str) -> Vec<String> {
        let Some((folder, ending)) = path.rsplit_once("/*").filter(|(_, ending)| !ending.contains('/')) else {
            return vec![path.into()];
        };
        let entries = self.folder.list(folder).map_err(|cause| self.unreadable(folder, cause)).unwrap_or_default();
        let files = entries.into_iter().filter(|entry| entry.name.ends_with(ending));
        files.map(|entry| format!("{folder}/{}", entry.name)).collect()
    }

    pub fn unreadable(&mut self, path: &str, cause: impl Display) {
        self.setup.faults.push((Place::new(self.setup.sources.len(), 0..0), cause.to_string()));
        self.setup.sources.push(Source::new(path.into(), String::new()));
    }

    pub fn tree(&mut self, path: &str, dialect: Dialect) -> Option<Node> {
        let source = self.source(path)?;
        let text = &self.setup.sources[source].text;
        Node::parse(text, source, dialect)
            .map_err(|(at, fault)| {
                let at = text.floor_char_boundary(at);
                self.setup.faults.push((Place::new(source, at..at), fault));
            })
            // The host refuses such a file, but what it holds is a comma away from being in force.
            .or_else(|()| Node::parse(text, source, Dialect::Jsonc))
            .ok()
    }

    pub fn settings(&mut self, path: &str, host: Host, dialect: Dialect, interpret: Interpret) {
        let Some(mut root) = self.tree(path, dialect) else { return };
        if let (Host::VsCode, Value::Map(entries)) = (host, &mut root.value) {
            entries.retain(|(key, _)| super::vscode::is_for_agents(key));
        }
        (self.scope.host, self.scope.only) = (host, None);
        interpret(self, &root);
        self.strings("", &root);
        self.setup.settings.push((host, root));
    }

    /// A host ignores or refuses a section of the wrong type, and its writer's rules with it.
    pub fn expect(&mut self, root: &Node, maps: &str, lists: &str) {
        let not_maps = root.select(maps).into_iter().filter(|node| !node.is_map()).map(|node| (node, "an object"));
        let not_lists = root.select(lists).into_iter().filter(|node| !matches!(node.value, Value::List(_)));
        for (node, wanted) in not_maps.chain(not_lists.map(|node| (node, "a list"))) {
            if !matches!(node.value, Value::Null) {
                self.setup.faults.push((node.place, format!("`{}` is not {wanted}", node.path)));
            }
        }
    }

    /// Notes each setting at `paths` that is, or is a list with, one of `values`.
    pub fn switch(&mut self, root: &Node, paths: &str, values: &str, loss: Loss) {
        self.switch_if(root, paths, |value| among(value, values), loss);
    }

    pub fn switch_if(&mut self, root: &Node, paths: &str, is_loose: impl Fn(&str) -> bool, loss: Loss) {
        for node in root.select(paths).into_iter().flat_map(|node| node.elements().iter().chain([node])) {
            if let Some(value) = node.word().filter(|value| is_loose(value)) {
                self.loosen(format!("{} = {value}", node.path), node.place, &loss);
            }
        }
    }

    /// Notes each folder at `paths` that is a whole home directory or disk.
    pub fn wide_folders(&mut self, root: &Node, paths: &str) {
        let loss = Loss(Effect::WeakensSandbox, Severity::Medium, "opens a whole home directory or disk to the agent");
        self.switch_if(root, paths, is_home_or_root, loss);
    }

    pub fn loosen(&mut self, written: String, place: Place, &Loss(effect, severity, consequence): &Loss) {
        self.setup.switches.push(Switch { effect, severity, written, consequence, place });
    }

    pub fn permit(&mut self, decision: Decision, tool: Tool, pattern: &str, written: String, place: Place) {
        let count = self.setup.permissions.len();
        if count == MAX_PERMISSIONS {
            self.setup.faults.push((place, format!("there are more permissions than the limit of {MAX_PERMISSIONS}")));
        }
        if count <= MAX_PERMISSIONS {
            let (scope, pattern) = (self.scope.clone(), pattern.trim().into());
            self.setup.permissions.push(Permission { scope, decision, tool, pattern, written, place });
        }
    }

    /// Hooks as Claude Code, Codex and Gemini group them, or as Cursor and VS Code list them.
    pub fn hooks(&mut self, root: &Node) {
        self.expect(root, "hooks", "hooks/*/*/hooks");
        self.commands(root, "hooks/*/*/hooks/*/command hooks/*/*/command");
        self.commands(root, "hooks/*/*/bash hooks/*/*/powershell hooks/*/*/linux hooks/*/*/osx hooks/*/*/windows");
    }

    pub fn commands(&mut self, root: &Node, paths: &str) {
        for node in root.select(paths) {
            let words = node.elements().iter().filter_map(|word| word.text().map(String::from));
            self.hook(node.text().map_or_else(|| Script::of_words(words.collect()), Script::parse), node.place);
        }
    }

    /// Notes a command, and the shell scripts of the repository that it names.
    pub fn hook(&mut self, script: Script, place: Place) {
        self.scripts_of(&script);
        self.keep(Hook { script, place, is_file: false, project: self.scope.project.clone() });
    }

    /// Reads the repository's shell scripts that this one runs, and those that they run.
    pub fn scripts_of(&mut self, script: &Script) {
        let project = self.scope.project.clone();
        let mut waiting = files_run(script, &[&project]);
        while let Some(path) = waiting.pop() {
            let is_script = path.ends_with(".sh") || path.ends_with(".bash") || self.folder.is_shell_script(&path);
            if is_script
                && !path.contains("node_modules/")
                && self.scripts.insert(path.clone())
                && let Some(source) = self.source(&path)
            {
                let script = Script::parse(&self.setup.sources[source].text);
                // In a script, a variable before a file's name is as often the script's own folder.
                waiting.extend(files_run(&script, &[&project, &path[..path.rfind('/').map_or(0, |at| at + 1)]]));
                self.variables(source);
                self.keep(Hook { script, place: Place::new(source, 0..0), is_file: true, project: project.clone() });
            }
        }
    }

    /// A script's `NAME=value` lines are settings like any other.
    fn variables(&mut self, source: usize) {
        let mut offset = 0;
        for line in self.setup.sources[source].text.split_inclusive('\n') {
            if let Some((name, value)) = assignment(line.trim().trim_start_matches("export ")) {
                let text = match value.chars().next() {
                    Some(quote @ ('"' | '\'')) => value[1..].split(quote).next(),
                    _ => value.split([' ', ';']).next(),
                };
                let place = Place::new(source, offset..offset + line.trim_end().len());
                let text = text.unwrap_or_default().into();
                self.setup.strings.push(Setting { name: name.into(), path: name.into(), text, place });
            }
            offset += line.len();
        }
    }

    fn keep(&mut self, hook: Hook) {
        if hook.script.is_cut_short {
            self.setup.faults.push((hook.place, "a command is nested too deeply to be read".into()));
        }
        self.setup.hooks.push(hook);
    }

    fn strings(&mut self, name: &str, node: &Node) {
        if let Some(text) = node.text() {
            let (name, path) = (name.into(), node.path.clone());
            self.setup.strings.push(Setting { name, path, text: text.into(), place: node.place });
        }
        node.entries().for_each(|(key, child)| self.strings(key, child));
        let mut flag = "";
        for element in node.elements() {
            self.strings(flag, element);
            flag = element.text().filter(|text| text.starts_with('-') && !text.contains('=')).unwrap_or_default();
        }
    }
}

/// Where in these folders the files would be that it runs. One that it tests for, prints or checks is not run.
fn files_run(script: &Script, folders: &[&str]) -> Vec<String> {
    let words = script.commands.iter().filter_map(|command| {
        let is_shell = among(&command.program(), SHELLS) || among(&command.program(), "source .");
        if is_shell { command.operands().next() } else { command.words.first().map(String::as_str) }
    });
    words.flat_map(|word| folders.iter().filter_map(|folder| file_in(folder, word))).collect()
}
