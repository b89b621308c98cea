//! The commands that read a file of rows: `train`, `predict` and `eval`.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use harness_config::{NodeFlags, Settings};
use harness_proto::{Error, Result};
use harness_router::api::{self, Evaluate, GetRouters, MAX_FILE_BYTES, Predict, Predictions, Routers, Trained};
use harness_router::eval::{self, Evaluation, Point, Score};
use harness_router::log::Arm;
use harness_router::{Goal, Method, Progress, Router, rows};

use super::reports::{dollars, fit, quality};
use super::{Eval, Train};
use crate::cli::read_input;
use crate::ops::session::Session;
use crate::output::{Output, Report, count, dim, good, plain, strong};

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Tells of progress on standard error, once for each tenth.
struct Meter {
    output: Output,
    shown: Cell<Option<u8>>,
}

impl Meter {
    fn new(output: Output) -> Self {
        Self { output, shown: Cell::new(None) }
    }

    fn show(&self, Progress { stage, percent }: Progress) {
        if self.shown.replace(Some(percent / 10)) != Some(percent / 10) {
            self.output.aside(&Report::line([dim(format_args!("training: {percent:>2}% {stage}"))]));
        }
    }
}

pub async fn train(Train { file, method, outcomes, shared }: Train, session: &Session) -> Result<()> {
    let call = api::Train { jsonl: file.as_deref().map(read).transpose()?, method: method.parse()?, outcomes, shared };
    let watch = async {
        let meter = Meter::new(session.output);
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if let Ok(Routers { training: Some(progress), .. }) = session.client.read(&GetRouters {}).await {
                meter.show(progress);
            }
        }
    };
    let trained = tokio::select! {
        trained = session.client.long(&call) => trained.map_err(in_file(file.as_deref()))?,
        never = watch => never,
    };
    session.output.show(&trained, |Trained { role, router }| {
        let role = match role {
            Arm::Incumbent => "- it serves now",
            Arm::Challenger => "- it is the challenger; give it traffic with `harnessctl route trial --share 0.2`",
        };
        let errors = router.fit.errors.iter().map(|(method, error)| {
            [plain(method), plain(format_args!("{:.4}", error.quality)), plain(format_args!("{:.4}", error.cost))]
        });
        Report::line([good("trained"), strong(format_args!("router {}", router.version)), plain(role)])
            .and(fit(router))
            .section("Mean squared error on held-out folds")
            .table(["METHOD", "QUALITY", "COST"], errors)
    })
}

pub async fn predict(file: &Path, challenger: bool, session: &Session) -> Result<()> {
    let found = session.client.long(&Predict { jsonl: read(file)?, challenger }).await.map_err(in_file(Some(file)))?;
    session.output.show(&found, |Predictions { predictions, .. }| {
        let rows =
            predictions.iter().flat_map(|one| one.models.iter().map(|(model, estimate)| (&one.id, model, estimate)));
        let rows = rows.map(|(id, model, estimate)| {
            let id = id.as_str().map_or_else(|| plain(id), plain);
            [id, plain(model), quality(estimate.quality), dollars(estimate.cost_usd)]
        });
        Report::default().table(["ID", "MODEL", "QUALITY", "COST"], rows)
    })
}

pub async fn evaluate(Eval { file, challenger, train, folds, svg }: Eval, session: &Session) -> Result<()> {
    let meter = Meter::new(session.output);
    let examples = |file: &Path| {
        let catalog = Settings::load(&session.client.home, NodeFlags::default())?.router.prices().collect();
        rows::examples(&read(file)?, &catalog).map_err(in_file(Some(file)))
    };
    let evaluation = match (train, folds) {
        (Some(train), _) => {
            let scored = examples(&file)?;
            let router = Router::train(examples(&train)?, Method::default(), &|done| meter.show(done))?;
            eval::on(&router, &scored).map_err(in_file(Some(&file)))?
        }
        (_, Some(folds)) => eval::across_folds(&examples(&file)?, folds, &|done| meter.show(done))?,
        _ => session.client.long(&Evaluate { jsonl: read(&file)?, challenger }).await.map_err(in_file(Some(&file)))?,
    };
    if evaluation.seen > 0 {
        let seen = evaluation.seen;
        session
            .output
            .warn(format_args!("the router was trained on {seen} of these prompts, which flatters its figures"));
    }
    for model in &evaluation.unknown {
        session.output.warn(format_args!("the router never learnt {model}, so no figure counts it"));
    }
    if let Some(path) = svg {
        std::fs::write(&path, evaluation.to_svg()).map_err(|cause| {
            Error::invalid(format!("can't write {}: {cause}", path.display()), "Choose another place.")
        })?;
    }
    session.output.show(&evaluation, describe)
}

fn describe(found: &Evaluation) -> Report {
    let c95 = |score: &Score| match (score.c95, score.c95_deviation) {
        (Some(c95), Some(deviation)) => plain(format_args!("{c95:.3} ± {deviation:.3}")),
        (Some(c95), None) => plain(format_args!("{c95:.3}")),
        (None, _) => plain("never"),
    };
    let auc = |score: &Score| plain(format_args!("{:.3} ± {:.3}", score.auc, score.auc_deviation));
    let wins = |score: &Score| plain(format_args!("{:.0}%", score.beats_mixing * 100.0));
    let methods = found.methods.iter().map(|(method, both)| {
        let name = if *method == found.method { strong(method) } else { plain(method) };
        [name, c95(&both.score), auc(&both.score), wins(&both.score), c95(&both.by_bar)]
    });
    let others = [("rule", &found.rule), ("random mixing", &found.random_mixing), ("oracle", &found.oracle)];
    let others = others.map(|(name, score)| [dim(name), c95(score), auc(score), plain(""), plain("")]);
    let point = |name, Point { cost_usd, quality: mean }: &Point| [name, quality(Some(*mean)), dollars(*cost_usd)];
    let singles = found.models.iter().map(|(model, single)| point(plain(model), single));
    let skipped = if found.skipped > 0 { format!("({} more lack a model)", found.skipped) } else { String::new() };
    let own = &found.methods[&found.method];
    let flags = [own.score.goal, own.by_bar.goal].into_iter().flatten().map(|goal| match goal {
        Goal::CostWeight(weight) => format!("--cost-weight {:.3}", weight.get()),
        Goal::Bar(bar) => format!("--bar {}", bar.get()),
    });
    let advice = match flags.collect::<Vec<_>>().join(" or ") {
        flags if flags.is_empty() => format!("On these rows, {} never keeps that much.", found.method),
        flags => format!("On these rows, {} keeps it most cheaply with {flags}.", found.method),
    };
    Report::line([strong(count(found.rows, "row")), dim(skipped)])
        .then([dim(format_args!(
            "C95 is the cost of keeping 95% of the quality of {}, as a share of its own.",
            found.reference
        ))])
        .then([dim(advice)])
        .then([])
        .table(["METHOD", "C95", "AUC", "BEATS MIXING", "C95 BY BAR"], methods.chain(others))
        .then([])
        .table(
            ["MODEL", "QUALITY", "COST"],
            singles.chain([point(dim("cascade, with a perfect check"), &found.cascade)]),
        )
}

fn read(file: &Path) -> Result<String> {
    let fits = |bytes| Error::at_most(MAX_FILE_BYTES, bytes, "bytes of rows");
    // A pipe has no length until it has been read.
    fits(file.metadata().map_or(0, |found| found.len() as usize))?;
    read_input(file).and_then(|text| fits(text.len()).map(|()| text))
}

/// Names the file in an error that names a line.
fn in_file(file: Option<&Path>) -> impl Fn(Error) -> Error {
    move |error| match file.filter(|file| error.details.line.is_some() && *file != "-") {
        Some(file) => error.context(file.display()),
        None => error,
    }
}
