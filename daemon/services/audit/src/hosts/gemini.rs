//! Gemini CLI's settings, in their present nested form and their older flat one.

use super::claude::{ACCEPT_EDITS, BYPASS};
use super::reader::{Loss, Reader};
use super::servers;
use crate::finding::Severity::{Low, Medium};
use crate::read::Node;
use crate::setup::Effect::{OpensNetwork, SkipsSomePrompts, WeakensSandbox};
use crate::setup::{Decision, Tool};

pub fn settings(reader: &mut Reader, root: &Node) {
    servers::under(reader, root, "mcpServers");
    reader.hooks(root);
    reader.commands(
        root,
        "tools/discoveryCommand tools/callCommand toolDiscoveryCommand toolCallCommand mcp/serverCommand",
    );

    let mode = "general/defaultApprovalMode general/approvalMode tools/approvalMode approvalMode defaultApprovalMode";
    reader.switch(root, mode, "yolo", BYPASS);
    reader.switch(root, "yolo general/yolo", "true", BYPASS);
    reader.switch(root, mode, "auto_edit", ACCEPT_EDITS);
    reader.switch(
        root,
        "tools/autoAccept autoAccept",
        "true",
        Loss(SkipsSomePrompts, Low, "runs the tools that it deems safe unasked"),
    );
    let sandbox = "tools/sandbox tools/sandbox/enabled sandbox security/toolSandboxing";
    reader.switch(root, sandbox, "false", Loss(WeakensSandbox, Low, "turns the sandbox off"));
    let loss = Loss(OpensNetwork, Medium, "lets sandboxed commands reach the network");
    reader.switch(root, "tools/sandboxNetworkAccess tools/sandbox/networkAccess", "true", loss);
    let loss = Loss(WeakensSandbox, Low, "trusts the settings of every folder");
    reader.switch(root, "security/folderTrust/enabled folderTrust", "false", loss);
    reader.wide_folders(root, "context/includeDirectories includeDirectories tools/sandboxAllowedPaths");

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
            reader.permit(decision, tool, &format!("{start} *"), written.into(), node.place);
        }
    }
}
