//! Carrying each queue to its node, directly or through a member that reaches both.

use std::sync::Arc;
use std::time::Duration;

use harness_board::table::{Lookup, Tables};
use harness_proto::board::member::Member;
use harness_proto::wire::mail::MailState;
use harness_proto::wire::message::Deliver;
use harness_proto::{Code, Error, Name, NodeId, RaftId, Result};
use harness_store::Staged;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tracing::debug;
use uuid::Uuid;

use super::backlog::Backlog;
use super::tables::{self, Ack, Letter, Outgoing, Queued};
use super::{Mail, inbox, outbox, quota};
use crate::net::{Priority, unreachable};
use crate::runtime::{Backoff, KeyedTasks, wall_clock};

const MAX_PIECES: usize = 256;
/// Leaves room in a frame for text that is escaped twice.
const PARCEL_BYTES: usize = 256 << 10;
const ASK_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
enum Parcel {
    #[serde(rename = "mail.parcel")]
    Of { pieces: Vec<Piece> },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Piece {
    Letter(Letter),
    Ack(Ack),
}

/// The answer to a parcel, under the same envelope id.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
enum Taken {
    #[serde(rename = "mail.taken")]
    As { fates: Vec<Delivery> },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Delivery {
    Stored,
    Acknowledged,
    Refused(Refusal),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Refusal {
    Expired,
    Quarantined,
    Full,
    TooLasting,
    Denied,
}

/// Whether a member's agent may write to an agent of ours.
type Admits<'a> = &'a (dyn Fn(&Member, &Name, &Name) -> bool + Sync);

impl Refusal {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Expired => "it expired before it was delivered",
            Self::Quarantined => "its id was already used for other content, so it was quarantined",
            Self::Full => "too much of its sender's mail has not been acknowledged",
            Self::Denied => "that node's policy denies it",
            Self::TooLasting => "it would last too long by that node's clock",
        }
    }
}

impl Mail {
    /// Takes a parcel if it is for this node, and otherwise passes it on. Returns the sealed answer.
    pub async fn take_or_relay(self: &Arc<Self>, node: NodeId, parcel: String, admits: Admits<'_>) -> Result<String> {
        let shared = &self.shared;
        if node != shared.node {
            let link = shared.members.net.require_link(node)?;
            return link.ask(shared.members.space, &Deliver { node, parcel }, Priority::Bulk, ASK_TIMEOUT).await;
        }
        let mut admitted = Vec::new();
        let allows = |sender: &Member, Parcel::Of { pieces }: &Parcel| {
            Error::at_most(MAX_PIECES, pieces.len(), "pieces in a parcel")?;
            admitted.extend(pieces.iter().map(|piece| match piece {
                Piece::Letter(letter) => admits(sender, &letter.from, &letter.to),
                Piece::Ack(_) => true,
            }));
            Ok(())
        };
        let (id, origin, Parcel::Of { pieces }) = shared.unseal(&parcel, Some(node), allows)?;
        let fates = self.change(move |tables| {
            let take = |(piece, is_admitted): (_, bool)| match piece {
                Piece::Letter(_) if !is_admitted => Ok(Delivery::Refused(Refusal::Denied)),
                Piece::Letter(letter) => inbox::receive(tables, origin, letter),
                Piece::Ack(ack) => outbox::note_ack(tables, origin, &ack).map(|()| Delivery::Stored),
            };
            pieces.into_iter().zip(admitted).map(take).collect()
        });
        shared.seal(id, Some(origin), &Taken::As { fates: fates.await? })
    }

    /// Keeps a delivery task for each member, this node included.
    pub(super) async fn deliver_all(self: Arc<Self>) {
        let mut roster = self.shared.members.roster.clone();
        let mut tasks = KeyedTasks::new("delivering mail");
        loop {
            let members = roster.borrow_and_update().clone();
            let own = members.member(self.shared.node).map_or(0, |me| me.raft_id);
            let routes = members.present().map(|member| (member.id, (own, member.raft_id)));
            let wanted = routes.map(|route| (route, (self.clone(), route)));
            tasks.reconcile(wanted, |(mail, (node, raft_ids))| mail.serve(node, raft_ids));
            if roster.changed().await.is_err() {
                return;
            }
        }
    }

    async fn serve(self: Arc<Self>, node: NodeId, raft_ids: (RaftId, RaftId)) {
        if self.change(move |tables| requeue_after_restore(tables, node, raft_ids)).await.is_err() {
            return;
        }
        let mut changed = self.changed.subscribe();
        let mut links = self.shared.members.net.watch_links();
        let mut backoff = Backoff::new(RETRY, MAX_PAUSE);
        let mut backlog = Backlog::default();
        loop {
            changed.mark_unchanged();
            match self.deliver(node, &mut backlog).await {
                Ok(false) => drop(changed.changed().await),
                Ok(true) => backoff.reset(),
                Err(error) => {
                    debug!(node = %node.short(), %error, "can't deliver mail yet");
                    let _ = timeout(backoff.next_pause(), links.changed()).await;
                }
            }
        }
    }

    /// Sends a parcel from the queue for `node`. Returns false if that is empty.
    async fn deliver(self: &Arc<Self>, node: NodeId, backlog: &mut Backlog) -> Result<bool> {
        let shared = &self.shared;
        backlog.refresh(&shared.tables, node)?;
        if backlog.is_empty() {
            return Ok(false);
        }
        let mut relay = None;
        if !shared.members.net.reaches(node) {
            let found = shared.connections_of_others().await.into_iter().find(|(_, reach)| reach.contains(&node));
            relay = Some(found.ok_or_else(|| unreachable("no member reaches it"))?.0);
        }

        // If the parcel fails, the backlog is left empty, and is read afresh with the parcel's pieces in it.
        let mut rest = std::mem::take(backlog);
        let mut queued = Vec::new();
        let mut pieces = Vec::new();
        let mut bytes = 0;
        while pieces.len() < MAX_PIECES
            && bytes < PARCEL_BYTES
            && let Some(serial) = rest.take()
        {
            // It may have expired since.
            let Some((_, entry)) = shared.tables.get(&tables::queue(node).number(serial))? else { continue };
            pieces.push(match &entry {
                Queued::Ack(ack) => Piece::Ack(ack.clone()),
                Queued::Letter { from } => {
                    let letter = shared.tables.require(&tables::outbox(from).number(serial))?.letter;
                    bytes += letter.content.body.as_str().len();
                    Piece::Letter(letter)
                }
            });
            queued.push((serial, entry));
        }
        let id = Uuid::now_v7();
        let parcel = shared.seal(id, Some(node), &Parcel::Of { pieces })?;
        let answer = match relay {
            Some(link) => {
                link.ask(shared.members.space, &Deliver { node, parcel }, Priority::Bulk, ASK_TIMEOUT).await?
            }
            // Our own agents' letters were put to the policy when they were sent.
            None => self.take_or_relay(node, parcel, &|_, _, _| true).await?,
        };

        let (answers, sender, Taken::As { fates }) = shared.unseal(&answer, Some(shared.node), |_, _| Ok(()))?;
        if (answers, sender, fates.len()) != (id, node, queued.len()) {
            return Err(
                Code::VerificationFailed.error("that is not the node's answer to this parcel", "Send it again.")
            );
        }
        self.change(move |tables| {
            for ((serial, entry), fate) in queued.into_iter().zip(fates) {
                tables.delete(tables::queue(node).number(serial));
                let Queued::Letter { from } = entry else { continue };
                let (state, reason) = match fate {
                    Delivery::Stored => (MailState::Delivered, None),
                    Delivery::Acknowledged => (MailState::Acknowledged, None),
                    Delivery::Refused(refusal) => (MailState::Dead, Some(refusal.reason().into())),
                };
                // The letter's acknowledgement may have overtaken this answer.
                let key = tables::outbox(&from).number(serial);
                if let Some(outgoing) = tables.get(&key)?.filter(|outgoing| outgoing.state == MailState::Queued) {
                    quota::update(tables, &Outgoing { state, reason, ..outgoing })?;
                }
            }
            Ok(())
        })
        .await?;
        *backlog = rest;
        Ok(true)
    }
}

/// A node with a new Raft id may have been restored. It may have lost letters, or we their acknowledgements.
fn requeue_after_restore(tables: &mut Staged, node: NodeId, raft_ids: (RaftId, RaftId)) -> Result<()> {
    if tables.get(&tables::raft_ids(node))? == Some(raft_ids) {
        return Ok(());
    }
    tables.put(tables::raft_ids(node), &raft_ids)?;
    tables.base().clone().for_each(tables::outboxes().all(), |outgoing| {
        if outgoing.destination != node
            || outgoing.state != MailState::Delivered
            || outgoing.letter.expires_at <= wall_clock()
        {
            return Ok(());
        }
        let (serial, from) = (outgoing.serial, outgoing.letter.from.clone());
        tables.put(tables::outbox(&from).number(serial), &Outgoing { state: MailState::Queued, ..outgoing })?;
        tables.put(tables::queue(node).number(serial), &(serial, Queued::Letter { from }))
    })
}
