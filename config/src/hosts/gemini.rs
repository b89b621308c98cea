//! Gemini CLI.

use std::path::{Path, PathBuf};

use harness_proto::board::work::TokenCounts;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::audit::Effect::{SkipsSomePrompts, WeakensSandbox};
use super::audit::Severity::{Low, Medium};
use super::audit::{Audit, Auditor, Decision, Precedence, Risk, SettingsFiles, Term, Tool};
use super::description::json_file;
use super::hooks::EventKind::{AfterTool, BeforeTool, Prompt, SessionStart, Stop};
use super::hooks::{paths_under, tool_event};
use super::mcp::{McpApprovals, McpRules, RuleLists, ToolRule, Variables, WrongType, normalized, rename};
use super::tree::{Dialect, Node, Place};
use super::unattended::{
    Failure, HostEvent, Invocation, Launch, Needs, Unattended, Usage, count, text, tool_call, user_folder,
    user_settings,
};
use super::{
    Description, Field, HookForm, Hooks, Layout, Mcp, OwnInstructions, Program, SHARED_INSTRUCTIONS, StarterRules,
    claude,
};

const SETTINGS: &str = ".gemini/settings.json";
const INSTRUCTIONS: &str = "GEMINI.md";
const EDIT_TOOLS: &[&str] = &["write_file", "replace"];

pub static HOST: Description = Description {
    title: "Gemini CLI",
    program: Some(Program::named("gemini")),
    markers: &[".gemini/", INSTRUCTIONS],
    mcp: Some(Mcp {
        our_entry: &[
            ("command", Field::Text("harnessctl")),
            ("args", Field::List(&["mcp"])),
            // Gemini CLI keeps a variable that looks like a secret from a server, unless it is listed.
            ("env", Field::Table(&[("HARNESS_TOKEN", "$HARNESS_TOKEN")])),
            // A check or a wait can take longer than the default of ten minutes.
            ("timeout", Field::Number(3_600_000)),
        ],
        to_usual_form,
        variables: Variables::BracedOrBare,
        approvals: Some(McpApprovals {
            files: &[SETTINGS],
            parse: mcp_rules,
            asks_first: false,
            precedence: Precedence::Last,
            is_about,
        }),
        ..Mcp::new(SETTINGS, Dialect::CommentedJson, "mcpServers")
    }),
    hooks: Some(Hooks {
        file: SETTINGS,
        form: HookForm::Grouped { timeout_units_per_second: 1000 },
        runs_in_subfolders: false,
        events: &[
            ("SessionStart", SessionStart),
            ("BeforeAgent", Prompt),
            ("BeforeTool", BeforeTool),
            ("AfterTool", AfterTool),
            ("AfterAgent", Stop),
        ],
        edit_tools: EDIT_TOOLS,
        edited_files: |tool, input| paths_under(input, if EDIT_TOOLS.contains(&tool) { &["file_path"] } else { &[] }),
        file_meant,
        sample_edit: |root, file| tool_event("BeforeTool", root, "write_file", json!({"file_path": file})),
        is_sender,
        denial: |reason| json!({"decision": "deny", "reason": reason}),
        context_events: &[SessionStart, Prompt, AfterTool, Stop],
        ..Hooks::DEFAULT
    }),
    own_instructions: Some(OwnInstructions { files: &[INSTRUCTIONS], are_required: true, settings: Some(SETTINGS) }),
    after_setup: "Start it in the repository's root, and trust the folder. `gemini -p` needs GEMINI_CLI_TRUST_WORKSPACE=true, since `--skip-trust` skips the hooks.",
    unattended: Some(Unattended { launch, read: read_output, configured_model: || None, prefers_sigint: false, needs }),
    layout: Layout {
        own_folders: &[".gemini"],
        instructions: Some(INSTRUCTIONS),
        prose_paths: &[".gemini/commands", ".gemini/agents", ".gemini/skills"],
        assets_folder: Some(".gemini"),
        agent_file: Some(".gemini/agents/NAME.md"),
        ..Layout::DEFAULT
    },
    audit: Audit {
        settings: &[
            SettingsFiles::new(&[SETTINGS], Dialect::CommentedJson, read_settings),
            SettingsFiles::new(&["gemini-extension.json"], Dialect::Json, claude::read_plugin),
        ],
        read_prose: Some(shell_blocks),
        guard_events: "BeforeTool BeforeAgent",
        credential_files: &[".gemini/oauth_creds.json", ".gemini/mcp-oauth-tokens.json"],
        control_files: &[SETTINGS],
        terms: &[
            (Term::BypassFlag, "--yolo"),
            (Term::ModeFlag, "--approval-mode"),
            (Term::BypassMode, "yolo"),
            (Term::EditMode, "auto_edit"),
            (Term::LoggingKey, "otlpEndpoint"),
            (Term::PrivateFile, "oauth_creds.json mcp-oauth-tokens.json"),
        ],
        ..Audit::DEFAULT
    },
    starter_files,
    ..Description::DEFAULT
};

/// Gemini CLI mends a model's path after the hook has seen it. It drops a leading `@`, decodes it as a URL, and for a
/// `replace` in a file that isn't there, searches the workspace for one whose path ends that way.
fn file_meant(folder: &Path, path: &Path, input: &Value) -> Option<PathBuf> {
    let written = path.to_string_lossy().replace('\0', "");
    let is_literal = folder.join(written.split('/').next().unwrap_or_default()).exists();
    let bare = written.strip_prefix('@').filter(|_| !is_literal).map_or(&*written, |rest| rest.trim_start_matches('/'));
    let decoded = percent_decode_str(bare).decode_utf8().unwrap_or(bare.into());
    let file = folder.join(&*decoded);
    let is_replacement = input["old_string"].as_str().is_some_and(|old| !old.is_empty());
    (path.is_absolute() || !is_replacement || file.exists()).then_some(file)
}

fn is_sender(event: &Value) -> bool {
    event["hook_event_name"].as_str().is_some_and(|name| name.starts_with("Before") || name.starts_with("After"))
        || event["transcript_path"].as_str().is_some_and(|path| path.contains("/.gemini/"))
}

fn to_usual_form(entry: &mut Map<String, Value>) {
    rename(entry, &[("httpUrl", "url"), ("includeTools", "enabled_tools"), ("excludeTools", "disabled_tools")]);
    // An included tool may be written with its arguments.
    for tool in entry.get_mut("enabled_tools").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some((name, _)) = tool.as_str().and_then(|written| written.split_once('(')) {
            *tool = name.into();
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct McpSettings {
    mcp: ServerLists,
    mcp_servers: Value,
    tools: ToolLists,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServerLists {
    allowed: Vec<String>,
    excluded: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolLists {
    core: Option<Vec<String>>,
    #[serde(flatten)]
    rules: RuleLists,
}

/// Its rules have priorities, and are given here from the lowest up.
fn mcp_rules(settings: Value) -> Result<McpRules, WrongType> {
    let McpSettings { mcp, mcp_servers, tools } = serde_path_to_error::deserialize(settings)?;
    let trusted = mcp_servers.as_object().into_iter().flatten().filter(|(_, entry)| entry["trust"] == true);
    let unasked = trusted.map(|(server, _)| server).chain(&mcp.allowed).map(|server| format!("mcp_{server}_*"));
    let rules = ToolRule::each(Decision::Allow, unasked)
        .chain(ToolRule::each(Decision::Deny, tools.core.is_some().then(|| "*".into())))
        .chain(ToolRule::each(Decision::Allow, tools.core.unwrap_or_default()))
        .chain(tools.rules.into_rules())
        .collect();
    Ok(McpRules { tools: rules, only_servers: mcp.allowed, rejected_servers: mcp.excluded, ..McpRules::default() })
}

fn is_about(ToolRule { decision, pattern }: &ToolRule, server: &str, tool: &str) -> bool {
    const MAX_NAME: usize = 63;
    const KEPT_AT_EACH_END: usize = 30;
    let joined = format!("{server}_{tool}");
    let mut name = normalized(&format!("mcp_{}", joined.strip_prefix("mcp_").unwrap_or(&joined)), ".:");
    if name.len() > MAX_NAME {
        name.replace_range(KEPT_AT_EACH_END..name.len() - KEPT_AT_EACH_END, "...");
    }
    // A server's wildcard has its name as written, which then must also start the tool's.
    let prefix = format!("mcp_{server}_");
    ["*", "mcp_*", &name].contains(&pattern.as_str())
        || (pattern.strip_suffix('*') == Some(&prefix) && name.starts_with(&prefix))
        || (*decision == Decision::Deny && pattern == tool)
}

fn starter_files(StarterRules { secrets, .. }: &StarterRules) -> Vec<(&'static str, String)> {
    let settings = json!({"context": {"fileName": [SHARED_INSTRUCTIONS]}});
    vec![json_file(SETTINGS, settings), (".geminiignore", secrets.join("\n") + "\n")]
}

/// Reads both the nested form of the settings and the older flat one.
fn read_settings(audit: &mut dyn Auditor, root: &Node) {
    audit.servers(root, "mcpServers");
    audit.hooks(root);
    audit.risky_values(root, "hooksConfig/enabled", "false", Risk::NO_HOOKS);
    audit.keys(Some(root), "tools hooks security excludeTools");
    audit.keys(root.get("tools"), "exclude confirmationRequired sandbox");
    audit.keys(root.get("hooks"), "BeforeTool AfterTool BeforeAgent AfterAgent");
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

    // Its manual says that `tools.core` and `mcp.allowed` only limit what exists. They approve what they list, too.
    for (server, node) in root.texts("mcp/allowed allowMCPServers") {
        let written = format!("{} = {server}", node.path);
        match server {
            "*" => audit.permission(Decision::Allow, Tool::Mcp, "*", written, node.place),
            _ => audit.risk(written, node.place, Risk::WHOLE_SERVER),
        }
    }
    audit.risky_values(
        root,
        "mcp/autoAllowInHeadless",
        "true",
        Risk(SkipsSomePrompts, Medium, "runs every server's tools unasked in a script"),
    );
    for (decision, paths) in [
        (Decision::Allow, "tools/allowed allowedTools tools/core coreTools"),
        (Decision::Ask, "tools/confirmationRequired"),
        (Decision::Deny, "tools/exclude excludeTools"),
    ] {
        for (written, node) in root.texts(paths) {
            let (name, start) = written.trim_end_matches(')').split_once('(').unwrap_or((written, ""));
            let tool = match name {
                "*" => Tool::All,
                "run_shell_command" | "ShellTool" | "Shell" => Tool::Shell,
                // Reading needs no approval anyway, and a list of all the tools that exist has to name it.
                "read_file" | "read_many_files" | "ReadFileTool" if node.path.contains("core") => Tool::Other,
                "read_file" | "read_many_files" | "ReadFileTool" => Tool::Read,
                "write_file" | "replace" | "edit" | "WriteFileTool" | "EditTool" => Tool::Edit,
                "web_fetch" | "WebFetchTool" => Tool::Fetch,
                _ => Tool::Other,
            };
            audit.permission(decision, tool, &format!("{start} *"), written.into(), node.place);
        }
    }
}

/// A command's file is TOML, and Gemini CLI runs each `!{...}` in its prompt.
fn shell_blocks(audit: &mut dyn Auditor, text: &str, source: usize) {
    if !text.contains("prompt") {
        return;
    }
    let Ok(command) = text.parse::<toml::Table>() else { return };
    let mut rest = command.get("prompt").and_then(toml::Value::as_str).unwrap_or_default();
    let mut written = text.match_indices("!{").map(|(at, _)| at);
    while let Some((_, block)) = rest.split_once("!{") {
        let mut depth = 1;
        let closes = |c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth == 0
        };
        let Some(end) = block.find(closes) else { return };
        // An escape in the file can hide where the block is.
        let at = written.next().unwrap_or_default();
        let line = text[at..text.floor_char_boundary(at + end + "!{}".len())].lines().next().unwrap_or_default();
        audit.command(&block[..end].replace("{{args}}", "$ARGUMENTS"), Place::new(source, at..at + line.len()));
        rest = &block[end..];
    }
}

/// Any mode but `yolo` refuses a shell command that has `$(...)` in it. So a rule takes away the tools that the work doesn't need.
fn launch(run: &Launch) -> std::io::Result<Invocation> {
    const POLICY: &str =
        "[[rule]]\ntoolName = ['web_fetch', 'google_web_search', 'save_memory']\ndecision = 'deny'\npriority = 100\n";
    let home = if run.harnessctl.is_some() { user_folder("GEMINI_CLI_HOME", "") } else { run.scratch.into() };
    if run.harnessctl.is_some() {
        copy_home(run, &home)?;
    }
    let policy = run.scratch.join("policy.toml");
    std::fs::write(&policy, POLICY)?;
    let flags = "--output-format=stream-json --approval-mode=yolo --allowed-mcp-server-names=harness";
    // Naming a policy turns the user's own off.
    let policies = [policy, home.join(".gemini/policies")].into_iter().filter(|path| path.exists());
    let invocation = policies
        .fold(Invocation::new(flags, run.model), |invocation, path| invocation.flag("--policy", path.display()));
    Ok(invocation.variable("GEMINI_CLI_HOME", run.scratch).variable("GEMINI_CLI_TRUST_WORKSPACE", "true"))
}

/// Settings for one run can come only from a home of its own. That gets the user's settings, and links to the sign-in and the rest.
fn copy_home(run: &Launch, home: &std::path::Path) -> std::io::Result<()> {
    std::fs::create_dir(run.scratch.join(".gemini"))?;
    let inside = home.join(".gemini").read_dir().into_iter().flatten().flatten();
    let names = inside
        .map(|entry| std::path::Path::new(".gemini").join(entry.file_name()))
        .chain([".env".into(), ".agents".into()]);
    let own_state = [SETTINGS, ".gemini/tmp", ".gemini/history", ".gemini/projects.json"];
    for name in names.filter(|name| own_state.iter().all(|own| name != *own) && home.join(name).exists()) {
        std::os::unix::fs::symlink(home.join(&name), run.scratch.join(&name))?;
    }
    let mut settings = user_settings(&home.join(SETTINGS), &[])?;
    // It withholds from a server any variable whose name looks secret, unless the server's entry names it.
    let passed =
        super::PASSED_VARIABLES.iter().filter(|name| std::env::var_os(name).is_some() && name.contains("TOKEN"));
    let env: serde_json::Map<_, _> = passed.map(|name| (name.to_string(), format!("${name}").into())).collect();
    let server = json!({"command": run.harnessctl, "args": ["mcp"], "env": env, "timeout": 3_600_000});
    let hooks = HOST.hooks.as_ref().zip(run.hook_command()).map(|(hooks, command)| hooks.settings(&command));
    super::unattended::merge(
        &mut settings,
        json!({"mcpServers": {"harness": server}, "hooks": hooks, "hooksConfig": {"enabled": true}}),
    );
    std::fs::write(run.scratch.join(SETTINGS), settings.to_string())
}

fn needs() -> std::io::Result<Needs> {
    let variables = "GEMINI_API_KEY GEMINI_MODEL GOOGLE_API_KEY GOOGLE_GEMINI_BASE_URL GOOGLE_GENAI_*";
    let settings = user_settings(&user_folder("GEMINI_CLI_HOME", "").join(SETTINGS), &["mcpServers", "hooks"])?;
    Ok(Needs::new(variables, SETTINGS, settings))
}

fn read_output(line: &Value) -> Vec<HostEvent> {
    match line["type"].as_str() {
        Some("init") => vec![HostEvent::Model(text(&line["model"]))],
        Some("message") if line["role"] == "assistant" => vec![HostEvent::SaidMore(text(&line["content"]))],
        Some("tool_use") => vec![tool_call(&line["tool_name"], &line["parameters"])],
        Some("tool_result") if line["status"] == "error" => vec![HostEvent::Did(text(&line["error"]["message"]))],
        Some("result") => {
            let usage = |(model, of): (&String, &Value)| {
                // The total also has the model's thoughts, which are paid for as output.
                let output = count(of, &["/total_tokens"]).saturating_sub(count(of, &["/input_tokens"]));
                let tokens = TokenCounts { input: count(of, &["/input"]), cached: count(of, &["/cached"]), output };
                Usage { model: Some(model.clone()), tokens, cost: None }
            };
            let total =
                HostEvent::Total(line["stats"]["models"].as_object().into_iter().flatten().map(usage).collect());
            let failure = (line["status"] == "error").then(|| Failure::saying(&text(&line["error"]["message"])));
            [total].into_iter().chain(failure.map(HostEvent::Failed)).collect()
        }
        _ => Vec::new(),
    }
}
