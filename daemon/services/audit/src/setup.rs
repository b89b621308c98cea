//! What all the hosts' files say, in one vocabulary. Rules read this and nothing else.

use std::collections::BTreeMap;
use std::rc::Rc;

use harness_config::hosts::AgentHost;
use harness_config::hosts::audit::Precedence;
pub use harness_config::hosts::audit::{Decision, Effect, Tool};

use crate::finding::Severity;
use crate::read::{Node, Place, Source, Value};
use crate::text::code::Deed;
use crate::text::exit::Exit;
use crate::text::fits;
use crate::text::package::Package;
use crate::text::shell::{Command, Script};
use crate::text::url::Url;

#[derive(Default)]
pub struct Setup {
    pub sources: Vec<Source>,
    /// The hosts' settings files that could be read.
    pub settings: Vec<(AgentHost, Node)>,
    /// The indexes of the sources that are prose for an agent, in ascending order.
    pub instructions: Vec<usize>,
    /// What could not be read, and why.
    pub faults: Vec<(Place, String)>,
    /// The same for code, which no host refuses for that.
    pub opaque_scripts: Vec<(Place, String)>,
    pub servers: Vec<Server>,
    pub permissions: Vec<Permission>,
    pub risky_settings: Vec<RiskySetting>,
    pub hooks: Vec<Hook>,
    /// Where the hooks of the type `http` post each event.
    pub hook_addresses: Vec<(String, Place)>,
    pub acts: Vec<Act>,
    pub guards: Vec<Guard>,
    /// How each script may end, by the index of its source.
    pub exits: BTreeMap<usize, Vec<Exit>>,
    pub missing_scripts: Vec<MissingScript>,
    pub misspellings: Vec<Misspelling>,
    /// The plugins that a host fetches.
    pub plugins: Vec<(Package, Place)>,
    pub credential_files: Vec<(AgentHost, Place)>,
    pub strings: Vec<Setting>,
    /// MetaHarness's `.harness/mcp-policy.json`.
    pub policy: Option<Node>,
    /// A `package.json` with no lockfile beside it.
    pub unlocked_packages: Option<Node>,
    /// The repository's `.harness/audit.toml`.
    pub ignores: Option<Node>,
    /// The folders that were looked in, as [`Scope::project`] has them.
    pub projects: Vec<String>,
}

pub struct Server {
    pub project: Rc<str>,
    pub name: String,
    pub place: Place,
    pub is_enabled: bool,
    pub launch: Script,
    /// The words of its launch, as they are written.
    pub words: Vec<(String, Place)>,
    pub url: Option<(String, Place)>,
}

#[derive(Clone)]
pub struct Permission {
    pub scope: Scope,
    pub decision: Decision,
    pub tool: Tool,
    /// The commands, paths or tools that it is about. `*` is all of them.
    pub pattern: String,
    pub written: String,
    pub place: Place,
}

/// What a permission applies to. Only permissions of one scope can override each other.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub host: AgentHost,
    /// The folder of the project, with a slash at its end unless it is the root.
    pub project: Rc<str>,
    /// The one agent, skill or command that it is for.
    pub only: Option<Rc<str>>,
}

/// A setting that takes a safeguard away.
pub struct RiskySetting {
    pub effect: Effect,
    pub severity: Severity,
    /// The setting and its value.
    pub written: String,
    pub consequence: &'static str,
    pub place: Place,
}

/// A command that a host runs by itself, or a script that one names.
pub struct Hook {
    pub script: Script,
    pub place: Place,
    /// The script is a whole file, so each command has a place of its own.
    pub is_file: bool,
    pub project: Rc<str>,
}

/// Something that a hook's or a plugin's Python or JavaScript does.
pub struct Act {
    pub deed: Deed,
    /// The function that does it.
    pub function: String,
    pub place: Place,
}

/// A hook that can stop a call, and only by exit status 2 or by its answer.
pub struct Guard {
    pub line: String,
    pub place: Place,
    pub is_async: bool,
    /// Those of the line itself.
    pub exits: Vec<Exit>,
    /// The indexes of the sources that the line runs.
    pub scripts: Vec<usize>,
}

pub struct MissingScript {
    pub path: String,
    pub place: Place,
    pub is_guard: bool,
    /// The folder that it would be in has other files.
    pub has_neighbours: bool,
}

pub struct Misspelling {
    pub written: String,
    pub meant: String,
    pub place: Place,
}

/// Any string in a host's settings.
pub struct Setting {
    /// Its key, or the flag before it in a list.
    pub name: String,
    pub path: Rc<str>,
    pub text: String,
    pub place: Place,
}

/// A command that runs without approval, in a hook or in a server's launch.
pub struct Run<'a> {
    pub command: &'a Command,
    pub script: &'a Script,
    pub place: Place,
}

impl Setup {
    pub fn uses_mcp(&self) -> bool {
        !self.servers.is_empty() || self.policy.is_some()
    }

    pub fn file(&self, place: Place) -> &str {
        &self.sources[place.source].path
    }

    /// The allow rules that no stricter rule cancels.
    pub fn granted(&self) -> impl Iterator<Item = &Permission> {
        self.permissions.iter().filter(|rule| rule.decision == Decision::Allow && !self.is_stopped(rule, &rule.pattern))
    }

    /// Whether a stricter rule stops one command or path that an allow rule covers.
    pub fn is_stopped(&self, allow: &Permission, case: &str) -> bool {
        let last_wins = allow.scope.host.description().audit.precedence == Precedence::Last;
        self.permissions.iter().any(|rule| {
            rule.decision != Decision::Allow
                && (rule.tool == allow.tool || rule.tool == Tool::All)
                && rule.scope.contains(&allow.scope)
                && (!last_wins || (rule.scope == allow.scope && rule.place > allow.place))
                && fits(&rule.pattern, case)
        })
    }

    pub fn risky_settings(&self, effect: Effect) -> impl Iterator<Item = &RiskySetting> {
        self.risky_settings.iter().filter(move |setting| setting.effect == effect)
    }

    /// The setting of MetaHarness's policy, or the place where it is missing. `None` with no policy.
    pub fn policy_setting(&self, key: &str) -> Option<(&Value, Place)> {
        let policy = self.policy.as_ref()?;
        let start = Place { end: policy.place.start, ..policy.place };
        Some(policy.get(key).map_or((&Value::Null, start), |node| (&node.value, node.place)))
    }

    pub fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        self.hook_runs().chain(self.server_runs())
    }

    pub fn hook_runs(&self) -> impl Iterator<Item = Run<'_>> {
        self.hooks.iter().flat_map(|hook| {
            hook.script.commands.iter().map(|command| {
                let place = if hook.is_file { Place::new(hook.place.source, command.span.clone()) } else { hook.place };
                Run { command, script: &hook.script, place }
            })
        })
    }

    fn server_runs(&self) -> impl Iterator<Item = Run<'_>> {
        self.servers.iter().flat_map(|server| {
            let place = server.words.first().map_or(server.place, |(_, place)| *place);
            server.launch.commands.iter().map(move |command| Run { command, script: &server.launch, place })
        })
    }
}

impl Server {
    pub fn packages(&self) -> impl Iterator<Item = Package> {
        self.launch.commands.iter().flat_map(Package::fetched_by)
    }

    pub fn is_for_files(&self) -> bool {
        self.words.iter().any(|(word, _)| word.contains("filesystem"))
    }

    pub fn is_remote(&self) -> bool {
        self.is_enabled
            && self.url.as_ref().is_some_and(|(url, _)| Url::all_in(url).next().is_none_or(|url| url.is_remote()))
    }

    /// The place of the launch's word that holds this text.
    pub fn place_of(&self, text: &str) -> Place {
        self.words.iter().find(|(word, _)| word.contains(text)).map_or(self.place, |(_, place)| *place)
    }
}

impl Run<'_> {
    pub fn feeders(&self) -> &[Command] {
        self.script.feeders(self.command)
    }

    pub fn line(&self) -> String {
        self.command.words.join(" ")
    }
}

impl Permission {
    /// Whether it covers every command, path or tool of its kind.
    pub fn is_whole(&self) -> bool {
        self.pattern.contains('*') && self.pattern.chars().all(|c| "*/. ".contains(c))
    }

    /// A rule that holds only while one skill or agent is at work is one step less severe.
    pub fn weigh(&self, severity: Severity) -> Severity {
        match (&self.scope.only, severity) {
            (None, _) => severity,
            (_, Severity::High) => Severity::Medium,
            _ => Severity::Low,
        }
    }
}

impl Scope {
    pub fn contains(&self, other: &Self) -> bool {
        self.host == other.host && self.project == other.project && (self.only.is_none() || self.only == other.only)
    }
}
