//! The skills, agents and plugins in a repository and its installed packages. Nothing found is ever run.

mod front_matter;
mod packages;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use front_matter::FrontMatter;
use harness_config::hosts::AgentHost;
use serde::{Deserialize, Serialize, Serializer};
use walkdir::WalkDir;

use crate::files::{Problem, Reader};
use crate::search::Document;
use crate::search::words::clip;
use crate::tool::summary;

const MAX_DEPTH: usize = 6;
const MAX_ENTRIES: usize = 50_000;
const MAX_HEAD_BYTES: u64 = 32 * 1024;
const MAX_NAME_BYTES: usize = 128;

#[derive(Default, Serialize)]
pub struct Ecosystem {
    pub agents: Vec<Asset>,
    pub skills: Vec<Asset>,
    pub plugins: Vec<Asset>,
    /// The installed packages that bring any of those.
    pub packages: BTreeSet<String>,
    #[serde(skip)]
    pub problems: Vec<Problem>,
}

/// A skill, an agent or a plugin.
#[derive(Serialize)]
pub struct Asset {
    pub name: String,
    #[serde(serialize_with = "summarized")]
    pub description: String,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Agent,
    Skill,
    Plugin,
}

#[derive(Deserialize)]
struct Manifest {
    name: Option<String>,
    description: Option<String>,
}

impl Ecosystem {
    /// The repository's own come first.
    pub fn discover(root: &Path) -> Self {
        let reader = Reader::new(root);
        let mut search = Search { reader, found: Self::default(), seen: BTreeSet::new(), entries: 0, package: None };
        search.project(root);
        for (name, dir) in packages::installed(&mut search.reader) {
            search.package = Some(name);
            search.project(&dir);
        }
        Self { problems: search.reader.problems, ..search.found }
    }
}

impl Asset {
    pub(crate) fn document(&self) -> Document<'_> {
        Document { name: &self.name, description: &self.description, details: "" }
    }

    pub fn summary(&self) -> String {
        summary(&self.description)
    }
}

struct Search<'a> {
    reader: Reader<'a>,
    found: Ecosystem,
    /// Real paths, since one skill is often linked into several hosts' folders.
    seen: BTreeSet<PathBuf>,
    entries: usize,
    package: Option<String>,
}

impl Search<'_> {
    fn project(&mut self, dir: &Path) {
        // In a package, the folders of a host that has no plugins are its makers' own settings.
        let is_own = self.package.is_none();
        let layouts = || AgentHost::descriptions().map(|host| &host.layout).filter(|it| is_own || it.plugins.is_some());
        let of_hosts = || layouts().filter_map(|layout| Some(dir.join(layout.assets_folder?)));
        for folder in of_hosts() {
            self.walk(&folder.join("agents"), Kind::Agent);
            self.walk(&folder.join("skills"), Kind::Skill);
        }
        self.walk(&dir.join("skills"), Kind::Skill);
        self.plugin(dir);
        for parent in [dir.into()].into_iter().chain(of_hosts()) {
            for (_, plugin) in packages::folders(&mut self.reader, &parent.join("plugins")) {
                self.plugin(&plugin);
            }
        }
    }

    fn plugin(&mut self, dir: &Path) {
        let mut manifests =
            AgentHost::having(|host| &host.layout.plugins).map(|(_, plugins)| dir.join(plugins.manifest));
        let Some(path) = manifests.find(|path| path.exists()) else { return };
        if self.is_new(&path)
            && let Some(Manifest { name, description }) = self.reader.settings(&path)
        {
            self.add(Kind::Plugin, &path, name.unwrap_or_else(|| file_stem(dir)), description);
        }
        self.walk(&dir.join("agents"), Kind::Agent);
        self.walk(&dir.join("skills"), Kind::Skill);
    }

    fn walk(&mut self, dir: &Path, kind: Kind) {
        if self.entries > MAX_ENTRIES || !dir.is_dir() {
            return;
        }
        let tree = WalkDir::new(dir).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
        for entry in tree.filter_entry(|entry| !["node_modules", ".git"].iter().any(|name| entry.file_name() == *name))
        {
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                return self.reader.report(dir, format!("the search stopped here, after {MAX_ENTRIES} files"));
            }
            match entry {
                Ok(entry) if !entry.file_type().is_dir() => self.file(entry.path(), kind),
                Ok(entry) if entry.depth() == MAX_DEPTH => {
                    self.reader.report(entry.path(), format!("it is {MAX_DEPTH} folders deep, and was not searched"));
                }
                Ok(_) => {}
                Err(cause) => {
                    let why = cause.io_error().map_or("it links to a folder above it".into(), ToString::to_string);
                    self.reader.report(cause.path().unwrap_or(dir), format!("can't read it: {why}"));
                }
            }
        }
    }

    fn file(&mut self, path: &Path, kind: Kind) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let named_after = match (kind, path.parent()) {
            (Kind::Skill, Some(folder)) if name == "skill.md" => folder,
            (Kind::Agent, _) if name.ends_with(".md") && name != "readme.md" => path,
            _ => return,
        };
        let Some(text) = self.is_new(path).then(|| self.reader.head(path, MAX_HEAD_BYTES)).flatten() else { return };
        let front = match FrontMatter::of(&text) {
            Some(front) => front,
            None if kind == Kind::Agent => {
                return self.reader.report(path, "it has no front matter, so it is no agent");
            }
            // A skill needs none, and is then described by its first line of prose.
            None => {
                let prose = text.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#'));
                FrontMatter { description: prose.map(Into::into), ..FrontMatter::default() }
            }
        };
        if let Some(fault) = front.fault {
            self.reader.report(path, fault);
        }
        self.add(kind, path, front.name.unwrap_or_else(|| file_stem(named_after)), front.description);
    }

    fn is_new(&mut self, path: &Path) -> bool {
        self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.into()))
    }

    fn add(&mut self, kind: Kind, path: &Path, name: String, description: Option<String>) {
        let list = match kind {
            Kind::Agent => &mut self.found.agents,
            Kind::Skill => &mut self.found.skills,
            Kind::Plugin => &mut self.found.plugins,
        };
        list.push(Asset {
            name: clip(&name, MAX_NAME_BYTES),
            description: description.unwrap_or_default(),
            path: self.reader.relative(path),
            package: self.package.clone(),
        });
        self.found.packages.extend(self.package.clone());
    }
}

fn file_stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

fn summarized<S: Serializer>(description: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&summary(description))
}
