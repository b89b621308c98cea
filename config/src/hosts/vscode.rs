//! VS Code, with GitHub Copilot.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::audit::Effect::SkipsSomePrompts;
use super::audit::Severity::{Low, Medium};
use super::audit::{Audit, Auditor, Decision, Risk, SettingsFiles, Tool};
use super::description::{each_as, json_file};
use super::hooks::EventKind::{AfterTool, BeforeTool, SessionStart};
use super::hooks::{paths_under, tool_event};
use super::tree::{Dialect, Node};
use super::{Description, HookForm, Hooks, Layout, Mcp, StarterRules, copilot};

const SERVERS: &str = ".vscode/mcp.json";
const SETTINGS: &str = ".vscode/settings.json";
const INSTRUCTIONS: &str = ".github/copilot-instructions.md";
/// Its `apply_patch` is Codex's.
const EDIT_TOOLS: &[&str] = &[
    "create_file",
    "replace_string_in_file",
    "multi_replace_string_in_file",
    "insert_edit_into_file",
    "edit_notebook_file",
    "createFile",
    "editFiles",
];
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
    hooks: Some(Hooks {
        file: ".github/hooks/harness.json",
        form: HookForm::Flat { command_key: "command", timeout_key: "timeout", has_matchers: false },
        events: &[("SessionStart", SessionStart), ("PreToolUse", BeforeTool), ("PostToolUse", AfterTool)],
        is_run_by_copilot: true,
        edit_tools: EDIT_TOOLS,
        edited_files,
        sample_edit: |root, file| tool_event("PreToolUse", root, "create_file", json!({"filePath": file})),
        is_sender: |event| event["timestamp"].is_string(),
        // Copilot CLI sends events of the same form, and not all can be told apart.
        denial: copilot::denial,
        context_events: &[SessionStart, AfterTool],
        context: copilot::context,
        ..Hooks::DEFAULT
    }),
    after_setup: "Trust the workspace, and start the harness server when it asks.",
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
        assets_folder: Some(".github"),
        agent_file: Some(".github/agents/NAME.agent.md"),
        ..Layout::DEFAULT
    },
    audit: Audit {
        settings: &[
            SettingsFiles::new(&[SERVERS, SETTINGS], Dialect::Jsonc, read_settings),
            SettingsFiles::new(&[".github/hooks/*.json"], Dialect::Jsonc, copilot::read_hooks),
        ],
        // Copilot CLI, whose own events are in camel case, takes any failure before a tool call for a denial.
        guard_events: "PreToolUse",
        agent_keys: Some(&[
            "servers",
            "inputs",
            "hook",
            "disableAllHooks",
            "sandbox",
            "mcp",
            "chat.",
            "github.copilot",
            "claudeCode.",
        ]),
        control_files: &[SERVERS, SETTINGS],
        ..Audit::DEFAULT
    },
    starter_files,
    ..Description::DEFAULT
};

fn edited_files(tool: &str, input: &Value) -> Vec<PathBuf> {
    if !EDIT_TOOLS.contains(&tool) {
        return Vec::new();
    }
    let parts = ["replacements", "files"].into_iter().filter_map(|key| input[key].as_array()).flatten();
    let named = [input].into_iter().chain(parts).flat_map(|part| paths_under(part, &["filePath", "path"]));
    let listed = input["files"].as_array().into_iter().flatten().filter_map(Value::as_str);
    named.chain(listed.map(Into::into)).collect()
}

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
