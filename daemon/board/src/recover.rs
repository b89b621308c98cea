//! Starting a space again after its quorum is lost for good.

use std::collections::BTreeSet;

use harness_proto::board::event::Subject;
use harness_proto::board::member::Incarnation;
use harness_proto::{EventKind, MemberState, NodeId, RaftId, Result, Timestamp};

use crate::leases::Ending;
use crate::table::Tables;
use crate::{Board, events, members};

impl<T: Tables> Board<T> {
    /// Begins `incarnation` with `survivor` as its only voter, and returns the survivor's new Raft id.
    pub fn recover(
        &mut self,
        incarnation: Incarnation,
        survivor: NodeId,
        removed: &BTreeSet<NodeId>,
        wall: Timestamp,
    ) -> Result<RaftId> {
        self.meta.wall = wall;
        // The lost voters may have gone on from this state, so jump past any number they reached.
        // The margin covers a slow clock, and the clock covers one backup restored twice.
        let lift = |last: u64| (last + (1 << 32)).max(wall.millis() * 1000);
        self.meta.fence.0 = lift(self.meta.fence.0);
        self.meta.waiter.0 = lift(self.meta.waiter.0);
        self.meta.event = lift(self.meta.event);
        self.tables.delete_all(events::events().all())?;
        self.tables.delete_all(members::tickets().all())?;
        // The lost voters may have revoked any of the grants.
        self.void_grants(None)?;

        self.roster.incarnation = incarnation;
        self.record(
            EventKind::Recovered,
            survivor,
            Subject { node: self.roster.name_of(survivor).parse().ok(), ..Subject::default() },
        )?;
        self.drop_waiters();
        for fence in self.leases.iter().map(|lease| lease.fence).collect::<Vec<_>>() {
            self.end_lease(fence, Ending::new(EventKind::Voided))?;
        }
        self.items.unsettle_all();
        self.settle_queues()?;
        for node in removed {
            if let Some(presence) = self.roster.member(*node).map(|member| member.presence.clone()) {
                self.remove_member(*node)?;
                // The members go on dialling it. If it is not gone after all, the space has split, and both sides must know.
                self.change_roster_entry(*node, |member| member.presence = presence)?;
            }
        }
        self.set_member_state(survivor, MemberState::Member)?;
        self.reseat(survivor)?;
        self.set_voters([self.meta.raft_id].into())?;
        Ok(self.meta.raft_id)
    }
}
