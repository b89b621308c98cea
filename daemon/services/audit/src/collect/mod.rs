//! Finds each host's files in a repository, and collects what they say into a [`Setup`].

mod hooks;
mod reader;
mod scripts;
mod servers;

use std::io;

use harness_config::hosts::{AgentHost, SHARED_INSTRUCTIONS};

use self::reader::Reader;
use crate::read::{Dialect, Entry, Folder};
use crate::setup::Setup;
use crate::text::among;

const IGNORES: &str = ".harness/audit.toml";
const POLICY: &str = ".harness/mcp-policy.json";
pub const NPM_LOCKFILES: &str = "package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb";
/// Instructions that belong to none of the hosts that we describe.
const OTHER_INSTRUCTIONS: [&str; 3] = [SHARED_INSTRUCTIONS, "SKILL.md", ".windsurfrules"];
/// Other people's code, build output, and samples that are bad on purpose.
const SKIPPED_FOLDERS: &str = "node_modules vendor third_party target dist build venv test tests testdata fixtures";
const MAX_PROJECT_DEPTH: usize = 3;
const MAX_FOLDERS: usize = 50_000;

/// A folder in which a host could be started.
pub struct Project {
    /// Empty for the root, and otherwise with a slash at its end.
    pub path: String,
    pub entries: Vec<Entry>,
}

pub fn read(folder: &Folder) -> Setup {
    let mut reader = Reader::new(folder);
    for project in Project::all(folder, MAX_PROJECT_DEPTH) {
        let Ok(project) = project.map_err(|(path, cause)| reader.unreadable(&path, cause)) else { continue };
        reader.scope.project = project.path.as_str().into();
        project.read_settings(&mut reader);
        project.read_prose(&mut reader);
        if project.path.is_empty() {
            reader.setup.policy = reader.tree(POLICY, Dialect::Json);
            reader.setup.ignores = reader.tree(IGNORES, Dialect::Toml);
            if reader.setup.uses_mcp() && !NPM_LOCKFILES.split(' ').any(|lockfile| project.has(lockfile)) {
                reader.setup.unlocked_packages = reader.tree("package.json", Dialect::Json);
            }
        }
        reader.setup.projects.push(project.path);
    }
    reader.setup
}

impl Project {
    /// The root and the folders below it, or the path of one that can't be listed.
    pub fn all(folder: &Folder, max_depth: usize) -> impl Iterator<Item = Result<Self, (String, io::Error)>> {
        let mut waiting = vec![String::new()];
        let visit = move |visited| {
            let path = waiting.pop()?;
            let entries = match visited {
                MAX_FOLDERS => {
                    Err(io::Error::other(format!("the repository is over the limit of {MAX_FOLDERS} folders")))
                }
                _ => folder.list(&path),
            };
            let project = entries.map(|entries| Self { path: path.clone(), entries });
            if let Ok(project) = &project
                && !project.is_other_repository()
                && path.matches('/').count() < max_depth
            {
                let below =
                    project.entries.iter().rev().filter(|entry| entry.is_folder && !entry.name.starts_with('.'));
                let below = below.filter(|entry| !among(&entry.name, SKIPPED_FOLDERS));
                waiting.extend(below.map(|entry| format!("{path}{}/", entry.name)));
            }
            Some(project.map_err(|cause| (path, cause)))
        };
        (0..=MAX_FOLDERS).map_while(visit).filter(|project| !project.as_ref().is_ok_and(Self::is_other_repository))
    }

    /// A repository inside this one is audited by itself.
    fn is_other_repository(&self) -> bool {
        !self.path.is_empty() && self.has(".git")
    }

    /// Whether the first part of `path` is here, which spares most look-ups on disk.
    fn has(&self, path: &str) -> bool {
        let top = path.split('/').next().unwrap_or(path);
        self.entries.iter().any(|entry| entry.name == top)
    }

    fn files(&self, reader: &mut Reader, pattern: &str) -> Vec<String> {
        if self.has(pattern) { reader.matching(&format!("{}{pattern}", self.path)) } else { Vec::new() }
    }

    fn read_settings(&self, reader: &mut Reader) {
        for &host in AgentHost::ALL {
            let description = host.description();
            let is_plugin = description.layout.plugins.as_ref().is_some_and(|plugins| self.has(plugins.manifest));
            for files in description.audit.settings.iter().filter(|files| is_plugin || !files.only_in_plugin) {
                for pattern in files.paths {
                    self.files(reader, pattern).iter().for_each(|path| reader.settings(path, host, files));
                }
            }
            for pattern in description.audit.code_files {
                self.files(reader, pattern).into_iter().for_each(|path| scripts::plugin(reader, path));
            }
            for pattern in description.audit.credential_files {
                self.files(reader, pattern).iter().for_each(|path| reader.credential_file(path, host));
            }
        }
        for (host, (pattern, read)) in AgentHost::having(|host| &host.audit.rule_files) {
            self.files(reader, pattern).iter().for_each(|path| reader.rule_file(path, host, *read));
        }
    }

    fn read_prose(&self, reader: &mut Reader) {
        let layouts = || AgentHost::descriptions().map(|host| &host.layout);
        let is_instructions = |name: &&str| {
            let of_hosts = layouts().flat_map(|layout| layout.instructions.iter().chain(layout.extra_instructions));
            of_hosts.chain(&OTHER_INSTRUCTIONS).any(|known| known.eq_ignore_ascii_case(name))
        };
        let instructions = self.entries.iter().map(|entry| &*entry.name).filter(is_instructions);

        // A file that several hosts link to is reported under the first path, so this order is part of fingerprints.
        let mut by_host: Vec<_> = layouts().map(|layout| layout.prose_paths).collect();
        by_host.sort_by_key(|paths| paths.last());
        let plugins = layouts().flat_map(|layout| &layout.plugins).filter(|plugins| self.has(plugins.manifest));
        let folders = by_host.into_iter().chain(plugins.map(|plugins| plugins.prose_folders)).flatten().copied();

        for path in instructions.chain(folders.filter(|path| self.has(path))) {
            reader.prose(&format!("{}{path}", self.path));
        }
    }
}
