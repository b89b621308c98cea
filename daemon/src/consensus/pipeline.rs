//! A leader's standing stream to a follower. Appends go out without waiting, and their replies come back in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FusedStream, StreamExt};
use harness_proto::wire::message::Append;
use harness_proto::wire::raft::{AppendReply, AppendRequest, EntryId};
use harness_proto::{Result, SpaceId};
use tokio::time::{Instant, timeout, timeout_at};

use crate::net::{FrameReader, FrameWriter, Link, frames, unreachable};

/// While this many are unanswered, entries gather into the next append.
pub const MAX_APPENDS_IN_FLIGHT: usize = 8;
/// openraft suggests one heartbeat, which a large append or a slow disk would never meet.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Pipeline {
    link: Arc<Link>,
    writer: FrameWriter,
    reader: FrameReader,
    unanswered: VecDeque<Sent>,
    /// When the oldest of those is given up on.
    deadline: Instant,
}

/// The entries that an append came after, and ended with.
pub struct Sent {
    pub previous: Option<EntryId>,
    pub last: Option<EntryId>,
}

impl Pipeline {
    pub async fn open(link: Arc<Link>, space: SpaceId, opening: Append) -> Result<Self> {
        let stream = timeout(CALL_TIMEOUT, link.open_stream(space, &opening)).await.map_err(unreachable)??;
        let (writer, reader) = frames(stream);
        Ok(Self { link, writer, reader, unanswered: VecDeque::new(), deadline: Instant::now() })
    }

    /// It can't be used again after an error, or if a reply was given up on, since that would be taken for the next one's.
    pub fn is_ready_on(&self, link: &Arc<Link>) -> bool {
        self.unanswered.is_empty() && Arc::ptr_eq(&self.link, link)
    }

    /// Sends requests as they come, until there is a reply. `None` once the last has been answered.
    pub async fn next_reply(
        &mut self,
        requests: &mut (impl FusedStream<Item = AppendRequest> + Unpin),
    ) -> Result<Option<(Sent, AppendReply)>> {
        loop {
            let has_room = self.unanswered.len() < MAX_APPENDS_IN_FLIGHT && !requests.is_terminated();
            tokio::select! {
                biased;
                reply = timeout_at(self.deadline, self.reader.receive()), if !self.unanswered.is_empty() => {
                    let reply = reply.map_err(|_| unreachable("an append was not answered in time"))??;
                    self.deadline = Instant::now() + CALL_TIMEOUT;
                    return Ok(self.unanswered.pop_front().map(|sent| (sent, reply)));
                }
                request = requests.next(), if has_room => {
                    let Some(request) = request else { continue };
                    if self.unanswered.is_empty() {
                        self.deadline = Instant::now() + CALL_TIMEOUT;
                    }
                    let last = request.entries.last().map(|entry| entry.id).or(request.previous);
                    self.unanswered.push_back(Sent { previous: request.previous, last });
                    timeout(CALL_TIMEOUT, self.writer.send(&request)).await.map_err(unreachable)??;
                }
                else => return Ok(None),
            }
        }
    }
}
