//! Grants, which allow an agent to publish or promote. They expire by wall clock, so each reader passes in the time.

use std::collections::BTreeSet;

use harness_proto::board::event::Subject;
use harness_proto::board::grant::{Action, AddGrant, Grant, RevokeGrant};
use harness_proto::policy::token::MadeWith;
use harness_proto::{Agent, Code, Error, EventKind, NodeId, Result, Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::table::{Key, Lookup, Tables};
use crate::{Board, Reader, Shared};

const MAX_GRANTS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub(crate) struct GrantRecord {
    agent: Agent,
    giver: NodeId,
    grant: Grant,
    /// The id of the giver's token that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

fn grants() -> Key<GrantRecord> {
    Key::table("grant")
}

fn live_grants(tables: &impl Lookup, wall: Timestamp) -> Result<impl Iterator<Item = GrantRecord>> {
    let all = tables.list(grants().all(), MAX_GRANTS)?;
    Ok(all.into_iter().filter(move |record| wall < record.grant.expires_at))
}

impl<S: Shared> Reader<S> {
    pub(crate) fn tokens_with_grants(&self, giver: NodeId, wall: Timestamp) -> Result<impl Iterator<Item = String>> {
        Ok(live_grants(&self.tables, wall)?
            .filter(move |record| record.giver == giver)
            .filter_map(|record| record.token))
    }

    pub fn list_grants(&self, wall: Timestamp) -> Result<Vec<Grant>> {
        Ok(live_grants(&self.tables, wall)?.map(|record| record.grant).collect())
    }

    pub fn grant_to(&self, agent: &Agent, action: Action, wall: Timestamp) -> Result<Option<Grant>> {
        let allows = |record: &GrantRecord| record.agent == *agent && record.grant.action == action;
        Ok(live_grants(&self.tables, wall)?.find(allows).map(|record| record.grant))
    }
}

impl<T: Tables> Board<T> {
    pub(crate) fn add_grant(&mut self, by: &Agent, AddGrant { action, to, ttl_ms, token }: AddGrant) -> Result<Grant> {
        if ttl_ms == Span(0) {
            return Err(Error::invalid("a grant needs some time to live", "Raise --ttl."));
        }
        let node = to.node.map_or(Ok(by.node), |name| self.roster.named(&name).map(|member| member.id))?;
        let agent = Agent { node, name: to.agent };
        let wall = self.meta.wall;
        Error::at_most(MAX_GRANTS, live_grants(&self.tables, wall)?.count() + 1, "grants")?;
        self.drop_grants(|record| record.grant.expires_at <= wall)?;
        // The id is the cursor of the grant's event, since a cursor never repeats, even after a recovery.
        let id = self.meta.event + 1;
        let expires_at = MadeWith::cap(token.as_ref(), wall + ttl_ms);
        let token = token.map(|token| token.id);
        let grant = Grant { id, action, to: self.address_of(&agent), by: self.address_of(by), expires_at };
        self.tables.put(grants().number(id), &GrantRecord { agent, giver: by.node, grant: grant.clone(), token })?;
        self.record_grant(EventKind::Granted, by, grant)
    }

    pub(crate) fn revoke_grant(&mut self, by: &Agent, RevokeGrant { id }: RevokeGrant) -> Result<Grant> {
        let record = self.tables.get(&grants().number(id))?.ok_or_else(|| {
            Code::NotFound.error(format!("there is no grant {id}"), "`harnessctl grant list` shows the ids.")
        })?;
        self.tables.delete(grants().number(id));
        self.record_grant(EventKind::Revoked, by, record.grant)
    }

    pub(crate) fn revoke_grants_of_tokens(&mut self, by: &Agent, ids: &BTreeSet<String>) -> Result<()> {
        for record in self.tables.list(grants().all(), MAX_GRANTS)? {
            if record.giver == by.node && record.token.is_some_and(|id| ids.contains(&id)) {
                self.revoke_grant(by, RevokeGrant { id: record.grant.id })?;
            }
        }
        Ok(())
    }

    /// Deletes the grants that a node has or gave. `None` deletes all grants.
    pub(crate) fn void_grants(&mut self, of: Option<NodeId>) -> Result<()> {
        self.drop_grants(|record| of.is_none_or(|node| record.agent.node == node || record.giver == node))
    }

    fn drop_grants(&mut self, matches: impl Fn(&GrantRecord) -> bool) -> Result<()> {
        for record in self.tables.list(grants().all(), MAX_GRANTS)?.into_iter().filter(matches) {
            self.tables.delete(grants().number(record.grant.id));
        }
        Ok(())
    }

    fn record_grant(&mut self, kind: EventKind, by: &Agent, grant: Grant) -> Result<Grant> {
        let terms = format!("grant {} to {}, until {}", grant.id, grant.action, grant.expires_at).parse()?;
        let holder = Some(grant.to.clone());
        let actor = Some(self.address_of(by));
        self.record(kind, by, Subject { holder, by: actor, reason: Some(terms), ..Subject::default() })?;
        Ok(grant)
    }
}
