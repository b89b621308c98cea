//! Scores every method on rows where each model ran, beside single models, random mixing and the oracle.

mod case;
mod svg;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use harness_proto::{Error, Result};
use ndarray::{Array1, Array2};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::case::Case;
use crate::curve::Frame;
use crate::learn::assign_folds;
use crate::rows::Example;
use crate::sweep::{self, WEIGHTS};
use crate::{Calibration, Catalog, Goal, Kept, Method, Model, Point, Policy, Progress, Router, Strategy, Wish};

const RESAMPLES: usize = 200;
const MAX_FOLDS: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evaluation {
    pub rows: usize,
    /// Rows that lack the result of some model.
    pub skipped: usize,
    /// Models of the rows that the router never learnt, and that no figure counts.
    pub unknown: Vec<Model>,
    /// Models of the rows that are not configured. They count only if fewer than two others are.
    pub unconfigured: Vec<Model>,
    /// Scored rows whose prompt the router was trained on.
    pub seen: usize,
    /// What picks with no flags get.
    pub default: Kept,
    /// How the router picks. Null where each fold had a router of its own.
    pub strategy: Option<Strategy>,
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
    /// Null for a router whose predictions picks don't follow.
    pub goal: Option<Goal>,
    /// What picks with that goal get.
    pub at_goal: Option<Kept>,
    pub curve: Vec<Point>,
}

/// What the node's file says of picks.
#[derive(Clone, Copy)]
pub struct NodeSettings<'a> {
    pub catalog: &'a Catalog,
    pub goal: Option<Goal>,
}

/// Scores a router on rows that it was not trained on.
pub fn on(router: &Router, rows: &[Example], settings: NodeSettings) -> Result<Evaluation> {
    let (models, unknown): (Vec<_>, _) =
        models_in(rows).into_iter().partition(|model| router.fit().models.contains_key(model));
    if models.is_empty() {
        return Err(Error::invalid("the rows have none of the router's models", "Check the models' names."));
    }
    for row in rows {
        router.check(&row.query).map_err(|error| row.line.into_iter().fold(error, Error::at_line))?;
    }
    let (models, unconfigured) = settings.narrow(models);
    let (cases, strategy) = settings.cases(router, rows.iter(), &models)?;
    let mut summary = summarize(&cases, models, rows.len(), router.fit().method)?;
    if !matches!(strategy, Strategy::Predictions { .. }) {
        // Picks would not follow the predictions that these goals were scored on.
        for score in summary.methods.values_mut().flat_map(|both| [&mut both.score, &mut both.by_bar]) {
            score.goal = None;
            score.at_goal = None;
        }
    }
    Ok(Evaluation { unknown, unconfigured, strategy: Some(strategy), ..summary })
}

/// Scores each row by a router that was trained, and tuned, on the other folds alone.
pub fn across_folds(
    rows: &[Example],
    folds: usize,
    settings: NodeSettings,
    progress: &dyn Fn(Progress),
) -> Result<Evaluation> {
    if !(2..=MAX_FOLDS.min(rows.len())).contains(&folds) {
        let hint = format!("Use 2 to {MAX_FOLDS} folds, and no more than there are rows.");
        return Err(Error::invalid(format!("{} rows can't be split into {folds} folds", rows.len()), hint));
    }
    let dealt = assign_folds(rows.len(), folds);
    let (models, unconfigured) = settings.narrow(Vec::from_iter(models_in(rows)));
    let mut cases = Vec::new();
    for fold in 0..folds {
        let side = |held_out: bool| rows.iter().zip(&dealt).filter(move |(_, dealt)| (**dealt == fold) == held_out);
        let overall =
            |done: Progress| Progress { percent: ((fold * 100 + usize::from(done.percent)) / folds) as u8, ..done };
        let training = side(false).map(|(row, _)| row.clone()).collect();
        let router = Router::train(training, Method::default(), &|done| progress(overall(done)))?;
        cases.extend(settings.cases(&router, side(true).map(|(row, _)| row), &models)?.0);
    }
    Ok(Evaluation { unconfigured, ..summarize(&cases, models, rows.len(), Method::default())? })
}

fn models_in(rows: &[Example]) -> BTreeSet<Model> {
    rows.iter().flat_map(|row| row.results.keys().cloned()).collect()
}

impl NodeSettings<'_> {
    /// The models to score, and those that are not configured. A file about other models is scored whole.
    fn narrow(self, models: Vec<Model>) -> (Vec<Model>, Vec<Model>) {
        let (configured, others): (Vec<_>, _) = models.iter().cloned().partition(|model| self.catalog.allows(model));
        (if configured.len() < 2 { models } else { configured }, others)
    }

    fn cases<'r>(
        self,
        router: &Router,
        rows: impl Iterator<Item = &'r Example>,
        models: &[Model],
    ) -> Result<(Vec<Case>, Strategy)> {
        let learnt = models.iter().filter(|model| router.fit().models.contains_key(*model));
        let calibration = Calibration::among(router, learnt.cloned().collect())?;
        let policy = Policy { router: Some((router, &calibration)), catalog: self.catalog, explore: 0.0 };
        let wish = Wish { goal: self.goal, ..Wish::default() };
        let cases = rows.filter_map(|row| Case::new(policy, wish, row, models)).collect();
        Ok((cases, calibration.strategy))
    }
}

/// The cases as they are, and then resampled. Every method meets the same resamples.
struct Samples {
    /// How often each sample holds each case.
    counts: Array2<f64>,
}

impl Samples {
    fn new(cases: &[Case]) -> Self {
        let mut counts = Array2::zeros((RESAMPLES + 1, cases.len()));
        let mut rng = Rng::with_seed(0);
        counts.row_mut(0).fill(1.0);
        for sample in 1..=RESAMPLES {
            cases.iter().for_each(|_| counts[[sample, rng.usize(..cases.len())]] += 1.0);
        }
        Self { counts }
    }

    /// For each sample, the mean result of each of the `settings`.
    fn means<C, S>(&self, cases: &[C], settings: &[S], result: impl Fn(&C, &S) -> Point) -> Vec<Vec<Point>> {
        let shape = (cases.len(), settings.len());
        let results = Array2::from_shape_fn(shape, |(case, setting)| result(&cases[case], &settings[setting]));
        let mean = |part: fn(Point) -> f64| self.counts.dot(&results.mapv(part)) / cases.len() as f64;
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
    let singles = samples.means(cases, &Vec::from_iter(0..models.len()), |case, model| case.real[*model]);
    let frame = Frame::of(&singles[0]);
    let best = frame.reference;
    let score = |points| Score::new(points, &singles);
    let weights = [0.0].into_iter().chain((0..=100).map(|step| 10_f64.powf(f64::from(step) / 25.0 - 2.0)));
    let weights: Vec<_> = weights.map(|weight| weight.try_into().map(Goal::CostWeight)).collect::<Result<_>>()?;
    let bars = (0..=100).map(|step| (f64::from(step) / 100.0).try_into().map(Goal::Bar));
    let bars: Vec<_> = bars.chain([Ok(weights[0])]).collect::<Result<_>>()?;
    let advised = |goals: &[Goal], points: &[Point], score: Score| {
        let place = frame.cheapest_keeping(points);
        Score {
            goal: place.map(|place| goals[place]),
            at_goal: place.map(|place| points[place].against(best)),
            ..score
        }
    };
    // C95 and AUC keep to the coarse weights, so that they can be set beside other routers'. The advice needs finer.
    let fine: Vec<_> = WEIGHTS.iter().copied().map(Goal::CostWeight).collect();
    let scores = |method: Option<Method>| {
        let rows: Vec<_> = cases.iter().map(|case| case.row(method)).collect();
        let follow = |goals| samples.means(&rows, goals, |row, goal: &Goal| row.real[row.choice(*goal)]);
        let at_bars = follow(&bars);
        MethodScore {
            score: advised(&fine, &sweep::points(&rows), score(follow(&weights))),
            by_bar: advised(&bars, &at_bars[0], score(at_bars.clone())),
        }
    };
    let methods: BTreeMap<_, _> = Method::ALL.iter().map(|method| (*method, scores(Some(*method)))).collect();
    Ok(Evaluation {
        rows: cases.len(),
        skipped: rows - cases.len(),
        unknown: Vec::new(),
        unconfigured: Vec::new(),
        default: Point::mean(cases.iter().map(|case| case.by_default)).against(best),
        strategy: None,
        seen: cases.iter().filter(|case| case.is_seen).count(),
        method,
        c95: methods[&method].score.c95,
        auc: methods[&method].score.auc,
        methods,
        rule: score(samples.means(cases, &[()], |case, ()| case.real[case.by_rule])),
        random_mixing: score(singles.clone()),
        oracle: scores(None).score,
        reference: models[singles[0].iter().position(|single| *single == best).unwrap_or(0)].clone(),
        models: models.into_iter().zip(singles[0].iter().copied()).collect(),
        cascade: Point::mean(cases.iter().map(|case| case.cascade(method))),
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
            at_goal: None,
            curve: curves.swap_remove(0),
        }
    }
}
