//! Takes a command's result: files its receipt, and then ends its lease with the verdict.

use harness_proto::api::{Changes, Conclusion, HandIn, HandedIn, MAX_PAGE};
use harness_proto::board::guard::{GuardPoint, Inspect};
use harness_proto::board::lease::{ExcuseExpiry, Finish, LeaseRef, Verdict};
use harness_proto::board::work::ItemState;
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
    let Some(conclusion) = conclusion else { return Ok(HandedIn { receipt, state: None }) };
    let excuse = conclusion.item.clone().filter(|_| conclusion.verdict != Verdict::Fail);
    let excuse = excuse.map(|item| ExcuseExpiry { item, fence: conclusion.fence, receipt });
    let with_receipt = |error: Error| error.with(|details| details.receipt = receipt);
    match conclude(&context, conclusion, signed).await {
        Ok(state) => Ok(HandedIn { receipt, state }),
        // The command ran `done` or `fail` itself.
        Err(error) if matches!(error.details.ended, Some(EventKind::Done | EventKind::Failed)) => {
            Ok(HandedIn { receipt, state: None })
        }
        Err(error) => {
            if let Some(excuse) = excuse.filter(|_| error.code == Code::StaleFence) {
                let caller = step(&context, "excuse")?.caller;
                leases::space_of_lease(&context)?.board.submit(&caller, excuse).await.map_err(with_receipt)?;
            }
            Err(with_receipt(error))
        }
    }
}

async fn conclude(
    context: &Context,
    conclusion: Conclusion,
    receipt: Option<SignedReceipt>,
) -> Result<Option<ItemState>> {
    let Conclusion { fence, verdict, note, branch, files, changes, .. } = conclusion;
    let finish = Finish { note, branch, receipt, ..Finish::new(LeaseRef::Fence(fence), verdict) };
    context.authorize(finish.need()).await?;
    finish.check_text()?;
    if verdict != Verdict::Done {
        return Ok(leases::as_holder(step(context, "end")?, finish).await?.state);
    }
    let done = async {
        if let Some(changes) = changes {
            check_changes(context, &finish.lease, changes).await?;
        }
        evidence::finish(step(context, "done")?, Finish { files, ..finish.clone() }).await
    };
    match done.await {
        Err(refusal) if matches!(refusal.code, Code::EvidenceMissing | Code::Held) => {
            let fail = Finish { verdict: Verdict::Fail, note: refusal.clone().masked().message.parse().ok(), ..finish };
            leases::as_holder(step(context, "fail")?, fail).await?;
            Err(refusal.context("the command exited with 0, but the attempt has failed"))
        }
        done => Ok(done?.state),
    }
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
