//! Listing and showing receipts, from this node's own copy.

use harness_board::table::Lookup;
use harness_proto::api::{ListReceipts, MAX_PAGE, ReceiptSummary, Receipts, ShownReceipt};
use harness_proto::member::Roster;
use harness_proto::receipt::Receipt;
use harness_proto::{Code, Digest, Error, NodeId, Result};
use serde_json::value::RawValue;

use super::index::{self, Facet, Stamp};
use super::{Ledger, tables};

const DEFAULT_PAGE: usize = 100;

impl Ledger {
    pub fn list(&self, query: ListReceipts, roster: &Roster) -> Result<Receipts> {
        let node = query.node.map(|node| find_node(roster, &node)).transpose()?;
        let facets: Vec<_> = [query.item.map(Facet::Item), node.map(Facet::Node), query.kind.map(Facet::Kind)]
            .into_iter()
            .flatten()
            .collect();
        let limit = query.limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE);
        let mut found = index::search(
            &self.tables,
            &facets,
            query.cursor.as_deref().map(Stamp::from_cursor).transpose()?,
            limit + 1,
        )?;
        let next = found.split_off(limit.min(found.len())).pop().map(Stamp::cursor);
        Ok(Receipts {
            receipts: found.into_iter().map(|Stamp(_, id)| self.summary(id)).collect::<Result<_>>()?,
            next,
            unreachable: roster
                .present()
                .filter(|member| !self.host.net.reaches(member.id))
                .map(|member| member.name.clone())
                .collect(),
        })
    }

    /// `typed` is an id or a unique prefix of one, with or without `sha256:`.
    pub fn show(&self, typed: &str) -> Result<ShownReceipt> {
        let hex = typed.strip_prefix(Digest::PREFIX).unwrap_or(typed).to_ascii_lowercase();
        let mut found = self.tables.list(tables::receipts(&hex).all(), 2)?;
        let stored = match found.pop() {
            Some(stored) if found.is_empty() && !hex.is_empty() => stored,
            Some(_) => {
                return Err(Error::invalid(format!("several receipts start with {typed:?}"), "Give more of the id."));
            }
            None => {
                return Err(Code::NotFound.error(
                    format!("there is no receipt {typed} on this node"),
                    "`harnessctl receipts list` shows the ids.",
                ));
            }
        };
        stored.signed.verify(self.space)?;
        let checkpoint = stored.position.and_then(|position| {
            self.logs.borrow().get(&position.log).filter(|log| position.index < log.covered)?.checkpoint.clone()
        });
        Ok(ShownReceipt {
            id: stored.signed.id(),
            receipt: RawValue::from_string(stored.signed.text).map_err(Error::storage)?,
            signature: stored.signed.signature,
            position: stored.position,
            checkpoint,
        })
    }

    fn summary(&self, id: Digest) -> Result<ReceiptSummary> {
        let stored = self.tables.require(&tables::receipts(&id.hex()))?;
        let Receipt { kind, node, at, agent, item, run, .. } =
            serde_json::from_str(&stored.signed.text).map_err(Error::storage)?;
        Ok(ReceiptSummary { id, kind, node, at, agent, item, exit_code: run.map(|run| run.exit_code) })
    }
}

/// By name, a present member before a former one, or else by a prefix of its id.
fn find_node(roster: &Roster, typed: &str) -> Result<NodeId> {
    let named = roster
        .members
        .iter()
        .filter(|member| member.name.as_str().eq_ignore_ascii_case(typed))
        .max_by_key(|member| member.is_present());
    let by_id: Vec<_> = roster.members.iter().filter(|member| member.id.to_string().starts_with(typed)).collect();
    match (named, &by_id[..]) {
        (Some(member), _) | (None, &[member]) => Ok(member.id),
        _ => Err(Code::NotFound
            .error(format!("no one node of this space matches {typed:?}"), "`harnessctl peer list` shows the nodes.")),
    }
}
