//! Cursor.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::audit::{Audit, Auditor, Decision, Risk, SettingsFiles, Tool};
use super::description::{json_file, rules};
use super::hooks::EventKind::{AfterTool, BeforeTool, SessionStart};
use super::hooks::{paths_under, tool_event};
use super::tree::{Dialect, Node};
use super::{Description, HookForm, Hooks, Layout, Mcp, StarterRules, claude, codex};

const SERVERS: &str = ".cursor/mcp.json";
const PERMISSIONS: &str = ".cursor/cli.json";
const ALLOWLISTS: &str = ".cursor/permissions.json";
const GUARD_EVENTS: &str = "preToolUse beforeShellExecution beforeMCPExecution beforeReadFile beforeSubmitPrompt";
const HOOKS: &str = ".cursor/hooks.json";
const PATCH_TOOL: &str = "ApplyPatch";
const EDIT_TOOLS: &[&str] = &["Write", "Edit", "StrReplace", "Delete", "EditNotebook", PATCH_TOOL];
const PATH_KEYS: &[&str] = &["file_path", "path", "target_notebook"];

pub static HOST: Description = Description {
    title: "Cursor",
    markers: &[".cursor/"],
    mcp: Some(Mcp::new(SERVERS, Dialect::CommentedJson, "mcpServers")),
    hooks: Some(Hooks {
        file: HOOKS,
        form: HookForm::Flat { command_key: "command", timeout_key: "timeout", has_matchers: true },
        events: &[("sessionStart", SessionStart), ("preToolUse", BeforeTool), ("postToolUse", AfterTool)],
        edit_tools: EDIT_TOOLS,
        edited_files,
        sample_edit: |root, file| tool_event("preToolUse", root, "Write", json!({"file_path": file})),
        is_sender: |event| event["cursor_version"].is_string() || event["hook_event_name"] == "preToolUse",
        denial: |reason| json!({"permission": "deny", "agent_message": reason, "user_message": reason}),
        context_events: &[SessionStart, AfterTool],
        context: |_, text| json!({"additional_context": text}),
        ..Hooks::DEFAULT
    }),
    after_setup: "Trust the workspace, and turn the harness server on in its MCP settings.",
    layout: Layout {
        own_folders: &[".cursor"],
        extra_instructions: &[".cursorrules"],
        prose_paths: &[".cursor/rules", ".cursor/commands", ".cursor/agents", ".cursor/skills"],
        assets_folder: Some(".cursor"),
        agent_file: Some(".cursor/agents/NAME.md"),
        ..Layout::DEFAULT
    },
    audit: Audit {
        settings: &[
            SettingsFiles::new(&[SERVERS, PERMISSIONS, HOOKS, ".cursor/sandbox.json"], Dialect::Jsonc, read_settings),
            SettingsFiles::new(&[ALLOWLISTS], Dialect::Jsonc, read_allowlists),
            SettingsFiles::new(&[".cursor-plugin/plugin.json"], Dialect::Jsonc, claude::read_plugin),
        ],
        guard_events: GUARD_EVENTS,
        control_files: &[SERVERS, PERMISSIONS, ALLOWLISTS, HOOKS],
        ..Audit::DEFAULT
    },
    starter_files,
    ..Description::DEFAULT
};

fn edited_files(tool: &str, input: &Value) -> Vec<PathBuf> {
    let patches = if tool == PATCH_TOOL { codex::strings_in(input) } else { Vec::new() };
    let named = paths_under(input, if EDIT_TOOLS.contains(&tool) { PATH_KEYS } else { &[] });
    [named, codex::files_of_patches(patches)].concat()
}

fn starter_files(StarterRules { secrets, .. }: &StarterRules) -> Vec<(&'static str, String)> {
    let settings = json!({"permissions": {"allow": [], "deny": rules("Read(%)", secrets)}});
    vec![json_file(PERMISSIONS, settings), (".cursorignore", secrets.join("\n") + "\n")]
}

fn read_settings(audit: &mut dyn Auditor, root: &Node) {
    audit.server_file(root);
    claude::read_permissions(audit, root);
    audit.hooks(root);
    audit.keys(Some(root), "permissions hooks");
    audit.keys(root.get("permissions"), "allow deny");
    audit.keys(root.get("hooks"), &format!("{GUARD_EVENTS} postToolUse"));
    audit.risky_values(root, "approvalMode", "unrestricted", Risk::NO_PROMPTS);
    audit.risky_values(root, "type sandbox/mode", "insecure_none disabled", Risk::NO_SANDBOX);
    audit.risky_values(root, "networkPolicy/default", "allow", Risk::ANY_DOMAIN);
    audit.reachable_folders(root, "additionalReadwritePaths");
}

/// A command is the start of a line, or a program and a pattern with a colon between them. A tool is `server:tool`.
fn read_allowlists(audit: &mut dyn Auditor, root: &Node) {
    audit.expect_types(root, "", "terminalAllowlist mcpAllowlist");
    audit.risky_values(root, "approvalMode", "unrestricted", Risk::NO_PROMPTS);
    for (written, node) in root.texts("terminalAllowlist").into_iter().filter(|(written, _)| !written.trim().is_empty())
    {
        let pattern = match written.split_once(':').filter(|(program, _)| !program.contains(' ')) {
            Some((program, arguments)) => format!("{program} {arguments}"),
            None => format!("{written} *"),
        };
        audit.permission(Decision::Allow, Tool::Shell, &pattern, format!("terminalAllowlist: {written}"), node.place);
    }
    for (written, node) in root.texts("mcpAllowlist") {
        let pattern = written.replacen(':', "__", 1);
        audit.permission(Decision::Allow, Tool::Mcp, &pattern, format!("mcpAllowlist: {written}"), node.place);
    }
}
