//! The MCP servers of a repository: configured by its files, approved by the user, and known by probing.

mod hosts;
mod launch;
mod probe;
mod secrets;
mod store;

use std::path::{Path, PathBuf};

use harness_proto::{Code, Digest, Error, Result, Timestamp, exact_words};
pub use hosts::Source;
use launch::Launch;
pub use probe::{Confines, Probe};
use serde::Serialize;
use store::Store;

use crate::facts::{Fact, Facts};
use crate::files::{Problem, Reader};
use crate::tool::Tool;

pub struct Servers {
    root: PathBuf,
    store: Store,
    servers: Vec<Server>,
    pub problems: Vec<Problem>,
}

/// Entries of one name that start the same thing are one server, whichever hosts have them.
struct Server {
    name: String,
    /// The name, with `@host` where hosts mean different things by it.
    id: String,
    launch: Launch,
    digest: Digest,
    sources: Vec<Source>,
    approved: bool,
    probe: Option<Probe>,
}

/// A server that the user has approved as it now stands. Only this can be probed.
#[derive(Clone, Copy, PartialEq)]
pub struct Approved(usize);

exact_words! {
    /// Whether `probe` starts a server, or why not.
    Standing, "standing" {
        Approved = "approved",
        NotApproved = "not-approved",
        Disabled = "disabled",
        /// It has a URL and no command.
        Remote = "remote",
        /// It is `harnessctl mcp`, whose tools come from our own registry.
        Own = "own",
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerView {
    pub name: String,
    pub program: Option<String>,
    pub sources: Vec<Source>,
    pub standing: Standing,
    pub facts: Facts,
    pub probed_at: Option<Timestamp>,
    pub tools: Vec<String>,
    pub error: Option<Error>,
}

impl Servers {
    /// Reads files, and starts nothing.
    pub fn discover(root: &Path, home: &Path) -> Self {
        let mut reader = Reader::new(root);
        let store = Store::in_home(home);
        let mut servers = Vec::<Server>::new();
        for (name, launch, source) in hosts::read(&mut reader) {
            let digest = launch.digest(root, &name);
            if let Some(same) = servers.iter_mut().find(|server| server.digest == digest) {
                same.sources.push(source);
                continue;
            }
            let approved = store.is_approved(digest);
            let probe = store.probe(digest, &mut reader);
            servers.push(Server { id: name.clone(), name, launch, digest, sources: vec![source], approved, probe });
        }
        servers.sort_by(|a, b| a.name.cmp(&b.name));
        for namesakes in servers.chunk_by_mut(|a, b| a.name == b.name).filter(|namesakes| namesakes.len() > 1) {
            namesakes.iter_mut().for_each(|server| server.id = format!("{}@{}", server.name, server.sources[0].host));
        }
        Self { root: root.into(), store, servers, problems: reader.problems }
    }

    /// Approves all of them, or if one can't be, none.
    pub fn approve(&mut self, names: &[String]) -> Result<()> {
        let startable = |name: &String| {
            let index = self.find(name)?;
            match self.servers[index].standing() {
                Standing::Approved | Standing::NotApproved => Ok(index),
                _ => Err(self.servers[index].refusal()),
            }
        };
        for index in names.iter().map(startable).collect::<Result<Vec<_>>>()? {
            self.store.approve(self.servers[index].digest)?;
            self.servers[index].approved = true;
        }
        Ok(())
    }

    pub fn revoke(&mut self, name: &str) -> Result<()> {
        let index = self.find(name)?;
        let server = &mut self.servers[index];
        (server.approved, server.probe) = (false, None);
        self.store.forget(server.digest)
    }

    /// The named servers, each of which must be approved. With no names, all that are.
    pub fn approved(&self, names: &[String]) -> Result<Vec<Approved>> {
        let named = names.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?;
        let mut approved = Vec::new();
        for (index, server) in self.servers.iter().enumerate() {
            match (server.standing(), named.contains(&index)) {
                (Standing::Approved, asked) if asked || named.is_empty() => approved.push(Approved(index)),
                (_, true) => return Err(server.refusal()),
                (_, false) => {}
            }
        }
        Ok(approved)
    }

    pub async fn probe(&self, Approved(index): Approved, confines: Confines) -> Probe {
        let server = &self.servers[index];
        let expands = server.sources.iter().any(|source| source.expands_variables);
        Probe::take(server.launch.invocation(&self.root, expands), confines).await
    }

    /// Keeps a probe for later commands.
    pub fn record(&mut self, Approved(index): Approved, probe: Probe) -> Result<()> {
        let server = &mut self.servers[index];
        self.store.keep(server.digest, server.probe.insert(probe))
    }

    /// The tools that probes have found.
    pub fn tools(&self, now: Timestamp) -> impl Iterator<Item = Tool> {
        self.servers.iter().flat_map(move |server| {
            server.tools().iter().map(move |tool| Tool {
                server: Some(server.id.clone()),
                facts: Facts { authorized: server.authorizes(&tool.name), ..server.facts(now) },
                ..tool.clone()
            })
        })
    }

    /// One of our own tools, with what the hosts' settings say of it. A user's own settings may name it unseen.
    pub fn adopt(&self, mut tool: Tool) -> Tool {
        let ours = || self.servers.iter().filter(|server| server.launch.is_ours());
        tool.facts.configured = Fact::shared(ours().map(|server| server.is_enabled().into()));
        tool.facts.authorized = Fact::shared(ours().map(|server| server.authorizes(&tool.name)));
        tool
    }

    pub fn views(&self, now: Timestamp) -> Vec<ServerView> {
        let view = |server: &Server| ServerView {
            name: server.id.clone(),
            program: server.launch.program().map(Into::into),
            sources: server.sources.clone(),
            standing: server.standing(),
            facts: server.facts(now),
            probed_at: server.probe.as_ref().map(|probe| probe.at),
            tools: server.tools().iter().map(|tool| tool.name.clone()).collect(),
            error: server.probe.as_ref().and_then(|probe| probe.outcome.as_ref().err().cloned()),
        };
        self.servers.iter().map(view).collect()
    }

    fn find(&self, name: &str) -> Result<usize> {
        let ids = |wanted: &dyn Fn(&&Server) -> bool| {
            self.servers.iter().filter(wanted).map(|server| server.id.as_str()).collect::<Vec<_>>().join(", ")
        };
        let mut found = self.servers.iter().enumerate().filter(|(_, server)| server.id == name || server.name == name);
        match (found.next(), found.next()) {
            (Some((index, _)), None) => Ok(index),
            (Some(_), Some(_)) => Err(Error::invalid(
                format!("the hosts' files give different commands for {name}"),
                format!("Name one of {}.", ids(&|server| server.id == name || server.name == name)),
            )),
            (None, _) => Err(Code::NotFound.error(
                format!("no MCP server named {name} is configured here"),
                "`harnessctl brain ecosystem` lists the servers, and the files that could not be read.",
            )),
        }
    }
}

impl Server {
    fn is_enabled(&self) -> bool {
        self.sources.iter().any(|source| source.enabled != Fact::No)
    }

    fn standing(&self) -> Standing {
        match () {
            () if !self.is_enabled() => Standing::Disabled,
            () if self.launch.is_ours() => Standing::Own,
            () if self.launch.is_remote() => Standing::Remote,
            () if self.approved => Standing::Approved,
            () => Standing::NotApproved,
        }
    }

    fn refusal(&self) -> Error {
        let id = &self.id;
        let file = self.sources[0].file;
        match self.standing() {
            Standing::Disabled => Error::invalid(format!("{id} is switched off"), "Enable it in its host's settings."),
            Standing::Own => Error::invalid(format!("{id} is harnessctl itself"), "Its tools are known with no probe."),
            Standing::Remote => Error::invalid(
                format!("{id} is a remote server, and a probe only starts local ones"),
                "Save its tools/list result, and give that with --tools.",
            ),
            Standing::Approved | Standing::NotApproved => Code::Denied.error(
                format!("{id} has not been approved as it now stands"),
                format!(
                    "Read its entry in {file}, then run `harnessctl brain probe --approve {}`.",
                    shell_words::quote(id)
                ),
            ),
        }
    }

    fn tools(&self) -> &[Tool] {
        self.probe.as_ref().and_then(|probe| probe.outcome.as_deref().ok()).unwrap_or_default()
    }

    fn authorizes(&self, tool: &str) -> Fact {
        let enabled = self.sources.iter().filter(|source| source.enabled != Fact::No);
        Fact::shared(enabled.map(|source| source.authorizes(tool)))
    }

    fn facts(&self, now: Timestamp) -> Facts {
        let (reachable, healthy) =
            self.probe.as_ref().map(|probe| probe.reachable_and_healthy(now)).unwrap_or_default();
        let listed = self.probe.as_ref().and_then(|probe| probe.outcome.as_ref().ok());
        Facts {
            registered: listed.map_or(Fact::Unknown, |tools| (!tools.is_empty()).into()),
            configured: self.is_enabled().into(),
            reachable,
            healthy,
            authorized: Fact::shared(self.tools().iter().map(|tool| self.authorizes(&tool.name))),
        }
    }
}
