//! How a host tells the auditor what its settings mean. The `paths` of these calls are those of [`Node::select`].

use harness_proto::keywords;

use super::tree::{Dialect, Node, Place};

/// How many keys of one object have their spelling checked.
const MAX_KEYS: usize = 256;

pub struct Audit {
    pub settings: &'static [SettingsFiles],
    /// For an editor, the starts of the top-level keys that concern agents. The auditor ignores the rest.
    pub agent_keys: Option<&'static [&'static str]>,
    /// Files of rules in a syntax of the host's own.
    pub rule_files: Option<(&'static str, ReadText)>,
    /// Finds the settings and commands in a file of prose. It is given every host's prose.
    pub read_prose: Option<ReadText>,
    pub precedence: Precedence,
    /// The settings that list plugins, each a package of npm's or a file beside the settings.
    pub npm_plugins: Option<&'static str>,
    /// Code that the host loads by itself. A path may end in `/*.ending`.
    pub code_files: &'static [&'static str],
    /// The events at which a hook blocks by exit status 2, while any other failure lets the call through.
    pub guard_events: &'static str,
    /// Where the host keeps its sign-in, from a home directory. A repository that serves as its home has them too.
    pub credential_files: &'static [&'static str],
    /// Files with which an agent could grant itself anything. A folder ends with a slash.
    pub control_files: &'static [&'static str],
    /// Part of the path of the user's own settings, which outlast a session.
    pub user_settings: Option<&'static str>,
    /// The host's own names for things, separated by spaces. The auditor looks for them in every host's files.
    pub terms: &'static [(Term, &'static str)],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Term {
    /// A flag that starts the host with no approval prompts.
    BypassFlag,
    /// A flag that takes a mode, and a mode that turns the prompts off.
    ModeFlag,
    BypassMode,
    /// A mode that approves every edit.
    EditMode,
    /// A variable in which a hook gets text that the model chose.
    InputVariable,
    /// Keys of settings that limit what may run, choose a model, log calls, and sign in.
    PermissionKey,
    ModelKey,
    LoggingKey,
    LoginKey,
    /// A file or a folder of one person's credentials or sessions, which `eject` leaves out.
    PrivateFile,
    PrivateFolder,
}

/// `source` is the [`Place::source`] of the text.
pub type ReadText = fn(&mut dyn Auditor, text: &str, source: usize);

pub struct SettingsFiles {
    /// A path may end in `/*.ending`.
    pub paths: &'static [&'static str],
    pub dialect: Dialect,
    pub read: fn(&mut dyn Auditor, &Node),
    /// The files are the host's only in a folder that is one of its plugins.
    pub only_in_plugin: bool,
}

/// Which of several permissions that match decides.
#[derive(Clone, Copy, PartialEq)]
pub enum Precedence {
    Strictest,
    /// The last that is written for the same agent.
    Last,
}

/// Takes note of what a host's file says, for the auditor's rules to judge.
pub trait Auditor {
    /// The objects at `paths` hold MCP servers by name.
    fn servers(&mut self, root: &Node, paths: &str);

    /// The file lists MCP servers, under either of the usual keys or at its top level.
    fn server_file(&mut self, root: &Node);

    /// The object holds hooks by event, in groups or in one list.
    fn events(&mut self, events: &Node);

    /// The key `hooks` is such an object.
    fn hooks(&mut self, root: &Node) {
        self.expect_types(root, "hooks", "");
        root.get("hooks").into_iter().for_each(|events| self.events(events));
    }

    /// Reads a JSON file that a plugin names, by its path from the project's folder.
    fn follow(&mut self, path: &str, read: fn(&mut dyn Auditor, &Node));

    /// The key `extraKnownMarketplaces` says where the plugins of `enabledPlugins` come from.
    fn marketplaces(&mut self, root: &Node);

    /// The host ignores this word unless it is a name that it knows. `names` has those that matter, and their like.
    fn spelling(&mut self, word: &str, names: &str, place: Place);

    /// Checks the spelling of an object's keys.
    fn keys(&mut self, object: Option<&Node>, names: &str) {
        let entries = || object.into_iter().flat_map(Node::entries);
        // A file for several hosts has one name in each host's case.
        let is_variant = |key: &str| entries().any(|(other, _)| other != key && other.eq_ignore_ascii_case(key));
        for (key, node) in entries().take(MAX_KEYS).filter(|(key, _)| !is_variant(key)) {
            self.spelling(key, names, node.place);
        }
    }

    /// The host runs each value at `paths`, a command line or a list of words, without asking.
    fn commands(&mut self, root: &Node, paths: &str);

    /// The host runs this command line without asking.
    fn command(&mut self, line: &str, place: Place);

    /// The host ignores or refuses a value of another type at these paths, and the rules in it.
    fn expect_types(&mut self, root: &Node, objects: &str, lists: &str);

    /// In `pattern`, `*` is any text. `written` is the rule as a finding quotes it.
    fn permission(&mut self, decision: Decision, tool: Tool, pattern: &str, written: String, place: Place);

    /// A permission for the shell commands that match a regular expression.
    fn regex_permission(&mut self, decision: Decision, regex: &str, written: String, place: Place);

    /// The permissions that follow in this file hold for one agent alone.
    fn enter_agent(&mut self, name: &str);

    fn risk(&mut self, written: String, place: Place, risk: Risk);

    /// A setting at `paths` is a risk if it is, or is a list with, one of the words in `values`.
    fn risky_values(&mut self, root: &Node, paths: &str, values: &str, risk: Risk) {
        self.risky_if(root, paths, &|value| values.split(' ').any(|risky| risky == value), risk);
    }

    fn risky_if(&mut self, root: &Node, paths: &str, is_risky: &dyn Fn(&str) -> bool, risk: Risk) {
        for node in root.select(paths).into_iter().flat_map(|node| node.elements().iter().chain([node])) {
            if let Some(value) = node.word().filter(|value| is_risky(value)) {
                self.risk(format!("{} = {value}", node.path), node.place, risk);
            }
        }
    }

    /// The agent may reach this folder, outside the project.
    fn reachable_folder(&mut self, folder: &str, written: String, place: Place);

    /// The settings at `paths` name such folders.
    fn reachable_folders(&mut self, root: &Node, paths: &str) {
        for (folder, node) in root.texts(paths) {
            self.reachable_folder(folder, format!("{} = {folder}", node.path), node.place);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    All,
    Shell,
    Read,
    Edit,
    Fetch,
    Mcp,
    Other,
}

/// What a setting takes away, how severe that is, and the words in which a finding says so.
#[derive(Clone, Copy)]
pub struct Risk(pub Effect, pub Severity, pub &'static str);

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    SkipsAllPrompts,
    SkipsSomePrompts,
    WeakensSandbox,
    OpensNetwork,
    OpensCredentials,
    DisablesGuard,
}

keywords!(Severity, "severity" {
    /// The worst of no findings.
    Clean = "clean",
    Low = "low",
    Medium = "medium",
    High = "high",
    Critical = "critical",
});

impl Audit {
    pub(crate) const DEFAULT: Self = Self {
        settings: &[],
        agent_keys: None,
        rule_files: None,
        read_prose: None,
        precedence: Precedence::Strictest,
        npm_plugins: None,
        code_files: &[],
        guard_events: "",
        credential_files: &[],
        control_files: &[],
        user_settings: None,
        terms: &[],
    };
}

impl SettingsFiles {
    pub(crate) const fn new(paths: &'static [&str], dialect: Dialect, read: fn(&mut dyn Auditor, &Node)) -> Self {
        Self { paths, dialect, read, only_in_plugin: false }
    }
}

/// The risks that several hosts have.
impl Risk {
    pub const NO_PROMPTS: Self = Self(Effect::SkipsAllPrompts, Severity::High, "turns every approval prompt off");
    pub const NO_EDIT_PROMPTS: Self = Self(Effect::SkipsSomePrompts, Severity::Low, "makes every edit unasked");
    pub const NO_SANDBOX: Self = Self(Effect::WeakensSandbox, Severity::Medium, "turns the sandbox off");
    pub const WIDE_FOLDER: Self =
        Self(Effect::WeakensSandbox, Severity::Medium, "opens a whole home directory or disk to the agent");
    pub const WHOLE_SERVER: Self =
        Self(Effect::SkipsSomePrompts, Severity::Medium, "runs every tool of this server unasked");
    pub const NO_HOOKS: Self =
        Self(Effect::DisablesGuard, Severity::Medium, "turns hooks off, and the guards among them");
    pub const NETWORK: Self = Self(Effect::OpensNetwork, Severity::Medium, "lets sandboxed commands reach the network");
    pub const ANY_DOMAIN: Self = Self(Effect::OpensNetwork, Severity::Medium, "lets commands reach any host");
}

/// Whether the path is the whole disk or a whole home directory.
pub fn is_home_or_root(path: &str) -> bool {
    let plain = path.replace('\\', "/").to_ascii_lowercase();
    let parts: Vec<_> = plain.split('/').filter(|part| !matches!(*part, "" | "*" | "**" | "?")).collect();
    let (is_absolute, parts) = match &parts[..] {
        [drive, rest @ ..] if drive.len() == 2 && drive.ends_with(':') => (true, rest),
        // As Git Bash and WSL write a drive.
        [drive, rest @ ..] | ["mnt", drive, rest @ ..] if drive.len() == 1 && rest.first() == Some(&"users") => {
            (plain.starts_with('/'), rest)
        }
        all => (plain.starts_with('/'), all),
    };
    match parts {
        [] | ["root"] | ["home" | "users"] | ["home" | "users", _] => is_absolute,
        [home] => ["~", "$home", "${home}", "${userhome}", "${env:home}", "{env:home}", "%userprofile%"].contains(home),
        _ => false,
    }
}
