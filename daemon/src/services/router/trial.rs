//! A challenger's share of traffic, the gate on what came of it, and promotion and rollback.

use std::sync::Arc;

use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::receipt::{Receipt, Report};
use harness_proto::{Code, Digest, Error, Result};
use harness_router::api::{Gated, GetRouters, JudgeChallenger, Promote, Rollback, Routers, SetTrial, Swapped};
use harness_router::gate::{Draws, Judgement, Rule};
use serde::Serialize;

use super::Service;
use super::lineup::{Lineup, Loaded, number};
use crate::api::{Context, receipts};
use crate::cluster::Space;
use crate::runtime::{blocking, wall_clock};
use crate::services::promotion;

/// A larger share would be a promotion with no grant, and would teach less.
const MAX_SHARE: f64 = 0.5;

/// What the receipt of a promotion or a rollback says.
#[derive(Serialize)]
struct Swap {
    from: Named,
    /// Null if every router was discarded.
    to: Option<Named>,
    grant: u64,
    gate: Option<Judgement>,
}

#[derive(Serialize)]
struct Named {
    version: u64,
    /// Null for a router that is damaged.
    digest: Option<Digest>,
}

impl Service {
    pub async fn set_trial(self: Arc<Self>, context: Context, SetTrial { share }: SetTrial) -> Result<Routers> {
        if share.get() > MAX_SHARE {
            let message = format!("a challenger's share is at most {MAX_SHARE}");
            return Err(Error::invalid(message, "It gets the rest when it is promoted."));
        }
        let _changing = self.changing.lock().await;
        let mut lineup = Lineup::clone(&self.lineup());
        lineup.require_challenger()?;
        if let Some(notice) = lineup.damage_notice() {
            return Err(Code::NotFound.error(notice, "A trial needs two routers."));
        }
        lineup.state.trial.share = share.get();
        self.adopt(lineup).await?;
        self.clone().status(context, GetRouters {}).await
    }

    pub async fn gate(self: Arc<Self>, _: Context, JudgeChallenger { rule }: JudgeChallenger) -> Result<Gated> {
        self.judge(self.lineup(), rule).await
    }

    pub async fn promote(self: Arc<Self>, context: Context, Promote { rule }: Promote) -> Result<Swapped> {
        let (_changing, before) = (self.changing.lock().await, self.lineup());
        if let Some(swapped) = repeated(&before, &context, ReceiptKind::RoutePromote) {
            return swapped;
        }
        let space = context.space_or_first().await?;
        let grant = promotion::grant(&context, &space).await?;
        let challenger = before.require_challenger()?.clone();
        let Gated { judgement, .. } = self.judge(before.clone(), rule).await?;
        if !judgement.promotable {
            let message = format!("the gate's verdict is {}: {}", judgement.verdict, judgement.reasons.join("; "));
            return Err(
                Code::GateFailed.error(message, "See `harnessctl route gate`, and `route trial` for its share.")
            );
        }
        let mut lineup = before.with(Some(challenger), None, &self.journal);
        lineup.state.earlier.extend(number(&before.incumbent));
        self.swap(&context, &space, lineup, grant, Some(judgement)).await
    }

    /// The router that is rolled back becomes the challenger again, unless there is a newer one.
    pub async fn rollback(self: Arc<Self>, context: Context, Rollback { to_untrained }: Rollback) -> Result<Swapped> {
        let (_changing, before) = (self.changing.lock().await, self.lineup());
        if let Some(swapped) = repeated(&before, &context, ReceiptKind::RouteRollback) {
            return swapped;
        }
        let space = context.space_or_first().await?;
        let grant = promotion::grant(&context, &space).await?;
        let (service, mut lineup) = (self.clone(), before.with(None, None, &self.journal));
        if to_untrained {
            lineup.state.earlier.clear();
        } else {
            let earlier = lineup.state.earlier.pop().ok_or_else(|| {
                Code::NotFound.error("there is no promotion to undo", "To discard every router, add --to-untrained.")
            })?;
            let damaged = || {
                Code::NotFound
                    .error(format!("router {earlier} is damaged"), "To discard every router, add --to-untrained.")
            };
            lineup.incumbent = Some(blocking(move || service.load(earlier)).await?.ok_or_else(damaged)?);
            lineup.challenger = before.routers().last().cloned();
        }
        self.swap(&context, &space, lineup, grant, None).await
    }

    /// The receipt comes first, so that no crash leaves a change without one. A gate's judgement makes it a promotion.
    async fn swap(
        &self,
        context: &Context,
        space: &Space,
        mut lineup: Lineup,
        grant: u64,
        gate: Option<Judgement>,
    ) -> Result<Swapped> {
        let none = || Code::NotFound.error("this node has no trained router", "There is nothing to undo.");
        let named = |loaded: &Loaded| Named { version: loaded.version.version, digest: Some(loaded.version.digest) };
        let before = self.lineup();
        let damaged = before.damaged.incumbent.map(|version| Named { version, digest: None });
        let old = before.incumbent.as_deref().map(named).or(damaged).ok_or_else(none)?;
        let new = lineup.incumbent.clone();
        let from = old.version;
        let to = number(&new);
        let kind = if gate.is_some() { ReceiptKind::RoutePromote } else { ReceiptKind::RouteRollback };
        let successor = to.map_or("the untrained router".into(), |to| format!("router {to}"));
        let swap = Swap { from: old, to: new.as_deref().map(named), grant, gate };
        let report = Some(Report::new(&format!("{successor} takes over from router {from}"), &swap)?);
        let receipt = Receipt { report, ..receipts::draft(context, space, kind.clone(), wall_clock())? };
        let swapped = Swapped { from, to, receipt: receipts::issue(context, space, receipt, None).await?.id() };
        lineup.state.last_swap = Some((context.caller.request_id.clone(), kind, swapped.clone()));
        self.adopt(lineup).await.map(|()| swapped)
    }

    async fn judge(self: &Arc<Self>, lineup: Arc<Lineup>, rule: Rule) -> Result<Gated> {
        self.store_shadows().await?;
        let (service, trial) = (self.clone(), lineup.state.trial);
        blocking(move || {
            let mut draws = Draws::default();
            let mut shadowed = 0;
            let mut disagreements = 0;
            service.journal.each_from(trial.from, |entry| {
                let decision = &entry.decision;
                if decision.trial != Some(trial.number) || !decision.is_first_attempt() {
                    return Ok(());
                }
                if let Some(shadow) = service.journal.shadow(entry.serial)? {
                    shadowed += 1;
                    disagreements += u64::from(shadow.model != decision.choice.model);
                }
                draws.add(decision);
                Ok(())
            })?;
            let [old, new] = draws.evidence();
            let mut judgement = rule.judge(&old, &new);
            if lineup.challenger.is_none() {
                judgement.reasons = vec!["there is no challenger; `harnessctl route train` makes one".into()];
            } else if trial.share == 0.0 && draws.is_empty() {
                let reason = "the challenger has had no picks; give it some with `harnessctl route trial --share 0.2`";
                judgement.reasons = vec![reason.into()];
            }
            let (incumbent, challenger) = (number(&lineup.incumbent), number(&lineup.challenger));
            Ok(Gated { incumbent, challenger, judgement, shadowed, disagreements })
        })
        .await
    }
}

fn repeated(lineup: &Lineup, context: &Context, kind: ReceiptKind) -> Option<Result<Swapped>> {
    let (id, done, swapped) = lineup.state.last_swap.clone().filter(|(id, ..)| *id == context.caller.request_id)?;
    let reused = || Code::RequestIdReused.error(format!("request id {id} was used for a {done}"), "Give another.");
    Some(if done == kind { Ok(swapped) } else { Err(reused()) })
}
