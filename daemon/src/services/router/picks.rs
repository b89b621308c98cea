//! Picks, their shadows and their outcomes.

use std::sync::Arc;
use std::time::Duration;

use harness_proto::api::MAX_PAGE;
use harness_proto::{Code, Digest, Error, Result};
use harness_router::api::{Decisions, GetSpending, ListDecisions, Logged, Pick, RecordOutcome};
use harness_router::log::{Arm, Decision, DecisionId, Outcome};
use harness_router::report::Spending;
use harness_router::{Goal, Policy, Query, Retry, Wish};

use super::lineup::{Lineup, Loaded, number};
use super::{Service, sharing};
use crate::api::Context;
use crate::runtime::{blocking, wall_clock};

const SHADOW_EVERY: Duration = Duration::from_millis(250);
const DEFAULT_PAGE: usize = 20;

pub struct ShadowJob {
    serial: u64,
    router: Arc<Loaded>,
    query: Query,
    wish: Wish,
    seed: u64,
}

impl Service {
    pub async fn pick(self: Arc<Self>, context: Context, pick: Pick) -> Result<Decision> {
        let asked = Digest::of(serde_json::to_vec(&pick).map_err(Error::internal)?);
        let (query, lineup) = (Query::new(&pick.prompt, pick.embedding.clone())?, self.lineup());
        check_embedding(&lineup, &query)?;
        let goal = pick.goal()?;
        let is_by_rule = pick.is_by_rule();

        // The decision's id is derived from the request's, so that a repeat finds its first answer.
        let (node, caller) = (context.api.net.id(), &context.caller);
        let id: DecisionId =
            Digest::of(format!("{node} {} {}", caller.agent, caller.request_id)).hex()[..32].parse()?;
        let _only = self.journal.lock(&id).await;
        match self.journal.find(&id)? {
            Some(earlier) if earlier.asked == asked => return Ok(earlier.decision),
            Some(_) => {
                let message = format!("request id {} was used for another pick", caller.request_id);
                return Err(Code::RequestIdReused.error(message, "Give each pick an id of its own."));
            }
            None => {}
        }

        let (trial, key) = (lineup.state.trial, pick.task.as_ref().map_or(id.as_str(), |task| task.as_str()));
        let [draw, seed] = ["arm", "model"].map(|purpose| random(&format!("{purpose} {} {key}", trial.number)));
        let (arm, arm_probability, serving, other) = if is_by_rule {
            (Arm::Incumbent, 1.0, &None, &None)
        } else if (draw as f64) < trial.share * u64::MAX as f64 {
            (Arm::Challenger, trial.share, &lineup.challenger, &lineup.incumbent)
        } else {
            (Arm::Incumbent, 1.0 - trial.share, &lineup.incumbent, &lineup.challenger)
        };
        let first = match &pick.task {
            Some(task) if pick.failures > 0 => self.journal.first_attempt(task)?.map(|first| first.choice),
            _ => None,
        };
        let retry = Retry { failures: pick.failures, last: pick.last, first: first.as_ref() };
        let policy = self.policy(serving.as_deref());
        let wish = self.wish(&pick, goal, policy);
        let mut choice = policy.choose(&query, wish, retry, seed);
        choice.notice = choice.notice.map(|notice| lineup.damage_notice().unwrap_or(notice));
        let decision = Decision {
            decision: id.clone(),
            at: wall_clock(),
            agent: caller.agent.clone(),
            task: pick.task.clone(),
            goal: policy.goal(wish),
            version: number(serving),
            arm,
            arm_probability,
            trial: (lineup.challenger.is_some() && !is_by_rule).then_some(trial.number),
            choice,
            outcome: None,
        };
        let space = context.space_if_any()?.map(|space| space.id);
        let serial = self.journal.append(decision.clone(), &query, asked, space).await?;
        if let Some(router) = other.clone().filter(|_| decision.is_first_attempt()) {
            let wish = self.wish(&pick, goal, self.policy(Some(&router)));
            self.shadows.push(ShadowJob { serial, router, query, wish, seed });
        }
        Ok(decision)
    }

    /// What a pick with this `goal` of its own asks of the policy.
    fn wish(&self, pick: &Pick, goal: Option<Goal>, policy: Policy) -> Wish {
        // A task is named so that it can climb, and untrained it could not climb from the dearest.
        let has_check = pick.checked.unwrap_or(pick.task.is_some() && policy.is_untrained());
        let is_only_attempt = pick.last && pick.failures == 0;
        let is_checked = has_check && !is_only_attempt;
        // Untrained, the node's bar would send every task to the dearest, and no cascade would ever run.
        let of_node = self.goal.filter(|_| !(is_checked && policy.is_untrained()));
        Wish { goal: goal.or(of_node), method: pick.method.unwrap_or_default(), is_checked }
    }

    /// The same outcome may be given again, and no other.
    pub async fn record_outcome(self: Arc<Self>, context: Context, call: RecordOutcome) -> Result<Decision> {
        let outcome = Outcome { quality: call.quality, cost_usd: call.cost_usd, latency_ms: call.latency_ms };
        let id = self.journal.require(&call.decision)?.decision.decision;
        let only = self.journal.lock(&id).await;
        let mut entry = self.journal.require(&id)?;
        let query = self.journal.query(entry.serial)?.unwrap_or_default();
        match entry.decision.outcome {
            Some(earlier) if earlier == outcome => {}
            Some(_) => {
                let message = format!("decision {id} already has another outcome");
                return Err(Code::AlreadyExists.error(message, "Each attempt needs a pick of its own."));
            }
            None => {
                (entry.decision.outcome, entry.reported_at) = (Some(outcome), Some(wall_clock()));
                self.journal.update(&entry).await?;
                let (lineup, decision) = (self.lineup(), &entry.decision);
                let picker = lineup.routers().find(|loaded| Some(loaded.version.version) == decision.version);
                if let Some((picker, seen)) = picker.zip(decision.observed()) {
                    picker.router.learn(&query, &decision.choice.model, seen);
                }
            }
        }
        drop(only);
        if self.shares_outcomes {
            let shared = sharing::publish(&context, &entry, &query).await;
            shared.map_err(|error| error.context("the outcome is recorded, but was not shared"))?;
        }
        Ok(entry.decision)
    }

    pub async fn decisions(self: Arc<Self>, _: Context, list: ListDecisions) -> Result<Decisions> {
        self.store_shadows().await?;
        blocking(move || {
            let limit = list.limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE);
            let mut page = self.journal.page(list.cursor, limit + 1)?.into_iter();
            let logged = page.by_ref().take(limit);
            let logged =
                logged.map(|entry| Ok(Logged { shadow: self.journal.shadow(entry.serial)?, decision: entry.decision }));
            Ok(Decisions { decisions: logged.collect::<Result<_>>()?, next: page.next().map(|entry| entry.serial) })
        })
        .await
    }

    pub async fn spending(self: Arc<Self>, _: Context, GetSpending { since }: GetSpending) -> Result<Spending> {
        blocking(move || {
            let mut spending = Spending::default();
            self.journal.each_from(0, |entry| {
                if Some(entry.decision.at) >= since {
                    spending.add(&entry.decision);
                }
                Ok(())
            })?;
            Ok(spending)
        })
        .await
    }

    /// Sleeps for good while there is no challenger.
    pub async fn run_shadows(self: Arc<Self>) {
        let mut lineup = self.lineup.subscribe();
        while lineup.wait_for(|lineup| lineup.challenger.is_some()).await.is_ok() {
            tokio::time::sleep(SHADOW_EVERY).await;
            if let Err(error) = self.store_shadows().await {
                tracing::warn!(%error, "can't store the router's shadow decisions");
            }
        }
    }

    pub async fn store_shadows(self: &Arc<Self>) -> Result<()> {
        let _only = self.shadowing.lock().await;
        let (jobs, service) = (self.shadows.take(), self.clone());
        if jobs.is_empty() {
            return Ok(());
        }
        let decide = move |ShadowJob { serial, router, query, wish, seed }| {
            let choice = service.policy(Some(&router)).choose(&query, wish, Retry::default(), seed);
            (serial, choice.into_shadow(router.version.version))
        };
        self.journal.add_shadows(blocking(move || Ok(jobs.into_iter().map(decide).collect())).await?).await
    }
}

/// A query's embedding must fit a router that was trained on embeddings. With no such router, any is kept for the next training.
fn check_embedding(lineup: &Lineup, query: &Query) -> Result<()> {
    let trained = lineup.routers().filter(|loaded| loaded.version.fit.embedding_size.is_some());
    trained.map(|loaded| loaded.router.check(query)).reduce(Result::or).unwrap_or(Ok(()))
}

fn random(key: &str) -> u64 {
    Digest::of(key).0.into_iter().take(8).fold(0, |number, byte| number << 8 | u64::from(byte))
}
