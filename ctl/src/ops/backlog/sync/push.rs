//! Writes each item's state to its issue: one comment, and the closing. No title, note or output leaves the board.

use std::time::{Duration, Instant};

use harness_proto::api::{GetStatus, ShowItem};
use harness_proto::board::work::{Item, ItemState};
use harness_proto::{Code, Digest, ItemId, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::memo::{Memo, Phase};
use super::remote::{Remote, Repository};
use super::{GitHubSync, Round};
use crate::client::is_transient;
use crate::ops::gh::{Answer, failed};

/// An issue takes 2,500 comments.
const MAX_COMMENT_PAGES: usize = 30;
/// GitHub ends a request after 10 seconds.
const POST_TAKES: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
struct Comment {
    id: u64,
    body: Option<String>,
    user: Option<User>,
}

#[derive(Deserialize)]
struct User {
    login: String,
}

pub async fn push(
    sync: &mut GitHubSync<'_>,
    repository: &Repository,
    ids: Vec<ItemId>,
    round: &mut Round,
) -> Result<()> {
    let space = sync.session.client.read(&GetStatus {}).await?.space.map(|space| space.id.to_string());
    let marker = format!("<!-- harnessd {:.16} -->", Digest::of(space.unwrap_or_default()).hex());
    for id in ids {
        let result = push_one(sync, repository, &marker, &id, round).await;
        sync.carry_on(&id, result, round)?;
    }
    Ok(())
}

async fn push_one(
    sync: &mut GitHubSync<'_>,
    repository: &Repository,
    marker: &str,
    id: &ItemId,
    round: &mut Round,
) -> Result<()> {
    let detail = sync.session.client.read(&ShowItem { id: id.clone() }).await?.detail;
    let Some(mut last) = Memo::of(&detail) else { return Ok(()) };
    let Some(number) = last.number else { return Ok(()) };
    let mut memo = last.clone();
    let item = &detail.item;
    let issue = format!("repos/{}/issues/{number}", repository.full_name);

    // Everyone who follows an issue is told of a new comment, so none is written just to say that it is in the queue.
    let has_news =
        item.attempts > 0 || !matches!(item.state, ItemState::Ready | ItemState::Blocked | ItemState::Waiting);
    let text = format!("{marker}\n{}", describe(item));
    let digest = Some(Digest::of(&text));
    let is_due = memo.comment != digest && (memo.comment.is_some() || (has_news && memo.phase == Phase::Wanted));
    let mut commented = Ok(());
    if memo.is_posting || is_due {
        let write = match await_comment(&mut sync.remote, repository, &issue, marker, memo.is_posting).await? {
            Found::Comment(own) if own.body.as_ref() == Some(&text) => None,
            Found::Comment(own) => {
                Some(("PATCH", format!("repos/{}/issues/comments/{}", repository.full_name, own.id)))
            }
            Found::NoComment if memo.phase == Phase::Wanted => {
                last.is_posting = true;
                last.save(sync.session, id, detail.fields.clone()).await?;
                Some(("POST", format!("{issue}/comments")))
            }
            Found::NoComment | Found::NoIssue => None,
        };
        memo.is_posting = false;
        if let Some((method, path)) = write {
            // Only a refusal shows that nothing was written.
            commented = match sync.remote.write(method, &path, json!({"body": text})).await {
                Ok(answer) if answer.status >= 500 => return answer.parse::<Value>().map(drop),
                Err(error) if error.code != Code::Overloaded => return Err(error),
                answer => answer.and_then(Answer::parse::<Value>).map(|_| round.comments_written += 1),
            };
        }
        memo.comment = if commented.is_ok() { digest } else { memo.comment };
    }
    // An issue that takes no more comments can still be closed.
    if item.state == ItemState::Done && memo.phase == Phase::Wanted && !commented.as_ref().is_err_and(is_transient) {
        let closed = json!({"state": "closed", "state_reason": "completed"});
        sync.remote.write("PATCH", &issue, closed).await?.parse::<Value>()?;
        round.issues_closed += 1;
        memo.phase = Phase::Completed;
    }
    if memo != last {
        memo.save(sync.session, id, detail.fields).await?;
    }
    commented
}

/// GitHub may still be at work on a comment whose sender was killed or cut off, so it gets time to appear.
async fn await_comment(
    remote: &mut Remote<'_>,
    repository: &Repository,
    issue: &str,
    marker: &str,
    is_posting: bool,
) -> Result<Found> {
    let deadline = Instant::now() + POST_TAKES;
    loop {
        let is_last_look = !is_posting || Instant::now() >= deadline;
        match find_comment(remote, repository, issue, marker).await? {
            Found::NoComment if !is_last_look => sleep(POST_TAKES / 10).await,
            found => return Ok(found),
        }
    }
}

enum Found {
    Comment(Comment),
    NoComment,
    NoIssue,
}

/// GitHub is asked each time, since a crash can come between a comment and the memo of it.
async fn find_comment(remote: &mut Remote<'_>, repository: &Repository, issue: &str, marker: &str) -> Result<Found> {
    for page in 1..=MAX_COMMENT_PAGES {
        let answer = remote.read(&format!("{issue}/comments?per_page=100&page={page}")).await?;
        if matches!(answer.status, 404 | 410) {
            return Ok(Found::NoIssue);
        }
        let has_more = answer.has_next_page();
        for comment in answer.parse::<Vec<Comment>>()? {
            // Anybody can copy the marker.
            if comment.body.as_ref().is_some_and(|body| body.starts_with(marker))
                && let Some(User { login }) = &comment.user
                && remote.may_be_ours(repository, login).await?
            {
                return Ok(Found::Comment(comment));
            }
        }
        if !has_more {
            return Ok(Found::NoComment);
        }
    }
    Err(failed("the issue's comments have no end"))
}

fn describe(item: &Item) -> String {
    let state = match (item.state, &item.commit) {
        (ItemState::Review, _) if item.unapproved.is_some() => "waits for a maintainer to approve its text".into(),
        (ItemState::Review, _) => "has a change that waits for review".into(),
        (ItemState::Ready, _) => "is ready for an agent".into(),
        (ItemState::Blocked, _) => "waits for other work".into(),
        (ItemState::Waiting, _) => "waits for its turn".into(),
        (ItemState::Claimed, _) => "is being worked on".into(),
        (ItemState::Landing, _) => "has a change that is about to land".into(),
        (ItemState::Asking, _) => "waits for the answer to a question".into(),
        (ItemState::Parked, _) => "is parked until a person looks at it".into(),
        (ItemState::Cancelled, _) => "is cancelled".into(),
        (ItemState::Done, Some(commit)) => format!("is done, in {commit}"),
        (ItemState::Done, None) => "is done".into(),
    };
    format!("harnessd: `{}` {state}.", item.id)
}
