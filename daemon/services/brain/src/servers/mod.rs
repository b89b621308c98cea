//! The MCP servers of a repository: configured by its files, approved by the user, and known by probing.

mod hosts;
mod launch;
mod probe;
mod remote;
mod rules;
mod secrets;
mod store;
mod variables;

use std::path::{Path, PathBuf};

use harness_config::hosts::mcp::Variables;
use harness_proto::{Code, Digest, Error, Result, Timestamp, exact_words};
pub use hosts::Source;
use launch::Launch;
pub use probe::{Confines, Probe};
use serde::Serialize;
use store::Store;
use variables::Filler;

use crate::facts::{Fact, Facts};
use crate::files::{Problem, Reader};
use crate::login::{Account, Logins, SignIn};
use crate::tool::Tool;

pub struct Servers {
    root: PathBuf,
    store: Store,
    servers: Vec<Server>,
    pub logins: Logins,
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
    /// Whether `probe` talks to a server, or why not.
    Standing, "standing" {
        Approved = "approved",
        NotApproved = "not-approved",
        Disabled = "disabled",
        /// It is `harnessctl mcp`, whose tools come from our own registry.
        Own = "own",
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerView {
    pub name: String,
    pub program: Option<String>,
    /// It has a URL and no command.
    pub remote: bool,
    pub sources: Vec<Source>,
    pub standing: Standing,
    pub facts: Facts,
    pub probed_at: Option<Timestamp>,
    pub tools: Vec<String>,
    pub error: Option<Error>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sign_in: Option<SignIn>,
}

impl Servers {
    /// Reads files, and starts nothing.
    pub fn discover(root: &Path, home: &Path, logins: Logins) -> Self {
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
        Self { root: root.into(), store, servers, logins, problems: reader.problems }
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
        let filler = self.filler(server);
        let probed = async {
            if server.launch.is_remote() {
                let endpoint = server.launch.endpoint(filler)?;
                Probe::of_remote(&endpoint, &self.account_of(server)?, &self.logins, confines).await
            } else {
                Ok(Probe::of_command(server.launch.invocation(filler)?, confines).await)
            }
        };
        probed.await.unwrap_or_else(Probe::not_tried)
    }

    /// What a sign-in to a remote server is for.
    pub fn account(&self, name: &str) -> Result<Account> {
        self.account_of(&self.servers[self.find(name)?]).map_err(|error| error.context(name))
    }

    pub fn view(&self, Approved(index): Approved, now: Timestamp) -> ServerView {
        self.view_of(&self.servers[index], now)
    }

    /// Keeps a probe for later commands.
    pub fn record(&mut self, Approved(index): Approved, probe: Probe) -> Result<()> {
        let server = &mut self.servers[index];
        self.store.keep(server.digest, server.probe.insert(probe))
    }

    /// The tools that probes have found.
    pub fn tools(&self, now: Timestamp) -> impl Iterator<Item = Tool> {
        self.servers.iter().flat_map(move |server| {
            let admitted = server.admitted(self.sign_in(server, now).as_ref(), now);
            let facts = server.facts(admitted, now);
            server.tools().iter().map(move |tool| Tool {
                server: Some(server.id.clone()),
                facts: Facts { authorized: server.authorizes(&tool.name, admitted), ..facts },
                ..tool.clone()
            })
        })
    }

    /// One of our own tools, with what the hosts' settings say of it. A user's own settings may name it unseen.
    pub fn adopt(&self, mut tool: Tool) -> Tool {
        let ours = || self.servers.iter().filter(|server| server.launch.is_ours());
        tool.facts.configured = Fact::shared(ours().map(|server| server.is_enabled().into()));
        tool.facts.authorized = Fact::shared(ours().map(|server| server.authorizes(&tool.name, Fact::Unknown)));
        tool
    }

    pub fn views(&self, now: Timestamp) -> Vec<ServerView> {
        self.servers.iter().map(|server| self.view_of(server, now)).collect()
    }

    fn view_of(&self, server: &Server, now: Timestamp) -> ServerView {
        let sign_in = self.sign_in(server, now);
        ServerView {
            name: server.id.clone(),
            program: server.launch.program().map(Into::into),
            remote: server.launch.is_remote(),
            sources: server.sources.clone(),
            standing: server.standing(),
            facts: server.facts(server.admitted(sign_in.as_ref(), now), now),
            probed_at: server.probe.as_ref().map(|probe| probe.at),
            tools: server.tools().iter().map(|tool| tool.name.clone()).collect(),
            error: server.probe.as_ref().and_then(|probe| probe.outcome.as_ref().err().cloned()),
            sign_in,
        }
    }

    fn filler(&self, server: &Server) -> Filler<'_> {
        let syntax = server.sources.iter().map(|source| source.variables).find(|syntax| *syntax != Variables::None);
        Filler { root: &self.root, syntax: syntax.unwrap_or(Variables::None) }
    }

    fn account_of(&self, server: &Server) -> Result<Account> {
        if !server.launch.is_remote() {
            return Err(Error::invalid("it is a command, with no sign-in", "Give it its key in its entry's env."));
        }
        let filler = self.filler(server);
        Ok(self.logins.of_server(&server.id, server.launch.url(filler)?, server.launch.client_settings(filler)?))
    }

    fn sign_in(&self, server: &Server, now: Timestamp) -> Option<SignIn> {
        Some(self.logins.view(&self.account_of(server).ok()?, now)).filter(|sign_in| sign_in.grant.is_some())
    }

    fn find(&self, name: &str) -> Result<usize> {
        let ids = |wanted: &dyn Fn(&&Server) -> bool| {
            self.servers.iter().filter(wanted).map(|server| server.id.as_str()).collect::<Vec<_>>().join(", ")
        };
        let mut found = self.servers.iter().enumerate().filter(|(_, server)| server.id == name || server.name == name);
        match (found.next(), found.next()) {
            (Some((index, _)), None) => Ok(index),
            (Some(_), Some(_)) => Err(Error::invalid(
                format!("the hosts' files give different entries for {name}"),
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

    /// Whether a remote server lets us in: yes only while the sign-in that it accepted lasts.
    fn admitted(&self, sign_in: Option<&SignIn>, now: Timestamp) -> Fact {
        match self.probe.as_ref().map(|probe| probe.admitted(now)).unwrap_or_default() {
            Fact::Yes => sign_in.map_or(Fact::No, |sign_in| Fact::shared([Fact::Yes, sign_in.authorized])),
            other => other,
        }
    }

    /// A host's settings can deny a remote server's tool, but only a sign-in authorizes it.
    fn authorizes(&self, tool: &str, admitted: Fact) -> Fact {
        let enabled = self.sources.iter().filter(|source| source.enabled != Fact::No);
        Fact::shared(enabled.map(|source| match source.rules.authorizes(&self.name, tool) {
            Fact::Yes | Fact::Unknown if self.launch.is_remote() => admitted,
            by_host => by_host,
        }))
    }

    fn facts(&self, admitted: Fact, now: Timestamp) -> Facts {
        let (reachable, healthy) =
            self.probe.as_ref().map(|probe| probe.reachable_and_healthy(now)).unwrap_or_default();
        let listed = self.probe.as_ref().and_then(|probe| probe.outcome.as_ref().ok());
        Facts {
            registered: listed.map_or(Fact::Unknown, |tools| (!tools.is_empty()).into()),
            configured: self.is_enabled().into(),
            reachable,
            healthy,
            authorized: match self.tools() {
                [] => admitted,
                tools => Fact::shared(tools.iter().map(|tool| self.authorizes(&tool.name, admitted))),
            },
        }
    }
}
