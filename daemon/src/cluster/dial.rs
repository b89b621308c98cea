//! Keeps a link up to every member of every space, at the addresses that they have given.

use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::member::{Member, Roster};
use harness_proto::{Code, MemberState};
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use crate::cluster::Spaces;
use crate::net::Net;
use crate::runtime::{Backoff, KeyedTasks};

const ROUND: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub async fn stay_connected(spaces: Arc<Spaces>) {
    let net = &spaces.net;
    let mut links = net.watch_links();
    let mut tasks = KeyedTasks::new("dialling a member");
    loop {
        let rosters: Vec<_> = spaces.all().iter().map(|space| space.roster()).collect();
        let everyone = rosters.iter().flat_map(|roster| &roster.members);
        net.require_keys(everyone.filter_map(|member| Some((member.id, member.presence.key?))).collect());
        let is_evicted = |roster: &Roster| roster.known(net.id()).is_some_and(|me| me.state == MemberState::Evicted);
        let members = rosters
            .iter()
            .filter(|roster| !is_evicted(roster))
            .flat_map(|roster| roster.contacts())
            .filter(|member| member.id != net.id());
        let wanted =
            members.map(|member| ((member.id, member.presence.addresses.clone()), (net.clone(), member.clone())));
        tasks.reconcile(wanted, |(net, member)| keep_link(net, member));
        let _ = timeout(ROUND, links.changed()).await;
    }
}

async fn keep_link(net: Arc<Net>, member: Member) {
    let mut links = net.watch_links();
    loop {
        let mut backoff = Backoff::new(ROUND / 4, MAX_PAUSE);
        while !net.reaches(member.id) {
            let pause = backoff.next_pause();
            match net.dial(Some(member.id), &member.presence.addresses).await {
                Ok(_) => {}
                Err(error) if error.code == Code::IncompatiblePeer && pause < MAX_PAUSE => {
                    warn!(node = %member.name, %error, "can't talk to a member")
                }
                Err(error) => debug!(node = %member.name, %error, "can't connect"),
            }
            sleep(pause).await;
        }
        info!(node = %member.name, "connected");
        let _ = links.wait_for(|links| !links.contains_key(&member.id)).await.map(drop);
        info!(node = %member.name, "disconnected");
    }
}
