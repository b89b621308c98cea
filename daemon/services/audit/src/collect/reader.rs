//! Reads one file at a time, and notes what its host says that it means.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::PathBuf;

use harness_config::hosts::AgentHost;
use harness_config::hosts::audit::{Auditor, Decision, Effect, ReadText, Risk, SettingsFiles, Severity, Tool};

use super::{hooks, scripts, servers};
use crate::read::{Dialect, Folder, MAX_FILE_BYTES, Node, Place, Source, Value, parse};
use crate::setup::{Misspelling, Permission, RiskySetting, Scope, Setting, Setup};
use crate::text::package::{Package, Registry};
use crate::text::shell::Script;
use crate::text::stores::Store;
use crate::text::{expression, file_in, is_home_or_root, spelling};

const MAX_TOTAL_BYTES: usize = 64 * 1024 * 1024;
const MAX_PERMISSIONS: usize = 5000;

pub struct Reader<'a> {
    pub folder: &'a Folder,
    pub setup: Setup,
    /// What the permissions of the file that is being read apply to.
    pub scope: Scope,
    total_bytes: usize,
    /// The scripts that have been looked for, and the source of each that could be read.
    pub scripts: BTreeMap<String, Option<usize>>,
    /// The files of settings that have been read, since a plugin may name one that is read anyway.
    settings: BTreeSet<String>,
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
            scripts: BTreeMap::new(),
            settings: BTreeSet::new(),
            prose: BTreeSet::new(),
        }
    }

    /// Reads a file and gives its index. A failure is noted as a fault, unless the file is absent.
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
        if !self.settings.insert(path.into()) {
            return;
        }
        let Some(mut root) = self.tree(path, files.dialect) else { return };
        if let (Some(prefixes), Value::Map(entries)) = (host.description().audit.agent_keys, &mut root.value) {
            entries.retain(|(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix)));
        }
        self.scope.host = host;
        self.scope.only = None;
        (files.read)(self, &root);
        host.description().audit.npm_plugins.into_iter().for_each(|paths| self.plugins(&root, paths));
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

    /// Notes a file of credentials, and keeps none of its text.
    pub fn credential_file(&mut self, path: &str, host: AgentHost) {
        let Some(source) = self.source(path) else { return };
        let text = std::mem::replace(&mut self.setup.sources[source], Source::new(path.into(), String::new())).text;
        fn has_text(node: &Node) -> bool {
            node.text().is_some_and(|text| !text.is_empty()) || node.children().any(has_text)
        }
        if parse(&text, source, Dialect::Jsonc).map_or(true, |root| has_text(&root)) {
            self.setup.credential_files.push((host, Place::new(source, 0..0)));
        }
    }

    /// Notes a command, and the scripts of the repository that it names.
    fn hook(&mut self, script: Script, place: Place) {
        let folders = vec![self.scope.project.to_string()];
        scripts::hook(self, script, place, folders);
    }

    /// Those of a host's plugins that are files, and those that it fetches.
    fn plugins(&mut self, root: &Node, paths: &str) {
        for (spec, node) in root.texts(paths) {
            let file = spec.trim_start_matches("file://").trim_start_matches("file:");
            if file.starts_with('.') {
                let path = scripts::joined(scripts::folder_of(self.setup.file(node.place)), file);
                path.into_iter().for_each(|path| scripts::plugin(self, path));
            } else if file == spec && !spec.starts_with(['/', '~', '{']) && !spec.contains('#') {
                self.setup.plugins.push((Package::split(Registry::Npm, spec), node.place));
            }
        }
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

    fn events(&mut self, events: &Node) {
        hooks::read(self, events);
    }

    fn follow(&mut self, path: &str, read: fn(&mut dyn Auditor, &Node)) {
        if let Some(path) = file_in(&self.scope.project, path) {
            let files = SettingsFiles { paths: &[], dialect: Dialect::Json, read, only_in_plugin: false };
            self.settings(&path, self.scope.host, &files);
        }
    }

    fn marketplaces(&mut self, root: &Node) {
        let plugins = root.select("enabledPlugins").into_iter().flat_map(Node::entries);
        let enabled = plugins.filter(|(_, plugin)| plugin.word() == Some("true"));
        let used: BTreeSet<_> = enabled.filter_map(|(name, _)| Some(name.rsplit_once('@')?.1)).collect();
        let markets = root.select("extraKnownMarketplaces").into_iter().flat_map(Node::entries);
        for (_, market) in markets.filter(|(name, _)| used.contains(name)) {
            let Some(&(address, node)) = market.texts("source/repo source/url").first() else { continue };
            let pin = market.texts("source/sha source/ref").first().map(|(pin, _)| format!("#{pin}"));
            self.setup.plugins.push((Package::url(&format!("{address}{}", pin.unwrap_or_default())), node.place));
        }
    }

    fn spelling(&mut self, word: &str, names: &str, place: Place) {
        let found =
            spelling::meant(word, names).map(|meant| Misspelling { written: word.into(), meant: meant.into(), place });
        self.setup.misspellings.extend(found);
    }

    fn reachable_folder(&mut self, folder: &str, written: String, place: Place) {
        if is_home_or_root(folder) {
            self.risk(written, place, Risk::WIDE_FOLDER);
        } else if let Some(store) = Store::reached_by(folder) {
            let severity = if store.is_named { Severity::High } else { Severity::Medium };
            self.risk(
                written,
                place,
                Risk(Effect::OpensCredentials, severity, "opens a folder that holds credentials"),
            );
        }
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
