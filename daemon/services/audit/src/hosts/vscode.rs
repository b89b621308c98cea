//! VS Code's servers and chat settings.

use super::claude::BYPASS;
use super::reader::{Loss, Reader};
use super::servers;
use crate::finding::Severity::{Low, Medium};
use crate::read::Node;
use crate::setup::Effect::{OpensNetwork, SkipsSomePrompts, WeakensSandbox};
use crate::setup::{Decision, Tool};
use crate::text::expression;

const APPROVALS: [(&str, Tool); 6] = [
    ("chat.tools.terminal.autoApprove", Tool::Shell),
    ("chat.tools.edits.autoApprove", Tool::Edit),
    ("chat.tools.urls.autoApprove", Tool::Fetch),
    // The terminal's setting under its earlier names.
    ("chat.agent.terminal.autoApprove", Tool::Shell),
    ("chat.agent.terminal.allowList", Tool::Shell),
    ("github.copilot.chat.agent.terminal.allowList", Tool::Shell),
];

/// The rest of an editor's settings are no part of an agent's set-up.
pub fn is_for_agents(key: &str) -> bool {
    ["servers", "inputs", "hooks", "sandbox", "mcp", "chat.", "github.copilot", "claudeCode."]
        .iter()
        .any(|start| key.starts_with(start))
}

pub fn settings(reader: &mut Reader, root: &Node) {
    servers::under(reader, root, "servers mcpServers mcp/servers mcp.servers");
    reader.switch(root, "chat.tools.global.autoApprove chat.tools.autoApprove", "true", BYPASS);
    reader.switch(root, "chat.permissions.default", "autoApprove autopilot", BYPASS);
    reader.switch(root, "claudeCode.initialPermissionMode", "bypassPermissions", BYPASS);
    let loss = Loss(SkipsSomePrompts, Low, "drops the built-in list of commands that always need approval");
    reader.switch(root, "chat.tools.terminal.ignoreDefaultAutoApproveRules", "true", loss);
    let loss = Loss(SkipsSomePrompts, Medium, "runs commands outside the sandbox unasked");
    reader.switch(root, "chat.agent.sandbox.autoApproveUnsandboxedCommands", "true", loss);
    let sandbox = "chat.agent.sandbox.enabled chat.tools.terminal.sandbox.enabled";
    reader.switch(root, sandbox, "false off", Loss(WeakensSandbox, Medium, "turns the sandbox off"));
    let loss = Loss(OpensNetwork, Medium, "lets sandboxed commands reach the network");
    reader.switch(root, "chat.agent.sandbox.enabled chat.agent.sandbox.allowNetwork", "allowNetwork", loss);

    for (key, tool) in APPROVALS {
        let rules = root.get(key).into_iter().flat_map(Node::entries);
        for (written, rule) in rules {
            let approves = rule.word() == Some("true") || rule.has("approve", "true");
            let decision = if approves { Decision::Allow } else { Decision::Ask };
            let patterns = if tool == Tool::Shell { commands(written) } else { vec![written.into()] };
            for pattern in patterns {
                reader.permit(decision, tool, &pattern, format!("{key}: {written}"), rule.place);
            }
        }
    }
}

/// A key is the start of a command, or a regular expression between slashes.
fn commands(key: &str) -> Vec<String> {
    match key.strip_prefix('/').and_then(|rest| rest.rsplit_once('/')) {
        Some((expression, _flags)) => expression::patterns(expression),
        None => vec![format!("{key} *")],
    }
}
