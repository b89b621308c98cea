//! Joining by a bare address: asking a peer, and asking again until one approves.

use std::sync::Arc;
use std::time::Duration;

use harness_board::table::{Key, Lookup};
use harness_proto::api::Joined;
use harness_proto::board::member::fingerprint;
use harness_proto::wire::message::{Apply, ApplyReply};
use harness_proto::{Address, Class, Code, Error, MemberState, Name, NodeId, Result, SpaceId, Span, Timestamp};
use harness_store::Store;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, warn};

use crate::cluster::Spaces;
use crate::net::{Priority, unreachable};
use crate::runtime::wall_clock;

const ASK_EVERY: Duration = Duration::from_millis(500);
const ASK_TIMEOUT: Duration = Duration::from_secs(10);
const GIVE_UP_AFTER: Span = Span::days(1);

/// The one application that this node has out. A new one takes its place.
pub struct JoinRequests(watch::Sender<Option<Application>>);

#[derive(Clone, Serialize, Deserialize)]
struct Application {
    address: Address,
    /// The node that first answered there, and the only one that is asked again.
    contact: NodeId,
    space: SpaceId,
    name: Name,
    at: Timestamp,
}

fn key() -> Key<Option<Application>> {
    Key::table("applying")
}

impl JoinRequests {
    pub fn open(store: &Store) -> Result<Self> {
        Ok(Self(watch::Sender::new(store.get(&key())?.flatten())))
    }

    /// Why a node in no space doesn't start one of its own.
    pub fn refusal(&self) -> Option<Error> {
        let message =
            format!("this node is still waiting for a peer of {} to approve it", self.0.borrow().as_ref()?.name);
        Some(
            Code::Denied
                .error(message, "`harnessctl status` shows the fingerprint for `harnessctl peer approve` there."),
        )
    }
}

impl Spaces {
    /// Returns the space, which this node may be in already.
    pub async fn apply(&self, address: Address, deadline: Instant) -> Result<SpaceId> {
        self.check_room()?;
        let asked = timeout_at(deadline, self.ask_to_join(None, &address, None)).await;
        let (contact, ApplyReply { space, name, .. }) =
            asked.unwrap_or_else(|_| Err(unreachable("no answer"))).map_err(|error| error.context(&address))?;
        if self.get(space).is_some_and(|space| space.me().is_ok()) {
            return self.choose(space).await.map(|()| space);
        }
        self.set_application(Some(Application { address, contact, space, name, at: wall_clock() }))
            .await
            .map(|()| space)
    }

    pub fn pending(&self) -> Option<Joined> {
        let Application { contact, space, name, .. } = self.join_requests.0.borrow().clone()?;
        let (own, fingerprint) = (self.node.name.clone(), Some(fingerprint(self.net.id(), contact)));
        Some(Joined { space: name, space_id: space, state: MemberState::Pending, name: own, role: None, fingerprint })
    }

    pub async fn await_approval(self: Arc<Self>) {
        let mut application = self.join_requests.0.subscribe();
        while let Some(current) = application.wait_for(Option::is_some).await.ok().and_then(|current| current.clone()) {
            let is_over = match self.follow_up(&current).await {
                Ok(is_over) => is_over,
                Err(error) if error.code.class() == Class::CannotTell || error.code == Code::TooLarge => {
                    debug!(%error, "can't ask whether this node is approved");
                    false
                }
                Err(error) => {
                    warn!(space = %current.name, %error, "this node was not let in");
                    true
                }
            };
            let has_lapsed = wall_clock().since(current.at) > GIVE_UP_AFTER;
            if (is_over || has_lapsed) && application.has_changed().is_ok_and(|changed| !changed) {
                let _ = self.set_application(None).await;
            }
            sleep(ASK_EVERY).await;
        }
    }

    async fn follow_up(&self, Application { address, contact, space, name, .. }: &Application) -> Result<bool> {
        // A ticket may have let it in meanwhile.
        if self.get(*space).is_some_and(|space| space.me().is_ok()) {
            return Ok(true);
        }
        let asked = tokio::time::timeout(ASK_TIMEOUT, self.ask_to_join(Some(*contact), address, Some(*space))).await;
        let Some(roster) = asked.map_err(unreachable)??.1.roster else { return Ok(false) };
        self.join_approved(*space, name.clone(), roster).await.map(|()| true)
    }

    async fn ask_to_join(
        &self,
        contact: Option<NodeId>,
        address: &Address,
        space: Option<SpaceId>,
    ) -> Result<(NodeId, ApplyReply)> {
        let net = &self.net;
        let link = match contact.and_then(|contact| net.link(contact)) {
            Some(link) => link,
            None => net.dial(contact, std::slice::from_ref(address)).await?,
        };
        if link.peer() == self.net.id() {
            return Err(Error::invalid("that is this node's own address", "Give that of a peer of the space."));
        }
        let message = Apply { applicant: self.node.applicant() };
        Ok((link.peer(), link.exchange(space, &message, Priority::High, &[][..]).await?))
    }

    async fn set_application(&self, application: Option<Application>) -> Result<()> {
        self.store.save(key(), &application).await?;
        self.join_requests.0.send_replace(application);
        Ok(())
    }
}
