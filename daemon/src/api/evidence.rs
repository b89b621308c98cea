//! The calls that rest on receipts: `done`, the gate, and the grants that publishing needs.

use std::sync::Arc;

use harness_proto::api::{FindPass, FoundPass, Gate, Grants, ListGrants, Passed};
use harness_proto::board::grant::{Action, AddGrant, Grant};
use harness_proto::board::guard::{AcknowledgeLoss, Loss};
use harness_proto::board::lease::{Finish, Finished, LeaseRef, Verdict};
use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::evidence::{Checks, Decision, Files, check_checks};
use harness_proto::ledger::receipt::{Receipt, SignedReceipt};
use harness_proto::{Agent, Code, Error, Finding, Result, Ruling};

use super::{Context, leases, receipts};
use crate::cluster::Space;
use crate::runtime::{blocking, wall_clock};

/// Looks up the evidence, and reports what is missing before anything is proposed. The board checks it again.
pub async fn finish(context: Context, mut finish: Finish) -> Result<Finished> {
    finish.evidence.clear();
    finish.by_token = context.token.is_some() && finish.work.is_some();
    let space = leases::space_of_lease(&context)?;
    let held = space.replica.read(|board| board.fence_and_ttl(&context.agent(), &finish.lease));
    let fence = if let LeaseRef::Fence(fence) = finish.lease { Some(fence) } else { held.ok().map(|(fence, _)| fence) };
    finish.refused = fence.and_then(|fence| space.refusals.of(fence));
    if finish.verdict != Verdict::Done {
        let (agent, caller) = (context.agent(), context.caller.clone());
        let finished = leases::as_holder(context, finish).await;
        // Giving up a lease that is already lost shows that its holder has stopped.
        if let Some(lost) = finished.as_ref().err().filter(|error| error.code == Code::StaleFence) {
            let losses = space.replica.query(|board| board.losses_of(&agent, wall_clock()))?;
            let is_meant = |loss: &&Loss| match lost.details.fence {
                Some(fence) => fence == loss.fence,
                None => loss.item == lost.details.item,
            };
            if let Some(loss) = losses.iter().find(is_meant) {
                let _ = space.board.submit(&caller.next_request(), AcknowledgeLoss { fence: Some(loss.fence) }).await;
            }
        }
        return finished;
    }
    let required = || space.replica.read(|board| board.required_of(&context.agent(), &finish));
    if !required().is_ok_and(|checks| checks.is_empty()) {
        space.board.catch_up(context.caller.deadline).await?;
    }
    let mut flaky = Vec::new();
    if let Some(checks) = required().ok().filter(|checks| !checks.is_empty()) {
        let Some(files) = &finish.files else {
            let message = format!("this item requires {}, so it needs the files that are handed in", names(&checks));
            return Err(Code::EvidenceMissing.error(message, "Run `harnessctl done` inside its repository."));
        };
        let findings;
        (findings, finish.evidence) = judge(&space, &checks, files, Some(context.agent())).await?;
        if let Some(refusal) = shortfall(Code::EvidenceMissing, &checks, files, &findings) {
            return Err(refusal);
        }
        flaky.extend(findings.into_iter().filter(|finding| finding.flaky).map(|finding| finding.profile));
    }
    Ok(Finished { flaky, ..leases::as_holder(context, finish).await? })
}

pub async fn gate(context: Context, Gate { files, commit, checks, publish }: Gate) -> Result<Passed> {
    check_checks(&checks)?;
    if checks.is_empty() {
        return Err(Error::invalid("a gate needs at least one check", "Add [profiles.NAME] to .harness/project.toml."));
    }
    let space = context.space_if_any()?.ok_or_else(|| {
        let missing: Vec<_> = checks.keys().cloned().collect();
        let message = format!("no run of {} is known, as this node is in no space", names(&checks));
        Code::GateFailed
            .error(message, "Use `harnessctl run --profile NAME`, or join a space.")
            .with(|details| details.missing = missing)
    })?;
    let (findings, _) = judge(&space, &checks, &files, None).await?;
    let refusal = shortfall(Code::GateFailed, &checks, &files, &findings);
    let passed = Passed { tree: files.tree.clone(), checks: findings.clone(), decision: None, receipt: None };
    if !publish {
        return refusal.map_or(Ok(passed), Err);
    }

    // A grant may have been revoked, so this can't go by a stale copy.
    space.board.catch_up(context.caller.deadline).await?;
    let (agent, now) = (context.agent(), wall_clock());
    let grant = space.replica.query(|board| board.grant_to(&agent, Action::Publish, now))?.map(|grant| grant.id);
    let dirty = || Code::GateFailed.error("the working files have uncommitted changes", "Commit them, or give --rev.");
    let (ruling, refusal) = match refusal.or_else(|| commit.is_none().then(dirty)) {
        Some(refusal) => (Ruling::Refused, Some(refusal)),
        None if grant.is_some() => (Ruling::Publish, None),
        None => {
            let message =
                format!("this was a dry run: every check has passed, but {} has no grant to publish", agent.name);
            let hint =
                format!("On a peer, run `harnessctl grant add publish --to {}@{}`.", agent.name, space.me()?.name);
            (Ruling::DryRun, Some(Code::Denied.error(message, hint)))
        }
    };
    let gate = Some(Decision { decision: ruling, files, commit, checks: findings.clone(), grant });
    let receipt = Receipt { gate, ..receipts::draft(&context, &space, ReceiptKind::Gate, now)? };
    let (decision, receipt) = (Some(ruling), Some(receipts::issue(&context, &space, receipt, None).await?.id()));
    match refusal {
        Some(refusal) => {
            Err(refusal.with_checks(findings).with(|details| (details.decision, details.receipt) = (decision, receipt)))
        }
        None => Ok(Passed { decision, receipt, ..passed }),
    }
}

pub async fn find_pass(context: Context, ask: FindPass) -> Result<FoundPass> {
    let Some(space) = context.space_if_any()? else { return Ok(FoundPass { receipt: None, node: None }) };
    blocking(move || space.ledger.trusted_pass(&ask)).await
}

pub async fn add_grant(context: Context, grant: AddGrant) -> Result<Grant> {
    let space = context.space_or_first().await?;
    context.tied_to_token(&space, |token| space.board.submit(&context.caller, AddGrant { token, ..grant })).await
}

pub async fn grants(context: Context, _: ListGrants) -> Result<Grants> {
    let Some(space) = context.space_if_any()? else { return Ok(Grants::default()) };
    let stale = space.board.try_catch_up(context.caller.deadline).await.stale;
    Ok(Grants { grants: space.replica.query(|board| board.list_grants(wall_clock()))?, stale })
}

async fn judge(
    space: &Arc<Space>,
    checks: &Checks,
    files: &Files,
    holder: Option<Agent>,
) -> Result<(Vec<Finding>, Vec<SignedReceipt>)> {
    let space = space.clone();
    let checks = checks.clone();
    let files = files.clone();
    blocking(move || space.ledger.findings(&checks, &files, holder.as_ref())).await
}

/// The refusal, if any check lacks a passing run.
fn shortfall(code: Code, checks: &Checks, files: &Files, findings: &[Finding]) -> Option<Error> {
    let first = &findings.iter().find(|finding| finding.receipt.is_none())?.profile;
    let message = format!("tree {:.12} lacks a passing run of {}", files.tree, Finding::gaps(findings)?);
    let hint = format!(
        "Run `harnessctl run --profile {first}` on these files. Only this command counts, from the repository's root: {}",
        shell_words::join(&checks[first])
    );
    Some(code.error(message, hint).with_checks(findings.to_vec()))
}

fn names(checks: &Checks) -> String {
    checks.keys().map(|name| name.as_str()).collect::<Vec<_>>().join(", ")
}
