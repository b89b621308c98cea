//! Asking members how their replicas stand.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use harness_proto::NodeId;
use harness_proto::wire::message::{GetProgress, Progress};

use super::Space;
use crate::net::{Link, Priority};

impl Space {
    pub fn progress(&self) -> Progress {
        let group = self.board.group().ok().filter(|group| group.health().is_ok());
        Progress {
            incarnation: self.roster().incarnation,
            time: self.replica.read(|board| board.now()),
            applied: self.replica.position().applied.map(|id| id.index),
            replica: group.as_ref().map(|group| group.raft_id),
            led: group.is_some_and(|group| group.is_led()),
            apart: self.peers_apart(),
        }
    }

    /// Leaves out the members that don't answer in time, and those in another incarnation.
    pub async fn survey(&self, links: Vec<Arc<Link>>, time_limit: Duration) -> BTreeMap<NodeId, Progress> {
        let ask = async |link: Arc<Link>| {
            let theirs = link.ask(self.id, &GetProgress {}, Priority::High, time_limit).await.ok()?;
            (theirs.incarnation == self.roster().incarnation).then(|| (link.peer(), theirs))
        };
        join_all(links.into_iter().map(ask)).await.into_iter().flatten().collect()
    }
}
