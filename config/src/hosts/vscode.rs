//! VS Code, with GitHub Copilot.

use serde_json::json;

use super::audit::Effect::SkipsSomePrompts;
use super::audit::Severity::{Low, Medium};
use super::audit::{Audit, Auditor, Decision, Risk, SettingsFiles, Tool};
use super::description::{each_as, json_file};
use super::tree::{Dialect, Node};
use super::{Description, Layout, Mcp, StarterRules};

const SERVERS: &str = ".vscode/mcp.json";
const SETTINGS: &str = ".vscode/settings.json";
const INSTRUCTIONS: &str = ".github/copilot-instructions.md";
const APPROVALS: [(&str, Tool); 6] = [
    ("chat.tools.terminal.autoApprove", Tool::Shell),
    ("chat.tools.edits.autoApprove", Tool::Edit),
    ("chat.tools.urls.autoApprove", Tool::Fetch),
    // The terminal's setting under its earlier names.
    ("chat.agent.terminal.autoApprove", Tool::Shell),
    ("chat.agent.terminal.allowList", Tool::Shell),
    ("github.copilot.chat.agent.terminal.allowList", Tool::Shell),
];

pub static HOST: Description = Description {
    title: "VS Code",
    aliases: &["copilot"],
    markers: &[".vscode/"],
    mcp: Some(Mcp::new(SERVERS, Dialect::Jsonc, "servers")),
    layout: Layout {
        instructions: Some(INSTRUCTIONS),
        prose_paths: &[
            INSTRUCTIONS,
            ".github/instructions",
            ".github/prompts",
            ".github/agents",
            ".github/chatmodes",
            ".github/skills",
        ],
        agent_file: Some(".github/agents/NAME.agent.md"),
        ..Layout::DEFAULT
    },
    audit: Audit {
        settings: &[
            SettingsFiles::new(&[SERVERS, SETTINGS], Dialect::Jsonc, read_settings),
            SettingsFiles::new(&[".github/hooks/*.json"], Dialect::Jsonc, |audit, root| audit.hooks(root)),
        ],
        agent_keys: Some(&["servers", "inputs", "hooks", "sandbox", "mcp", "chat.", "github.copilot", "claudeCode."]),
        control_files: &[SERVERS, SETTINGS],
        ..Audit::DEFAULT
    },
    starter_files,
    ..Description::DEFAULT
};

fn starter_files(StarterRules { asked, .. }: &StarterRules) -> Vec<(&'static str, String)> {
    let settings = json!({
        "chat.useAgentsMdFile": true,
        "chat.tools.terminal.autoApprove": each_as(asked, false.into()),
    });
    vec![json_file(SETTINGS, settings)]
}

fn read_settings(audit: &mut dyn Auditor, root: &Node) {
    audit.servers(root, "servers mcpServers mcp/servers mcp.servers");
    audit.risky_values(root, "chat.tools.global.autoApprove chat.tools.autoApprove", "true", Risk::NO_PROMPTS);
    audit.risky_values(root, "chat.permissions.default", "autoApprove autopilot", Risk::NO_PROMPTS);
    audit.risky_values(root, "claudeCode.initialPermissionMode", "bypassPermissions", Risk::NO_PROMPTS);
    let risk = Risk(SkipsSomePrompts, Low, "drops the built-in list of commands that always need approval");
    audit.risky_values(root, "chat.tools.terminal.ignoreDefaultAutoApproveRules", "true", risk);
    let risk = Risk(SkipsSomePrompts, Medium, "runs commands outside the sandbox unasked");
    audit.risky_values(root, "chat.agent.sandbox.autoApproveUnsandboxedCommands", "true", risk);
    let sandbox = "chat.agent.sandbox.enabled chat.tools.terminal.sandbox.enabled";
    audit.risky_values(root, sandbox, "false off", Risk::NO_SANDBOX);
    let network = "chat.agent.sandbox.enabled chat.agent.sandbox.allowNetwork";
    audit.risky_values(root, network, "allowNetwork", Risk::NETWORK);

    for (key, tool) in APPROVALS {
        let rules = root.get(key).into_iter().flat_map(Node::entries);
        for (written, rule) in rules {
            let approves = rule.word() == Some("true") || rule.has("approve", "true");
            let decision = if approves { Decision::Allow } else { Decision::Ask };
            let quoted = format!("{key}: {written}");
            // The terminal's key is a regular expression between slashes, or the start of a command.
            match (tool, written.strip_prefix('/').and_then(|rest| rest.rsplit_once('/'))) {
                (Tool::Shell, Some((regex, _flags))) => audit.regex_permission(decision, regex, quoted, rule.place),
                (Tool::Shell, None) => audit.permission(decision, tool, &format!("{written} *"), quoted, rule.place),
                _ => audit.permission(decision, tool, written, quoted, rule.place),
            }
        }
    }
}
