//! VS Code's servers and chat settings.

use super::claude::BYPASS;
use super::reader::{Loss, Reader};
use super::servers;
use crate::finding::Severity::{Low, Medium};
use crate::read::Node;
use crate::setup::Effect::{OpensNetwork, SkipsSomePrompts, WeakensSandbox};
use crate::setup::{Decision, Tool};

/// The rest of an editor's settings are no part of an agent's set-up.
pub fn is_for_agents(key: &str) -> bool {
    ["servers", "inputs", "sandbox", "mcp", "chat.", "github.copilot", "claudeCode."]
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

    for (key, tool) in [("terminal", Tool::Shell), ("edits", Tool::Edit), ("urls", Tool::Fetch)] {
        let key = format!("chat.tools.{key}.autoApprove");
        let rules = root.get(&key).into_iter().flat_map(Node::entries);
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

/// A key is the start of a command, or a regular expression of which the literal start is taken.
fn commands(key: &str) -> Vec<String> {
    let Some((expression, _flags)) = key.strip_prefix('/').and_then(|rest| rest.rsplit_once('/')) else {
        return vec![format!("{key} *")];
    };
    let plain = expression.trim_start_matches('^').replace("\\s+", " ").replace("\\s", " ").replace("\\b", "");
    if matches!(plain.trim_end_matches('$'), "" | ".*" | ".+" | ".") {
        return vec!["*".into()];
    }
    let is_closed = plain.ends_with('$') && !plain.contains(".*") && !plain.contains(".+");
    let (start, rest) = plain.split_at(plain.find(|c: char| "([.\\$|".contains(c)).unwrap_or(plain.len()));
    let choices = rest.strip_prefix('(').and_then(|rest| rest.split_once(')')).map(|(choices, _)| choices);
    let starts: Vec<_> = match choices {
        Some(choices) => {
            choices.trim_start_matches("?:").split('|').take(32).map(|choice| format!("{start}{choice}")).collect()
        }
        None if rest.is_empty() || rest.starts_with('.') => vec![start.into()],
        None => vec![plain.clone()],
    };
    starts.into_iter().map(|start| if is_closed { start } else { format!("{start} *") }).collect()
}
