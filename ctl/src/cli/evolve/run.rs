//! Planning, running and showing a search.

use std::path::Path;

use harness_evolve::api::{ListRuns, RecordRun};
use harness_evolve::{Change, Disqualified, Model, Plan, Report, Sandbox, Store, Variant, search};
use harness_proto::{Code, Error, Name, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::board::Board;
use super::flags::{Action, Evolve, Learn};
use super::request::Request;
use super::{Commands, describe, promote, worker};
use crate::ops::session::Session;
use crate::output::{self, dim};
use crate::process::Signals;

const NO_IMPROVEMENT: u8 = 1;
const DISQUALIFIED: u8 = 99;

/// MetaHarness's envelope.
#[derive(Serialize)]
struct Answer<T> {
    success: bool,
    data: T,
}

#[derive(Serialize)]
pub struct Shown {
    pub variant: Variant,
    pub diff: String,
}

pub async fn execute(command: Commands, session: &Session) -> Result<u8> {
    check_switched_on(session).await?;
    let (root, output) = (command.root(session)?, session.output);
    let done = match &command {
        Commands::Evolve(Evolve { action: Some(action), confirm, search, .. }) => match action {
            _ if *confirm => {
                Err(Error::invalid("--confirm is for a search, and not for this command", "Leave it out."))
            }
            Action::Init => output.show(&harness_evolve::init(&root)?, describe::started),
            Action::Show { variant: None } => output
                .show(&Answer { success: true, data: Store::reading(&root).report()? }, |last| {
                    describe::report(&last.data)
                }),
            Action::Show { variant: Some(id) } => output.show(&variant(&root, id)?, describe::variant),
            Action::List { limit } => {
                output.show(&session.client.read(&ListRuns { limit: Some(*limit) }).await?, describe::runs)
            }
            Action::Apply { dry_run } => promote::apply(session, &root, *dry_run).await,
            Action::Rollback => promote::roll_back(session, &root).await,
            Action::Worker(_) if search.terms.are_given() => {
                Err(Error::invalid("flags before `worker` are a search's, and not the worker's", "Put them after it."))
            }
            Action::Worker(flags) => worker::serve(session, &root, flags).await,
        },
        Commands::Learn(Learn { render: true, ext, glob, .. }) => {
            let fills =
                [("ext", ext), ("glob", glob)].into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
            let policy = Store::reading(&root).policy(&fills.collect::<Vec<_>>())?;
            if !policy.promoted {
                output.warn("the last run showed no gain, so these are the unchanged files");
            }
            output.show(&policy, |policy| output::Report::verbatim(&policy.policy))
        }
        Commands::Evolve(Evolve { confirm: is_meant, .. }) | Commands::Learn(Learn { run: is_meant, .. }) => {
            return plan_or_run(&command, session, &root, *is_meant).await;
        }
    };
    done.map(|()| 0)
}

/// For the MCP tools: the plan and the last verdict. It never gets as far as running anything.
pub async fn advise(session: &Session, command: Commands) -> Result<Value> {
    check_switched_on(session).await?;
    let root = command.root(session)?;
    let request = Request::new(&command, &root, session)?;
    let last = match Store::reading(&root).report() {
        Err(error) if error.code == Code::NotFound => None,
        report => Some(report?),
    };
    let last = last.map(|Report { champion, improved, verdict, reason, holdout, spent, receipt, diff, .. }| {
        json!({"champion": champion.id, "improved": improved, "verdict": verdict, "reason": reason,
            "holdout": holdout, "spent": spent, "receipt": receipt, "diff": diff})
    });
    let mut data = planned(&request.plan()?);
    (data["last"], data["disqualified"]) = (json!(last), json!(request.project.self_judging()));
    data["hint"] = "Only a person can run or apply this, with harnessctl.".into();
    Ok(json!(Answer { success: true, data }))
}

/// A search needs no daemon, but honours one that has the service switched off.
async fn check_switched_on(session: &Session) -> Result<()> {
    match session.client.read(&ListRuns { limit: Some(1) }).await {
        Err(error) if error.code == Code::Degraded => Err(error),
        _ => Ok(()),
    }
}

fn planned(plan: &Plan) -> Value {
    json!({"dryRun": true, "plan": plan, "champion": null, "improved": false, "durationMs": 0})
}

async fn plan_or_run(command: &Commands, session: &Session, root: &Path, is_meant: bool) -> Result<u8> {
    let (request, output) = (Request::new(command, root, session)?, session.output);
    let findings = request.project.self_judging();
    if !findings.is_empty() {
        let all = [Disqualified { variant: None, findings }];
        let data = json!({"champion": null, "improved": false, "disqualified": all});
        return output.show(&Answer { success: false, data }, |_| describe::disqualified(&all)).map(|()| DISQUALIFIED);
    }
    let plan = request.plan()?;
    if !is_meant {
        return output.show(&Answer { success: true, data: planned(&plan) }, |_| describe::plan(&plan)).map(|()| 0);
    }
    if plan.options.needs_model() && request.model.is_none() {
        return Err(Model::missing());
    }
    plan.warnings.iter().for_each(|warning| output.warn(warning));

    let store = Store::lock(root)?;
    let mut report = carry_out(session, &request, &plan, &store).await?;
    match session.client.write(&RecordRun { run: report.run() }, &session.next_request_id()).await {
        Ok(recorded) => report.receipt = Some(recorded.receipt),
        Err(error) => output.warn(format_args!("the result has no receipt, so it can't be applied: {error}")),
    }
    store.keep_report(&report)?;
    let status = match (report.disqualified.is_empty(), report.improved) {
        (false, _) => DISQUALIFIED,
        (_, false) if command.search().alert_on_no_improvement => NO_IMPROVEMENT,
        _ => 0,
    };
    output
        .show(&Answer { success: status == 0, data: report }, |answer| describe::report(&answer.data))
        .map(|()| status)
}

async fn carry_out(session: &Session, request: &Request, plan: &Plan, store: &Store) -> Result<Report> {
    let Request { project, grants, model, options, start } = request;
    let tell = |news: &str| session.output.aside(&output::Report::line([dim(news)]));
    if options.distribute {
        // With no daemon, say so before the last run's files are set aside.
        session.client.read(&ListRuns { limit: Some(1) }).await?;
    }
    // From an unconfined copy inside the repository, git and agents would look upwards and find the real files.
    let scratch = if grants.unconfined { std::env::temp_dir() } else { store.scratch()? };
    let sandbox = Sandbox::open(project, options.sandbox, grants, options.concurrency, &scratch).await?;
    let journal = store.begin(plan, sandbox.inputs(), *start, &tell)?;
    let signals = Signals::catch(false)?;
    let board = options.distribute.then(|| Board::new(session, project, &sandbox, journal.run)).transpose()?;
    let searching = async {
        let Some(board) = &board else {
            return search(project, plan, &sandbox, model.as_ref(), (store, journal), &tell).await;
        };
        tell(&format!("posting evaluations as {}", board.crew.label));
        tokio::select! {
            report = search(project, plan, board, model.as_ref(), (store, journal), &tell) => report,
            error = board.crew.work(options.concurrency, None, &|_| ()) => Err(error),
        }
    };
    let report = tokio::select! {
        report = Box::pin(searching) => report,
        () = signals.stop_requested() => Err(Code::Interrupted.error("the run was stopped", "Repeat the command to resume it.")),
    };
    if let Some(board) = board {
        board.withdraw().await;
    }
    report
}

fn variant(root: &Path, id: &Name) -> Result<Shown> {
    let store = Store::reading(root);
    let report = store.report()?;
    let variant = store.variants()?.into_iter().find(|variant| variant.id == *id).ok_or_else(|| {
        Code::NotFound.error(format!("the last run has no variant {id}"), ".metaharness/archive.json lists them.")
    })?;
    Ok(Shown { variant, diff: Change::diff(&store.changes(&report, id)?) })
}
