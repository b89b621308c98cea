//! The MCP servers that each host's files in a repository name.

use std::collections::BTreeMap;
use std::sync::Arc;

use harness_config::hosts::mcp::Variables;
use harness_config::hosts::tree::Dialect;
use harness_config::hosts::{AgentHost, Mcp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::launch::Launch;
use super::rules::{HostRules, Rules};
use crate::facts::Fact;
use crate::files::{Reader, from_object};

const MAX_SERVERS_IN_FILE: usize = 200;

/// One host's entry for a server.
#[derive(Clone, Serialize)]
pub struct Source {
    pub host: AgentHost,
    pub file: &'static str,
    /// Unknown where the host asks its user first.
    pub enabled: Fact,
    #[serde(skip)]
    pub(super) variables: Variables,
    #[serde(skip)]
    pub(super) rules: Rules,
}

#[derive(Deserialize)]
struct Switch {
    enabled: Option<bool>,
    #[serde(default)]
    disabled: bool,
}

pub(super) fn read(reader: &mut Reader) -> Vec<(String, Launch, Source)> {
    // A server's id names the first host that lists it, so this order must stay: JSON files, then TOML.
    let mut hosts: Vec<_> = AgentHost::having(|host| &host.mcp).collect();
    hosts.sort_by_key(|(_, mcp)| mcp.dialect == Dialect::Toml);
    let mut found = Vec::new();
    for (host, mcp) in hosts {
        let of_host = mcp.approvals.as_ref().map(|approvals| Arc::new(HostRules::read(reader, approvals)));
        for (name, (file, entry)) in entries(reader, mcp) {
            // A bad entry is reported, and doesn't hide the good ones beside it.
            match parse(entry, mcp) {
                Ok((launch, Switch { enabled, disabled }, rules)) => {
                    let enabled = match enabled == Some(false) || disabled {
                        true => Fact::No,
                        false => of_host.as_ref().map_or(Fact::Yes, |rules| rules.enables(&name)),
                    };
                    let rules = rules.under(of_host.clone());
                    found.push((name, launch, Source { host, file, enabled, variables: mcp.variables, rules }));
                }
                Err(fault) => reader.report(&reader.root.join(file), format!("server {name}: {fault}")),
            }
        }
    }
    found
}

fn parse(mut entry: Value, mcp: &Mcp) -> Result<(Launch, Switch, Rules), String> {
    entry.as_object_mut().into_iter().for_each(mcp.to_usual_form);
    let launch: Launch = from_object(entry.clone())?;
    launch.check()?;
    Ok((launch, from_object(entry.clone())?, from_object(entry)?))
}

/// Each with the last file that has it.
fn entries(reader: &mut Reader, mcp: &Mcp) -> BTreeMap<String, (&'static str, Value)> {
    let mut entries = BTreeMap::new();
    for file in mcp.files() {
        for (name, entry) in entries_in(reader, file, mcp) {
            let merged = match (entries.remove(&name), entry) {
                (Some((_, Value::Object(earlier))), Value::Object(later)) => earlier.into_iter().chain(later).collect(),
                (_, entry) => entry,
            };
            entries.insert(name, (file, merged));
        }
    }
    // Such an entry switches a server of the user's own settings, which are not read.
    entries.retain(|_, (_, entry)| entry.as_object().is_none_or(|it| it.len() != 1 || !it.contains_key("enabled")));
    entries
}

fn entries_in(reader: &mut Reader, file: &str, &Mcp { key, keep_servers, .. }: &Mcp) -> Map<String, Value> {
    let path = reader.root.join(file);
    let mut settings: Map<_, _> = reader.settings(&path).unwrap_or_default();
    let mut servers = match settings.remove(key) {
        Some(Value::Object(servers)) => servers,
        None if !["mcpServers", "servers"].iter().any(|other| settings.contains_key(*other)) => Map::new(),
        _ => {
            reader.report(&path, format!("this host reads its servers from an object named `{key}`"));
            Map::new()
        }
    };
    keep_servers(&mut servers);
    if servers.len() > MAX_SERVERS_IN_FILE {
        reader.report(&path, format!("only {MAX_SERVERS_IN_FILE} of its servers were read"));
    }
    servers.into_iter().take(MAX_SERVERS_IN_FILE).collect()
}
