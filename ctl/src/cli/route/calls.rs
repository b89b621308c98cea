//! Turns each command's flags into its call.

use std::path::Path;
use std::time::SystemTime;

use harness_proto::{Class, Error, Result, Timestamp};
use harness_router::Embedding;
use harness_router::api::{
    self, GetRouters, GetSpending, JudgeChallenger, ListDecisions, Promote, RecordOutcome, Rollback, SetTrial,
};

use super::{Aim, Outcome, Pick, Route, learning, reports};
use crate::cli::read_input;
use crate::ops::session::Session;

pub async fn execute(route: Route, session: &Session) -> Result<u8> {
    let (client, output) = (&session.client, session.output);
    let done = match route {
        Route::Pick(pick) => output.show(&session.write(&pick.call()?).await?, reports::picked),
        Route::Outcome(outcome) => output.show(&session.write(&outcome.call()?).await?, reports::recorded),
        Route::Train(train) => learning::train(train, session).await,
        Route::Predict { file, challenger } => learning::predict(&file, challenger, session).await,
        Route::Eval(eval) => learning::evaluate(eval, session).await,
        Route::Status => output.show(&client.read(&GetRouters {}).await?, reports::routers),
        Route::Decisions { limit, cursor } => {
            output.show(&client.read(&ListDecisions { limit, cursor }).await?, reports::decisions)
        }
        Route::Report { since } => {
            let since = since.map(|span| Timestamp::from(SystemTime::now()) - span);
            output.show(&client.read(&GetSpending { since }).await?, reports::spending)
        }
        Route::Trial { share } => {
            output.show(&session.write(&SetTrial { share: number("--share", share)? }).await?, reports::routers)
        }
        Route::Gate { standard, strict } => {
            let gated = client.read(&JudgeChallenger { rule: standard.rule.parse()? }).await?;
            output.show(&gated, reports::gated)?;
            return Ok(if strict && !gated.judgement.promotable { Class::CheckFailed as u8 } else { 0 });
        }
        Route::Promote { standard } => {
            output.show(&session.write(&Promote { rule: standard.rule.parse()? }).await?, reports::swapped)
        }
        Route::Rollback { to_rule } => output.show(&session.write(&Rollback { to_rule }).await?, reports::swapped),
    };
    done.map(|()| 0)
}

impl Aim {
    /// A pick with no prompt yet.
    pub(super) fn call(self) -> Result<api::Pick> {
        let (bar, cost_weight) = (optional("--bar", self.bar)?, optional("--cost-weight", self.cost_weight)?);
        Ok(api::Pick { bar, cost_weight, ..api::Pick::default() })
    }
}

impl Pick {
    fn call(self) -> Result<api::Pick> {
        let prompt = match self.prompt {
            Some(prompt) if prompt == "-" => read_input("-".as_ref())?,
            prompt => prompt.unwrap_or_default(),
        };
        let embedding = self.embedding.as_deref().map(read_embedding).transpose()?;
        Ok(api::Pick { prompt, embedding, task: self.task, failures: self.failures, ..self.aim.call()? })
    }
}

impl Outcome {
    fn call(self) -> Result<RecordOutcome> {
        Ok(RecordOutcome {
            decision: self.decision.parse()?,
            quality: number("--quality", self.quality)?,
            cost_usd: optional("--cost-usd", self.cost_usd)?,
            latency_ms: optional("--latency-ms", self.latency_ms)?,
        })
    }
}

fn read_embedding(file: &Path) -> Result<Embedding> {
    serde_json::from_str(read_input(file)?.trim_start_matches('\u{feff}')).map_err(|cause| {
        Error::invalid(format!("{}: {cause}", file.display()), "Write an embedding as [0.1, -0.2, ...].")
    })
}

fn number<T: TryFrom<f64, Error = Error>>(flag: &str, value: f64) -> Result<T> {
    T::try_from(value).map_err(|error| error.context(flag))
}

fn optional<T: TryFrom<f64, Error = Error>>(flag: &str, value: Option<f64>) -> Result<Option<T>> {
    value.map(|value| number(flag, value)).transpose()
}
