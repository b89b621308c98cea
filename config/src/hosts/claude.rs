//! Claude Code.

use harness_proto::board::work::TokenCounts;
use serde::Deserialize;
use serde_json::{Value, json};

use super::audit::Effect::{DisablesGuard, SkipsSomePrompts, WeakensSandbox};
use super::audit::Severity::{Low, Medium};
use super::audit::{Audit, Auditor, Decision, Precedence, Risk, SettingsFiles, Term, Tool};
use super::description::{json_file, rules};
use super::hooks::EventKind::{AfterTool, BeforeTool, Prompt, SessionStart, Stop, SubagentEnd, SubagentStart};
use super::hooks::{paths_under, tool_event};
use super::mcp::{McpApprovals, McpRules, RuleLists, ToolRule, WrongType, matches, normalized};
use super::tree::{Dialect, Node, Place};
use super::unattended::{
    Failure, HostEvent, Invocation, Launch, Needs, RetryWait, Trouble, Unattended, Usage, count, dollars, text,
    tool_call, user_folder, user_settings,
};
use super::{Description, Hooks, Layout, Mcp, OwnInstructions, Plugins, Program, StarterRules};

const SETTINGS: &str = ".claude/settings.json";
const LOCAL_SETTINGS: &str = ".claude/settings.local.json";
const SERVERS: &str = ".mcp.json";
const INSTRUCTIONS: &str = "CLAUDE.md";
const PLUGIN_MANIFEST: &str = ".claude-plugin/plugin.json";
const EDIT_TOOLS: &[&str] = &["Edit", "MultiEdit", "Write", "NotebookEdit"];
const TOOLS: &str = "Bash PowerShell Read Edit MultiEdit Write NotebookEdit WebFetch";
/// The events that a guard may be set at, and those whose names are like theirs.
pub(super) const EVENTS: &str =
    "PreToolUse PostToolUse PermissionRequest UserPromptSubmit SessionStart Stop Setup SubagentStop";

pub static HOST: Description = Description {
    title: "Claude Code",
    aliases: &["claude-code"],
    program: Some(Program {
        pid_variable: Some("CLAUDE_PID"),
        project_variable: Some("CLAUDE_PROJECT_DIR"),
        ..Program::named("claude")
    }),
    markers: &[".claude/", INSTRUCTIONS, SERVERS],
    mcp: Some(Mcp {
        approvals: Some(McpApprovals {
            files: &[SETTINGS, LOCAL_SETTINGS],
            parse: mcp_rules,
            asks_first: true,
            precedence: Precedence::Strictest,
            is_about,
        }),
        ..Mcp::new(SERVERS, Dialect::Json, "mcpServers")
    }),
    hooks: Some(HOOKS),
    own_instructions: Some(OwnInstructions {
        files: &[INSTRUCTIONS, ".claude/CLAUDE.md", "CLAUDE.local.md"],
        are_required: false,
        settings: None,
    }),
    after_setup: "Start it afresh, trust the folder and approve the harness server. `claude -p` needs `--allowedTools mcp__harness`.",
    unattended: Some(Unattended { launch, read: read_output, configured_model: || None, prefers_sigint: true, needs }),
    layout: Layout {
        own_folders: &[".claude", ".claude-plugin"],
        worktrees: Some(".claude/worktrees"),
        personal_files: &[LOCAL_SETTINGS, "CLAUDE.local.md"],
        instructions: Some(INSTRUCTIONS),
        extra_instructions: &["CLAUDE.local.md"],
        prose_paths: &[
            ".claude/CLAUDE.md",
            ".claude/agents",
            ".claude/commands",
            ".claude/skills",
            ".claude/rules",
            ".claude/output-styles",
        ],
        assets_folder: Some(".claude"),
        plugins: Some(Plugins { manifest: PLUGIN_MANIFEST, prose_folders: &["agents", "commands", "skills"] }),
        agent_file: Some(".claude/agents/NAME.md"),
        skills_folder: ".claude/skills",
        reviewer_files: &[".claude/agents/reviewer.md", ".claude/agents/code-reviewer.md"],
        tool_policy_file: Some(SETTINGS),
    },
    audit: Audit {
        settings: &[
            SettingsFiles::new(&[SETTINGS, LOCAL_SETTINGS], Dialect::Json, read_settings),
            SettingsFiles {
                only_in_plugin: true,
                ..SettingsFiles::new(&["hooks/hooks.json"], Dialect::Json, read_settings)
            },
            SettingsFiles::new(&[SERVERS, ".claude/mcp.json"], Dialect::Json, |audit, root| audit.server_file(root)),
            SettingsFiles::new(&[PLUGIN_MANIFEST], Dialect::Json, read_plugin),
            SettingsFiles::new(&[".claude-plugin/marketplace.json"], Dialect::Json, |audit, root| {
                root.select("plugins/*").into_iter().for_each(|plugin| read_inline_parts(audit, plugin));
            }),
        ],
        read_prose: Some(|audit, text, source| {
            front_matter(audit, text, source);
            inline_commands(audit, text, source);
        }),
        guard_events: "PreToolUse UserPromptSubmit",
        credential_files: &[".claude/.credentials.json"],
        control_files: &[SETTINGS, LOCAL_SETTINGS, ".claude/hooks/", ".claude.json", SERVERS],
        user_settings: Some(".claude/settings"),
        terms: &[
            (Term::BypassFlag, "--dangerously-skip-permissions"),
            (Term::ModeFlag, "--permission-mode"),
            (Term::BypassMode, "bypassPermissions"),
            (Term::EditMode, "acceptEdits"),
            (Term::InputVariable, "CLAUDE_FILE_PATHS"),
            (Term::ModelKey, "ANTHROPIC_MODEL"),
            (Term::LoggingKey, "CLAUDE_CODE_ENABLE_TELEMETRY"),
            (Term::LoginKey, "apiKeyHelper forceLoginMethod"),
            (Term::PrivateFile, ".credentials.json history.jsonl"),
            (Term::PrivateFolder, "projects todos shell-snapshots statsig"),
        ],
        ..Audit::DEFAULT
    },
    starter_files,
};

pub(super) const HOOKS: Hooks = Hooks {
    file: SETTINGS,
    local_file: Some(LOCAL_SETTINGS),
    events: &[
        ("SessionStart", SessionStart),
        ("UserPromptSubmit", Prompt),
        ("PreToolUse", BeforeTool),
        ("PostToolUse", AfterTool),
        ("Stop", Stop),
        ("SubagentStart", SubagentStart),
        ("SubagentStop", SubagentEnd),
    ],
    block_on_failure: Some(("onFailure", "block")),
    is_run_by_copilot: true,
    edit_tools: EDIT_TOOLS,
    own_tools: Some("mcp__harness__"),
    edited_files: |tool, input| {
        paths_under(input, if EDIT_TOOLS.contains(&tool) { &["file_path", "notebook_path"] } else { &[] })
    },
    sample_edit: |root, file| {
        tool_event("PreToolUse", root, "Write", json!({"file_path": root.join(file).to_string_lossy()}))
    },
    context_events: &[SessionStart, SubagentStart, Prompt, BeforeTool, AfterTool, Stop],
    ..Hooks::DEFAULT
};

fn starter_files(StarterRules { allowed, asked, secrets }: &StarterRules) -> Vec<(&'static str, String)> {
    let permissions = json!({
        "allow": rules("Bash(%)", allowed),
        "ask": rules("Bash(% *)", asked),
        "deny": rules("Read(./%)", secrets),
    });
    vec![json_file(SETTINGS, json!({"permissions": permissions})), (INSTRUCTIONS, "@AGENTS.md\n".into())]
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct McpSettings {
    enable_all_project_mcp_servers: Option<bool>,
    enabled_mcpjson_servers: Vec<String>,
    disabled_mcpjson_servers: Vec<String>,
    permissions: RuleLists,
}

fn mcp_rules(settings: Value) -> Result<McpRules, WrongType> {
    let settings: McpSettings = serde_path_to_error::deserialize(settings)?;
    Ok(McpRules {
        approves_all: settings.enable_all_project_mcp_servers,
        approved_servers: settings.enabled_mcpjson_servers,
        rejected_servers: settings.disabled_mcpjson_servers,
        only_servers: Vec::new(),
        tools: settings.permissions.into_rules().collect(),
    })
}

fn is_about(ToolRule { decision, pattern }: &ToolRule, server: &str, tool: &str) -> bool {
    let whole_server = format!("mcp__{}", normalized(server, ""));
    let prefix = format!("{whole_server}__");
    // It skips a rule such as `mcp__*` that would allow the tools of servers that it doesn't name.
    let counts = *decision != Decision::Allow || pattern.starts_with(&prefix);
    *pattern == whole_server || (counts && matches(pattern, &(prefix + &normalized(tool, ""))))
}

fn read_settings(audit: &mut dyn Auditor, root: &Node) {
    read_permissions(audit, root);
    audit.servers(root, "mcpServers");
    audit.hooks(root);
    audit.marketplaces(root);
    audit.risky_values(root, "disableAllHooks", "true", Risk::NO_HOOKS);
    read_ignored(audit, root);
    audit.commands(
        root,
        "statusLine/command fileSuggestion/command apiKeyHelper awsAuthRefresh awsCredentialExport otelHeadersHelper",
    );

    let mode = "permissions/defaultMode defaultMode";
    audit.risky_values(root, mode, "bypassPermissions", Risk::NO_PROMPTS);
    let skips = "dangerouslySkipPermissions permissions/dangerouslySkipPermissions";
    audit.risky_values(root, skips, "true", Risk::NO_PROMPTS);
    audit.risky_values(root, mode, "acceptEdits", Risk::NO_EDIT_PROMPTS);
    audit.risky_values(root, mode, "auto", Risk(SkipsSomePrompts, Low, "leaves approvals to a classifier"));
    let risk = Risk(SkipsSomePrompts, Medium, "starts any server that is added to .mcp.json, unasked");
    audit.risky_values(root, "enableAllProjectMcpServers", "true", risk);

    audit.risky_values(root, "sandbox/enabled", "false", Risk::NO_SANDBOX);
    let weaker =
        "sandbox/enableWeakerNestedSandbox sandbox/enableWeakerNetworkIsolation sandbox/network/allowAllUnixSockets";
    audit.risky_values(root, weaker, "true", Risk(WeakensSandbox, Medium, "leaves a way out of the sandbox"));
    let outside = Risk(WeakensSandbox, Low, "lets commands run outside the sandbox");
    audit.risky_values(root, "sandbox/allowUnsandboxedCommands", "true", outside);
    audit.risky_if(root, "sandbox/excludedCommands", &|_| true, outside);
    let risk = Risk(WeakensSandbox, Medium, "gives sandboxed commands control of Docker, and so of the machine");
    audit.risky_if(root, "sandbox/network/allowUnixSockets", &|socket| socket.ends_with("docker.sock"), risk);
    audit.risky_values(root, "sandbox/network/allowedDomains", "*", Risk::ANY_DOMAIN);
    audit.reachable_folders(root, "permissions/additionalDirectories sandbox/filesystem/allowWrite");
}

/// Claude Code passes over a key or a tool's name that it doesn't know, and says nothing.
fn read_ignored(audit: &mut dyn Auditor, root: &Node) {
    audit.keys(Some(root), "permissions hooks sandbox");
    audit.keys(root.get("permissions"), "allow ask deny defaultMode disableBypassPermissionsMode");
    audit.keys(root.get("sandbox"), "enabled network filesystem");
    audit.keys(root.get("hooks"), EVENTS);
    for (rule, node) in root.texts("permissions/deny permissions/ask") {
        audit.spelling(rule.split('(').next().unwrap_or(rule).trim(), TOOLS, node.place);
    }
    let misplaced =
        "deny ask permissions/denied permissions/denyList permissions/disallow permissions/block permissions/blocked";
    for node in root.select(misplaced).into_iter().filter(|node| !node.elements().is_empty()) {
        let risk =
            Risk(DisablesGuard, Medium, "is not read: such rules go under `permissions.deny` or `permissions.ask`");
        audit.risk(node.path.to_string(), node.place, risk);
    }
    for (matcher, node) in root.texts("hooks/PreToolUse/*/matcher") {
        if TOOLS.split(' ').any(|tool| matcher.strip_prefix(tool).is_some_and(is_rule_scope)) {
            let risk = Risk(DisablesGuard, Medium, "matches no call, since a matcher sees only the tool's name");
            audit.risk(format!("{} = {matcher}", node.path), node.place, risk);
        } else if !matcher.contains(['|', ',', '*', '.']) {
            audit.spelling(matcher, TOOLS, node.place);
        }
    }
}

/// Whether it is a scope such as `(git push:*)`, and not a regular expression's group.
fn is_rule_scope(text: &str) -> bool {
    text.starts_with('(') && text.ends_with(')') && !text.contains('|') && text.contains(char::is_alphabetic)
}

/// A plugin's manifest, whose form other hosts have taken over. It holds each part, or names the files that do.
pub(super) fn read_plugin(audit: &mut dyn Auditor, root: &Node) {
    audit.keys(Some(root), "hooks");
    read_inline_parts(audit, root);
    root.texts("mcpServers")
        .into_iter()
        .for_each(|(path, _)| audit.follow(path, |audit, root| audit.server_file(root)));
    for path in root.texts("hooks").into_iter().map(|(path, _)| path).chain(["hooks/hooks.json"]) {
        audit.follow(path, |audit, root| audit.hooks(root));
    }
}

fn read_inline_parts(audit: &mut dyn Auditor, plugin: &Node) {
    if plugin.get("mcpServers").is_some_and(Node::is_map) {
        audit.servers(plugin, "mcpServers");
    }
    let Some(hooks) = plugin.get("hooks") else { return };
    for part in hooks.elements().iter().chain([hooks]).filter(|part| part.is_map()) {
        // It may be a whole file of hooks, or only the events.
        audit.events(part.get("hooks").unwrap_or(part));
    }
}

/// Lists of rules such as `Bash(git diff:*)`, which Cursor also uses.
pub(super) fn read_permissions(audit: &mut dyn Auditor, root: &Node) {
    audit.expect_types(root, "permissions", "permissions/allow permissions/ask permissions/deny");
    for (decision, paths) in [
        (Decision::Allow, "permissions/allow allowedTools"),
        (Decision::Ask, "permissions/ask"),
        (Decision::Deny, "permissions/deny disallowedTools"),
    ] {
        root.texts(paths).into_iter().for_each(|(written, node)| permission(audit, decision, written, node.place));
    }
}

fn permission(audit: &mut dyn Auditor, decision: Decision, written: &str, place: Place) {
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
    audit.permission(decision, tool, &pattern, written.into(), place);
}

/// Reads line by line, because hosts also load front matter that is not valid YAML.
fn front_matter(audit: &mut dyn Auditor, text: &str, source: usize) {
    let mut lines = text.split_inclusive('\n');
    let Some(opening) = lines.next().filter(|line| line.trim_end() == "---") else { return };
    let mut offset = opening.len();
    let mut section = "";
    // A hook's command, which its `args` may follow.
    let mut hook: Option<(String, Place)> = None;
    for line in lines.take_while(|line| line.trim_end() != "---") {
        let place = Place::new(source, offset..offset + line.trim_end().len());
        offset += line.len();
        let mut value = line.trim().trim_start_matches("- ");
        if let Some((key, rest)) = line.split_once(':').filter(|_| line.starts_with(char::is_alphabetic)) {
            (section, value) = (key, rest.trim());
        }
        match (section, unquote(value)) {
            ("allowed-tools", list) => {
                split_rules(list).for_each(|rule| permission(audit, Decision::Allow, rule, place))
            }
            ("permissionMode", "bypassPermissions") => audit.risk(line.trim().into(), place, Risk::NO_PROMPTS),
            ("permissionMode", "acceptEdits") => audit.risk(line.trim().into(), place, Risk::NO_EDIT_PROMPTS),
            ("hooks", _) if let Some(command) = value.strip_prefix("command:") => {
                if let Some((line, place)) = hook.replace((unquote(command.trim()).into(), place)) {
                    audit.command(&line, place);
                }
            }
            ("hooks", _) if let Some((command, _)) = &mut hook => command.extend(arguments(line.trim())),
            _ => {}
        }
    }
    hook.into_iter().for_each(|(line, place)| audit.command(&line, place));
}

/// The words that a line of YAML adds to a command, by `args: [...]` or as an item of that list, each quoted for a shell.
fn arguments(line: &str) -> impl Iterator<Item = String> {
    let words = match (line.strip_prefix("args:"), line.strip_prefix("- ")) {
        (Some(list), _) => serde_json::from_str(list).unwrap_or_else(|_| {
            list.trim().trim_matches(['[', ']']).split(',').map(|word| unquote(word.trim()).to_owned()).collect()
        }),
        (_, Some(item)) if !item.split(' ').next().is_some_and(|first| first.ends_with(':')) => {
            vec![unquote(item).into()]
        }
        _ => Vec::new(),
    };
    words.into_iter().map(|word: String| format!(" '{}'", word.replace('\'', r"'\''")))
}

/// Claude Code runs ``!`this` `` before the model sees the text.
fn inline_commands(audit: &mut dyn Auditor, text: &str, source: usize) {
    for (at, _) in text.match_indices("!`").filter(|(at, _)| *at == 0 || text[..*at].ends_with(char::is_whitespace)) {
        let command = text[at + 2..].split(['`', '\n']).next().unwrap_or_default();
        audit.command(command, Place::new(source, at..at + 2 + command.len()));
    }
}

fn unquote(value: &str) -> &str {
    ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(value)
}

/// Commas or spaces separate the rules, except inside brackets.
fn split_rules(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let parts = list.split(move |c| {
        is_inside = (is_inside || c == '(') && c != ')';
        !is_inside && ", []\"'".contains(c)
    });
    parts.filter(|rule| !rule.is_empty())
}

fn launch(run: &Launch) -> std::io::Result<Invocation> {
    let servers = run.harnessctl.map_or(json!({}), |path| json!({"harness": {"command": path, "args": ["mcp"]}}));
    let hooks = HOST.hooks.as_ref().zip(run.hook_command()).map(|(hooks, command)| hooks.settings(&command));
    let flags = "--print --output-format=stream-json --verbose --permission-mode=acceptEdits --strict-mcp-config";
    let invocation = Invocation::new(flags, run.model)
        .flag("--allowedTools", "Bash,mcp__harness")
        .flag("--mcp-config", json!({"mcpServers": servers}))
        .flag("--settings", json!({"hooks": hooks.unwrap_or(json!({}))}))
        // Otherwise it gives up at a long Retry-After, and doesn't say how long that was.
        .variable("CLAUDE_CODE_RETRY_WATCHDOG", "1");
    let Some(left) = run.budget else { return Ok(invocation) };
    Ok(Invocation { keeps_budget: true, ..invocation.flag("--max-budget-usd", f64::from(left)) })
}

fn needs() -> std::io::Result<Needs> {
    let variables = "ANTHROPIC_API_KEY ANTHROPIC_* CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CODE_DISABLE_* DISABLE_*";
    let file = user_folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json");
    let settings = user_settings(&file, &["hooks", "enabledPlugins", "extraKnownMarketplaces", "sandbox"])?;
    Ok(Needs::new(variables, SETTINGS, settings))
}

fn read_output(line: &Value) -> Vec<HostEvent> {
    let usage = |of: &Value, cost| {
        let input = count(of, &["/input_tokens", "/cache_creation_input_tokens"]);
        let tokens = TokenCounts {
            input,
            cached: count(of, &["/cache_read_input_tokens"]),
            output: count(of, &["/output_tokens"]),
        };
        Usage { model: None, tokens, cost }
    };
    match (line["type"].as_str(), line["subtype"].as_str()) {
        (Some("system"), Some("init")) => vec![HostEvent::Model(text(&line["model"]))],
        (Some("system"), Some("api_retry")) => {
            let status = line["error_status"].as_u64();
            // With no status, the request never arrived.
            let failure = Failure {
                message: text(&line["error"]),
                status,
                trouble: status.is_none().then_some(Trouble::Busy(None)),
            };
            vec![HostEvent::Retrying {
                failure,
                wait: RetryWait::For(harness_proto::Span(count(line, &["/retry_delay_ms"]))),
            }]
        }
        (Some("rate_limit_event"), _) if line["rate_limit_info"]["status"] == "rejected" => {
            let seconds = count(line, &["/rate_limit_info/resetsAt"]);
            vec![HostEvent::LimitEnds(harness_proto::Timestamp::from_millis(seconds.saturating_mul(1000)))]
        }
        // It puts its own error messages in the model's mouth, under this name.
        (Some("assistant"), _) if line["message"]["model"] != "<synthetic>" => {
            let message = &line["message"];
            let parts =
                message["content"].as_array().into_iter().flatten().filter_map(|part| match part["type"].as_str()? {
                    "text" => Some(HostEvent::Said(text(&part["text"]))),
                    "tool_use" => Some(tool_call(&part["name"], &part["input"])),
                    _ => None,
                });
            parts
                .chain([HostEvent::Used { id: Some(text(&message["id"])), usage: usage(&message["usage"], None) }])
                .collect()
        }
        (Some("result"), subtype) => {
            let denials = line["permission_denials"].as_array().into_iter().flatten();
            let denials = denials.map(|denial| HostEvent::Did(format!("was denied {}", text(&denial["tool_name"]))));
            let failure = (line["is_error"] == true).then(|| Failure {
                message: text(&line["result"]) + &text(&line["errors"][0]),
                status: line["api_error_status"].as_u64(),
                trouble: (subtype == Some("error_max_budget_usd")).then_some(Trouble::Budget),
            });
            let total = HostEvent::Total(vec![usage(&line["usage"], dollars(&line["total_cost_usd"]))]);
            denials.chain([total]).chain(failure.map(HostEvent::Failed)).collect()
        }
        _ => Vec::new(),
    }
}
