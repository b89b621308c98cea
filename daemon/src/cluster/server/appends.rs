//! A follower's end of its leader's standing stream.

use futures_util::{StreamExt, TryStreamExt, stream};
use harness_proto::wire::message::{Addressee, Append, Message};
use harness_proto::wire::raft::{AppendReply, AppendRequest};
use harness_proto::{Error, RaftId, Result, Signer, SpaceId};
use openraft::raft::AppendError;

use super::{admission, handlers};
use crate::access::Policy;
use crate::cluster::Spaces;
use crate::consensus::{Convert, MAX_APPENDS_IN_FLIGHT};
use crate::net::{FrameReader, FrameWriter, unreachable};

/// What the envelope that opened a stream said, and who signed it.
pub struct Appends<'a> {
    pub spaces: &'a Spaces,
    pub policy: &'a Policy,
    pub sender: &'a Signer,
    pub space: SpaceId,
    pub to: Addressee,
    pub leader: RaftId,
}

impl Appends<'_> {
    /// Any refusal ends the stream. The leader learns why when it opens the next.
    pub async fn serve(&self, (mut writer, reader): (FrameWriter, FrameReader)) -> Result<()> {
        let appends = stream::unfold(reader, |mut reader| async move {
            let append = reader.receive().await.map(|request| self.append(request));
            Some((append, reader))
        });
        let mut replies = appends.try_buffered(MAX_APPENDS_IN_FLIGHT).boxed();
        while let Some(reply) = replies.try_next().await? {
            writer.send(&reply).await?;
        }
        Ok(())
    }

    async fn append(&self, request: AppendRequest) -> Result<AppendReply> {
        if request.vote.leader != self.leader || !request.is_in_range() {
            return Err(Error::invalid("an append has another's vote, or is past a limit", "Send it as Raft made it."));
        }
        // The roster and the policy may have changed since the stream was opened.
        let standing = admission::admit(self.spaces, self.sender, Some(self.space))?;
        admission::authorize(self.policy, &standing, &Message::Append(Append { to: self.to, leader: self.leader }))?;
        let space = standing.space.ok_or_else(|| unreachable("this node has left the space"))?;
        let group = handlers::group(&space, self.to)?;

        let committed = request.committed.map_or(0, |entry| entry.index);
        let newest = request.entries.last().map_or(committed, |entry| entry.id.index.max(committed));
        let reply = match group.raft.append_entries(request.into_raft()).await.map_err(unreachable)? {
            Ok(_) => AppendReply::Success,
            Err(AppendError::Conflict { .. }) => AppendReply::Conflict,
            Err(AppendError::HigherVote(vote)) => return Ok(AppendReply::HigherVote(Convert::from_raft(vote))),
        };
        group.heard_from_leader(newest);
        Ok(reply)
    }
}
