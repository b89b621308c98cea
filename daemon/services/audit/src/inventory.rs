//! Which files of a repository are its harness: what a witness signs, and what `eject` copies.

use std::collections::BTreeSet;

use harness_config::hosts::AgentHost;
use harness_proto::{Error, Result};

use crate::read::{Folder, MAX_FILE_BYTES};
use crate::scan::Inspection;
use crate::text::file_in;

pub const MANIFEST: &str = ".harness/manifest.json";

/// The hosts' folders, every file that a scan reads or a command in one names, and those that a manifest lists.
pub fn files(Inspection { folder, setup, .. }: &Inspection) -> Result<BTreeSet<String>> {
    let mut files: BTreeSet<_> = setup.sources.iter().map(|source| source.path.clone()).collect();
    // A skill's scripts are beside its text.
    let skills = files.iter().filter_map(|file| file.strip_suffix("/SKILL.md")).map(String::from).collect::<Vec<_>>();
    let of_hosts = AgentHost::descriptions().flat_map(|host| host.layout.own_folders).copied();
    for path in [".harness"].into_iter().chain(of_hosts).map(String::from).chain(skills) {
        files.extend(folder.files(&path).map_err(|cause| Folder::refusal(&path, cause))?);
    }
    let hooks = setup.hooks.iter().map(|hook| (&hook.project, &hook.script));
    for (project, script) in hooks.chain(setup.servers.iter().map(|server| (&server.project, &server.launch))) {
        let words = script.commands.iter().flat_map(|command| &command.words);
        let is_code = |path: &String| {
            [".sh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".ps1"].iter().any(|end| path.ends_with(end))
        };
        let named = words.filter_map(|word| file_in(project, word)).filter(is_code);
        files.extend(named.filter(|path| !path.contains("node_modules/") && folder.is_file(path)));
    }
    let listed = manifest(folder)?["files"].as_object().map(|files| files.keys().cloned().collect::<Vec<_>>());
    files.extend(
        listed
            .into_iter()
            .flatten()
            .filter(|path| !path.starts_with('/') && !path.contains("..") && folder.is_file(path)),
    );
    Ok(files)
}

/// The harness's manifest, or null if it has none.
pub fn manifest(folder: &Folder) -> Result<serde_json::Value> {
    let text = folder.text(MANIFEST, MAX_FILE_BYTES).map_err(|cause| Folder::refusal(MANIFEST, cause))?;
    serde_json::from_str(text.as_deref().unwrap_or("null"))
        .map_err(|cause| Error::invalid(format!("{MANIFEST} is not valid JSON: {cause}"), "Mend or remove it."))
}
