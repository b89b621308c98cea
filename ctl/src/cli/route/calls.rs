//! Turns each command's flags into its call.

use std::path::Path;

use harness_proto::{Class, Error, Result};
use harness_router::Embedding;
use harness_router::api::{
    self, GetRouters, GetSpending, JudgeChallenger, ListDecisions, Promote, RecordOutcome, Rollback, SetTrial,
};

use super::{GoalFlags, Outcome, Pick, Route, RuleFlag, report, training};
use crate::cli::Context;
use crate::ops::ago;
use crate::ops::input::read_input;

pub async fn execute(route: Route, cx: &Context) -> Result<u8> {
    let client = &cx.client;
    let output = cx.output;
    let done = match route {
        Route::Pick(pick) => output.show(&cx.write(&pick.call()?).await?, report::picked),
        Route::Outcome(outcome) => output.show(&cx.write(&outcome.call()?).await?, report::recorded),
        Route::Train(train) => training::train(train, cx).await,
        Route::Predict { file, challenger } => training::predict(&file, challenger, cx).await,
        Route::Eval(eval) => training::evaluate(eval, cx).await,
        Route::Status => output.show(&client.read(&GetRouters {}).await?, report::routers),
        Route::Decisions { limit, cursor } => {
            output.show(&client.read(&ListDecisions { limit, cursor }).await?, report::decisions)
        }
        Route::Report { since } => {
            output.show(&client.read(&GetSpending { since: since.map(ago) }).await?, report::spending)
        }
        Route::Trial { share } => {
            output.show(&cx.write(&SetTrial { share: number("--share", share)? }).await?, report::routers)
        }
        Route::Gate { rule: RuleFlag { rule }, strict } => {
            let gated = client.read(&JudgeChallenger { rule: rule.parse()? }).await?;
            output.show(&gated, report::gated)?;
            return Ok(if strict && !gated.judgement.promotable { Class::CheckFailed as u8 } else { 0 });
        }
        Route::Promote { rule: RuleFlag { rule } } => {
            output.show(&cx.write(&Promote { rule: rule.parse()? }).await?, report::swapped)
        }
        Route::Rollback { to_untrained } => output.show(&cx.write(&Rollback { to_untrained }).await?, report::swapped),
    };
    done.map(|()| 0)
}

impl GoalFlags {
    /// A pick with this goal, and no prompt yet.
    pub fn call(self) -> Result<api::Pick> {
        let bar = optional("--bar", self.bar)?;
        let cost_weight = optional("--cost-weight", self.cost_weight)?;
        let method = self.method.as_deref().map(str::parse).transpose()?;
        let pick = api::Pick { bar, cost_weight, method, ..api::Pick::default() };
        // A worker must fail before it claims an item.
        pick.goal()?;
        Ok(pick)
    }
}

impl Pick {
    fn call(self) -> Result<api::Pick> {
        let prompt = match self.prompt {
            Some(prompt) if prompt == "-" => read_input("-".as_ref())?,
            prompt => prompt.unwrap_or_default(),
        };
        let embedding = self.embedding.as_deref().map(read_embedding).transpose()?;
        Ok(api::Pick {
            prompt,
            embedding,
            checked: self.checked,
            task: self.task,
            failures: self.failures,
            ..self.goal.call()?
        })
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
    serde_json::from_str(&read_input(file)?).map_err(|cause| {
        Error::invalid(format!("{}: {cause}", file.display()), "Write an embedding as [0.1, -0.2, ...].")
    })
}

fn number<T: TryFrom<f64, Error = Error>>(flag: &str, value: f64) -> Result<T> {
    T::try_from(value).map_err(|error| error.context(flag))
}

fn optional<T: TryFrom<f64, Error = Error>>(flag: &str, value: Option<f64>) -> Result<Option<T>> {
    value.map(|value| number(flag, value)).transpose()
}
