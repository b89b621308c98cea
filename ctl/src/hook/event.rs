//! What a host tells a hook. Hosts add fields freely, so unknown ones are ignored.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use harness_config::hosts::{AgentHost, EventKind, Hooks};
use harness_proto::{Code, Digest, Result};
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::ops::agent_name::Caller;

const INPUT_KEYS: [&str; 2] = ["tool_input", "toolArgs"];

pub struct Event {
    pub host: AgentHost,
    hooks: &'static Hooks,
    /// `None` for an event that we don't take.
    pub kind: Option<EventKind>,
    name: String,
    fields: Value,
}

impl Event {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        let mut fields = Map::new();
        for (key, raw) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text)? {
            let value = match raw.get() {
                raw if INPUT_KEYS.contains(&&*key) => match serde_json::from_str(raw)? {
                    // Copilot CLI may send the arguments as a string of JSON.
                    Value::String(inner) => serde_json::from_str(&inner).unwrap_or(Value::String(inner)),
                    input => input,
                },
                // A tool's result may be large, and is of no use here.
                raw if raw.starts_with('{') => Map::new().into(),
                raw => serde_json::from_str(raw).unwrap_or_default(),
            };
            fields.insert(key, value);
        }
        let fields = Value::Object(fields);
        let (host, hooks) = AgentHost::sender_of(&fields);
        let name = match fields["hook_event_name"].as_str() {
            Some(name) => name,
            // Copilot CLI's own events don't say what they are.
            None if host != AgentHost::Copilot => return Err(serde_json::Error::missing_field("hook_event_name")),
            None if fields.get("toolResult").is_some() => "postToolUse",
            None if fields.get("toolName").is_some() => "preToolUse",
            None if fields.get("source").is_some() => "sessionStart",
            None => "",
        };
        let kind = AgentHost::having(|host| &host.hooks).find_map(|(_, hooks)| hooks.kind_of(name));
        Ok(Self { host, hooks, kind, name: name.into(), fields })
    }

    /// The folder that the agent is in.
    pub fn folder(&self) -> Option<&str> {
        self.text(&["cwd"]).or(self.fields["workspace_roots"][0].as_str())
    }

    /// The files that the tool is about to write, move or delete, or for each the reason that it can't be told.
    pub fn edits(&self, here: &Path) -> Vec<Result<PathBuf>> {
        let input = INPUT_KEYS.iter().find_map(|key| self.fields.get(key)).unwrap_or(&Value::Null);
        let hosts = AgentHost::having(|host| &host.hooks).filter(|_| self.kind == Some(EventKind::BeforeTool));
        let meant = |path: PathBuf| {
            let missing = || {
                Code::NotFound.error(
                    format!("there is no {} in {}", path.display(), here.display()),
                    "Give the file's whole path.",
                )
            };
            (self.hooks.file_meant)(here, &path, input).ok_or_else(missing)
        };
        hosts.flat_map(|(_, hooks)| (hooks.edited_files)(self.tool(), input)).map(meant).collect()
    }

    /// The model starts with no memory of earlier work.
    pub fn is_fresh_start(&self) -> bool {
        self.kind == Some(EventKind::SessionStart)
            && matches!(self.text(&["source"]), Some("startup" | "clear" | "new"))
    }

    pub fn caller(&self) -> Caller {
        let program = self.host.description().program.as_ref();
        let is_own_tool = self.hooks.own_tools.is_some_and(|start| self.tool().starts_with(start));
        Caller {
            event: self.kind,
            conversation: self.text(&["session_id", "sessionId", "conversation_id"]).map(Digest::of),
            is_one_of_many: program.is_some_and(|program| program.conversation_variable.is_some()),
            is_subagent: !self.fields["agent_id"].is_null(),
            call: self.text(&["tool_use_id"]).filter(|_| is_own_tool).map(Digest::of),
            ..Caller::default()
        }
    }

    /// Whether added text would reach the model. Text at the end of a turn starts another, which must not go on for ever.
    pub fn takes_context(&self) -> bool {
        self.kind.is_some_and(|kind| self.hooks.context_events.contains(&kind))
            && self.fields["stop_hook_active"] != true
    }

    pub fn denial(&self, reason: &str) -> Value {
        (self.hooks.denial)(reason)
    }

    pub fn context(&self, text: &str) -> Value {
        match self.kind {
            Some(EventKind::Stop) => json!({"decision": "block", "reason": text}),
            _ => (self.hooks.context)(&self.name, text),
        }
    }

    fn tool(&self) -> &str {
        self.text(&["tool_name", "toolName"]).unwrap_or_default()
    }

    fn text(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().filter_map(|key| self.fields[key].as_str()).find(|text| !text.is_empty())
    }
}
