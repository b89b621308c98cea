//! The members of one space, and this node's links to them.

use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::member::{Member, Roster};
use harness_proto::{Code, Name, Result, SpaceId};
use tokio::sync::watch;

use super::{Link, Net};
use crate::runtime::KeyedTasks;

#[derive(Clone)]
pub struct Members {
    pub net: Arc<Net>,
    pub space: SpaceId,
    pub space_name: Name,
    pub roster: watch::Receiver<Arc<Roster>>,
}

impl Members {
    pub fn roster(&self) -> Arc<Roster> {
        self.roster.borrow().clone()
    }

    /// This node as the space knows it, or why it is no longer a member.
    pub fn me(&self) -> Result<Member> {
        let roster = self.roster();
        let refusal = || {
            roster.known(self.net.id()).and_then(Member::barred).unwrap_or_else(|| {
                let message = format!("this node is no longer a member of {}", self.space_name);
                Code::Denied.error(message, "Join again with a new ticket.")
            })
        };
        roster.member(self.net.id()).cloned().ok_or_else(refusal)
    }

    /// The links to the members that are connected.
    pub fn links(&self) -> Vec<Arc<Link>> {
        self.net.links_to(self.roster().present().map(|member| member.id))
    }

    /// How often one link relays other members' updates. There is a link for each member and updates from each, so at a
    /// fixed rate a node's work would grow with the square of their number.
    pub fn relay_pause(&self) -> Duration {
        Duration::from_millis(100) * self.roster().present().count().max(5) as u32
    }

    /// Runs a task on the link to each member. The task starts afresh on a new link, and when the member gets
    /// a new Raft id, since the member may then have been restored and hold less than it said.
    pub async fn for_each_link<S, F>(&self, name: &'static str, state: &S, task: fn(S, Arc<Link>) -> F)
    where
        S: Clone + Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let mut roster = self.roster.clone();
        let mut links = self.net.watch_links();
        let mut tasks = KeyedTasks::new(name);
        loop {
            let members = roster.borrow_and_update().clone();
            let linked = members.present().filter_map(|member| Some((member.raft_id, self.net.link(member.id)?)));
            let wanted = linked.map(|(raft_id, link)| ((raft_id, link.binding()), (task, state.clone(), link)));
            tasks.reconcile(wanted, |(task, state, link)| task(state, link));
            tokio::select! {
                _ = links.changed() => {}
                _ = roster.changed() => {}
            }
        }
    }
}
