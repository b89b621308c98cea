//! The MCP servers that each host's files in a repository name, and what those files allow.

use std::collections::BTreeMap;

use harness_proto::exact_words;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::launch::Launch;
use crate::facts::Fact;
use crate::files::{Reader, shaped};

const MAX_SERVERS_IN_FILE: usize = 200;

exact_words! {
    Host, "host" { Claude = "claude", Cursor = "cursor", VsCode = "vscode", Codex = "codex" }
}

/// One host's entry for a server.
#[derive(Clone, Serialize)]
pub struct Source {
    pub host: Host,
    pub file: &'static str,
    /// Unknown where the host asks its user first.
    pub enabled: Fact,
    #[serde(skip)]
    rules: Rules,
}

/// Patterns for the names of tools, in which a final `*` stands for the rest.
#[derive(Clone, Default)]
struct Rules {
    allow: Vec<String>,
    ask: Vec<String>,
    deny: Vec<String>,
    /// Any tool that is not one of these is denied.
    only: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(flatten)]
    launch: Launch,
    enabled: Option<bool>,
    #[serde(default)]
    disabled: bool,
    enabled_tools: Option<Vec<String>>,
    #[serde(default)]
    disabled_tools: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ClaudeSettings {
    enable_all_project_mcp_servers: Option<bool>,
    enabled_mcpjson_servers: Vec<String>,
    disabled_mcpjson_servers: Vec<String>,
    permissions: Permissions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Permissions {
    allow: Vec<String>,
    ask: Vec<String>,
    deny: Vec<String>,
}

pub(super) fn read(reader: &mut Reader) -> Vec<(String, Launch, Source)> {
    let root = reader.root;
    let claude: Vec<ClaudeSettings> = [".claude/settings.json", ".claude/settings.local.json"]
        .into_iter()
        .filter_map(|file| reader.settings(&root.join(file)))
        .collect();
    let mut found = Vec::new();
    for (host, file, key) in [
        (Host::Claude, ".mcp.json", "mcpServers"),
        (Host::Cursor, ".cursor/mcp.json", "mcpServers"),
        (Host::VsCode, ".vscode/mcp.json", "servers"),
        (Host::Codex, ".codex/config.toml", "mcp_servers"),
    ] {
        for (name, entry) in entries(reader, file, key) {
            let rules = Rules { deny: entry.disabled_tools, only: entry.enabled_tools, ..Rules::default() };
            let enabled = (entry.enabled != Some(false) && !entry.disabled).into();
            let mut source = Source { host, file, enabled, rules };
            if host == Host::Claude {
                source.apply(&name, &claude);
            }
            found.push((name, entry.launch, source));
        }
    }
    found
}

/// A bad entry is reported, and doesn't hide the good ones beside it.
fn entries(reader: &mut Reader, file: &str, key: &str) -> BTreeMap<String, Entry> {
    let path = reader.root.join(file);
    let mut settings: Map<_, _> = reader.settings(&path).unwrap_or_default();
    let servers = match settings.remove(key) {
        Some(Value::Object(servers)) => servers,
        None if !["mcpServers", "servers"].iter().any(|other| settings.contains_key(*other)) => Map::new(),
        _ => {
            reader.report(&path, format!("this host reads its servers from an object named `{key}`"));
            Map::new()
        }
    };
    if servers.len() > MAX_SERVERS_IN_FILE {
        reader.report(&path, format!("only {MAX_SERVERS_IN_FILE} of its servers were read"));
    }
    let checked = |entry: Value| {
        // Flattening hides from Serde which field is at fault, so the launch is read by itself first.
        shaped::<Launch>(entry.clone())?.check()?;
        shaped(entry)
    };
    let read = |(name, entry)| match checked(entry) {
        Ok(entry) => Some((name, entry)),
        Err(fault) => {
            reader.report(&path, format!("server {name}: {fault}"));
            None
        }
    };
    servers.into_iter().take(MAX_SERVERS_IN_FILE).filter_map(read).collect()
}

impl Source {
    pub(super) fn authorizes(&self, tool: &str) -> Fact {
        let Rules { allow, ask, deny, only } = &self.rules;
        let fits = |rule: &String| rule.strip_suffix('*').map_or(rule == tool, |start| tool.starts_with(start));
        let among = |rules: &Vec<String>| rules.iter().any(fits);
        if among(deny) || only.as_ref().is_some_and(|only| !among(only)) {
            Fact::No
        } else if among(allow) && !among(ask) {
            Fact::Yes
        } else {
            Fact::Unknown
        }
    }

    /// Claude Code keeps its switches and permissions apart from its servers. Later settings win.
    fn apply(&mut self, server: &str, settings: &[ClaudeSettings]) {
        let named =
            |list: fn(&ClaudeSettings) -> &Vec<String>| settings.iter().flat_map(list).any(|name| name == server);
        let all = settings.iter().rev().find_map(|file| file.enable_all_project_mcp_servers) == Some(true);
        if named(|file| &file.disabled_mcpjson_servers) {
            self.enabled = Fact::No;
        } else if self.enabled == Fact::Yes && !all && !named(|file| &file.enabled_mcpjson_servers) {
            self.enabled = Fact::Unknown;
        }
        let for_server = |rule: &String| match rule.strip_prefix("mcp__")? {
            whole if whole == server || whole == "*" => Some("*".to_owned()),
            rule => Some(rule.strip_prefix(server)?.strip_prefix("__")?.to_owned()),
        };
        for Permissions { allow, ask, deny } in settings.iter().map(|file| &file.permissions) {
            self.rules.allow.extend(allow.iter().filter_map(for_server));
            self.rules.ask.extend(ask.iter().filter_map(for_server));
            self.rules.deny.extend(deny.iter().filter_map(for_server));
        }
    }
}
