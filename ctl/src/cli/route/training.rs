//! The commands that read a file of rows: `train`, `predict` and `eval`.

use std::path::Path;

use harness_proto::Result;
use harness_router::api::{Predictions, Trained};
use harness_router::eval::{Evaluation, Score};
use harness_router::log::Arm;
use harness_router::{Goal, Point, Strategy};

use super::report::{dollars, fit, kept, quality, strategy};
use super::{Eval, Train};
use crate::cli::{Context, unwritable};
use crate::ops::route::{self, Subject};
use crate::output::{Report, dim, good, list, plain, strong};
use crate::text::count;

pub async fn train(Train { file, method, outcomes, shared }: Train, cx: &Context) -> Result<()> {
    let trained = route::train(cx, file.as_deref(), method.parse()?, outcomes, shared).await?;
    cx.output.show(&trained, |Trained { role, router }| {
        let role = match role {
            Arm::Incumbent => match router.picks.strategy {
                Strategy::Predictions { .. } => "- it serves now",
                Strategy::Mixing { .. } => "- random mixing serves in its place",
                Strategy::Untrained => "- it does not serve, and picks stay untrained",
            },
            Arm::Challenger => "- it is the challenger; give it traffic with `harnessctl route trial --share 0.2`",
        };
        let errors = router.version.fit.errors.iter().map(|(method, error)| {
            [plain(method), plain(format_args!("{:.4}", error.quality)), plain(format_args!("{:.4}", error.cost))]
        });
        Report::line([good("trained"), strong(format_args!("router {}", router.version.version)), plain(role)])
            .and(fit(router))
            .section("Mean squared error on held-out folds")
            .table(["METHOD", "QUALITY", "COST"], errors)
    })
}

pub async fn predict(file: &Path, challenger: bool, cx: &Context) -> Result<()> {
    let found = route::predict(cx, file, challenger).await?;
    cx.output.show(&found, |Predictions { predictions, .. }| {
        let rows =
            predictions.iter().flat_map(|one| one.models.iter().map(|(model, estimate)| (&one.id, model, estimate)));
        let rows = rows.map(|(id, model, estimate)| {
            let id = id.as_str().map_or_else(|| plain(id), plain);
            [id, plain(model), quality(estimate.quality), dollars(estimate.cost_usd)]
        });
        Report::default().table(["ID", "MODEL", "QUALITY", "COST"], rows)
    })
}

pub async fn evaluate(Eval { file, challenger, train, folds, svg }: Eval, cx: &Context) -> Result<()> {
    let subject = match (&train, folds) {
        (Some(rows), _) => Subject::TrainedOn(rows),
        (_, Some(folds)) => Subject::Folds(folds),
        _ => Subject::Node { challenger },
    };
    let evaluation = route::evaluate(cx, &file, subject).await?;
    if evaluation.seen > 0 {
        let seen = evaluation.seen;
        cx.warn(format_args!("the router was trained on {seen} of these prompts, which flatters its figures"));
    }
    for model in &evaluation.unknown {
        cx.warn(format_args!("the router never learnt {model}, so no figure counts it"));
    }
    for model in &evaluation.unconfigured {
        cx.warn(format_args!("{model} is not in [router.models], so no pick gets it"));
    }
    if let Some(path) = svg {
        std::fs::write(&path, evaluation.to_svg()).map_err(|cause| unwritable(&path, cause))?;
    }
    cx.output.show(&evaluation, describe)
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
    Report::line([strong(count(found.rows, "row")), dim(skipped)])
        .then([dim(format_args!(
            "C95 is the cost of keeping 95% of the quality of {}, as a share of its own.",
            found.reference
        ))])
        .then([])
        .and(advice(found))
        .then([])
        .table(["METHOD", "C95", "AUC", "BEATS MIXING", "C95 BY BAR"], methods.chain(others))
        .then([])
        .table(
            ["MODEL", "QUALITY", "COST"],
            singles.chain([point(dim("cascade, with a perfect check"), &found.cascade)]),
        )
}

/// What picks get with no flags, and with the flags that would have been best on these rows.
fn advice(found: &Evaluation) -> Report {
    if found.unconfigured.iter().any(|model| found.models.contains_key(model)) {
        return Report::line([plain("These figures count models that are not configured, which no pick gets.")]);
    }
    let by = found.strategy.iter().map(|by| format!("It picks by {}.", strategy(by)));
    let report = Report::line([strong("With no flags:"), plain(format_args!("{}.", kept(found.default))), list(by)]);
    let own = &found.methods[&found.method];
    let best = [&own.score, &own.by_bar].into_iter().filter_map(|score| score.goal.zip(score.at_goal));
    best.fold(report, |report, (goal, gives)| {
        let flag = match goal {
            Goal::CostWeight(weight) => format!("--cost-weight {}", weight.get()),
            Goal::Bar(bar) => format!("--bar {}", bar.get()),
        };
        report.then([dim(format_args!("In hindsight, {flag} keeps {}.", kept(gives)))])
    })
}
