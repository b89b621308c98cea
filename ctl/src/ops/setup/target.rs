//! What `setup --host` can name.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use harness_config::hosts::tree::Dialect;
use harness_config::hosts::{AgentHost, Description, Hooks, Mcp};
use harness_proto::Result;
use serde::{Serialize, Serializer};

use super::{Action, Plan, git_hooks, json, toml};
use crate::git::Repo;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Agent(AgentHost),
    Git,
}

/// Each target that has something to set up, with its name.
static NAMED: LazyLock<(Vec<Target>, Vec<String>)> = LazyLock::new(|| {
    let hosts =
        AgentHost::ALL.iter().filter(|host| host.description().mcp.is_some() || host.description().hooks.is_some());
    let targets = hosts.copied().map(Target::Agent).chain([Target::Git]);
    targets.map(|target| (target, target.to_string())).unzip()
});

impl Target {
    pub fn description(self) -> Option<&'static Description> {
        match self {
            Self::Agent(host) => Some(host.description()),
            Self::Git => None,
        }
    }

    pub fn hooks(self) -> Option<&'static Hooks> {
        self.description()?.hooks.as_ref()
    }

    pub fn plan(self, plan: &mut Plan, repo: &Repo, action: Action) -> Result<()> {
        let Some(host) = self.description() else { return git_hooks::in_checkout(plan, repo, action) };
        if let Some(hooks) = &host.hooks {
            plan.rewrite(&repo.root().join(hooks.file), |text| json::hooks(text, hooks, repo.project.strict, action))?;
        }
        if let Some(mcp) = &host.mcp {
            plan.rewrite(&repo.root().join(mcp.file), |text| edit_servers(text, mcp, action))?;
        }
        Ok(())
    }

    /// Git, and the hosts that the repository uses or that are installed. If none of those can be guarded, all that can.
    pub(super) fn found_in(root: &Path) -> BTreeSet<Self> {
        let is_found = |host: &Description| {
            host.markers.iter().any(|marker| root.join(marker).exists())
                || host.program.as_ref().is_some_and(|program| which::which(program.name).is_ok())
        };
        let all = || Self::value_variants().iter().copied();
        let mut found: BTreeSet<_> = all().filter(|target| target.description().is_none_or(is_found)).collect();
        if found.iter().all(|target| target.hooks().is_none()) {
            found.extend(all().filter(|target| target.hooks().is_some()));
        }
        found
    }
}

pub(super) fn edit_servers(text: Option<&str>, mcp: &Mcp, action: Action) -> Result<Option<String>> {
    if mcp.dialect == Dialect::Toml { toml::server(text, mcp, action) } else { json::server(text, mcp, action) }
}

impl ValueEnum for Target {
    fn value_variants<'a>() -> &'a [Self] {
        &NAMED.0
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (_, name) = NAMED.0.iter().zip(&NAMED.1).find(|(target, _)| *target == self)?;
        Some(PossibleValue::new(name.as_str()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(host) => host.fmt(f),
            Self::Git => f.pad("git"),
        }
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
