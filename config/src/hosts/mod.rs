//! The programs that run coding agents. All that is known of one is the [`Description`] in its own file.

mod claude;
mod codex;
mod copilot;
mod cursor;
mod description;
mod gemini;
pub mod opencode;
pub mod transcript;
mod vscode;

use harness_proto::{Result, keywords};

pub use self::description::hooks::{EventKind, HookForm, Hooks};
pub use self::description::*;

/// What our MCP server needs from a host that passes on only the variables that it is told to.
pub const PASSED_VARIABLES: &[&str] = &[
    "HARNESS_AGENT",
    "HARNESS_HOME",
    "HARNESS_SPACE",
    "HARNESS_FENCE",
    "HARNESS_ITEM",
    "HARNESS_API",
    "HARNESS_TOKEN",
    "HARNESS_WORKTREE",
    "HARNESS_ACTIVITY_FILE",
    "XDG_STATE_HOME",
];

keywords!(AgentHost, "host" {
    Claude = "claude",
    Codex = "codex",
    Cursor = "cursor",
    VsCode = "vscode",
    Gemini = "gemini",
    OpenCode = "opencode",
    Copilot = "copilot",
});

impl AgentHost {
    /// Those that `setup` plugs into when it finds no host's program or settings.
    pub const USUAL: [Self; 2] = [Self::Claude, Self::Codex];

    pub fn description(self) -> &'static Description {
        match self {
            Self::Claude => &claude::HOST,
            Self::Codex => &codex::HOST,
            Self::Cursor => &cursor::HOST,
            Self::VsCode => &vscode::HOST,
            Self::Gemini => &gemini::HOST,
            Self::OpenCode => &opencode::HOST,
            Self::Copilot => &copilot::HOST,
        }
    }

    pub fn descriptions() -> impl Iterator<Item = &'static Description> {
        Self::ALL.iter().map(|host| host.description())
    }

    /// The hosts whose descriptions have some part, each with that part.
    pub fn having<T>(part: fn(&'static Description) -> &'static Option<T>) -> impl Iterator<Item = (Self, &'static T)> {
        Self::ALL.iter().filter_map(move |&host| Some((host, part(host.description()).as_ref()?)))
    }

    /// Every host's names for one thing.
    pub fn terms(term: audit::Term) -> impl Iterator<Item = &'static str> {
        let lists = Self::descriptions().flat_map(|host| host.audit.terms).filter(move |(kind, _)| *kind == term);
        lists.flat_map(|(_, names)| names.split(' '))
    }

    /// The host that sent a hook event. The later hosts add marks to the events of the earlier ones, so they come first.
    pub fn sender_of(event: &serde_json::Value) -> (Self, &'static Hooks) {
        let senders = Self::having(|host| &host.hooks).filter(|(_, hooks)| (hooks.is_sender)(event));
        senders.last().unwrap_or((Self::Claude, &claude::HOOKS))
    }

    pub fn by_name_or_alias(name: &str) -> Result<Self> {
        let aliased = Self::ALL.iter().find(|host| host.description().aliases.contains(&name));
        aliased.map_or_else(|| name.parse(), |host| Ok(*host))
    }
}
