//! Runs each mode, for the command line and for MCP.

use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use harness_brain::guidance::Request;
use harness_brain::servers::{Confines, ServerView, Servers};
use harness_brain::{History, Problem, Task};
use harness_proto::{Error, Result};
use serde::Serialize;
use serde_json::{Map, Value};

use super::gather::{self, Daemon};
use super::{Brain, Probe, Registry, reports};
use crate::ops::session::Session;
use crate::output::Report;
use crate::process::watchdog::Group;

const PROBES_AT_ONCE: usize = 4;

#[derive(Serialize)]
struct Probed<'a> {
    servers: Vec<ServerView>,
    problems: &'a [Problem],
}

pub async fn execute(mode: Brain, session: &Session) -> Result<()> {
    let map = async |registry: Registry| -> Result<_> {
        let daemon = Daemon::find(session).await;
        Ok((gather::brain(session, &daemon, &crate::mcp::ToolSet::Core.listing(), registry.tools.as_deref())?, daemon))
    };
    match mode {
        Brain::Overview(registry) => {
            let (brain, _) = map(registry).await?;
            let view = brain.overview(SystemTime::now().into());
            show(session, &view, view.problems, || reports::overview(&view.body))
        }
        Brain::Capabilities { domain, registry } => {
            let domain = domain.map(|id| id.parse()).transpose()?;
            let (brain, _) = map(registry).await?;
            let view = brain.capabilities(domain);
            show(session, &view, view.problems, || reports::capabilities(&view.body))
        }
        Brain::Coverage(registry) => {
            let (brain, _) = map(registry).await?;
            let view = brain.coverage();
            show(session, &view, view.problems, || reports::coverage(&view.body))
        }
        Brain::Ecosystem => {
            let (brain, _) = map(Registry::default()).await?;
            let view = brain.ecosystem();
            show(session, &view, view.problems, || reports::ecosystem(&view.body))
        }
        Brain::ImplementationLoop(registry) => {
            let (brain, _) = map(registry).await?;
            let view = brain.implementation_loop();
            show(session, &view, view.problems, || reports::implementation_loop(&view.body))
        }
        Brain::Recommend { task, registry } => {
            let task: Task = task.join(" ").parse()?;
            let (brain, daemon) = map(registry).await?;
            let (nodes, history) = tokio::join!(daemon.nodes(), daemon.history());
            let advice = brain.recommend(&task, nodes.as_deref().map_err(Error::clone), borrowed(&history));
            show(session, &advice, advice.problems, || reports::recommendation(&advice))
        }
        Brain::Probe(probe) => probe.execute(session).await,
    }
}

pub async fn guidance(
    session: &Session,
    own_tools: &[Value],
    tool: &str,
    arguments: &Map<String, Value>,
) -> Result<Value> {
    let request = Request::parse(tool, arguments)?;
    let daemon = Daemon::find(session).await;
    let (nodes, history) = match request {
        Request::Recommend(_) => tokio::join!(daemon.nodes(), daemon.history()),
        _ => (Ok(Vec::new()), Ok(History::default())),
    };
    let brain = gather::brain(session, &daemon, own_tools, None)?;
    Ok(brain.guidance(&request, SystemTime::now().into(), nodes.as_deref().map_err(Error::clone), borrowed(&history)))
}

impl Probe {
    async fn execute(self, session: &Session) -> Result<()> {
        let mut servers = Servers::discover(&gather::root(session)?, session.client.home.dir());
        if self.revoke.is_empty() {
            servers.approve(&self.approve)?;
            probe_approved(session, &mut servers, &self.servers).await?;
        }
        self.revoke.iter().try_for_each(|name| servers.revoke(name))?;
        let probed = Probed { servers: servers.views(SystemTime::now().into()), problems: &servers.problems };
        show(session, &probed, probed.problems, || reports::servers(&probed.servers))
    }
}

async fn probe_approved(session: &Session, servers: &mut Servers, names: &[String]) -> Result<()> {
    let probes = stream::iter(servers.approved(names)?).map(async |server| -> Result<_> {
        // The watchdog ends the server and all that it started, even if this process is killed.
        let group = Group::start().await?;
        let probe = servers.probe(server, Confines { group: group.id(), timeout: session.client.timeout }).await;
        group.end().await;
        Ok((server, probe))
    });
    let probes: Vec<_> = probes.buffer_unordered(PROBES_AT_ONCE).collect().await;
    probes.into_iter().try_for_each(|probed| probed.and_then(|(server, probe)| servers.record(server, probe)))
}

fn borrowed(history: &Result<History>) -> Result<&History> {
    history.as_ref().map_err(Error::clone)
}

fn show(
    session: &Session,
    value: &impl Serialize,
    problems: &[Problem],
    report: impl FnOnce() -> Report,
) -> Result<()> {
    const MAX_WARNINGS: usize = 10;
    if !session.output.json {
        for Problem { file, message } in problems.iter().take(MAX_WARNINGS) {
            session.output.warn(format_args!("{file}: {message}"));
        }
        if problems.len() > MAX_WARNINGS {
            session.output.warn(format_args!("and {} more, which --json lists", problems.len() - MAX_WARNINGS));
        }
    }
    session.output.show(value, |_| report())
}
