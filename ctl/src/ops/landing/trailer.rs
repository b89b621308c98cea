//! The trailer by which a landed commit names its item.

use std::collections::BTreeMap;

use harness_proto::board::landing::Change;
use harness_proto::{CommitId, Fence, ItemId, Result};

use crate::git::Repo;

const KEY: &str = "Harness-Item:";
/// How far back a branch is searched for landings.
const SEARCHED: &str = "--since=90.days";

/// An item and the attempt that is landing. A new board uses ids and fences again, so it names the attempt's commit too.
#[derive(Clone, Copy)]
pub struct Trailer<'a> {
    pub item: &'a ItemId,
    pub change: &'a Change,
}

pub struct Landing {
    /// Its last commit on the branch.
    pub commit: CommitId,
    /// The start of the id of the attempt's own commit.
    work: String,
}

pub type Landings = BTreeMap<(ItemId, Fence), Landing>;

impl Trailer<'_> {
    pub fn is_in(self, landings: &Landings) -> bool {
        landings.get(&(self.item.clone(), self.change.fence)).is_some_and(|landing| landing.work == self.work())
    }

    fn work(self) -> String {
        format!("{:.12}", self.change.work.commit)
    }
}

/// Only the lander writes our trailer, so any that the message has is dropped.
pub fn with_trailer(message: &str, trailer: Option<Trailer<'_>>) -> String {
    let lines: Vec<_> = message.lines().filter(|line| !line.trim_start().starts_with(KEY)).collect();
    let message = lines.join("\n").trim().to_owned();
    let Some(trailer @ Trailer { item, change }) = trailer else { return message + "\n" };
    let is_trailer = |line: &str| line.split_once(": ").is_some_and(|(key, _)| !key.contains(' '));
    let has_trailers = message.rsplit_once("\n\n").is_some_and(|(_, last)| last.lines().all(is_trailer));
    let subject = if message.is_empty() { item.as_str() } else { &message };
    let gap = if has_trailers { "" } else { "\n" };
    format!("{subject}\n{gap}{KEY} {item} fence {} work {}\n", change.fence, trailer.work())
}

/// The landings that `git log` finds with these revisions. A squashed commit may hold several.
pub async fn landings(repo: &Repo, revisions: &[&str]) -> Result<Landings> {
    let grep = format!("--grep={KEY}");
    let mut found = Landings::new();
    for commit in repo.log(&[&["--topo-order", "--fixed-strings", SEARCHED, &grep], revisions].concat()).await? {
        let parse = |line: &str| {
            let (item, rest) = line.trim().strip_prefix(KEY)?.trim_start().split_once(" fence ")?;
            let (fence, work) = rest.split_once(" work ")?;
            Some((item.parse().ok().zip(fence.parse().ok())?, work.to_owned()))
        };
        for (key, work) in commit.message.lines().filter_map(parse) {
            found.entry(key).or_insert_with(|| Landing { commit: commit.id.clone(), work });
        }
    }
    Ok(found)
}
