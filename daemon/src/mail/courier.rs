//! Carrying each queue to its node, directly or through a member that reaches both.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use harness_board::table::{Lookup, Tables};
use harness_proto::board::member::Member;
use harness_proto::wire::mail::MailState;
use harness_proto::{Code, Error, Name, NodeId, RaftId, Result};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::debug;
use uuid::Uuid;

use super::tables::{self, Ack, Letter, Outgoing, Queued};
use super::{Post, inbox, outbox};
use crate::message::Message;
use crate::net::{Urgency, unreachable};
use crate::store::Staged;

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
    As { fates: Vec<Fate> },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Fate {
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
            Self::Full => "that node holds too much mail from this one",
            Self::Denied => "that node's policy denies it",
            Self::TooLasting => "it would last too long by that node's clock",
        }
    }
}

impl Post {
    /// Takes a parcel if it is for this node, and otherwise passes it on. Returns the sealed answer.
    pub async fn hand_to(self: &Arc<Self>, node: NodeId, parcel: String, admits: Admits<'_>) -> Result<String> {
        let office = &self.office;
        if node != office.host.id {
            let link = office.host.net.require_link(node)?;
            return link.ask(office.space, &Message::Deliver { node, parcel }, Urgency::Bulk, ASK_TIMEOUT).await;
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
        let (id, origin, Parcel::Of { pieces }) = office.unseal(&parcel, Some(node), allows)?;
        let fates = self.change(move |tables| {
            let take = |(piece, is_admitted): (_, bool)| match piece {
                Piece::Letter(_) if !is_admitted => Ok(Fate::Refused(Refusal::Denied)),
                Piece::Letter(letter) => inbox::receive(tables, origin, letter),
                Piece::Ack(ack) => outbox::note_ack(tables, origin, &ack).map(|()| Fate::Stored),
            };
            pieces.into_iter().zip(admitted).map(take).collect()
        });
        office.seal(id, Some(origin), &Taken::As { fates: fates.await? })
    }

    /// Keeps a courier for each member, this node included.
    pub(super) async fn deliver_all(self: Arc<Self>) {
        let (mut roster, mut tasks, mut couriers) = (self.office.roster.clone(), JoinSet::new(), BTreeMap::new());
        loop {
            let members = roster.borrow_and_update().clone();
            let own = members.member(self.office.host.id).map_or(0, |me| me.raft_id);
            let wanted: Vec<_> = members.present().map(|member| (member.id, (own, member.raft_id))).collect();
            for (_, courier) in couriers.extract_if(.., |route, _| !wanted.contains(route)) {
                tokio::task::AbortHandle::abort(&courier);
            }
            for (node, seats) in wanted {
                couriers.entry((node, seats)).or_insert_with(|| tasks.spawn(self.clone().serve(node, seats)));
            }
            while tasks.try_join_next().is_some() {}
            if roster.changed().await.is_err() {
                return;
            }
        }
    }

    async fn serve(self: Arc<Self>, node: NodeId, seats: (RaftId, RaftId)) {
        if self.change(move |tables| requeue_after_restore(tables, node, seats)).await.is_err() {
            return;
        }
        let (mut changed, mut links, mut pause) = (self.changed.subscribe(), self.office.host.net.watch_links(), RETRY);
        loop {
            changed.mark_unchanged();
            match self.deliver(node).await {
                Ok(0) => drop(changed.changed().await),
                Ok(_) => pause = RETRY,
                Err(error) => {
                    debug!(node = %node.short(), %error, "can't deliver mail yet");
                    let _ = timeout(pause, links.changed()).await;
                    pause = (pause * 2).min(MAX_PAUSE);
                }
            }
        }
    }

    /// Sends the head of the queue for `node`, and returns how many pieces that was.
    async fn deliver(self: &Arc<Self>, node: NodeId) -> Result<usize> {
        let office = &self.office;
        if office.tables.list(tables::queue(node).all(), 1)?.is_empty() {
            return Ok(0);
        }
        let mut relay = None;
        if !office.host.net.reaches(node) {
            let found = office.reach_of_others().await.into_iter().find(|(_, reach)| reach.contains(&node));
            relay = Some(found.ok_or_else(|| unreachable("no member reaches it"))?.0);
        }

        let (mut queued, mut pieces, mut bytes) = (Vec::new(), Vec::new(), 0);
        office.tables.walk(tables::queue(node).all(), |(serial, entry)| {
            pieces.push(match &entry {
                Queued::Ack(ack) => Piece::Ack(ack.clone()),
                Queued::Letter { from } => {
                    let letter = office.tables.require(&tables::outbox(from).number(serial))?.letter;
                    bytes += letter.content.body.as_str().len();
                    Piece::Letter(letter)
                }
            });
            queued.push((serial, entry));
            Ok(if pieces.len() < MAX_PIECES && bytes < PARCEL_BYTES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })?;
        let id = Uuid::now_v7();
        let parcel = office.seal(id, Some(node), &Parcel::Of { pieces })?;
        let answer = match relay {
            Some(link) => {
                link.ask(office.space, &Message::Deliver { node, parcel }, Urgency::Bulk, ASK_TIMEOUT).await?
            }
            // Our own agents' letters were put to the policy when they were sent.
            None => self.hand_to(node, parcel, &|_, _, _| true).await?,
        };

        let (answers, sender, Taken::As { fates }) = office.unseal(&answer, Some(office.host.id), |_, _| Ok(()))?;
        if (answers, sender, fates.len()) != (id, node, queued.len()) {
            return Err(
                Code::VerificationFailed.error("that is not the node's answer to this parcel", "Send it again.")
            );
        }
        self.change(move |tables| {
            let count = queued.len();
            for ((serial, entry), fate) in queued.into_iter().zip(fates) {
                tables.delete(tables::queue(node).number(serial));
                let Queued::Letter { from } = entry else { continue };
                let (state, reason) = match fate {
                    Fate::Stored => (MailState::Delivered, None),
                    Fate::Acknowledged => (MailState::Acknowledged, None),
                    Fate::Refused(refusal) => (MailState::Dead, Some(refusal.reason().into())),
                };
                // Its acknowledgement may have overtaken this answer.
                let key = tables::outbox(&from).number(serial);
                if let Some(outgoing) = tables.get(&key)?.filter(|outgoing| outgoing.state == MailState::Queued) {
                    tables.put(key, &Outgoing { state, reason, ..outgoing })?;
                }
            }
            Ok(count)
        })
        .await
    }
}

/// A node with a new Raft id may have been restored. It may have lost letters, or we their acknowledgements.
fn requeue_after_restore(tables: &mut Staged, node: NodeId, seats: (RaftId, RaftId)) -> Result<()> {
    if tables.get(&tables::seats(node))? == Some(seats) {
        return Ok(());
    }
    tables.put(tables::seats(node), &seats)?;
    tables.base().clone().for_each(tables::outboxes().all(), |outgoing| {
        if outgoing.destination != node || outgoing.state != MailState::Delivered {
            return Ok(());
        }
        let (serial, from) = (outgoing.serial, outgoing.letter.from.clone());
        tables.put(tables::outbox(&from).number(serial), &Outgoing { state: MailState::Queued, ..outgoing })?;
        tables.put(tables::queue(node).number(serial), &(serial, Queued::Letter { from }))
    })
}
