//! A repository's harness as a folder of its own, under a new name.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use harness_config::Project;
use harness_config::hosts::AgentHost;
use harness_config::hosts::audit::Term;
use harness_proto::{Code, Error, Result, without_bom};
use serde::Serialize;
use serde_json::json;

use super::rename::Rename;
use super::{CHECKSUM, File, Files, HarnessName};
use crate::inventory::{self, MANIFEST};
use crate::read::Folder;
use crate::rules::Kind;
use crate::scan::Inspection;
use crate::text::{among, fits};
use crate::witness;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_TOTAL_BYTES: usize = 256 << 20;
/// Files that belong to one person or one checkout.
const LOCAL: &str = "*.local.* .env .env.* *.db *.db-* *.sqlite* *.log *.pid *.lock *.key *.pem";
const LOCAL_FOLDERS: &str = "sessions logs cache checkpoints memory";
const NOTICES: &str = "license* licence* notice* copying* attribution*";
const ATTRIBUTION: &str = "ATTRIBUTION.md";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ejected {
    #[serde(skip)]
    pub files: Files,
    pub source: String,
    /// The names that were replaced.
    pub from: Vec<String>,
    pub renamed: Vec<String>,
    /// Files that still have an old name: in a command, a path, an address or a credit.
    pub still_mentioned_in: Vec<String>,
    pub left_out: Vec<String>,
    /// Files that are copied with a credential in them.
    pub secrets_in: BTreeSet<String>,
}

impl Ejected {
    /// With no `from`, the old names are the manifest's and Ruflo's.
    pub fn from(inspection: &Inspection, name: &HarnessName, from: &[HarnessName]) -> Result<Self> {
        let folder = &inspection.folder;
        let manifest = inventory::manifest(folder)?;
        let own = manifest["vars"]["name"].as_str().and_then(|name| name.parse::<HarnessName>().ok());
        let from: Vec<_> = match from {
            [] => own.iter().map(HarnessName::as_str).chain(["ruflo", "claude-flow"]).map(String::from).collect(),
            given => given.iter().map(ToString::to_string).collect(),
        };
        let rename = Rename { from: &from, to: name.as_str() };
        let (left_out, wanted): (Vec<_>, Vec<_>) = paths(inspection)?.into_iter().partition(|path| is_local(path));
        let mut files = Files::default();
        let mut renamed = Vec::new();
        let mut still_mentioned_in = Vec::new();
        let mut total = 0;
        for path in wanted {
            let read = || {
                Ok((folder.bytes(&path, MAX_FILE_BYTES)?, folder.file(&path)?.map(|file| file.metadata()).transpose()?))
            };
            let (Some(mut bytes), Some(about)) = read().map_err(|cause| Folder::refusal(&path, cause))? else {
                continue;
            };
            total += bytes.len();
            Error::at_most(MAX_TOTAL_BYTES, total, "bytes to copy")?;
            if let Some(text) = str::from_utf8(&bytes).ok().filter(|_| !is_notice(&path)) {
                let new = match &*path {
                    Project::PATH => unenrolled(text),
                    _ if path.ends_with(".md") || path.ends_with(".mdc") => rename.prose(text),
                    _ => text.into(),
                };
                renamed.extend((new != text && path != Project::PATH).then(|| path.clone()));
                still_mentioned_in.extend(rename.is_mentioned(&new).then(|| path.clone()));
                bytes = new.into();
            }
            files.0.insert(path, File { bytes, is_executable: about.permissions().mode() & 0o100 != 0 });
        }
        let origin = own.map_or_else(|| folder.name(), |name| name.to_string());
        let earlier = files.text(ATTRIBUTION).map_or("# Attribution\n".into(), String::from);
        let credit = format!(
            "{name} was ejected from {origin}, whose authors keep their credit and whose licence still applies."
        );
        files.put(ATTRIBUTION, format!("{earlier}\n{credit}\n"));
        let hosts: BTreeSet<_> = inspection.setup.settings.iter().map(|(host, _)| host).collect();
        files.seal(name, json!({"template": "ejected", "hosts": hosts, "meta": {"ejectedFrom": origin}}))?;

        let set_aside = inspection.scan.suppressed.iter().map(|suppressed| &suppressed.finding);
        let secrets = inspection
            .scan
            .findings
            .iter()
            .chain(set_aside)
            .filter(|finding| finding.kind == Kind::InlineSecret.to_string());
        let secrets_in =
            secrets.map(|finding| finding.file.clone()).filter(|file| files.0.contains_key(file)).collect();
        Ok(Self { files, source: inspection.scan.dir.clone(), from, renamed, still_mentioned_in, left_out, secrets_in })
    }
}

fn paths(inspection: &Inspection) -> Result<BTreeSet<String>> {
    let folder = &inspection.folder;
    let mut paths = inventory::files(inspection)?;
    // These describe the old harness, or a package that is not copied.
    paths.retain(|path| {
        ![MANIFEST, CHECKSUM, witness::PATH, ".harness/oia-manifest.json", "package.json"].contains(&&**path)
    });
    for name in ["agents", "skills", "commands"] {
        let below = folder.files(name).map_err(|cause| Folder::refusal(name, cause))?;
        // A folder of this name with no Markdown in it is the project's own code.
        if below.iter().any(|path| path.ends_with(".md")) {
            paths.extend(below);
        }
    }
    if paths.iter().all(|path| path == Project::PATH) {
        let message = format!("{} has no harness", folder.root().display());
        return Err(Code::NotFound.error(message, "Name a folder with an agent's settings or instructions."));
    }
    let top = folder.list("").map_err(|cause| Folder::refusal(".", cause))?;
    paths.extend(top.into_iter().filter(|entry| !entry.is_folder && is_notice(&entry.name)).map(|entry| entry.name));
    Ok(paths)
}

fn is_named(path: &str, patterns: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    patterns.split(' ').any(|pattern| fits(pattern, &name))
}

fn is_notice(path: &str) -> bool {
    is_named(path, NOTICES)
}

fn is_local(path: &str) -> bool {
    let parts: Vec<_> = path.split('/').collect();
    let is_local_folder =
        |folder| among(folder, LOCAL_FOLDERS) || AgentHost::terms(Term::PrivateFolder).any(|name| name == folder);
    is_named(path, LOCAL)
        || AgentHost::terms(Term::PrivateFile).any(|name| is_named(path, name))
        || matches!(parts[..], [host, folder, _, ..] if host.starts_with('.') && is_local_folder(folder))
}

/// The copy is another repository, so it must not share the first one's leases and receipts.
fn unenrolled(project: &str) -> String {
    let mut is_top = true;
    let lines = project.split_inclusive('\n').filter(|line| {
        is_top &= !line.trim_start().starts_with('[');
        !(is_top
            && line
                .split_once('=')
                .is_some_and(|(key, _)| among(without_bom(key).trim_matches([' ', '\t', '"']), "repo space")))
    });
    lines.collect()
}
