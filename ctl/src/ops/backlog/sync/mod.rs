//! Keeps the board in step with the issues of a GitHub repository that have a label.
//!
//! Each item remembers what it last saw of its issue, so only a change on GitHub overrides a change on the board. A round
//! holds a lease on the repository, and each of its steps can be repeated, so any node can take the next.

mod issues;
mod memo;
mod pull;
mod push;
mod remote;
mod survey;

use std::time::Duration;

use harness_proto::board::lease::{Acquire, Finish, Hold, LeaseRef, Verdict};
use harness_proto::{Code, Error, ItemId, Label, Result, Span};
use serde::Serialize;

pub use self::memo::MEMO_FIELD;
use self::remote::Remote;
use crate::client::is_transient;
use crate::ops::leases::{self, Lifetime};
use crate::ops::session::Session;

/// Longer than a call to GitHub can take, and than any pause in a round.
const LEASE_TTL: Span = Span::seconds(150);
const WAIT_FOR_TURN: Span = Span::seconds(30 * 60);

pub struct GitHubSync<'a> {
    session: &'a Session,
    label: Label,
    remote: Remote<'a>,
}

/// What a round changed.
#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Round {
    pub added: usize,
    pub updated: usize,
    pub closed: usize,
    pub reopened: usize,
    /// The items whose text has come to wait for a person.
    pub needs_approval: Vec<ItemId>,
    /// On GitHub.
    pub comments_written: usize,
    pub issues_closed: usize,
    /// The first error that concerned only one issue. The others were synced all the same.
    #[serde(skip)]
    pub failure: Option<Error>,
}

impl<'a> GitHubSync<'a> {
    /// `repo` is `[HOST/]OWNER/NAME`. With none, `gh` chooses as it does in this folder.
    pub fn new(session: &'a Session, label: Label, repo: Option<String>) -> Self {
        Self { session, label, remote: Remote::new(session, repo) }
    }

    pub async fn round(&mut self) -> Result<Round> {
        let repository = self.remote.identify().await?;
        let hold = Hold { resources: [format!("github:{}", repository.node_id).parse()?].into(), ..Hold::default() };
        // A caller with a token can't tie a lease to its process, so after a crash its lease has to expire.
        let pid = self.session.client.token.is_none().then(std::process::id);
        let lifetime = Lifetime { ttl: Some(LEASE_TTL), pid, attended: false };
        let request = Acquire { hold, ..Acquire::default() };
        let fence = leases::acquire(self.session, request, lifetime, Some(WAIT_FOR_TURN)).await?.lease.fence;
        self.remote.begin_round(fence);

        let mut round = Round::default();
        let synced = async {
            let survey = survey::survey(self, &repository).await?;
            pull::pull(self, &survey, &mut round).await?;
            push::push(self, &repository, survey.seen.into_keys().collect(), &mut round).await
        };
        let synced = synced.await;
        self.remote.end_round();
        let released = self.session.client.write_retrying(&Finish::new(LeaseRef::Fence(fence), Verdict::Release)).await;
        synced.and(released).map(|_| round)
    }

    /// How long GitHub asked to be left alone, if that ended the last round.
    pub fn pause(&self) -> Duration {
        self.remote.pause()
    }

    /// One issue that can't be synced must not stop those after it.
    fn carry_on(&self, id: &ItemId, result: Result<()>, round: &mut Round) -> Result<()> {
        match result {
            Err(error) if !is_transient(&error) && error.code != Code::StaleFence => {
                let error = error.context(id);
                if round.failure.is_some() {
                    self.session.warn(error)
                } else {
                    round.failure = Some(error)
                }
                Ok(())
            }
            result => result,
        }
    }
}
