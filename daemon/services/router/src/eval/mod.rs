//! Scores every method on rows where each model ran, beside single models, random mixing and the oracle.

mod curve;
mod svg;

use std::collections::{BTreeMap, BTreeSet};

pub use curve::Point;
use fastrand::Rng;
use harness_proto::{Error, Result};
use ndarray::{Array1, Array2};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::curve::Frame;
use crate::choose::ladder;
use crate::learn::assign_folds;
use crate::rows::Example;
use crate::{Estimate, Goal, Method, Model, Progress, Router, rule};

const RESAMPLES: usize = 200;
const MAX_FOLDS: usize = 20;
/// The cascade takes a check to fail on a result below this.
const PASSING_QUALITY: f64 = 0.5;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evaluation {
    pub rows: usize,
    /// Rows that lack the result of some model.
    pub skipped: usize,
    /// Models of the rows that the router never learnt, and that no figure counts.
    pub unknown: Vec<Model>,
    /// Scored rows whose prompt the router was trained on.
    pub seen: usize,
    /// The method that answers, whose figures these two are.
    pub method: Method,
    pub c95: Option<f64>,
    pub auc: f64,
    pub methods: BTreeMap<Method, MethodScore>,
    pub rule: Score,
    pub random_mixing: Score,
    pub oracle: Score,
    pub models: BTreeMap<Model, Point>,
    /// The single model of the highest quality.
    pub reference: Model,
    /// From the cheapest model up the escalation order, with a check that is never wrong.
    pub cascade: Point,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MethodScore {
    /// Over all cost weights.
    #[serde(flatten)]
    pub score: Score,
    /// Over all bars.
    pub by_bar: Score,
}

/// Deviations are over resamples of the rows.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "RouterScore")]
pub struct Score {
    /// Null if it never keeps 95% of the reference's quality.
    pub c95: Option<f64>,
    /// Among the resamples that have a C95.
    pub c95_deviation: Option<f64>,
    pub auc: f64,
    pub auc_deviation: f64,
    /// The share of resamples in which its C95 is below that of random mixing.
    pub beats_mixing: f64,
    /// The cost weight or the bar that keeps 95% of the reference's quality at the least cost.
    pub goal: Option<Goal>,
    pub curve: Vec<Point>,
}

/// A row's real results, and what a router that never saw it predicted.
struct Case {
    real: Vec<Estimate>,
    predicted: BTreeMap<Method, Vec<Estimate>>,
    by_rule: usize,
    is_seen: bool,
    reference_cost: f64,
}

/// Scores a router on rows that it was not trained on.
pub fn on(router: &Router, rows: &[Example]) -> Result<Evaluation> {
    let (models, unknown): (Vec<_>, _) =
        models_in(rows).into_iter().partition(|model| router.fit().models.contains_key(model));
    if models.is_empty() {
        return Err(Error::invalid("the rows have none of the router's models", "Check the models' names."));
    }
    for row in rows {
        router.check(&row.query).map_err(|error| row.line.into_iter().fold(error, Error::at_line))?;
    }
    let cases: Vec<_> = rows.iter().filter_map(|row| Case::new(router, row, &models)).collect();
    Ok(Evaluation { unknown, ..summarize(&cases, models, rows.len(), router.fit().method)? })
}

/// Scores each row by a router that was trained, and tuned, on the other folds alone.
pub fn across_folds(rows: &[Example], folds: usize, progress: &dyn Fn(Progress)) -> Result<Evaluation> {
    if !(2..=MAX_FOLDS.min(rows.len())).contains(&folds) {
        let hint = format!("Use 2 to {MAX_FOLDS} folds, and no more than there are rows.");
        return Err(Error::invalid(format!("{} rows can't be split into {folds} folds", rows.len()), hint));
    }
    let dealt = assign_folds(rows.len(), folds);
    let models = Vec::from_iter(models_in(rows));
    let mut cases = Vec::new();
    for fold in 0..folds {
        let side = |held_out: bool| rows.iter().zip(&dealt).filter(move |(_, dealt)| (**dealt == fold) == held_out);
        let overall =
            |done: Progress| Progress { percent: ((fold * 100 + usize::from(done.percent)) / folds) as u8, ..done };
        let training = side(false).map(|(row, _)| row.clone()).collect();
        let router = Router::train(training, Method::default(), &|done| progress(overall(done)))?;
        cases.extend(side(true).filter_map(|(row, _)| Case::new(&router, row, &models)));
    }
    summarize(&cases, models, rows.len(), Method::default())
}

fn models_in(rows: &[Example]) -> BTreeSet<Model> {
    rows.iter().flat_map(|row| row.results.keys().cloned()).collect()
}

impl Case {
    /// `None` unless both the row and the router have all the models.
    fn new(router: &Router, row: &Example, models: &[Model]) -> Option<Self> {
        let known = &router.fit().models;
        let real =
            |model| row.results.get(model).map(|seen| Estimate { quality: Some(seen.quality), cost_usd: seen.cost });
        let real = models.iter().map(real).collect::<Option<_>>()?;
        let columns = models.iter().map(|model| known.keys().position(|known| known == model));
        let columns: Vec<_> = columns.collect::<Option<_>>()?;
        let predict = |method: &Method| {
            let all = router.predict_by(*method, &row.query);
            (*method, columns.iter().map(|column| all[*column]).collect())
        };
        let by_rule =
            by_cost(models.len(), |model| known[&models[model]].mean_cost_usd)[rule::place(&row.query, models.len())];
        Some(Self {
            real,
            predicted: Method::ALL.iter().map(predict).collect(),
            by_rule,
            is_seen: router.has_seen(&row.query),
            reference_cost: router.reference_cost(),
        })
    }

    fn result(&self, model: usize) -> Point {
        Point { cost_usd: self.real[model].cost_usd, quality: self.real[model].quality.unwrap_or(0.0) }
    }

    fn cascade(&self, method: Method) -> Point {
        let predicted = &self.predicted[&method];
        let order = by_cost(predicted.len(), |model| predicted[model].cost_usd);
        let mut total = Point { cost_usd: 0.0, quality: 0.0 };
        for place in ladder(0, &order.iter().map(|model| predicted[*model]).collect::<Vec<_>>()) {
            let result = self.result(order[place]);
            total = Point { cost_usd: total.cost_usd + result.cost_usd, ..result };
            if result.quality >= PASSING_QUALITY {
                break;
            }
        }
        total
    }
}

fn by_cost(models: usize, cost: impl Fn(usize) -> f64) -> Vec<usize> {
    let mut order: Vec<_> = (0..models).collect();
    order.sort_by(|a, b| cost(*a).total_cmp(&cost(*b)));
    order
}

/// The cases as they are, and then resampled. Every method meets the same resamples.
struct Samples<'a> {
    cases: &'a [Case],
    /// How often each sample holds each case.
    counts: Array2<f64>,
}

impl<'a> Samples<'a> {
    fn new(cases: &'a [Case]) -> Self {
        let mut counts = Array2::zeros((RESAMPLES + 1, cases.len()));
        let mut rng = Rng::with_seed(0);
        counts.row_mut(0).fill(1.0);
        for sample in 1..=RESAMPLES {
            cases.iter().for_each(|_| counts[[sample, rng.usize(..cases.len())]] += 1.0);
        }
        Self { cases, counts }
    }

    /// For each sample, the mean result of each of the `settings`.
    fn means<S>(&self, settings: &[S], result: impl Fn(&Case, &S) -> Point) -> Vec<Vec<Point>> {
        let shape = (self.cases.len(), settings.len());
        let results = Array2::from_shape_fn(shape, |(case, setting)| result(&self.cases[case], &settings[setting]));
        let mean = |part: fn(Point) -> f64| self.counts.dot(&results.mapv(part)) / self.cases.len() as f64;
        let costs = mean(|point| point.cost_usd);
        let qualities = mean(|point| point.quality);
        let point = |at| Point { cost_usd: costs[at], quality: qualities[at] };
        (0..=RESAMPLES).map(|sample| (0..settings.len()).map(|setting| point([sample, setting])).collect()).collect()
    }
}

fn summarize(cases: &[Case], models: Vec<Model>, rows: usize, method: Method) -> Result<Evaluation> {
    if cases.is_empty() {
        let hint = "Evaluate on rows where every model ran. `route gate` judges from live outcomes.";
        return Err(Error::invalid("no row has a result for every model", hint));
    }
    let samples = Samples::new(cases);
    let singles = samples.means(&Vec::from_iter(0..models.len()), |case, model| case.result(*model));
    let score = |points| Score::new(points, &singles);
    let weights = [0.0].into_iter().chain((0..=100).map(|step| 10_f64.powf(f64::from(step) / 25.0 - 2.0)));
    let weights: Vec<_> = weights.map(|weight| weight.try_into().map(Goal::CostWeight)).collect::<Result<_>>()?;
    let bars = (0..=100).map(|step| (f64::from(step) / 100.0).try_into().map(Goal::Bar));
    let bars: Vec<_> = bars.chain([Ok(weights[0])]).collect::<Result<_>>()?;
    let sweep = |goals: &[Goal], method: Option<Method>| {
        let points = samples.means(goals, |case, goal| {
            case.result(goal.best(method.map_or(&case.real, |method| &case.predicted[&method]), case.reference_cost))
        });
        Score { goal: Frame::of(&singles[0]).cheapest_keeping(&points[0]).map(|place| goals[place]), ..score(points) }
    };
    let both =
        |&method| (method, MethodScore { score: sweep(&weights, Some(method)), by_bar: sweep(&bars, Some(method)) });
    let methods: BTreeMap<_, _> = Method::ALL.iter().map(both).collect();
    let best = Frame::of(&singles[0]).reference;
    Ok(Evaluation {
        rows: cases.len(),
        skipped: rows - cases.len(),
        unknown: Vec::new(),
        seen: cases.iter().filter(|case| case.is_seen).count(),
        method,
        c95: methods[&method].score.c95,
        auc: methods[&method].score.auc,
        methods,
        rule: score(samples.means(&[()], |case, ()| case.result(case.by_rule))),
        random_mixing: score(singles.clone()),
        oracle: sweep(&weights, None),
        reference: models[singles[0].iter().position(|single| *single == best).unwrap_or(0)].clone(),
        models: models.into_iter().zip(singles[0].iter().copied()).collect(),
        cascade: samples.means(&[()], |case, ()| case.cascade(method))[0][0],
    })
}

impl Score {
    /// Both arguments hold the points of each sample, with the original sample first.
    fn new(points: Vec<Vec<Point>>, singles: &[Vec<Point>]) -> Self {
        let mut curves = Vec::new();
        let mut c95s = Vec::new();
        let mut aucs = Vec::new();
        let mut wins = Vec::new();
        for (points, singles) in points.into_iter().zip(singles) {
            let frame = Frame::of(singles);
            let curve = frame.hull(points);
            let c95 = frame.c95(&curve);
            let mixing = frame.c95(&frame.hull(singles.clone()));
            wins.push(c95.zip(mixing).is_some_and(|(ours, mixing)| ours < mixing - 1e-9));
            c95s.push(c95);
            aucs.push(frame.auc(&curve));
            curves.push(curve);
        }
        let reached = Array1::from_iter(c95s[1..].iter().flatten().copied());
        Self {
            c95: c95s[0],
            c95_deviation: (reached.len() > 1).then(|| reached.std(1.0)),
            auc: aucs[0],
            auc_deviation: Array1::from_iter(aucs[1..].iter().copied()).std(1.0),
            beats_mixing: wins[1..].iter().filter(|won| **won).count() as f64 / RESAMPLES as f64,
            goal: None,
            curve: curves.swap_remove(0),
        }
    }
}
