//! Codex.

use std::path::{Path, PathBuf};

use harness_proto::board::work::TokenCounts;
use serde_json::{Map, Value, json};

use super::audit::Effect::{SkipsAllPrompts, SkipsSomePrompts, WeakensSandbox};
use super::audit::Severity::{High, Low, Medium};
use super::audit::{Audit, Auditor, Decision, Risk, SettingsFiles, Term, Tool, is_home_or_root};
use super::hooks::EventKind::{AfterTool, BeforeTool, Prompt, SessionEnd, SessionStart, Stop};
use super::hooks::tool_event;
use super::mcp::{Variables, rename};
use super::tree::{Dialect, Node, Place};
use super::unattended::{
    Failure, HostEvent, Invocation, Launch, Needs, RetryWait, Unattended, Usage, count, text, tool_call, user_folder,
    user_text,
};
use super::{Description, Field, Hooks, Layout, Mcp, OwnInstructions, PASSED_VARIABLES, Plugins, Program, claude};

const CONFIG: &str = ".codex/config.toml";
const HOOKS: &str = ".codex/hooks.json";
const PLUGIN_MANIFEST: &str = ".codex-plugin/plugin.json";
const PATCH_TOOL: &str = "apply_patch";
const PATCH_MARKERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
/// Limits on what one `prefix_rule` expands to.
const MAX_PREFIXES: usize = 64;
const MAX_WORDS: usize = 128;

pub static HOST: Description = Description {
    title: "Codex",
    program: Some(Program {
        process_prefixes: &["codex-x86", "codex-aarch"],
        // All its terminals share one background process.
        conversation_variable: Some("CODEX_SESSION_ID"),
        ..Program::named("codex")
    }),
    markers: &[".codex/"],
    mcp: Some(Mcp {
        our_entry: &[
            ("command", Field::Text("harnessctl")),
            ("args", Field::List(&["mcp"])),
            // Codex passes a server only the variables that are listed.
            ("env_vars", Field::List(PASSED_VARIABLES)),
            // A check or a wait can take longer than the default of a minute.
            ("tool_timeout_sec", Field::Number(3600)),
        ],
        to_usual_form,
        variables: Variables::None,
        ..Mcp::new(CONFIG, Dialect::Toml, "mcp_servers")
    }),
    hooks: Some(Hooks {
        file: HOOKS,
        events: &[
            ("SessionStart", SessionStart),
            ("UserPromptSubmit", Prompt),
            ("PreToolUse", BeforeTool),
            ("PostToolUse", AfterTool),
            ("Stop", Stop),
            ("SessionEnd", SessionEnd),
        ],
        edit_tools: &[PATCH_TOOL],
        edited_files,
        sample_edit,
        is_sender,
        // Some releases drop what is added before a tool call.
        context_events: &[SessionStart, Prompt, AfterTool, Stop],
        ..Hooks::DEFAULT
    }),
    own_instructions: Some(OwnInstructions { files: &["AGENTS.override.md"], are_required: false, settings: None }),
    after_setup: "Start it here, trust the project, and trust the new hooks in /hooks. Until then it skips them in silence, in `codex exec` too.",
    unattended: Some(Unattended { launch, read: read_output, configured_model, prefers_sigint: false, needs }),
    layout: Layout {
        own_folders: &[".codex", ".agents"],
        extra_instructions: &["AGENTS.override.md"],
        prose_paths: &[".agents/skills", ".codex/prompts", ".codex/skills"],
        assets_folder: Some(".agents"),
        plugins: Some(Plugins { manifest: PLUGIN_MANIFEST, prose_folders: &[] }),
        tool_policy_file: Some(CONFIG),
        ..Layout::DEFAULT
    },
    audit: Audit {
        settings: &[
            SettingsFiles::new(&[CONFIG, ".codex/agents/*.toml"], Dialect::Toml, read_config),
            SettingsFiles::new(&[HOOKS], Dialect::Json, |audit, root| {
                audit.keys(Some(root), "hooks");
                audit.keys(root.get("hooks"), claude::EVENTS);
                audit.hooks(root);
            }),
            SettingsFiles::new(&[PLUGIN_MANIFEST], Dialect::Json, claude::read_plugin),
        ],
        guard_events: "PreToolUse UserPromptSubmit",
        credential_files: &[".codex/auth.json", ".codex/.credentials.json"],
        rule_files: Some((".codex/rules/*.rules", read_rules)),
        control_files: &[CONFIG, HOOKS],
        user_settings: Some(CONFIG),
        terms: &[
            (Term::BypassFlag, "--dangerously-bypass-approvals-and-sandbox --yolo"),
            (Term::ModeFlag, "--ask-for-approval --sandbox"),
            (Term::BypassMode, "never danger-full-access"),
            (Term::PermissionKey, "approval_policy sandbox_mode"),
            (Term::LoggingKey, "exporter"),
            (Term::LoginKey, "bearer_token_env_var forced_login_method"),
            (Term::PrivateFile, "auth.json history.jsonl"),
        ],
        ..Audit::DEFAULT
    },
    starter_files: |_| vec![(CONFIG, "approval_policy = \"on-request\"\nsandbox_mode = \"workspace-write\"\n".into())],
    ..Description::DEFAULT
};

/// A patch comes as a call of its own, or inside a shell command.
fn to_usual_form(entry: &mut Map<String, Value>) {
    rename(
        entry,
        &[
            ("http_headers", "headers"),
            ("env_http_headers", "headerVariables"),
            ("bearer_token_env_var", "bearerVariable"),
        ],
    );
    if let Some(scopes) = entry.remove("scopes")
        && let Value::Object(oauth) = entry.entry("oauth").or_insert(json!({}))
    {
        oauth.insert("scopes".into(), scopes);
    }
}

fn edited_files(tool: &str, input: &Value) -> Vec<PathBuf> {
    let patches = match tool {
        PATCH_TOOL => strings_in(input),
        "Bash" | "shell" => {
            let command = strings_in(&input["command"]);
            if command.iter().any(|text| text.contains(PATCH_TOOL)) { command } else { Vec::new() }
        }
        _ => Vec::new(),
    };
    files_of_patches(patches)
}

/// Other hosts take the same form of patch from OpenAI's models.
pub(super) fn files_of_patches(patches: Vec<&str>) -> Vec<PathBuf> {
    // Codex also accepts a marker with spaces around it.
    let file =
        |line: &str| PATCH_MARKERS.iter().find_map(|marker| Some(line.trim().strip_prefix(marker)?.trim().into()));
    patches.into_iter().flat_map(str::lines).filter_map(file).collect()
}

pub(super) fn strings_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(parts) => parts.iter().flat_map(strings_in).collect(),
        Value::Object(fields) => fields.values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

fn sample_edit(root: &Path, file: &str) -> Value {
    let patch = format!("*** Begin Patch\n*** Add File: {file}\n+\n*** End Patch");
    tool_event("PreToolUse", root, PATCH_TOOL, json!({"command": patch}))
}

/// The events that begin and end a conversation belong to no turn.
fn is_sender(event: &Value) -> bool {
    event["turn_id"].is_string() || event["transcript_path"].as_str().is_some_and(|path| path.contains("/rollout-"))
}

/// The files of agents have the same keys as `config.toml`.
fn read_config(audit: &mut dyn Auditor, root: &Node) {
    audit.servers(root, "mcp_servers");
    audit.hooks(root);
    audit.commands(root, "notify");
    audit.keys(Some(root), "approval_policy sandbox_mode sandbox_workspace_write hooks");
    audit.keys(root.get("hooks"), claude::EVENTS);
    for profile in [root].into_iter().chain(root.select("profiles/*")) {
        read_profile(audit, root, profile);
    }
    let apps = "apps/*/default_tools_approval_mode apps/*/tools/*/approval_mode plugins/*/mcp_servers/*/default_tools_approval_mode";
    audit.risky_values(root, apps, "approve", Risk(SkipsSomePrompts, Medium, "runs these tools unasked"));
    audit.risky_values(root, "permissions/*/network/enabled", "true", Risk::NETWORK);
    let risk = Risk(WeakensSandbox, Low, "passes keys and tokens in the environment to every command");
    audit.risky_values(root, "shell_environment_policy/ignore_default_excludes", "true", risk);
    for (folder, project) in root.select("projects").into_iter().flat_map(Node::entries) {
        if is_home_or_root(folder) {
            let risk =
                Risk(WeakensSandbox, Medium, "trusts the settings of everything in a home directory or on a disk");
            audit.risky_values(project, "trust_level", "trusted", risk);
        }
    }
}

/// Reads each `prefix_rule(pattern = ["git", ["log", "show"]], decision = "allow")` that starts a line.
fn read_rules(audit: &mut dyn Auditor, text: &str, source: usize) {
    const CALL: &str = "prefix_rule(";
    let text = text.replace('\'', "\"");
    for (at, _) in text.match_indices(CALL).filter(|(at, _)| *at == 0 || text[..*at].ends_with('\n')) {
        let call = text[at + CALL.len()..].split(CALL).next().unwrap_or_default();
        let place = Place::new(source, at..at + CALL.len() + call.lines().next().map_or(0, str::len));
        let value = |key| call.split(key).skip(1).find_map(|rest| rest.trim_start().strip_prefix('='));
        let decision = match value("decision").and_then(|rest| rest.split('"').nth(1)) {
            None | Some("allow") => Decision::Allow,
            Some("prompt") => Decision::Ask,
            Some(_) => Decision::Deny,
        };
        for prefix in value("pattern").map(prefixes).unwrap_or_default() {
            audit.permission(decision, Tool::Shell, &format!("{prefix} *"), format!("prefix_rule: {prefix}"), place);
        }
    }
}

/// Expands the list at the start of `text`, each of whose elements is a word or a list of alternatives.
fn prefixes(text: &str) -> Vec<String> {
    let mut all = vec![String::new()];
    let mut choices = Vec::new();
    let mut depth = 0;
    let mut parts = text.split('"').take(2 * MAX_WORDS);
    while let Some(between) = parts.next() {
        for bracket in between.matches(['[', ']']) {
            depth += if bracket == "[" { 1 } else { -1 };
            if depth <= 0 {
                break;
            }
        }
        if !choices.is_empty() && (depth <= 1 || between.contains(['[', ']'])) {
            let longer = all.iter().flat_map(|start| choices.iter().map(move |word| format!("{start} {word}")));
            all = longer.take(MAX_PREFIXES).collect();
            choices.clear();
        }
        if depth <= 0 {
            break;
        }
        choices.extend(parts.next());
    }
    all.iter().map(|prefix| prefix.trim().to_owned()).filter(|prefix| !prefix.is_empty()).collect()
}

fn read_profile(audit: &mut dyn Auditor, root: &Node, profile: &Node) {
    let mode = profile.get("sandbox_mode").or(root.get("sandbox_mode")).and_then(Node::text);
    let confined = Risk(SkipsAllPrompts, Low, "turns every approval prompt off, though the sandbox is read-only");
    let risk = if mode == Some("read-only") { confined } else { Risk::NO_PROMPTS };
    audit.risky_values(profile, "approval_policy", "never", risk);
    let risk = Risk(SkipsAllPrompts, High, "runs commands with no sandbox, so that none needs approval to leave it");
    audit.risky_values(profile, "sandbox_mode default_permissions", "danger-full-access :danger-full-access", risk);
    let risk = Risk(SkipsSomePrompts, Low, "leaves approvals to another model");
    audit.risky_values(profile, "approvals_reviewer", "auto_review guardian_subagent", risk);
    audit.risky_values(profile, "sandbox_workspace_write/network_access", "true", Risk::NETWORK);
    audit.reachable_folders(profile, "sandbox_workspace_write/writable_roots");
}

/// Its commands get no network and no socket, so the agent reaches us through the MCP server, which runs outside the sandbox.
fn launch(run: &Launch) -> std::io::Result<Invocation> {
    let server = json!({
        "command": run.harnessctl, "args": ["mcp"], "env_vars": super::PASSED_VARIABLES,
        "default_tools_approval_mode": "approve", "tool_timeout_sec": 3600, "required": true,
    });
    let server = run.harnessctl.map(|_| ("mcp_servers.harness".into(), server));
    let hooks = HOST.hooks.as_ref().zip(run.hook_command()).map(|(hooks, command)| hooks.settings(&command));
    let hooks = hooks.unwrap_or_default();
    let hooks =
        hooks.as_object().into_iter().flatten().map(|(event, groups)| (format!("hooks.{event}"), groups.clone()));
    // Hooks that nobody has trusted by hand are skipped in silence.
    let flags = "exec --json --sandbox=workspace-write --skip-git-repo-check --dangerously-bypass-hook-trust";
    let mut invocation = Invocation::new(flags, run.model);
    for (key, value) in [("approval_policy".into(), "never".into())].into_iter().chain(server).chain(hooks) {
        let value = toml::Value::try_from(value).map_err(std::io::Error::other)?;
        invocation = invocation.flag("--config", format!("{key}={value}"));
    }
    Ok(invocation)
}

fn user_config() -> std::io::Result<toml::Table> {
    let file = user_folder("CODEX_HOME", ".codex").join("config.toml");
    let invalid = |cause: toml::de::Error| format!("{} is not valid TOML: {}", file.display(), cause.message());
    user_text(&file)?.parse().map_err(|cause| std::io::Error::other(invalid(cause)))
}

fn configured_model() -> Option<String> {
    user_config().ok()?.get("model")?.as_str().map(Into::into)
}

fn needs() -> std::io::Result<Needs> {
    let mut settings = user_config()?;
    settings.retain(|key, _| !["mcp_servers", "hooks", "notify", "plugins", "projects"].contains(&key));
    let own_key = || settings.get("model_providers")?.get(settings.get("model_provider")?.as_str()?)?.get("env_key");
    let mut needs = Needs::new("CODEX_API_KEY OPENAI_*", CONFIG, &settings);
    needs.variables.splice(..0, own_key().and_then(toml::Value::as_str).map(String::from));
    Ok(needs)
}

fn read_output(line: &Value) -> Vec<HostEvent> {
    let item = &line["item"];
    let event = match (line["type"].as_str(), item["type"].as_str()) {
        (Some("item.completed"), Some("agent_message")) => HostEvent::Said(text(&item["text"])),
        (Some("item.started"), Some("command_execution")) => tool_call(&"shell".into(), item),
        (Some("item.started"), Some("file_change")) => tool_call(&"edit".into(), &item["changes"][0]),
        (Some("item.started"), Some("mcp_tool_call")) => tool_call(&item["tool"], &item["arguments"]),
        // Runs that succeed have these too. Only `turn.failed` is a failure.
        (Some("error"), _)
            if let Some(why) = line["message"].as_str().and_then(|text| text.strip_prefix("Reconnecting... ")) =>
        {
            let wait = if why.contains("429") { RetryWait::AsTold } else { RetryWait::Unknown };
            HostEvent::Retrying { failure: Failure::saying(why), wait }
        }
        (Some("turn.failed"), _) => HostEvent::Failed(Failure::saying(&text(&line["error"]["message"]))),
        (Some("turn.completed"), _) => {
            let cached = count(line, &["/usage/cached_input_tokens"]);
            let input = count(line, &["/usage/input_tokens"]).saturating_sub(cached);
            let tokens = TokenCounts { input, cached, output: count(line, &["/usage/output_tokens"]) };
            HostEvent::Used { id: None, usage: Usage { tokens, ..Usage::default() } }
        }
        _ => return Vec::new(),
    };
    vec![event]
}
