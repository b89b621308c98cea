//! One task for each connected member of a space.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::member::Roster;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use crate::net::{Link, Net};

/// How often one link is used to pass on other members' news. There is a link for each member and news
/// from each, so at a fixed pace a node's work would grow with the square of their number.
pub fn relay_pause(roster: &Roster) -> Duration {
    Duration::from_millis(100) * roster.present().count().max(5) as u32
}

/// Runs `attend` on the link to each member. It starts afresh on a new link, and when the member gets
/// a new Raft id, since it may then have been restored and hold less than it said.
pub async fn attend_links<F: Future<Output = ()> + Send + 'static>(
    net: &Net,
    mut roster: watch::Receiver<Arc<Roster>>,
    attend: impl Fn(Arc<Link>) -> F,
) {
    let (mut links, mut tasks) = (net.watch_links(), JoinSet::new());
    let mut running: BTreeMap<_, (Arc<Link>, AbortHandle)> = BTreeMap::new();
    loop {
        let members = roster.borrow_and_update().clone();
        let wanted: BTreeMap<_, _> =
            members.present().filter_map(|member| Some(((member.id, member.raft_id), net.link(member.id)?))).collect();
        let is_wanted = |member: &_, link: &_| wanted.get(member).is_some_and(|newest| Arc::ptr_eq(link, newest));
        for (_, (_, task)) in running.extract_if(.., |member, (link, _)| !is_wanted(member, link)) {
            task.abort();
        }
        for (member, link) in wanted {
            running.entry(member).or_insert_with(|| (link.clone(), tasks.spawn(attend(link))));
        }
        while tasks.try_join_next().is_some() {}
        tokio::select! {
            _ = links.changed() => {}
            _ = roster.changed() => {}
        }
    }
}
