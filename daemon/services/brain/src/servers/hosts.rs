//! The MCP servers that each host's files in a repository name, and what those files allow.

use std::collections::BTreeMap;

use harness_config::hosts::tree::Dialect;
use harness_config::hosts::{AgentHost, Mcp, McpApprovals, McpRules};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::launch::Launch;
use crate::facts::Fact;
use crate::files::{Reader, from_object, wrong_type};

const MAX_SERVERS_IN_FILE: usize = 200;

/// One host's entry for a server.
#[derive(Clone, Serialize)]
pub struct Source {
    pub host: AgentHost,
    pub file: &'static str,
    /// Unknown where the host asks its user first.
    pub enabled: Fact,
    #[serde(skip)]
    pub(super) expands_variables: bool,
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

pub(super) fn read(reader: &mut Reader) -> Vec<(String, Launch, Source)> {
    // A server's id names the first host that lists it, so this order must stay: JSON files, then TOML.
    let mut hosts: Vec<_> = AgentHost::having(|host| &host.mcp).collect();
    hosts.sort_by_key(|(_, mcp)| mcp.dialect == Dialect::Toml);
    let mut found = Vec::new();
    for (host, mcp @ &Mcp { file, expands_variables, ref approvals, .. }) in hosts {
        let approvals = approvals.as_ref().map(|approvals| (approvals, read_approvals(reader, approvals)));
        for (name, entry) in entries(reader, mcp) {
            let rules = Rules { deny: entry.disabled_tools, only: entry.enabled_tools, ..Rules::default() };
            let enabled = (entry.enabled != Some(false) && !entry.disabled).into();
            let mut source = Source { host, file, enabled, expands_variables, rules };
            if let Some((approvals, settings)) = &approvals {
                source.apply_approvals(&name, approvals, settings);
            }
            found.push((name, entry.launch, source));
        }
    }
    found
}

fn read_approvals(reader: &mut Reader, approvals: &McpApprovals) -> Vec<McpRules> {
    let read = |file| {
        let path = reader.root.join(file);
        let settings = Value::Object(reader.settings(&path)?);
        (approvals.parse)(settings).map_err(|cause| reader.report(&path, wrong_type(cause))).ok()
    };
    approvals.files.iter().filter_map(read).collect()
}

/// A bad entry is reported, and doesn't hide the good ones beside it.
fn entries(reader: &mut Reader, &Mcp { file, key, to_usual_form, .. }: &Mcp) -> BTreeMap<String, Entry> {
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
    let checked = |mut entry: Value| {
        entry.as_object_mut().into_iter().for_each(to_usual_form);
        // Flattening hides from Serde which field is at fault, so the launch is read by itself first.
        from_object::<Launch>(entry.clone())?.check()?;
        from_object(entry)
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

    fn apply_approvals(&mut self, server: &str, approvals: &McpApprovals, settings: &[McpRules]) {
        let named = |list: fn(&McpRules) -> &Vec<String>| settings.iter().flat_map(list).any(|name| name == server);
        let approves_all = settings.iter().rev().find_map(|file| file.approves_all) == Some(true);
        if named(|file| &file.rejected_servers) {
            self.enabled = Fact::No;
        } else if self.enabled == Fact::Yes && !approves_all && !named(|file| &file.approved_servers) {
            self.enabled = Fact::Unknown;
        }
        let for_server = |rule: &String| (approvals.tool_pattern)(rule, server).map(String::from);
        for McpRules { allow, ask, deny, .. } in settings {
            self.rules.allow.extend(allow.iter().filter_map(for_server));
            self.rules.ask.extend(ask.iter().filter_map(for_server));
            self.rules.deny.extend(deny.iter().filter_map(for_server));
        }
    }
}
