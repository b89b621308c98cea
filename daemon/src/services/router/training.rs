//! The calls that take a file of rows. All their work is done away from the threads that serve Raft.

use std::sync::Arc;

use harness_proto::{Code, Digest, Result};
use harness_router::api::{Evaluate, Predict, Prediction, Predictions, Train, Trained, Version};
use harness_router::eval::{self, Evaluation, NodeSettings};
use harness_router::log::Arm;
use harness_router::rows::{self, Example, Question};
use harness_router::{Calibration, MAX_ROWS, Method, Progress, Router};

use super::lineup::{Loaded, number};
use super::{Service, sharing};
use crate::api::Context;
use crate::cluster::Space;
use crate::runtime::{blocking, wall_clock};

const MAX_OWN_OUTCOMES: usize = MAX_ROWS / 2;
const MAX_SHARED_OUTCOMES: usize = MAX_ROWS / 10;

/// The one training that may run, on one thread.
struct Turn(Arc<Service>);

impl Turn {
    fn take(service: Arc<Service>) -> Result<Self> {
        let mut training = service.training.lock();
        if training.is_some() {
            return Err(
                Code::AlreadyRunning.error("a router is being trained", "Wait for it: see `harnessctl route status`.")
            );
        }
        *training = Some(Progress { stage: Method::Ridge, percent: 0 });
        Ok(Self(service.clone()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *self.0.training.lock() = None;
    }
}

impl Service {
    pub async fn train(self: Arc<Self>, context: Context, train: Train) -> Result<Trained> {
        let (_turn, service) = (Turn::take(self.clone())?, self.clone());
        let space = train.shared.then(|| context.space()).transpose()?;
        let (router, calibration, bytes, digest) = blocking(move || {
            let examples = service.gather(&train, space.as_deref())?;
            let router = Router::train(examples, train.method, &|done| *service.training.lock() = Some(done))?;
            let bytes = router.to_bytes()?;
            let digest = Digest::of(&bytes);
            let calibration = Calibration::new(&router, &service.catalog)?;
            Ok((router, calibration, bytes, digest))
        })
        .await?;

        let _changing = self.changing.lock().await;
        let before = self.lineup();
        let version = before.state.last_version + 1;
        let version = Version { version, digest, trained_at: wall_clock(), fit: router.fit().clone() };
        self.artifacts.save(&version, &bytes).await?;
        let loaded = Arc::new(Loaded { version, router, calibration });
        let router = loaded.standing();
        let (role, mut lineup) = if before.gives_way_to(&loaded.calibration) {
            (Arm::Incumbent, before.with(Some(loaded), None, &self.journal))
        } else {
            (Arm::Challenger, before.with(before.incumbent.clone(), Some(loaded), &self.journal))
        };
        lineup.state.last_version = router.version.version;
        self.adopt(lineup).await?;
        Ok(Trained { role, router })
    }

    pub async fn predict(self: Arc<Self>, _: Context, Predict { jsonl, challenger }: Predict) -> Result<Predictions> {
        let loaded = self.chosen(challenger)?;
        blocking(move || {
            let predict = |Question { line, id, query }| {
                loaded
                    .iter()
                    .try_for_each(|loaded| loaded.router.check(&query))
                    .map_err(|error| error.at_line(line))?;
                Ok(Prediction { id, models: self.policy(loaded.as_deref()).predict(&query) })
            };
            let predictions = rows::questions(&jsonl)?.into_iter().map(predict).collect::<Result<_>>()?;
            Ok(Predictions { version: number(&loaded), predictions })
        })
        .await
    }

    pub async fn evaluate(self: Arc<Self>, _: Context, Evaluate { jsonl, challenger }: Evaluate) -> Result<Evaluation> {
        let loaded = self.chosen(challenger)?.ok_or_else(|| {
            let message = self.lineup().damage_notice().unwrap_or("this node has no trained router".into());
            Code::NotFound.error(message, "Train one, or evaluate with --train or --folds.")
        })?;
        blocking(move || {
            let settings = NodeSettings { catalog: &self.catalog, goal: self.goal };
            eval::on(&loaded.router, &rows::examples(&jsonl, &self.catalog)?, settings)
        })
        .await
    }

    fn chosen(&self, challenger: bool) -> Result<Option<Arc<Loaded>>> {
        let lineup = self.lineup();
        Ok(if challenger { Some(lineup.require_challenger()?.clone()) } else { lineup.incumbent.clone() })
    }

    /// Where there are too many, the first rows of the file give way to outcomes.
    fn gather(&self, train: &Train, space: Option<&Space>) -> Result<Vec<Example>> {
        let mut examples = match &train.jsonl {
            Some(text) => rows::examples(text, &self.catalog)?,
            None => self.lineup().routers().last().map(|latest| latest.router.file_examples()).unwrap_or_default(),
        };
        let (known, mut outcomes) = (rows::models_in_use(&examples, &self.catalog), Vec::new());
        if train.outcomes || train.jsonl.is_none() {
            outcomes = self.journal.examples(MAX_OWN_OUTCOMES)?;
            outcomes.retain(|outcome| outcome.results.keys().all(|model| known.contains(model)));
        }
        if let Some(space) = space {
            outcomes.extend(sharing::collect(space, |model| known.contains(model), MAX_SHARED_OUTCOMES)?);
        }
        // The file's embeddings outrank those of decisions, which may be from an earlier embedding model.
        if let Some(size) = examples.iter().find_map(|example| Some(example.query.embedding.as_ref()?.size())) {
            outcomes.iter_mut().for_each(|outcome| drop(outcome.query.embedding.take_if(|given| given.size() != size)));
        }
        examples.append(&mut outcomes);
        Ok(examples.split_off(examples.len().saturating_sub(MAX_ROWS)))
    }
}
