//! Runs each of the brain's commands.

use std::time::SystemTime;

use harness_brain::login::SignIn;
use harness_brain::servers::ServerView;
use harness_brain::{Problem, Task};
use harness_proto::{Error, Result};
use serde::Serialize;

use super::{Brain, Probe, Registry, login, report};
use crate::cli::{Cli, Context};
use crate::ops::brain::{self, Daemon, OwnTools};
use crate::output::Report;

#[derive(Serialize)]
struct Probed<'a> {
    servers: Vec<ServerView>,
    issuers: Vec<SignIn>,
    problems: &'a [Problem],
}

pub async fn execute(mode: Brain, cx: &Context) -> Result<()> {
    let build = async |registry: Registry| -> Result<_> {
        let daemon = Daemon::find(cx).await;
        let own = OwnTools { mcp: (cx.mcp_tools)(), commands: Cli::leaf_commands() };
        Ok((brain::build(cx, &daemon, &own, registry.tools.as_deref())?, daemon))
    };
    match mode {
        Brain::Overview(registry) => {
            let (brain, _) = build(registry).await?;
            let view = brain.overview(SystemTime::now().into());
            show(cx, &view, view.problems, || report::overview(&view.body))
        }
        Brain::Capabilities { domain, registry } => {
            let domain = domain.map(|id| id.parse()).transpose()?;
            let (brain, _) = build(registry).await?;
            let view = brain.capabilities(domain);
            show(cx, &view, view.problems, || report::capabilities(&view.body))
        }
        Brain::Coverage(registry) => {
            let (brain, _) = build(registry).await?;
            let view = brain.coverage();
            show(cx, &view, view.problems, || report::coverage(&view.body))
        }
        Brain::Ecosystem => {
            let (brain, _) = build(Registry::default()).await?;
            let view = brain.ecosystem();
            show(cx, &view, view.problems, || report::ecosystem(&view.body))
        }
        Brain::ImplementationLoop(registry) => {
            let (brain, _) = build(registry).await?;
            let view = brain.implementation_loop();
            show(cx, &view, view.problems, || report::implementation_loop(&view.body))
        }
        Brain::Recommend { task, registry } => {
            let task: Task = task.join(" ").parse()?;
            let (brain, daemon) = build(registry).await?;
            let (nodes, history) = tokio::join!(daemon.nodes(), daemon.history());
            let advice =
                brain.recommend(&task, nodes.as_deref().map_err(Error::clone), history.as_ref().map_err(Error::clone));
            show(cx, &advice, advice.problems, || report::recommendation(&advice))
        }
        Brain::Login(flags) => login::execute(flags, cx).await,
        Brain::Logout { name } => cx.output.show(&brain::logout(cx, &name).await?, report::signed_out),
        Brain::Probe(Probe { servers, approve, revoke }) => {
            let servers = brain::probe(cx, &servers, &approve, &revoke).await?;
            let now = SystemTime::now().into();
            let issuers = servers.logins.issuer_views(now);
            let probed = Probed { servers: servers.views(now), issuers, problems: &servers.problems };
            show(cx, &probed, probed.problems, || {
                report::servers(&probed.servers).and(report::issuers(&probed.issuers))
            })
        }
    }
}

fn show(cx: &Context, value: &impl Serialize, problems: &[Problem], report: impl FnOnce() -> Report) -> Result<()> {
    const MAX_WARNINGS: usize = 10;
    if !cx.output.json {
        for Problem { file, message } in problems.iter().take(MAX_WARNINGS) {
            cx.warn(format_args!("{file}: {message}"));
        }
        if problems.len() > MAX_WARNINGS {
            cx.warn(format_args!("and {} more, which --json lists", problems.len() - MAX_WARNINGS));
        }
    }
    cx.output.show(value, |_| report())
}
