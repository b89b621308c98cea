//! The programs that run coding agents. All that is known of one is the [`Description`] in its own file.

mod claude;
mod codex;
mod cursor;
mod description;
mod gemini;
mod opencode;
mod vscode;

use harness_proto::{Result, keywords};

pub use self::description::*;

keywords!(AgentHost, "host" {
    Claude = "claude",
    Codex = "codex",
    Cursor = "cursor",
    VsCode = "vscode",
    Gemini = "gemini",
    OpenCode = "opencode",
});

impl AgentHost {
    pub fn description(self) -> &'static Description {
        match self {
            Self::Claude => &claude::HOST,
            Self::Codex => &codex::HOST,
            Self::Cursor => &cursor::HOST,
            Self::VsCode => &vscode::HOST,
            Self::Gemini => &gemini::HOST,
            Self::OpenCode => &opencode::HOST,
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

    /// For messages: the hosts that `harnessctl hook` answers, as in "A or B".
    pub fn titles_with_hooks() -> String {
        let titles = Self::having(|host| &host.hooks).map(|(host, _)| host.description().title);
        titles.collect::<Vec<_>>().join(" or ")
    }

    pub fn by_name_or_alias(name: &str) -> Result<Self> {
        let aliased = Self::ALL.iter().find(|host| host.description().aliases.contains(&name));
        aliased.map_or_else(|| name.parse(), |host| Ok(*host))
    }
}
