//! GitHub Copilot CLI. It shares its instructions, agents and files of hooks with VS Code, whose file describes those.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::audit::{Audit, Auditor, Decision, Risk, SettingsFiles, Term, Tool};
use super::hooks::EventKind::{AfterTool, BeforeTool, SessionStart, Stop};
use super::hooks::paths_under;
use super::mcp::rename;
use super::tree::{Dialect, Node};
use super::{Description, Field, HookForm, Hooks, Mcp, claude, codex};

const SERVERS: &str = ".github/mcp.json";
const SETTINGS: &str = ".github/copilot/settings.json";
const LOCAL_SETTINGS: &str = ".github/copilot/settings.local.json";
const EDIT_TOOLS: &[&str] = &["create", "edit", "str_replace_editor", "apply_patch"];
/// What it calls those tools when it runs Claude Code's hooks.
const CLAUDE_NAMES: &[&str] = &["Write", "Edit"];

pub static HOST: Description = Description {
    title: "Copilot CLI",
    markers: &[SERVERS, ".github/copilot/"],
    mcp: Some(Mcp {
        our_entry: &[
            ("type", Field::Text("stdio")),
            ("command", Field::Text("harnessctl")),
            ("args", Field::List(&["mcp"])),
            ("tools", Field::List(&["*"])),
        ],
        to_usual_form: |entry| rename(entry, &[("tools", "enabled_tools")]),
        ..Mcp::new(SERVERS, Dialect::Json, "mcpServers")
    }),
    hooks: Some(Hooks {
        file: ".github/hooks/harness-copilot.json",
        form: HookForm::Flat { command_key: "bash", timeout_key: "timeoutSec", has_matchers: true },
        events: &[("sessionStart", SessionStart), ("preToolUse", BeforeTool), ("postToolUse", AfterTool)],
        is_run_by_copilot: true,
        edit_tools: EDIT_TOOLS,
        edited_files,
        sample_edit: |root, file| json!({"cwd": root.to_string_lossy(), "toolName": "create", "toolArgs": {"path": file}}),
        is_sender,
        denial,
        context_events: &[SessionStart, AfterTool, Stop],
        context,
        ..Hooks::DEFAULT
    }),
    after_setup: "Start it afresh, and trust the folder.",
    audit: Audit {
        settings: &[
            SettingsFiles::new(&[SETTINGS, LOCAL_SETTINGS], Dialect::Jsonc, read_settings),
            SettingsFiles::new(&[SERVERS, ".copilot/mcp-config.json"], Dialect::Json, |audit, root| {
                audit.server_file(root)
            }),
            SettingsFiles::new(&[".github/plugin/plugin.json"], Dialect::Json, claude::read_plugin),
        ],
        control_files: &[SETTINGS, LOCAL_SETTINGS, SERVERS, ".github/hooks/"],
        terms: &[(Term::BypassFlag, "--allow-all-tools")],
        ..Audit::DEFAULT
    },
    ..Description::DEFAULT
};

fn read_settings(audit: &mut dyn Auditor, root: &Node) {
    read_hooks(audit, root);
    audit.servers(root, "mcpServers");
    audit.marketplaces(root);
    audit.commands(root, "statusLine/command");
    for (decision, key) in [(Decision::Allow, "allowedUrls"), (Decision::Deny, "deniedUrls")] {
        for (url, node) in root.texts(key) {
            let pattern = url.split_once("://").map_or(url, |(_, rest)| rest);
            audit.permission(decision, Tool::Fetch, pattern, format!("{key}: {url}"), node.place);
        }
    }
}

/// It takes each event's name in its own case, and in Claude Code's.
pub(super) fn read_hooks(audit: &mut dyn Auditor, root: &Node) {
    audit.hooks(root);
    audit.risky_values(root, "disableAllHooks", "true", Risk::NO_HOOKS);
    audit.keys(Some(root), "hooks");
    let own = "preToolUse postToolUse permissionRequest userPromptSubmitted sessionStart subagentStop";
    audit.keys(root.get("hooks"), &format!("{own} {}", claude::EVENTS));
}

fn edited_files(tool: &str, input: &Value) -> Vec<PathBuf> {
    if !(EDIT_TOOLS.contains(&tool) || CLAUDE_NAMES.contains(&tool)) || input["command"] == "view" {
        return Vec::new();
    }
    match ["path", "file_path", "filePath"].iter().any(|key| input[key].is_string()) {
        true => paths_under(input, &["path"]),
        false => codex::files_of_patches(codex::strings_in(input)),
    }
}

/// Its own events have fields in camel case. Those in Claude Code's form have its own names for a tool's arguments.
fn is_sender(event: &Value) -> bool {
    let is_claude_tool = event["tool_name"].as_str().is_some_and(|tool| CLAUDE_NAMES.contains(&tool));
    event["toolName"].is_string()
        || event["timestamp"].is_number()
        || (is_claude_tool
            && event["hook_event_name"] == "PreToolUse"
            && event["cursor_version"].is_null()
            && (event["timestamp"].is_string() || event["tool_input"]["path"].is_string()))
}

/// In its own form, beside Claude Code's, which VS Code reads.
pub(super) fn denial(reason: &str) -> Value {
    let mut answer = (Hooks::DEFAULT.denial)(reason);
    answer["permissionDecision"] = "deny".into();
    answer["permissionDecisionReason"] = reason.into();
    answer
}

pub(super) fn context(event_name: &str, text: &str) -> Value {
    let mut answer = (Hooks::DEFAULT.context)(event_name, text);
    answer["additionalContext"] = text.into();
    answer
}
