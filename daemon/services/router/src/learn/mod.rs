//! A trained router. Every method is fitted and tuned on the same folds, and one of them, or their blend, answers.

mod bandit;
mod blend;
mod corpus;
mod fastgrnn;
mod held_out;
mod knn;
mod ridge;
mod targets;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use harness_proto::{Error, Result, keywords};
pub(crate) use held_out::{HeldOut, MIN_RESULTS};
use ndarray::Array1;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use targets::assign_folds;

use self::bandit::{Bandit, Belief};
use self::blend::Mix;
use self::corpus::Corpus;
use self::fastgrnn::{FastGrnn, TrainingSet};
use self::knn::Knn;
use self::ridge::Ridge;
use self::targets::{Both, Table, Targets, least};
use crate::rows::{Example, MAX_MODELS, MAX_ROWS, Observed};
use crate::{Catalog, Estimate, Estimates, FORMAT, Model, Query, check_format};

keywords! {
    #[derive(Default)]
    Method, "method" {
        #[default]
        Blend = "blend",
        Ridge = "ridge",
        Knn = "knn",
        FastGrnn = "fastgrnn",
        Bandit = "bandit",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// What is being fitted.
    pub stage: Method,
    /// Of the whole training.
    pub percent: u8,
}

/// What training was given, and what cross-validation made of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    pub method: Method,
    pub rows: usize,
    /// How many of the rows are outcomes of decisions.
    pub logged_rows: usize,
    pub models: BTreeMap<Model, ModelFit>,
    pub embedding_size: Option<usize>,
    pub lambda: Both<f64>,
    pub k: Both<usize>,
    pub epochs: usize,
    pub blend: Both<Mix>,
    /// Each method's mean squared error on held-out folds. Costs are in units of their model's mean.
    pub errors: BTreeMap<Method, Both<f64>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelFit {
    pub rows: usize,
    pub mean_quality: f64,
    pub mean_cost_usd: f64,
}

pub struct Router {
    artifact: Artifact,
    corpus: Corpus,
    targets: Targets,
    bandit: Mutex<Bandit>,
}

/// What is stored. The rest of a router is derived from it.
#[derive(Serialize, Deserialize)]
struct Artifact {
    format: u32,
    fit: Fit,
    examples: Vec<Example>,
    ridge: Ridge,
    knn: Knn,
    net: FastGrnn,
    /// Each row as the method that answers predicted it from the other folds. Release 0.1.0 stored none.
    held_out: Option<Table>,
}

impl Router {
    /// The same examples always give the same router.
    pub fn train(mut examples: Vec<Example>, method: Method, progress: &dyn Fn(Progress)) -> Result<Self> {
        let models: BTreeSet<_> = examples.iter().flat_map(|example| example.results.keys().cloned()).collect();
        if models.is_empty() {
            return Err(Error::invalid(
                "there is nothing to train on",
                "Give a file of rows, or record some outcomes.",
            ));
        }
        Error::at_most(MAX_MODELS, models.len(), "models")?;
        Error::at_most(MAX_ROWS, examples.len(), "rows")?;
        // Decisions may span a change of embedding model, and the latest one is in use.
        let embedding_size = examples.iter().rev().find_map(|example| Some(example.query.embedding.as_ref()?.size()));
        for example in &mut examples {
            example.query.embedding.take_if(|embedding| Some(embedding.size()) != embedding_size);
        }

        let stage = |stage, from: f64, to: f64| {
            move |done: f64| progress(Progress { stage, percent: (from + done * (to - from)) as u8 })
        };
        let models = Vec::from_iter(models);
        let queries = queries(&examples);
        let corpus = Corpus::new(&queries);
        let targets = Targets::new(&examples, &models);
        let kernel = corpus.kernel();
        let (ridge, by_ridge) = Ridge::tune(&kernel, &targets, stage(Method::Ridge, 0.0, 50.0));
        let (knn, by_knn) = Knn::tune(&corpus, &queries, &targets, stage(Method::Knn, 50.0, 65.0));
        let training = TrainingSet { queries: &queries, context: &kernel.dense, targets: &targets };
        let (net, by_net) = FastGrnn::tune(training, stage(Method::FastGrnn, 65.0, 95.0));
        stage(Method::Blend, 95.0, 100.0)(0.0);
        let by_bandit = Bandit::held_out(&queries, &targets);
        let held_out =
            [(Method::Ridge, by_ridge), (Method::Knn, by_knn), (Method::FastGrnn, by_net), (Method::Bandit, by_bandit)];
        let (blend, by_blend) = blend::select(&held_out, &targets);

        let mut held_out: BTreeMap<_, _> = held_out.into_iter().chain([(Method::Blend, by_blend)]).collect();
        let summary = |(column, model): (usize, Model)| {
            let rows = examples.iter().filter(|example| example.results.contains_key(&model)).count();
            (model, ModelFit { rows, mean_quality: targets.means[column], mean_cost_usd: targets.mean_costs[column] })
        };
        let fit = Fit {
            method,
            rows: examples.len(),
            logged_rows: examples.iter().filter(|example| example.logged).count(),
            models: models.into_iter().enumerate().map(summary).collect(),
            embedding_size,
            lambda: ridge.lambda,
            k: knn.k,
            epochs: net.epochs,
            blend,
            errors: held_out.iter().map(|(method, table)| (*method, targets.errors(table))).collect(),
        };
        let bandit = Bandit::fit(&queries, &targets, None).into();
        let artifact = Artifact { format: FORMAT, fit, examples, ridge, knn, net, held_out: held_out.remove(&method) };
        Ok(Self { artifact, corpus, targets, bandit })
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(&self.artifact).map_err(Error::internal)
    }

    /// `bytes` are those of [`Self::to_bytes`], which the caller has checked against their digest.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Heading {
            format: u32,
        }
        check_format(serde_json::from_slice::<Heading>(bytes).map_err(Error::storage)?.format, "the stored router")?;
        let artifact: Artifact = serde_json::from_slice(bytes).map_err(Error::storage)?;
        let queries = queries(&artifact.examples);
        let models = Vec::from_iter(artifact.fit.models.keys().cloned());
        let corpus = Corpus::new(&queries);
        let targets = Targets::new(&artifact.examples, &models);
        let bandit = Bandit::fit(&queries, &targets, None).into();
        Ok(Self { artifact, corpus, targets, bandit })
    }

    pub fn fit(&self) -> &Fit {
        &self.artifact.fit
    }

    /// The rows that it had from a file, for a retraining to start from.
    pub fn file_examples(&self) -> Vec<Example> {
        self.artifact.examples.iter().filter(|example| !example.logged).cloned().collect()
    }

    /// The models with a price. A router of outcomes alone may know just one tier, and a failure needs somewhere to go.
    pub(crate) fn priced<'a>(&self, catalog: &'a Catalog) -> &'a Catalog {
        let fit = self.fit();
        if fit.logged_rows < fit.rows { catalog } else { catalog.or_default_models(fit.models.keys()) }
    }

    pub(crate) fn has_seen(&self, query: &Query) -> bool {
        self.artifact.examples.iter().any(|example| example.query == *query)
    }

    /// Refuses an embedding that it could not use.
    pub fn check(&self, query: &Query) -> Result<()> {
        query
            .embedding
            .iter()
            .try_for_each(|embedding| embedding.check_size(self.corpus.embedding_size(), "the router's"))
    }

    pub fn predict(&self, query: &Query) -> Estimates {
        self.fit().models.keys().cloned().zip(self.predict_by(self.fit().method, query)).collect()
    }

    /// Only a bandit learns as it serves. The others stay as they were judged.
    pub fn learns_online(&self) -> bool {
        self.fit().method == Method::Bandit
    }

    pub fn learn(&self, query: &Query, model: &Model, seen: Observed) {
        if let Some(column) = self.column(model).filter(|_| self.learns_online()) {
            let mean = self.targets.mean_costs[column];
            let cost = if mean > 1e-12 { seen.cost / mean } else { 1.0 };
            self.bandit.lock().beliefs(query)[column].update(seen.quality, cost);
        }
    }

    /// In the order of the fit's models. Past the longest prompt in training, a trend may only raise a cost.
    pub(crate) fn predict_by(&self, method: Method, query: &Query) -> Vec<Estimate> {
        let extrapolated = self.mix(method, query);
        let Some(within) = query.shortened_to(self.corpus.longest) else { return extrapolated };
        let pairs = self.mix(method, &within).into_iter().zip(extrapolated);
        pairs.map(|(known, beyond)| Estimate { cost_usd: known.cost_usd.max(beyond.cost_usd), ..known }).collect()
    }

    fn mix(&self, method: Method, query: &Query) -> Vec<Estimate> {
        let Artifact { fit, ridge, knn, net, .. } = &self.artifact;
        let targets = &self.targets;
        let similarities = LazyCell::new(|| self.corpus.similarities(query));
        let models = targets.models();
        let mut mixed = Array1::<f64>::zeros(2 * models);
        for &member in Method::ALL {
            let share = |mix: &Mix| match method {
                Method::Blend => mix.get(&member).copied().unwrap_or(0.0),
                alone => f64::from(alone == member),
            };
            let shares = Both { quality: share(&fit.blend.quality), cost: share(&fit.blend.cost) };
            let found = match member {
                _ if shares.quality + shares.cost == 0.0 => continue,
                Method::Blend => continue,
                Method::Ridge => ridge.predict(&self.corpus.kernel_row(query, &similarities), targets),
                Method::Knn => knn.predict(&similarities, targets),
                Method::FastGrnn => net.predict(query, self.corpus.dense(query), targets),
                Method::Bandit => self.bandit.lock().predict(query),
            };
            mixed
                .indexed_iter_mut()
                .for_each(|(column, sum)| *sum += shares.of_column(column, 2 * models) * found[column]);
        }
        let at = |column| targets.possible(column, mixed[column]);
        let estimate =
            |model| Estimate { quality: Some(at(model)), cost_usd: at(models + model) * targets.mean_costs[model] };
        (0..models).map(estimate).collect()
    }

    /// The mean cost of the model that did best in training.
    pub(crate) fn reference_cost(&self) -> f64 {
        self.targets.mean_costs[least(self.fit().models.values().map(|model| -model.mean_quality))]
    }

    /// A model that it was not trained on is believed to be anything.
    pub(crate) fn beliefs(&self, query: &Query, models: &[Model]) -> Vec<Belief> {
        let mut bandit = self.bandit.lock();
        let known = bandit.beliefs(query);
        models.iter().map(|model| self.column(model).map_or_else(Belief::default, |column| known[column])).collect()
    }

    fn column(&self, model: &Model) -> Option<usize> {
        self.fit().models.keys().position(|known| known == model)
    }
}

fn queries(examples: &[Example]) -> Vec<&Query> {
    examples.iter().map(|example| &example.query).collect()
}

#[cfg(test)]
pub(crate) mod tests;
