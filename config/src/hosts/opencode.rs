//! OpenCode.

use harness_proto::board::work::TokenCounts;
use serde_json::{Map, Value, json};

use super::audit::{Audit, Auditor, Decision, Precedence, Risk, SettingsFiles, Tool};
use super::description::{each_as, json_file};
use super::hooks::EventKind::{AfterTool, Prompt, SessionStart};
use super::hooks::{paths_under, tool_event};
use super::mcp::{McpApprovals, McpRules, ToolRule, Variables, WrongType, matches, normalized, rename};
use super::tree::{Dialect, Node};
use super::unattended::{
    Failure, HostEvent, Invocation, Launch, Needs, RetryWait, Trouble, Unattended, Usage, count, dollars, merge,
    parse_settings, text, tool_call, user_folder, user_settings,
};
use super::{Description, Field, HookForm, Hooks, Layout, Mcp, Program, StarterRules};

const CONFIG: &str = "opencode.json";
const CONFIGS: &[&str] = &[CONFIG, "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];
const SCHEMA: &str = "https://opencode.ai/config.json";
/// Its `apply_patch` is Codex's.
const EDIT_TOOLS: &[&str] = &["edit", "multiedit", "write"];

pub static HOST: Description = Description {
    title: "OpenCode",
    program: Some(Program {
        process_prefixes: &["opencode.", ".opencode"],
        pid_variable: Some("OPENCODE_PID"),
        // Our plugin sets it.
        conversation_variable: Some("HARNESS_CONVERSATION"),
        ..Program::named("opencode")
    }),
    markers: &[".opencode/", CONFIG, "opencode.jsonc"],
    mcp: Some(Mcp {
        our_entry: &[
            ("type", Field::Text("local")),
            ("command", Field::List(&["harnessctl", "mcp"])),
            // A check or a wait can take longer than the default.
            ("timeout", Field::Number(3_600_000)),
        ],
        schema: Some(SCHEMA),
        to_usual_form,
        later_files: CONFIGS.split_at(1).1,
        keep_servers,
        variables: Variables::Tagged,
        approvals: Some(McpApprovals {
            files: CONFIGS,
            parse: mcp_rules,
            asks_first: false,
            precedence: Precedence::Last,
            is_about,
        }),
        ..Mcp::new(CONFIG, Dialect::Jsonc, "mcp")
    }),
    // The plugin sends Claude Code's events, and reads its answers.
    hooks: Some(Hooks {
        file: ".opencode/plugins/harness.js",
        form: HookForm::Plugin(plugin),
        edit_tools: EDIT_TOOLS,
        edited_files: |tool, input| paths_under(input, if EDIT_TOOLS.contains(&tool) { &["filePath"] } else { &[] }),
        sample_edit: |root, file| tool_event("PreToolUse", root, "write", json!({"filePath": file})),
        is_sender: |event| event["host"] == "opencode",
        context_events: &[SessionStart, Prompt, AfterTool],
        ..Hooks::DEFAULT
    }),
    after_setup: "Start it afresh, and not with `--pure`, which skips plugins.",
    unattended: Some(Unattended { launch, read: read_output, configured_model: || None, prefers_sigint: false, needs }),
    layout: Layout {
        own_folders: &[".opencode"],
        prose_paths: &[
            ".opencode/agent",
            ".opencode/agents",
            ".opencode/command",
            ".opencode/commands",
            ".opencode/skills",
        ],
        assets_folder: Some(".opencode"),
        agent_file: Some(".opencode/agents/NAME.md"),
        ..Layout::DEFAULT
    },
    audit: Audit {
        settings: &[SettingsFiles::new(CONFIGS, Dialect::Jsonc, read_config)],
        precedence: Precedence::Last,
        npm_plugins: Some("plugin/* plugins/*"),
        code_files: &[
            ".opencode/plugin/*.js",
            ".opencode/plugin/*.ts",
            ".opencode/plugins/*.js",
            ".opencode/plugins/*.ts",
        ],
        credential_files: &[".local/share/opencode/auth.json", ".opencode/auth.json"],
        control_files: &[
            ".opencode/opencode.json",
            CONFIG,
            "opencode.jsonc",
            ".opencode/plugin/",
            ".opencode/plugins/",
        ],
        ..Audit::DEFAULT
    },
    starter_files,
    ..Description::DEFAULT
};

/// The plugin that passes OpenCode's events to the harnessctl at `program`.
pub fn plugin(program: &str) -> String {
    include_str!("opencode.js").replace("\"harnessctl\"", &json!(program).to_string())
}

/// Its `command` is a list, which has the arguments too.
fn to_usual_form(entry: &mut Map<String, Value>) {
    if let Some([program, args @ ..]) = entry.get("command").and_then(Value::as_array).cloned().as_deref() {
        entry.extend([("command".into(), program.clone()), ("args".into(), args.into())]);
    }
    rename(entry, &[("environment", "env")]);
    if let Some(Value::Object(oauth)) = entry.get_mut("oauth") {
        rename(
            oauth,
            &[("client_secret", "clientSecret"), ("callback_port", "callbackPort"), ("redirect_uri", "redirectUri")],
        );
    }
}

/// Version 2 has its servers under `servers`, beside a `timeout`. In version 1 either could be a server's name.
fn keep_servers(mcp: &mut Map<String, Value>) {
    let is_server = |entry: &Value| entry["type"].is_string() || entry["enabled"].is_boolean();
    let nested = mcp.get("servers").filter(|entry| !is_server(entry)).and_then(Value::as_object).cloned();
    mcp.retain(|key, entry| is_server(entry) || !["servers", "timeout"].contains(&key.as_str()));
    mcp.extend(nested.unwrap_or_default());
}

/// The older `tools` gives way to `permission`. A call of a server's tool has only the resource `*`.
fn mcp_rules(config: Value) -> Result<McpRules, WrongType> {
    let entries = |key| config[key].as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    let listed = config["permissions"].as_array().into_iter().flatten();
    let listed = listed.filter(|rule| rule["resource"].as_str().is_none_or(|resource| resource == "*"));
    let written = entries("tools")
        .chain(config["permission"].is_string().then(|| ("*", &config["permission"])))
        .chain(entries("permission").map(|(action, effect)| (action, effect.get("*").unwrap_or(effect))))
        .chain(listed.map(|rule| (rule["action"].as_str().unwrap_or("*"), &rule["effect"])));
    let rule = |(pattern, effect): (&str, &Value)| {
        let decision = match effect.as_str().or(effect.as_bool().map(|on| if on { "allow" } else { "deny" }))? {
            "allow" => Decision::Allow,
            "deny" => Decision::Deny,
            _ => Decision::Ask,
        };
        Some(ToolRule { decision, pattern: pattern.into() })
    };
    Ok(McpRules { tools: written.filter_map(rule).collect(), ..McpRules::default() })
}

fn is_about(rule: &ToolRule, server: &str, tool: &str) -> bool {
    matches(&rule.pattern, &normalized(&format!("{server}_{tool}"), ""))
}

fn starter_files(StarterRules { allowed, .. }: &StarterRules) -> Vec<(&'static str, String)> {
    // The last rule that matches wins, and `*` comes first in the order of the keys.
    let mut bash = each_as(&["*"], "ask".into());
    bash.extend(each_as(allowed, "allow".into()));
    let read = each_as(&["*.env", "*.env.*", "*.pem", "*.key"], "deny".into());
    let config = json!({
        "$schema": SCHEMA,
        "permission": {"bash": bash, "edit": "ask", "read": read, "webfetch": "ask"},
    });
    vec![json_file(CONFIG, config)]
}

/// Reads both version 1's form and version 2's.
fn read_config(audit: &mut dyn Auditor, root: &Node) {
    audit.servers(root, "mcp mcp/servers mcpServers");
    audit.commands(
        root,
        "formatter/*/command lsp/*/command experimental/hook/*/*/command experimental/hook/*/*/*/command",
    );
    read_permissions(audit, root);
    for (name, agent) in root.select("agent agents mode").into_iter().flat_map(Node::entries) {
        audit.enter_agent(name);
        read_permissions(audit, agent);
    }
}

fn read_permissions(audit: &mut dyn Auditor, owner: &Node) {
    audit.keys(Some(owner), "permission permissions");
    audit.risky_values(owner, "permission", "allow", Risk::NO_PROMPTS);
    for (action, rules) in owner.select("permission").into_iter().flat_map(Node::entries) {
        for (resource, node) in rules.entries().chain([("*", rules)]) {
            if let Some(effect) = node.text() {
                permission(audit, [action, resource, effect], format!("{} = {effect}", node.path), node);
            }
        }
    }
    for node in owner.select("permissions").into_iter().flat_map(Node::elements) {
        let parts = ["action", "resource", "effect"].map(|key| node.get(key).and_then(Node::text).unwrap_or("*"));
        permission(audit, parts, format!("{}: {}", node.path, parts.join(" ")), node);
    }
}

fn permission(audit: &mut dyn Auditor, [action, resource, effect]: [&str; 3], written: String, node: &Node) {
    let decision = match effect {
        "allow" => Decision::Allow,
        "deny" => Decision::Deny,
        _ => Decision::Ask,
    };
    let tool = match action {
        "*" => Tool::All,
        "bash" | "shell" => Tool::Shell,
        "read" => Tool::Read,
        "edit" | "write" | "patch" => Tool::Edit,
        "webfetch" => Tool::Fetch,
        _ => Tool::Other,
    };
    if action == "external_directory" && decision == Decision::Allow {
        audit.reachable_folder(if resource == "*" { "/" } else { resource }, written.clone(), node.place);
    }
    audit.permission(decision, tool, resource, written, node.place);
}

fn launch(run: &Launch) -> std::io::Result<Invocation> {
    const VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
    // It prints nothing while it waits out a rate limit, which may be for hours.
    const TELL_OF_RETRIES: &str = r#"export const Retries = async () => ({
  event: async ({ event }) => {
    if (event.properties?.status?.type === "retry") process.stdout.write(JSON.stringify(event.properties.status) + "\n");
  },
});
"#;
    let mut plugins = Vec::new();
    let guard = run.harnessctl.map(|path| ("harness.js", plugin(path)));
    for (name, code) in guard.into_iter().chain([("retries.js", TELL_OF_RETRIES.into())]) {
        std::fs::write(run.scratch.join(name), code)?;
        plugins.push(run.scratch.join(name).display().to_string());
    }
    let mut config = parse_settings(&std::env::var(VARIABLE).unwrap_or_default(), VARIABLE)?;
    if let Some(path) = run.harnessctl {
        let server = json!({"type": "local", "command": [path, "mcp"], "enabled": true, "timeout": 3_600_000});
        merge(&mut config, json!({"mcp": {"harness": server}}));
    }
    let ours = json!({
        "plugin": plugins,
        // A question that nobody answers would end the run, where a denial lets the agent go on.
        "permission": {"edit": "allow", "bash": "allow", "webfetch": "deny", "websearch": "deny", "external_directory": "deny", "question": "deny"},
        "share": "disabled",
    });
    merge(&mut config, ours);
    Ok(Invocation::new("run --format=json", run.model).variable(VARIABLE, config.to_string()))
}

fn needs() -> std::io::Result<Needs> {
    let variables = "ANTHROPIC_API_KEY OPENAI_API_KEY OPENROUTER_API_KEY GEMINI_API_KEY GOOGLE_GENERATIVE_AI_API_KEY \
        OPENCODE_API_KEY OPENCODE_DISABLE_* npm_config_offline npm_config_registry";
    let folder = user_folder("XDG_CONFIG_HOME", ".config").join("opencode");
    let mut settings = json!({});
    for name in [CONFIG, "opencode.jsonc"] {
        merge(&mut settings, user_settings(&folder.join(name), &["mcp", "plugin"])?);
    }
    Ok(Needs::new(variables, ".config/opencode/opencode.json", settings))
}

fn read_output(line: &Value) -> Vec<HostEvent> {
    let part = &line["part"];
    let event = match line["type"].as_str() {
        Some("text") => HostEvent::Said(text(&part["text"])),
        Some("tool_use") => tool_call(&part["tool"], &part["state"]["input"]),
        Some("step_finish") => {
            let tokens = TokenCounts {
                input: count(part, &["/tokens/input", "/tokens/cache/write"]),
                cached: count(part, &["/tokens/cache/read"]),
                output: count(part, &["/tokens/output", "/tokens/reasoning"]),
            };
            // It says 0 for a model whose price it doesn't know.
            let cost = dollars(&part["cost"]).filter(|cost| *cost > harness_proto::Dollars::ZERO);
            HostEvent::Used { id: None, usage: Usage { model: None, tokens, cost } }
        }
        Some("retry") => HostEvent::Retrying {
            failure: Failure { message: text(&line["message"]), status: None, trouble: Some(Trouble::Busy(None)) },
            wait: RetryWait::Until(harness_proto::Timestamp::from_millis(count(line, &["/next"]))),
        },
        Some("error") => HostEvent::Failed(Failure {
            message: text(&line["error"]["data"]["message"]),
            status: line["error"]["data"]["statusCode"].as_u64(),
            trouble: (line["error"]["name"] == "ProviderAuthError").then_some(Trouble::BadKey),
        }),
        _ => return Vec::new(),
    };
    vec![event]
}
