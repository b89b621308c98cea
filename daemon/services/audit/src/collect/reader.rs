//! Reads one file at a time, and notes what its host says that it means.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use harness_config::hosts::AgentHost;
use harness_config::hosts::audit::{Auditor, Decision, ReadText, Risk, SettingsFiles, Tool};

use super::servers;
use crate::read::{Dialect, Folder, MAX_FILE_BYTES, Node, Place, Source, Value, parse};
use crate::setup::{Hook, Permission, RiskySetting, Scope, Setting, Setup};
use crate::text::shell::{SHELLS, Script, assignment};
use crate::text::{among, expression, file_in};

const MAX_TOTAL_BYTES: usize = 64 * 1024 * 1024;
const MAX_PERMISSIONS: usize = 5000;

pub struct Reader<'a> {
    folder: &'a Folder,
    pub setup: Setup,
    /// What the permissions of the file that is being read apply to.
    pub scope: Scope,
    total_bytes: usize,
    scripts: BTreeSet<String>,
    /// The real paths of the prose that has been read.
    prose: BTreeSet<PathBuf>,
}

impl<'a> Reader<'a> {
    pub fn new(folder: &'a Folder) -> Self {
        let scope = Scope { host: AgentHost::ALL[0], project: "".into(), only: None };
        Self {
            folder,
            setup: Setup::default(),
            scope,
            total_bytes: 0,
            scripts: BTreeSet::new(),
            prose: BTreeSet::new(),
        }
    }

    /// Reads a file and gives its index. A failure is noted as a fault, unless the file is absent.
    fn source(&mut self, path: &str) -> Option<usize> {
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
        parse(text, source, dialect)
            .map_err(|(at, fault)| {
                let at = text.floor_char_boundary(at);
                self.setup.faults.push((Place::new(source, at..at), fault));
            })
            // The host refuses such a file, but removing one comma would put its settings in force.
            .or_else(|()| parse(text, source, Dialect::Jsonc))
            .ok()
    }

    pub fn settings(&mut self, path: &str, host: AgentHost, files: &SettingsFiles) {
        let Some(mut root) = self.tree(path, files.dialect) else { return };
        if let (Some(prefixes), Value::Map(entries)) = (host.description().audit.agent_keys, &mut root.value) {
            entries.retain(|(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix)));
        }
        self.scope.host = host;
        self.scope.only = None;
        (files.read)(self, &root);
        self.strings("", &root);
        self.setup.settings.push((host, root));
    }

    pub fn rule_file(&mut self, path: &str, host: AgentHost, read: ReadText) {
        let Some(source) = self.source(path) else { return };
        self.scope.host = host;
        self.scope.only = None;
        let text = self.setup.sources[source].text.clone();
        read(self, &text, source);
    }

    /// Reads the prose at or below `path`. A file that several links lead to is read once.
    pub fn prose(&mut self, path: &str) {
        for file in self.folder.files(path).map_err(|cause| self.unreadable(path, cause)).unwrap_or_default() {
            let is_prose = [".md", ".mdc", ".toml", "rules"].iter().any(|end| file.to_ascii_lowercase().ends_with(end));
            let is_wanted = match self.folder.resolve(&file) {
                Ok(real) => is_prose && real.is_some_and(|real| self.prose.insert(real)),
                // Reading it will report why it can't be reached.
                Err(_) => true,
            };
            if is_wanted && let Some(source) = self.source(&file) {
                self.setup.instructions.push(source);
                self.scope.only = Some(file.into());
                let text = self.setup.sources[source].text.clone();
                for (host, read) in AgentHost::having(|host| &host.audit.read_prose) {
                    self.scope.host = host;
                    read(self, &text, source);
                }
            }
        }
    }

    /// Notes a command, and the shell scripts of the repository that it names.
    fn hook(&mut self, script: Script, place: Place) {
        self.follow_scripts(&script);
        self.push_hook(script, place, false);
    }

    /// Reads the repository's shell scripts that this one runs, and those that they run.
    pub fn follow_scripts(&mut self, script: &Script) {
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
                // In a script, `$DIR/file` may be in the project's folder or in the script's own.
                waiting.extend(files_run(&script, &[&project, &path[..path.rfind('/').map_or(0, |at| at + 1)]]));
                self.variables(source);
                self.push_hook(script, Place::new(source, 0..0), true);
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

    fn push_hook(&mut self, script: Script, place: Place, is_file: bool) {
        self.check_depth(&script, place);
        self.setup.hooks.push(Hook { script, place, is_file, project: self.scope.project.clone() });
    }

    pub fn check_depth(&mut self, script: &Script, place: Place) {
        if script.is_cut_short {
            self.setup.faults.push((place, "a command is nested too deeply to be read".into()));
        }
    }

    fn strings(&mut self, name: &str, node: &Node) {
        if let Some(text) = node.text() {
            let name = name.into();
            let path = node.path.clone();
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

impl Auditor for Reader<'_> {
    fn servers(&mut self, root: &Node, paths: &str) {
        servers::read_under(self, root, paths);
    }

    fn server_file(&mut self, root: &Node) {
        servers::read_file(self, root);
    }

    fn hooks(&mut self, root: &Node) {
        self.expect_types(root, "hooks", "hooks/*/*/hooks");
        self.commands(root, "hooks/*/*/hooks/*/command hooks/*/*/command");
        self.commands(root, "hooks/*/*/bash hooks/*/*/powershell hooks/*/*/linux hooks/*/*/osx hooks/*/*/windows");
    }

    fn commands(&mut self, root: &Node, paths: &str) {
        for node in root.select(paths) {
            let words = node.elements().iter().filter_map(|word| word.text().map(String::from));
            self.hook(node.text().map_or_else(|| Script::of_words(words.collect()), Script::parse), node.place);
        }
    }

    fn command(&mut self, line: &str, place: Place) {
        self.hook(Script::parse(line), place);
    }

    fn expect_types(&mut self, root: &Node, objects: &str, lists: &str) {
        let not_maps = root.select(objects).into_iter().filter(|node| !node.is_map()).map(|node| (node, "an object"));
        let not_lists = root.select(lists).into_iter().filter(|node| !matches!(node.value, Value::List(_)));
        for (node, wanted) in not_maps.chain(not_lists.map(|node| (node, "a list"))) {
            if !matches!(node.value, Value::Null) {
                self.setup.faults.push((node.place, format!("`{}` is not {wanted}", node.path)));
            }
        }
    }

    fn permission(&mut self, decision: Decision, tool: Tool, pattern: &str, written: String, place: Place) {
        let count = self.setup.permissions.len();
        if count == MAX_PERMISSIONS {
            self.setup.faults.push((place, format!("there are more permissions than the limit of {MAX_PERMISSIONS}")));
        }
        if count <= MAX_PERMISSIONS {
            let pattern = pattern.trim().into();
            self.setup.permissions.push(Permission {
                scope: self.scope.clone(),
                decision,
                tool,
                pattern,
                written,
                place,
            });
        }
    }

    fn regex_permission(&mut self, decision: Decision, regex: &str, written: String, place: Place) {
        for pattern in expression::patterns(regex) {
            self.permission(decision, Tool::Shell, &pattern, written.clone(), place);
        }
    }

    fn enter_agent(&mut self, name: &str) {
        self.scope.only = Some(name.into());
    }

    fn risk(&mut self, written: String, place: Place, Risk(effect, severity, consequence): Risk) {
        self.setup.risky_settings.push(RiskySetting { effect, severity, written, consequence, place });
    }
}

/// The paths, in each of `folders`, of the files that a script runs. A file that it only tests or prints is not run.
fn files_run(script: &Script, folders: &[&str]) -> Vec<String> {
    let words = script.commands.iter().filter_map(|command| {
        let is_shell = among(&command.program(), SHELLS) || among(&command.program(), "source .");
        if is_shell { command.operands().next() } else { command.words.first().map(String::as_str) }
    });
    words.flat_map(|word| folders.iter().filter_map(|folder| file_in(folder, word))).collect()
}
