//! What a host tells a hook. Hosts add fields freely, so unknown ones are ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use harness_config::hosts::AgentHost;
use harness_proto::Digest;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ops::agent_name::StartedBy;

#[derive(Deserialize)]
pub struct Event {
    #[serde(rename = "hook_event_name")]
    pub kind: EventKind,
    pub cwd: Option<PathBuf>,
    #[serde(default)]
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
    source: Option<String>,
    session_id: Option<String>,
    /// Only a subagent's events have it.
    agent_id: Option<Value>,
    #[serde(default)]
    pub stop_hook_active: bool,
    /// The host would drop any context that the hook added.
    #[serde(skip)]
    drops_context: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum EventKind {
    SessionStart,
    UserPromptSubmit,
    PreToolUse,
    PostToolUse,
    Stop,
    #[serde(other)]
    Other,
}

impl Event {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        let mut event: Self = serde_json::from_str(text)?;
        if event.kind == EventKind::PreToolUse {
            let fields: BTreeMap<String, Option<IgnoredAny>> = serde_json::from_str(text)?;
            let has = |field| fields.get(field).is_some_and(Option::is_some);
            event.drops_context = AgentHost::having(|host| &host.hooks)
                .any(|(_, hooks)| !hooks.takes_context_before_tools && hooks.event_marker.is_some_and(has));
        }
        Ok(event)
    }

    /// The files that the tool is about to write, move or delete.
    pub fn edits(&self) -> Vec<PathBuf> {
        let hosts = AgentHost::having(|host| &host.hooks).filter(|_| self.kind == EventKind::PreToolUse);
        hosts.flat_map(|(_, hooks)| (hooks.edited_files)(&self.tool_name, &self.tool_input)).collect()
    }

    /// The model starts with no memory of earlier work.
    pub fn is_fresh_start(&self) -> bool {
        self.kind == EventKind::SessionStart && matches!(self.source.as_deref(), Some("startup" | "clear"))
    }

    pub fn started_by(&self) -> StartedBy {
        let starting = self.session_id.as_ref().filter(|_| self.kind == EventKind::SessionStart);
        starting.map_or(StartedBy::Host, |id| StartedBy::Conversation(Digest::of(id)))
    }

    /// Whether added context would reach the agent. A subagent would keep it from its parent.
    pub fn takes_context(&self) -> bool {
        self.kind != EventKind::Other && !self.drops_context && self.agent_id.is_none()
    }
}
