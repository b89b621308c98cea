//! What Claude Code and Codex tell a hook. Both add fields freely, so unknown ones pass.

use std::path::PathBuf;

use harness_proto::Digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ops::agent_name::StartedBy;

const PATCH_MARKERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

#[derive(Deserialize)]
pub struct Event {
    #[serde(rename = "hook_event_name")]
    pub moment: Moment,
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
    /// Only Codex sends it.
    turn_id: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Moment {
    SessionStart,
    UserPromptSubmit,
    PreToolUse,
    PostToolUse,
    Stop,
    #[serde(other)]
    Other,
}

impl Event {
    /// The files that the tool is about to write, move or delete.
    pub fn edits(&self) -> Vec<PathBuf> {
        let input = &self.tool_input;
        match self.tool_name.as_str() {
            _ if self.moment != Moment::PreToolUse => Vec::new(),
            "Edit" | "MultiEdit" | "Write" | "NotebookEdit" => {
                ["file_path", "notebook_path"].iter().filter_map(|key| input[key].as_str()).map(Into::into).collect()
            }
            "apply_patch" => texts(input).into_iter().flat_map(patched).collect(),
            "Bash" | "shell" => {
                let command = texts(&input["command"]);
                let applies = command.iter().any(|text| text.contains("apply_patch"));
                command.into_iter().filter(|_| applies).flat_map(patched).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The model starts with no memory of earlier work.
    pub fn is_fresh_start(&self) -> bool {
        self.moment == Moment::SessionStart && matches!(self.source.as_deref(), Some("startup" | "clear"))
    }

    pub fn started_by(&self) -> StartedBy {
        let starting = self.session_id.as_ref().filter(|_| self.moment == Moment::SessionStart);
        starting.map_or(StartedBy::Host, |id| StartedBy::Conversation(Digest::of(id)))
    }

    /// Some releases of Codex drop context that comes before a tool call, and a subagent would keep it from its parent.
    pub fn takes_context(&self) -> bool {
        let is_dropped = self.moment == Moment::PreToolUse && self.turn_id.is_some();
        self.moment != Moment::Other && !is_dropped && self.agent_id.is_none()
    }
}

fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(parts) => parts.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// Codex reads a marker that has space around it too.
fn patched(patch: &str) -> impl Iterator<Item = PathBuf> {
    let file =
        |line: &str| PATCH_MARKERS.iter().find_map(|marker| Some(line.trim().strip_prefix(marker)?.trim().into()));
    patch.lines().filter_map(file)
}
