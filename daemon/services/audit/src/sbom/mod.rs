//! A bill of materials: what the lockfiles name, and the MCP servers that the hosts would start.

mod composer;
mod go;
mod npm;
mod python;
mod spdx;
mod toml_locks;

use harness_proto::{Code, Error, Result};
pub use spdx::Document;

use crate::collect::{NPM_LOCKFILES, Project};
use crate::read::Folder;
use crate::scan::Inspection;
use crate::setup::Server;
use crate::text::fits;
use crate::text::package::Registry;
use crate::text::url::Url;

const MAX_LOCKFILE_BYTES: u64 = 64 << 20;
const MAX_PACKAGES: usize = 200_000;
/// Patterns of the lower-case names of files that fix a project's packages, whether we read them or not.
const LOCKFILES: &str =
    "*.lock *.lockb *.locked *.lockfile *-lock.json *-lock.y*ml *.lock.json *.lock.hcl *.resolved *.freeze
    cpanfile.snapshot manifest.toml manifest-v*.toml maven_install.json pom.xml packages.config shrinkwrap.yaml requirements*.txt";

/// Where a package is from, as a package URL's type.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Ecosystem {
    Cargo,
    Npm,
    Pypi,
    Golang,
    Composer,
    Nuget,
    Docker,
    /// The package is the repository's own, or comes from no registry.
    #[default]
    None,
}

#[derive(Default)]
struct Component {
    ecosystem: Ecosystem,
    name: String,
    version: Option<String>,
    /// SPDX's name for the algorithm, and hex digits.
    checksum: Option<(&'static str, String)>,
    comment: Option<String>,
    is_dev: bool,
    /// Its dependencies, as indexes into the same file's components.
    needs: Vec<usize>,
}

/// The components of one file, or what is wrong with it.
type Parsed = Result<Vec<Component>, String>;

pub fn document(inspection: &Inspection, include_dev: bool) -> Result<Document> {
    let Inspection { folder, setup, mask, .. } = inspection;
    // A server that was not read would be missing from the list.
    if let Some((place, cause)) = setup.faults.first() {
        return Err(Error::invalid(format!("{}: {}", setup.file(*place), mask.text(cause)), "Mend it, and try again."));
    }
    let read = |path: &str| folder.text(path, MAX_LOCKFILE_BYTES).map_err(|cause| Folder::refusal(path, cause));
    let mut lists = Vec::new();
    let mut left_out = Vec::new();
    for project in Project::all(folder, usize::MAX) {
        let Project { path: project, entries } = project.map_err(|(path, cause)| Folder::refusal(&path, cause))?;
        for entry in entries {
            let is_locked = |lockfiles: &str| {
                let mut folders = project.match_indices('/').map(|(at, _)| &project[..=at]).chain([""]);
                folders.any(|above| {
                    lockfiles.split(' ').any(|name| name != "bun.lockb" && folder.is_file(&format!("{above}{name}")))
                })
            };
            let path = format!("{project}{}", entry.name);
            let go_sum = if entry.name == "go.mod" { read(&format!("{project}go.sum"))? } else { None };
            let parse: &dyn Fn(&str) -> Parsed = match &*entry.name {
                _ if entry.is_folder => continue,
                "Cargo.lock" => &toml_locks::cargo,
                "package-lock.json" | "npm-shrinkwrap.json" => &npm::package_lock,
                "pnpm-lock.yaml" => &npm::pnpm,
                "yarn.lock" => &npm::yarn,
                "bun.lock" => &npm::bun,
                "package.json" if !is_locked(NPM_LOCKFILES) => &npm::manifest,
                "uv.lock" | "poetry.lock" | "pdm.lock" | "pylock.toml" => &toml_locks::python,
                name if fits("pylock.*.toml", name) => &toml_locks::python,
                "Pipfile.lock" => &python::pipfile,
                "requirements.txt" => &python::requirements,
                name if project.ends_with("requirements/") && name.ends_with(".txt") => &python::requirements,
                "composer.lock" => &composer::lock,
                "go.mod" => &|text| go::modules(text, go_sum.as_deref().unwrap_or_default()),
                "go.sum" if !folder.is_file(&format!("{project}go.mod")) => &|text| go::modules("", text),
                name => {
                    let is_lockfile =
                        LOCKFILES.split_ascii_whitespace().any(|pattern| fits(pattern, &name.to_lowercase()));
                    left_out.extend(is_lockfile.then(|| mask.name(&path)));
                    continue;
                }
            };
            let text = read(&path)?;
            if entry.name == "requirements.txt" {
                let included = python::included(text.as_deref().unwrap_or_default());
                let unread =
                    included.filter(|file| !file.contains("requirements")).map(|file| format!("{project}{file}"));
                left_out.extend(unread.map(|path| mask.name(&path)));
            }
            let unreadable =
                |fault| Error::invalid(format!("{path}: {fault}"), "Have its package manager write it again.");
            lists.push(parse(&text.unwrap_or_default()).map_err(unreadable)?);
            Error::at_most(MAX_PACKAGES, lists.iter().map(Vec::len).sum(), "packages")?;
        }
    }
    lists.extend(
        (!setup.servers.is_empty()).then(|| setup.servers.iter().map(|server| of_server(server, inspection)).collect()),
    );
    if lists.is_empty() && !left_out.is_empty() {
        let message = format!("there is nothing to list. {}", omission(&left_out));
        return Err(Code::NotFound.error(message, "Use that package manager's own tool for a bill of materials."));
    }
    if lists.is_empty() {
        let message = format!("{} has no lockfile and no MCP server", folder.root().display());
        return Err(Code::NotFound.error(message, "Have the package manager write its lockfile."));
    }
    Document::new(&folder.name(), folder.last_modified(), &lists, left_out, include_dev)
}

fn omission(files: &[String]) -> String {
    format!("Lockfiles left out, as their formats are not read: {}", files.join(", "))
}

/// For a remote server this reports only the URL's host, since the rest may be a credential.
fn of_server(server: &Server, Inspection { setup, mask, .. }: &Inspection) -> Component {
    let package = server.packages().next();
    let address = server.url.as_ref().map(|(url, _)| url).or(package.as_ref().map(|package| &package.spec));
    let host = address.and_then(|address| Url::all_in(address).next()).map(|url| format!(", at {}", url.host));
    let comment = format!("MCP server `{}` in {}{}", server.name, setup.file(server.place), host.unwrap_or_default());
    let (ecosystem, name, version) = match package {
        Some(package) => match package.registry {
            Registry::Npm => (Ecosystem::Npm, package.name, package.version),
            Registry::Pypi => (Ecosystem::Pypi, python::normal(&package.name), package.version),
            Registry::Go => (Ecosystem::Golang, package.name, package.version),
            Registry::Nuget => (Ecosystem::Nuget, package.name, package.version),
            Registry::Container => (Ecosystem::Docker, package.name, package.version),
            Registry::Url => (Ecosystem::None, server.name.clone(), package.version),
        },
        None => (Ecosystem::None, server.name.clone(), None),
    };
    let version = version.map(|version| mask.name(&version));
    Component { ecosystem, name: mask.name(&name), version, comment: Some(mask.text(&comment)), ..Component::default() }
}

impl Component {
    fn new(ecosystem: Ecosystem, name: &str, version: Option<&str>) -> Self {
        // In place of a version there may be an address, with a credential in it.
        let version = version.filter(|version| {
            let number = version.strip_prefix('v').unwrap_or(version);
            (number.starts_with(|c: char| c.is_ascii_digit()) || version.starts_with("dev-"))
                && !version.contains(['/', ' '])
        });
        Self { ecosystem, name: name.into(), version: version.map(Into::into), ..Self::default() }
    }
}

fn json(text: &str) -> Result<serde_json::Map<String, serde_json::Value>, String> {
    serde_json::from_str(text).map_err(|cause| format!("it is not a JSON object, at line {}", cause.line()))
}
