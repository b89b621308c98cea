//! Keeps a link up to every member of every space, at the addresses that they have given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::member::{Member, Roster};
use harness_proto::{Address, Code, MemberState, NodeId};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use crate::net::Net;
use crate::spaces::Spaces;

const ROUND: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub async fn stay_connected(spaces: Arc<Spaces>) {
    let net = &spaces.host.net;
    let mut links = net.watch_links();
    let mut tasks = JoinSet::new();
    let mut dialling: BTreeMap<(NodeId, Vec<Address>), AbortHandle> = BTreeMap::new();
    loop {
        let rosters: Vec<_> = spaces.all().iter().map(|space| space.roster()).collect();
        let everyone = rosters.iter().flat_map(|roster| &roster.members);
        net.require_keys(everyone.filter_map(|member| Some((member.id, member.presence.key?))).collect());
        let is_evicted =
            |roster: &Roster| roster.known(spaces.host.id).is_some_and(|me| me.state == MemberState::Evicted);
        let members = rosters
            .iter()
            .filter(|roster| !is_evicted(roster))
            .flat_map(|roster| roster.present())
            .filter(|member| member.id != spaces.host.id);
        let wanted: BTreeMap<_, _> =
            members.map(|member| ((member.id, member.presence.addresses.clone()), member)).collect();
        for (_, task) in dialling.extract_if(.., |target, _| !wanted.contains_key(target)) {
            task.abort();
        }
        for (target, member) in wanted {
            dialling.entry(target).or_insert_with(|| tasks.spawn(pursue(net.clone(), member.clone())));
        }
        while tasks.try_join_next().is_some() {}
        let _ = timeout(ROUND, links.changed()).await;
    }
}

async fn pursue(net: Arc<Net>, member: Member) {
    let mut links = net.watch_links();
    loop {
        let mut pause = ROUND / 4;
        while !net.reaches(member.id) {
            match net.dial(Some(member.id), &member.presence.addresses).await {
                Ok(_) => {}
                Err(error) if error.code == Code::IncompatiblePeer && pause < MAX_PAUSE => {
                    warn!(node = %member.name, %error, "can't talk to a member")
                }
                Err(error) => debug!(node = %member.name, %error, "can't connect"),
            }
            sleep(pause).await;
            pause = (pause * 2).min(MAX_PAUSE);
        }
        info!(node = %member.name, "connected");
        let _ = links.wait_for(|links| !links.contains_key(&member.id)).await.map(drop);
        info!(node = %member.name, "disconnected");
    }
}
