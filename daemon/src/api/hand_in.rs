//! Takes a command's result: files its receipt, and then ends its lease with the verdict.

use harness_proto::api::{Changes, Conclusion, HandIn, HandedIn, MAX_PAGE};
use harness_proto::board::guard::{GuardPoint, Inspect};
use harness_proto::board::lease::{AmendAttempt, Finish, Finished, Grounds, LeaseRef, Verdict};
use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::policy::Guarded;
use harness_proto::{Code, Digest, Error, EventKind, Result};

use super::{Context, evidence, guards, leases, receipts};

pub async fn hand_in(context: Context, HandIn { run, conclusion }: HandIn) -> Result<HandedIn> {
    let signed = match run {
        Some(run) => Some(receipts::record(context.clone(), run).await?),
        None => None,
    };
    let receipt = signed.as_ref().map(SignedReceipt::id);
    let Some(conclusion) = conclusion else { return Ok(HandedIn { receipt, ..HandedIn::default() }) };
    let by_token = context.token.is_some();
    let amend = conclusion.item.clone().map(|item| AmendAttempt {
        item,
        fence: conclusion.fence,
        receipt,
        excuse: conclusion.verdict != Verdict::Fail,
        work: conclusion.work.clone(),
        by_token,
        summary: conclusion.summary.clone(),
    });
    let with_receipt = |error: Error| error.with(|details| details.receipt = receipt);
    match conclude(&context, conclusion, signed).await {
        Ok(Finished { state, outcome, .. }) => Ok(HandedIn { receipt, state, outcome }),
        Err(error) if error.code == Code::StaleFence => {
            if let Some(amend) = amend {
                let caller = step(&context, "amend")?.caller;
                leases::space_of_lease(&context)?.board.submit(&caller, amend).await.map_err(with_receipt)?;
            }
            // The holder's own verdict has taken effect already.
            let has_verdict =
                matches!(error.details.ended, Some(EventKind::Done | EventKind::Failed | EventKind::Asked));
            if has_verdict {
                Ok(HandedIn { receipt, ..HandedIn::default() })
            } else {
                Err(with_receipt(error.context("the result is filed, but came too late to count")))
            }
        }
        Err(error) => Err(with_receipt(error)),
    }
}

async fn conclude(context: &Context, conclusion: Conclusion, receipt: Option<SignedReceipt>) -> Result<Finished> {
    let Conclusion { fence, verdict, grounds, note, branch, files, changes, commit, work, summary, .. } = conclusion;
    let by_token = context.token.is_some() && work.is_some();
    let finish = Finish {
        note,
        branch,
        receipt,
        commit,
        work,
        by_token,
        summary: summary.map(Box::new),
        refused: leases::space_of_lease(context)?.refusals.of(fence),
        grounds: Some(grounds),
        ..Finish::new(LeaseRef::Fence(fence), verdict)
    };
    context.authorize(finish.need()).await?;
    finish.check_text()?;
    let done = async {
        if verdict != Verdict::Done {
            return leases::as_holder(step(context, "end")?, finish.clone()).await;
        }
        if let Some(changes) = changes {
            check_changes(context, &finish.lease, changes).await?;
        }
        evidence::finish(step(context, "done")?, Finish { files, ..finish.clone() }).await
    };
    match done.await {
        Err(refusal) if matches!(refusal.code, Code::EvidenceMissing | Code::Held) => {
            end_instead(context, finish, Verdict::Fail, &refusal).await?;
            Err(refusal.context("the command exited with 0, but the attempt has failed"))
        }
        Err(refusal) if refusal.code == Code::Blocked => {
            end_instead(context, finish, Verdict::Release, &refusal).await?;
            Err(refusal.context("the item was given back"))
        }
        done => done,
    }
}

async fn end_instead(context: &Context, finish: Finish, verdict: Verdict, refusal: &Error) -> Result<()> {
    let note = refusal.clone().masked().message.parse().ok();
    let instead = Finish { verdict, note, refused: None, grounds: Some(Grounds::Checks), ..finish };
    leases::as_holder(step(context, "instead")?, instead).await.map(drop)
}

/// Refuses work that changed files which another agent holds.
async fn check_changes(context: &Context, lease: &LeaseRef, Changes { repo, worktree, paths }: Changes) -> Result<()> {
    let space = leases::space_of_lease(context)?;
    space.board.catch_up(context.caller.deadline).await?;
    // Once the lease has ended others may hold its files, and the board's answer is the one to give.
    if space.replica.read(|board| board.fence_and_ttl(&context.agent(), lease)).is_err() {
        return Ok(());
    }
    for some in paths.chunks(MAX_PAGE) {
        let landing = GuardPoint::Done { worktree };
        let ask = Inspect { landing, repo: repo.clone(), paths: some.to_vec(), fence: None, strict: true };
        context.authorize(ask.need()).await?;
        guards::inspect(context.clone(), ask).await.map_err(|error| error.context("the work has changed files"))?;
    }
    Ok(())
}

/// Gives each write a request id of its own, which is the same when the call is repeated.
fn step(context: &Context, name: &str) -> Result<Context> {
    let mut context = context.clone();
    context.caller.request_id = Digest::of(format!("{} {name}", context.caller.request_id)).hex().parse()?;
    Ok(context)
}
