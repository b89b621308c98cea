//! OpenCode's configuration, in version 1's form and version 2's.

use super::claude::BYPASS;
use super::reader::{Loss, Reader};
use super::servers;
use crate::finding::Severity::Medium;
use crate::read::Node;
use crate::setup::Effect::WeakensSandbox;
use crate::setup::{Decision, Tool};
use crate::text::is_home_or_root;

pub fn config(reader: &mut Reader, root: &Node) {
    servers::under(reader, root, "mcp mcp/servers mcpServers");
    reader.commands(
        root,
        "formatter/*/command lsp/*/command experimental/hook/*/*/command experimental/hook/*/*/*/command",
    );
    permissions(reader, root);
    for (name, agent) in root.select("agent agents mode").into_iter().flat_map(Node::entries) {
        reader.scope.only = Some(name.into());
        permissions(reader, agent);
    }
}

fn permissions(reader: &mut Reader, owner: &Node) {
    reader.switch(owner, "permission", "allow", BYPASS);
    for (action, rules) in owner.select("permission").into_iter().flat_map(Node::entries) {
        for (resource, node) in rules.entries().chain([("*", rules)]) {
            if let Some(effect) = node.text() {
                rule(reader, [action, resource, effect], format!("{} = {effect}", node.path), node);
            }
        }
    }
    for node in owner.select("permissions").into_iter().flat_map(Node::elements) {
        let parts = ["action", "resource", "effect"].map(|key| node.get(key).and_then(Node::text).unwrap_or("*"));
        rule(reader, parts, format!("{}: {}", node.path, parts.join(" ")), node);
    }
}

fn rule(reader: &mut Reader, [action, resource, effect]: [&str; 3], written: String, node: &Node) {
    let decision = match effect {
        "allow" => Decision::Allow,
        "deny" => Decision::Deny,
        _ => Decision::Ask,
    };
    let tool = match action {
        "*" => Tool::All,
        "bash" | "shell" => Tool::Shell,
        "read" => Tool::Read,
        "edit" | "write" | "patch" => Tool::Edit,
        "webfetch" => Tool::Fetch,
        _ => Tool::Other,
    };
    if action == "external_directory" && decision == Decision::Allow && (resource == "*" || is_home_or_root(resource)) {
        let loss = Loss(WeakensSandbox, Medium, "opens a whole home directory or disk to the agent");
        reader.loosen(written.clone(), node.place, &loss);
    }
    reader.permit(decision, tool, resource, written, node.place);
}
