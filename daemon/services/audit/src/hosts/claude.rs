//! Claude Code's settings.

use super::reader::{Loss, Reader};
use super::servers;
use crate::finding::Severity::{High, Low, Medium};
use crate::read::{Node, Place};
use crate::setup::Effect::{OpensNetwork, SkipsAllPrompts, SkipsSomePrompts, WeakensSandbox};
use crate::setup::{Decision, Tool};

pub const BYPASS: Loss = Loss(SkipsAllPrompts, High, "turns every approval prompt off");
pub const ACCEPT_EDITS: Loss = Loss(SkipsSomePrompts, Low, "makes every edit unasked");

pub fn settings(reader: &mut Reader, root: &Node) {
    permissions(reader, root);
    servers::under(reader, root, "mcpServers");
    reader.hooks(root);
    reader.commands(
        root,
        "statusLine/command fileSuggestion/command apiKeyHelper awsAuthRefresh awsCredentialExport otelHeadersHelper",
    );

    let mode = "permissions/defaultMode defaultMode";
    reader.switch(root, mode, "bypassPermissions", BYPASS);
    reader.switch(root, "dangerouslySkipPermissions permissions/dangerouslySkipPermissions", "true", BYPASS);
    reader.switch(root, mode, "acceptEdits", ACCEPT_EDITS);
    reader.switch(root, mode, "auto", Loss(SkipsSomePrompts, Low, "leaves approvals to a classifier"));
    let loss = Loss(SkipsSomePrompts, Medium, "starts any server that is added to .mcp.json, unasked");
    reader.switch(root, "enableAllProjectMcpServers", "true", loss);

    reader.switch(root, "sandbox/enabled", "false", Loss(WeakensSandbox, Medium, "turns the sandbox off"));
    let weaker =
        "sandbox/enableWeakerNestedSandbox sandbox/enableWeakerNetworkIsolation sandbox/network/allowAllUnixSockets";
    reader.switch(root, weaker, "true", Loss(WeakensSandbox, Medium, "leaves a way out of the sandbox"));
    let outside = || Loss(WeakensSandbox, Low, "lets commands run outside the sandbox");
    reader.switch(root, "sandbox/allowUnsandboxedCommands", "true", outside());
    reader.switch_if(root, "sandbox/excludedCommands", |_| true, outside());
    let loss = Loss(WeakensSandbox, Medium, "gives sandboxed commands control of Docker, and so of the machine");
    reader.switch_if(root, "sandbox/network/allowUnixSockets", |socket| socket.ends_with("docker.sock"), loss);
    reader.switch(
        root,
        "sandbox/network/allowedDomains",
        "*",
        Loss(OpensNetwork, Medium, "lets commands reach any host"),
    );
    reader.wide_folders(root, "permissions/additionalDirectories sandbox/filesystem/allowWrite");
}

/// Lists of rules such as `Bash(git diff:*)`, which Cursor writes alike.
pub fn permissions(reader: &mut Reader, root: &Node) {
    reader.expect(root, "permissions", "permissions/allow permissions/ask permissions/deny");
    for (decision, paths) in [
        (Decision::Allow, "permissions/allow allowedTools"),
        (Decision::Ask, "permissions/ask"),
        (Decision::Deny, "permissions/deny disallowedTools"),
    ] {
        root.texts(paths).into_iter().for_each(|(written, node)| rule(reader, decision, written, node.place));
    }
}

pub fn rule(reader: &mut Reader, decision: Decision, written: &str, place: Place) {
    let (name, scope) = written.trim().split_once('(').unwrap_or((written.trim(), "*"));
    let scope = Some(scope.strip_suffix(')').unwrap_or(scope)).filter(|scope| !scope.is_empty()).unwrap_or("*");
    let (tool, pattern) = match name {
        "*" => (Tool::All, "*".into()),
        "Bash" | "PowerShell" => {
            (Tool::Shell, scope.strip_suffix(":*").map_or(scope.into(), |start| format!("{start} *")))
        }
        // Cursor names a program, and any arguments go with it.
        "Shell" => (Tool::Shell, if scope.contains('*') { scope.replacen(':', " ", 1) } else { format!("{scope} *") }),
        "Read" => (Tool::Read, scope.into()),
        "Edit" | "Write" | "MultiEdit" => (Tool::Edit, scope.into()),
        "WebFetch" => (Tool::Fetch, scope.trim_start_matches("domain:").into()),
        "Mcp" => (Tool::Mcp, scope.replace(':', "__")),
        _ => match name.strip_prefix("mcp__") {
            Some(tool) if tool.contains("__") => (Tool::Mcp, tool.into()),
            Some(server) => (Tool::Mcp, format!("{server}__*")),
            None => (Tool::Other, written.into()),
        },
    };
    reader.permit(decision, tool, &pattern, written.into(), place);
}
