//! A host's hooks: where they are set, which events they get, and the form of their answers.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// A hook that takes longer is given up on.
const TIMEOUT_SECONDS: u32 = 5;

pub struct Hooks {
    pub file: &'static str,
    pub form: HookForm,
    /// Settings that are not committed, and that the host reads from the root wherever it is started.
    pub local_file: Option<&'static str>,
    /// Whether the host finds its hooks when it is started below the root.
    pub runs_in_subfolders: bool,
    /// The host's names for the events that we take.
    pub events: &'static [(&'static str, EventKind)],
    /// The key and value that make a failed hook block the edit, which a strict project sets.
    pub block_on_failure: Option<(&'static str, &'static str)>,
    /// Copilot CLI runs the hooks of this file, and takes a command that isn't found for a denial.
    pub is_run_by_copilot: bool,
    /// The tools that the guard must run before.
    pub edit_tools: &'static [&'static str],
    /// How the names of our MCP tools start, if only a hook can tell the server who is calling one, and from where.
    pub own_tools: Option<&'static str>,
    /// The files that a call of a tool writes, moves or deletes. It is given every host's calls.
    pub edited_files: fn(tool: &str, input: &Value) -> Vec<PathBuf>,
    /// The file that the host takes a call's `path` to mean, in `folder`. `None` if it would search for one.
    pub file_meant: fn(folder: &Path, path: &Path, input: &Value) -> Option<PathBuf>,
    /// An event that would create `file`, with which `doctor` tries the guard.
    pub sample_edit: fn(root: &Path, file: &str) -> Value,
    /// Whether an event has this host's marks. Hosts run each other's hooks, so the command can't say whose it is.
    pub is_sender: fn(event: &Value) -> bool,
    /// The answer that blocks a tool call.
    pub denial: fn(reason: &str) -> Value,
    /// The events at which text from a hook reaches the model.
    pub context_events: &'static [EventKind],
    /// The answer that adds such text.
    pub context: fn(event_name: &str, text: &str) -> Value,
}

#[derive(Clone, Copy)]
pub enum HookForm {
    /// Claude Code's: each event has groups, and each group a matcher and commands.
    Grouped { timeout_units_per_second: u32 },
    /// Each event has commands, with these keys.
    Flat { command_key: &'static str, timeout_key: &'static str, has_matchers: bool },
    /// The whole file is ours. The function makes it from the path of harnessctl.
    Plugin(fn(program: &str) -> String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum EventKind {
    SessionStart,
    Prompt,
    BeforeTool,
    AfterTool,
    /// The end of a turn.
    Stop,
    SessionEnd,
    SubagentStart,
    SubagentEnd,
}

impl Hooks {
    /// Claude Code's form, which most hosts have taken over.
    pub(in crate::hosts) const DEFAULT: Self = Self {
        file: "",
        form: HookForm::Grouped { timeout_units_per_second: 1 },
        local_file: None,
        runs_in_subfolders: true,
        events: &[],
        block_on_failure: None,
        is_run_by_copilot: false,
        edit_tools: &[],
        own_tools: None,
        edited_files: |_, _| Vec::new(),
        file_meant: |_, path, _| Some(path.into()),
        sample_edit: |_, _| Value::Null,
        is_sender: |_| true,
        denial: |reason| {
            json!({"hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "permissionDecision": "deny",
                "permissionDecisionReason": reason,
            }})
        },
        context_events: &[],
        context: |name, text| json!({"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}),
    };

    /// The value of the `hooks` key of the host's settings, for hooks that run the shell command `command`.
    pub fn settings(&self, command: &str) -> Value {
        self.events.iter().map(|&(name, kind)| (name, json!([self.entry(kind, command)]))).collect()
    }

    /// Our element of the list for one event.
    pub fn entry(&self, kind: EventKind, command: &str) -> Value {
        // Codex warns of a longer one there.
        let seconds = if kind == EventKind::SessionEnd { 3 } else { TIMEOUT_SECONDS };
        let (mut entry, has_matcher) = match self.form {
            HookForm::Grouped { timeout_units_per_second } => {
                let timeout = seconds * timeout_units_per_second;
                (json!({"hooks": [{"type": "command", "command": command, "timeout": timeout}]}), true)
            }
            HookForm::Flat { command_key, timeout_key, has_matchers } => {
                (json!({"type": "command", command_key: command, timeout_key: seconds}), has_matchers)
            }
            HookForm::Plugin(_) => return Value::Null,
        };
        if has_matcher && kind == EventKind::BeforeTool {
            entry["matcher"] = self.matcher().into();
        }
        entry
    }

    /// The tools that the hook runs before, as a regular expression.
    pub fn matcher(&self) -> String {
        self.edit_tools.join("|") + &self.own_tools.map(|start| format!("|{start}.*")).unwrap_or_default()
    }

    pub fn kind_of(&self, event_name: &str) -> Option<EventKind> {
        self.events.iter().find(|(name, _)| *name == event_name).map(|(_, kind)| *kind)
    }
}

/// The paths that `input` has under any of `keys`.
pub(in crate::hosts) fn paths_under(input: &Value, keys: &[&str]) -> Vec<PathBuf> {
    keys.iter().filter_map(|key| input[key].as_str()).map(Into::into).collect()
}

/// An event before a tool call, with the fields that Claude Code gives it.
pub(in crate::hosts) fn tool_event(name: &str, root: &Path, tool: &str, input: Value) -> Value {
    json!({"hook_event_name": name, "cwd": root.to_string_lossy(), "tool_name": tool, "tool_input": input})
}
