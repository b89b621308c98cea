//! Where a host lists its MCP servers, and how its settings allow and deny their tools.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::audit::{Decision, Precedence};
use super::tree::Dialect;

pub struct Mcp {
    pub file: &'static str,
    /// Other files of the same form. Their entries are laid over those of `file`, in this order.
    pub later_files: &'static [&'static str],
    pub dialect: Dialect,
    /// The top-level key that holds the servers, by name.
    pub key: &'static str,
    /// Leaves nothing but servers in the object at `key`.
    pub keep_servers: fn(&mut Map<String, Value>),
    /// The fields of our own server's entry.
    pub our_entry: &'static [(&'static str, Field)],
    /// The `$schema` that the host would otherwise add to the file at its next start, which would leave it changed.
    pub schema: Option<&'static str>,
    /// Gives an entry the usual `command`, `args`, `env`, `url` and `headers`, and Codex's names for its lists of tools.
    pub to_usual_form: fn(entry: &mut Map<String, Value>),
    pub variables: Variables,
    pub approvals: Option<McpApprovals>,
}

#[derive(Clone, Copy)]
pub enum Field {
    Text(&'static str),
    List(&'static [&'static str]),
    Number(u32),
    Table(&'static [(&'static str, &'static str)]),
}

/// How an entry refers to the environment.
#[derive(Clone, Copy, PartialEq)]
pub enum Variables {
    None,
    /// `${NAME}`.
    Braced,
    /// `${NAME}` or `$NAME`.
    BracedOrBare,
    /// `{env:NAME}`.
    Tagged,
}

/// Settings, apart from the list of servers, that approve servers and their tools.
pub struct McpApprovals {
    /// A later file overrides an earlier one.
    pub files: &'static [&'static str],
    pub parse: fn(Value) -> Result<McpRules, WrongType>,
    /// The host starts a server only once its user has approved it.
    pub asks_first: bool,
    pub precedence: Precedence,
    /// Whether a rule is about a tool, which is named as its server names it.
    pub is_about: fn(rule: &ToolRule, server: &str, tool: &str) -> bool,
}

pub type WrongType = serde_path_to_error::Error<serde_json::Error>;

/// What one of [`McpApprovals::files`] says.
#[derive(Default)]
pub struct McpRules {
    pub approves_all: Option<bool>,
    pub approved_servers: Vec<String>,
    pub rejected_servers: Vec<String>,
    /// If there are any, every other server is off.
    pub only_servers: Vec<String>,
    pub tools: Vec<ToolRule>,
}

pub struct ToolRule {
    pub decision: Decision,
    pub pattern: String,
}

/// The lists of rules that several hosts have.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct RuleLists {
    #[serde(alias = "allowed")]
    pub allow: Vec<String>,
    #[serde(alias = "confirmationRequired")]
    pub ask: Vec<String>,
    #[serde(alias = "exclude")]
    pub deny: Vec<String>,
}

impl Mcp {
    /// For a host that takes our entry in the usual form, fills in `${NAME}`, and asks for no approval.
    pub(crate) const fn new(file: &'static str, dialect: Dialect, key: &'static str) -> Self {
        const ENTRY: &[(&str, Field)] =
            &[("type", Field::Text("stdio")), ("command", Field::Text("harnessctl")), ("args", Field::List(&["mcp"]))];
        Self {
            file,
            later_files: &[],
            dialect,
            key,
            keep_servers: |_| (),
            our_entry: ENTRY,
            schema: None,
            to_usual_form: |_| (),
            variables: Variables::Braced,
            approvals: None,
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &'static str> {
        [self.file].into_iter().chain(self.later_files.iter().copied())
    }
}

impl From<Field> for Value {
    fn from(field: Field) -> Self {
        match field {
            Field::Text(text) => text.into(),
            Field::List(words) => words.into(),
            Field::Number(number) => number.into(),
            Field::Table(pairs) => pairs.iter().copied().collect(),
        }
    }
}

impl ToolRule {
    pub(crate) fn each(decision: Decision, patterns: impl IntoIterator<Item = String>) -> impl Iterator<Item = Self> {
        patterns.into_iter().map(move |pattern| Self { decision, pattern })
    }
}

impl RuleLists {
    /// The strictest come last.
    pub fn into_rules(self) -> impl Iterator<Item = ToolRule> {
        let lists = [(Decision::Allow, self.allow), (Decision::Ask, self.ask), (Decision::Deny, self.deny)];
        lists.into_iter().flat_map(|(decision, patterns)| ToolRule::each(decision, patterns))
    }
}

/// A name as a model is given it. The hosts are written in JavaScript, where a character may be two units.
pub(crate) fn normalized(name: &str, also_kept: &str) -> String {
    let is_kept = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-' || also_kept.contains(c);
    name.chars().flat_map(|c| std::iter::repeat_n(if is_kept(c) { c } else { '_' }, c.len_utf16())).collect()
}

/// Each `*` in the pattern stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))).is_some()
}

pub(crate) fn rename(entry: &mut Map<String, Value>, keys: &[(&str, &str)]) {
    for (own, usual) in keys {
        let value = entry.remove(*own);
        entry.extend(value.map(|value| (usual.to_string(), value)));
    }
}
