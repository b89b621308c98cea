//! Codex's `config.toml`, its agents, which have the same keys, and its rules for commands.

use super::claude::BYPASS;
use super::reader::{Loss, Reader};
use super::servers;
use crate::finding::Severity::{High, Low, Medium};
use crate::read::{Node, Place};
use crate::setup::Effect::{OpensNetwork, SkipsAllPrompts, SkipsSomePrompts, WeakensSandbox};
use crate::setup::{Decision, Host, Tool};
use crate::text::is_home_or_root;

const MAX_PREFIXES: usize = 64;
const MAX_WORDS: usize = 128;

pub fn config(reader: &mut Reader, root: &Node) {
    servers::under(reader, root, "mcp_servers");
    reader.hooks(root);
    reader.commands(root, "notify");
    for profile in [root].into_iter().chain(root.select("profiles/*")) {
        safeguards(reader, root, profile);
    }
    let apps = "apps/*/default_tools_approval_mode apps/*/tools/*/approval_mode plugins/*/mcp_servers/*/default_tools_approval_mode";
    reader.switch(root, apps, "approve", Loss(SkipsSomePrompts, Medium, "runs these tools unasked"));
    let loss = Loss(OpensNetwork, Medium, "lets sandboxed commands reach the network");
    reader.switch(root, "permissions/*/network/enabled", "true", loss);
    let loss = Loss(WeakensSandbox, Low, "passes keys and tokens in the environment to every command");
    reader.switch(root, "shell_environment_policy/ignore_default_excludes", "true", loss);
    for (folder, project) in root.select("projects").into_iter().flat_map(Node::entries) {
        if is_home_or_root(folder) {
            let loss =
                Loss(WeakensSandbox, Medium, "trusts the settings of everything in a home directory or on a disk");
            reader.switch(project, "trust_level", "trusted", loss);
        }
    }
}

/// Reads each `prefix_rule(pattern = ["git", ["log", "show"]], decision = "allow")` that starts a line.
pub fn rules(reader: &mut Reader, path: &str) {
    const CALL: &str = "prefix_rule(";
    let Some(source) = reader.source(path) else { return };
    (reader.scope.host, reader.scope.only) = (Host::Codex, None);
    let text = reader.setup.sources[source].text.replace('\'', "\"");
    for (at, _) in text.match_indices(CALL).filter(|(at, _)| *at == 0 || text[..*at].ends_with('\n')) {
        let call = text[at + CALL.len()..].split(CALL).next().unwrap_or_default();
        let place = Place::new(source, at..at + CALL.len() + call.lines().next().map_or(0, str::len));
        let value = |key| call.split(key).skip(1).find_map(|rest| rest.trim_start().strip_prefix('='));
        let decision = match value("decision").and_then(|rest| rest.split('"').nth(1)) {
            None | Some("allow") => Decision::Allow,
            Some("prompt") => Decision::Ask,
            Some(_) => Decision::Deny,
        };
        for prefix in value("pattern").map(prefixes).unwrap_or_default() {
            reader.permit(decision, Tool::Shell, &format!("{prefix} *"), format!("prefix_rule: {prefix}"), place);
        }
    }
}

/// The text starts with a list of words, and of lists of choices for a word.
fn prefixes(text: &str) -> Vec<String> {
    let (mut all, mut choices, mut depth) = (vec![String::new()], Vec::new(), 0);
    let mut parts = text.split('"').take(2 * MAX_WORDS);
    while let Some(between) = parts.next() {
        for bracket in between.matches(['[', ']']) {
            depth += if bracket == "[" { 1 } else { -1 };
            if depth <= 0 {
                break;
            }
        }
        if !choices.is_empty() && (depth <= 1 || between.contains(['[', ']'])) {
            let longer = all.iter().flat_map(|start| choices.iter().map(move |word| format!("{start} {word}")));
            all = longer.take(MAX_PREFIXES).collect();
            choices.clear();
        }
        if depth <= 0 {
            break;
        }
        choices.extend(parts.next());
    }
    all.iter().map(|prefix| prefix.trim().to_owned()).filter(|prefix| !prefix.is_empty()).collect()
}

fn safeguards(reader: &mut Reader, root: &Node, profile: &Node) {
    let mode = profile.get("sandbox_mode").or(root.get("sandbox_mode")).and_then(Node::text);
    let confined = Loss(SkipsAllPrompts, Low, "turns every approval prompt off, though the sandbox is read-only");
    reader.switch(profile, "approval_policy", "never", if mode == Some("read-only") { confined } else { BYPASS });
    let loss = Loss(SkipsAllPrompts, High, "runs commands with no sandbox, so that none needs approval to leave it");
    reader.switch(profile, "sandbox_mode default_permissions", "danger-full-access :danger-full-access", loss);
    let loss = Loss(SkipsSomePrompts, Low, "leaves approvals to another model");
    reader.switch(profile, "approvals_reviewer", "auto_review guardian_subagent", loss);
    let loss = Loss(OpensNetwork, Medium, "lets sandboxed commands reach the network");
    reader.switch(profile, "sandbox_workspace_write/network_access", "true", loss);
    reader.wide_folders(profile, "sandbox_workspace_write/writable_roots");
}
