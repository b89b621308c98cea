//! Gemini CLI.

use serde_json::json;

use super::audit::Effect::{SkipsSomePrompts, WeakensSandbox};
use super::audit::Severity::Low;
use super::audit::{Audit, Auditor, Decision, Risk, SettingsFiles, Term, Tool};
use super::description::json_file;
use super::tree::{Dialect, Node};
use super::{Description, Layout, SHARED_INSTRUCTIONS, StarterRules};

const SETTINGS: &str = ".gemini/settings.json";

pub static HOST: Description = Description {
    title: "Gemini CLI",
    layout: Layout {
        own_folders: &[".gemini"],
        instructions: Some("GEMINI.md"),
        prose_paths: &[".gemini/commands", ".gemini/agents", ".gemini/skills"],
        agent_file: Some(".gemini/agents/NAME.md"),
        ..Layout::DEFAULT
    },
    audit: Audit {
        settings: &[SettingsFiles::new(&[SETTINGS], Dialect::CommentedJson, read_settings)],
        control_files: &[SETTINGS],
        terms: &[
            (Term::BypassFlag, "--yolo"),
            (Term::ModeFlag, "--approval-mode"),
            (Term::BypassMode, "yolo"),
            (Term::EditMode, "auto_edit"),
            (Term::LoggingKey, "otlpEndpoint"),
            (Term::PrivateFile, "oauth_creds.json"),
        ],
        ..Audit::DEFAULT
    },
    starter_files,
    ..Description::DEFAULT
};

fn starter_files(StarterRules { secrets, .. }: &StarterRules) -> Vec<(&'static str, String)> {
    let settings = json!({
        "context": {"fileName": [SHARED_INSTRUCTIONS]},
        "mcpServers": {"harness": {"command": "harnessctl", "args": ["mcp"]}},
    });
    vec![json_file(SETTINGS, settings), (".geminiignore", secrets.join("\n") + "\n")]
}

/// Reads both the nested form of the settings and the older flat one.
fn read_settings(audit: &mut dyn Auditor, root: &Node) {
    audit.servers(root, "mcpServers");
    audit.hooks(root);
    audit.commands(
        root,
        "tools/discoveryCommand tools/callCommand toolDiscoveryCommand toolCallCommand mcp/serverCommand",
    );

    let mode = "general/defaultApprovalMode general/approvalMode tools/approvalMode approvalMode defaultApprovalMode";
    audit.risky_values(root, mode, "yolo", Risk::NO_PROMPTS);
    audit.risky_values(root, "yolo general/yolo", "true", Risk::NO_PROMPTS);
    audit.risky_values(root, mode, "auto_edit", Risk::NO_EDIT_PROMPTS);
    let risk = Risk(SkipsSomePrompts, Low, "runs the tools that it deems safe unasked");
    audit.risky_values(root, "tools/autoAccept autoAccept", "true", risk);
    let sandbox = "tools/sandbox tools/sandbox/enabled sandbox security/toolSandboxing";
    audit.risky_values(root, sandbox, "false", Risk(WeakensSandbox, Low, "turns the sandbox off"));
    audit.risky_values(root, "tools/sandboxNetworkAccess tools/sandbox/networkAccess", "true", Risk::NETWORK);
    let risk = Risk(WeakensSandbox, Low, "trusts the settings of every folder");
    audit.risky_values(root, "security/folderTrust/enabled folderTrust", "false", risk);
    audit.reachable_folders(root, "context/includeDirectories includeDirectories tools/sandboxAllowedPaths");

    // `tools.core` says which tools exist, and approves none.
    for (decision, paths) in
        [(Decision::Allow, "tools/allowed allowedTools"), (Decision::Deny, "tools/exclude excludeTools")]
    {
        for (written, node) in root.texts(paths) {
            let (name, start) = written.trim_end_matches(')').split_once('(').unwrap_or((written, ""));
            let tool = match name {
                "*" => Tool::All,
                "run_shell_command" | "ShellTool" | "Shell" => Tool::Shell,
                "read_file" | "read_many_files" | "ReadFileTool" => Tool::Read,
                "write_file" | "replace" | "edit" | "WriteFileTool" | "EditTool" => Tool::Edit,
                "web_fetch" | "WebFetchTool" => Tool::Fetch,
                _ => Tool::Other,
            };
            audit.permission(decision, tool, &format!("{start} *"), written.into(), node.place);
        }
    }
}
