//! Codex's `config.toml`.

use super::claude::BYPASS;
use super::reader::{Loss, Reader};
use super::servers;
use crate::finding::Severity::{High, Low, Medium};
use crate::read::Node;
use crate::setup::Effect::{OpensNetwork, SkipsAllPrompts, SkipsSomePrompts, WeakensSandbox};
use crate::text::is_home_or_root;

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
