//! What one host's settings say of a server and its tools.

use std::sync::Arc;

use harness_config::hosts::audit::{Decision, Precedence};
use harness_config::hosts::mcp::{McpApprovals, McpRules, matches};
use serde::Deserialize;
use serde_json::Value;

use crate::facts::Fact;
use crate::files::{Reader, wrong_type};

/// The rules of a host, which all its servers share.
pub(super) struct HostRules {
    approvals: &'static McpApprovals,
    files: Vec<McpRules>,
}

/// The lists in a server's own entry, and its host's rules.
#[derive(Clone, Deserialize)]
pub(super) struct Rules {
    enabled_tools: Option<Vec<String>>,
    #[serde(default)]
    disabled_tools: Vec<String>,
    #[serde(skip)]
    host: Option<Arc<HostRules>>,
}

impl HostRules {
    pub fn read(reader: &mut Reader, approvals: &'static McpApprovals) -> Self {
        let read = |file| {
            let path = reader.root.join(file);
            let settings = Value::Object(reader.settings(&path)?);
            (approvals.parse)(settings).map_err(|cause| reader.report(&path, wrong_type(cause))).ok()
        };
        Self { approvals, files: approvals.files.iter().filter_map(read).collect() }
    }

    /// Unknown where the host asks its user first.
    pub fn enables(&self, server: &str) -> Fact {
        let names = |list: &[String]| list.iter().any(|name| name == server);
        let is_left_out = |file: &McpRules| !file.only_servers.is_empty() && !names(&file.only_servers);
        let is_approved = self.files.iter().rev().find_map(|file| file.approves_all) == Some(true)
            || self.files.iter().any(|file| names(&file.approved_servers));
        match () {
            () if self.files.iter().any(|file| names(&file.rejected_servers) || is_left_out(file)) => Fact::No,
            () if self.approvals.asks_first && !is_approved => Fact::Unknown,
            () => Fact::Yes,
        }
    }

    fn decision(&self, server: &str, tool: &str) -> Option<Decision> {
        let rules = self.files.iter().flat_map(|file| &file.tools);
        let mut decisions = rules.filter(|rule| (self.approvals.is_about)(rule, server, tool)).map(|it| it.decision);
        match self.approvals.precedence {
            Precedence::Last => decisions.next_back(),
            Precedence::Strictest => decisions.max_by_key(|it| (*it == Decision::Deny, *it == Decision::Ask)),
        }
    }
}

impl Rules {
    pub fn under(self, host: Option<Arc<HostRules>>) -> Self {
        Self { host, ..self }
    }

    pub fn authorizes(&self, server: &str, tool: &str) -> Fact {
        let among = |patterns: &Vec<String>| patterns.iter().any(|pattern| matches(pattern, tool));
        if among(&self.disabled_tools) || self.enabled_tools.as_ref().is_some_and(|only| !among(only)) {
            return Fact::No;
        }
        match self.host.as_ref().and_then(|host| host.decision(server, tool)) {
            Some(Decision::Allow) => Fact::Yes,
            Some(Decision::Deny) => Fact::No,
            Some(Decision::Ask) | None => Fact::Unknown,
        }
    }
}
