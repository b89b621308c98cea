//! The board's own Merkle log: a receipt for each change of ownership, membership or authority.
//!
//! The tables hold only each log's frontier. The caller of `Board::apply` takes the leaves and stores them.

use harness_proto::board::event::Subject;
use harness_proto::crypto::merkle::{Frontier, TreeHead};
use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::checkpoint::LogId;
use harness_proto::ledger::receipt::{Change, Receipt};
use harness_proto::ledger::summary::Summary;
use harness_proto::{Agent, EventKind, Name, NodeId, Result, canonical};
use serde::{Deserialize, Serialize};

use crate::Board;
use crate::table::{Key, Lookup, Tables};

/// A receipt that the board has just derived.
#[derive(Debug, PartialEq)]
pub struct DerivedReceipt {
    pub log: LogId,
    pub index: u64,
    pub text: String,
    pub summary: Summary,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Logs {
    /// Each incarnation's frontier, the present one last.
    edges: Vec<(LogId, Frontier)>,
    #[serde(skip)]
    derived: Vec<DerivedReceipt>,
    #[serde(skip)]
    is_changed: bool,
}

/// The node, and the agent if any, that a receipt names as the author of a change.
pub(crate) struct Actor(NodeId, Option<Name>);

fn logs_key() -> Key<Logs> {
    Key::table("logs")
}

impl Logs {
    pub fn load(tables: &impl Lookup) -> Result<Self> {
        Ok(tables.get(&logs_key())?.unwrap_or_default())
    }

    pub fn save(&mut self, tables: &mut impl Tables) -> Result<()> {
        if std::mem::take(&mut self.is_changed) { tables.put(logs_key(), self) } else { Ok(()) }
    }
}

impl From<NodeId> for Actor {
    fn from(node: NodeId) -> Self {
        Self(node, None)
    }
}

impl From<&Agent> for Actor {
    fn from(agent: &Agent) -> Self {
        Self(agent.node, Some(agent.name.clone()))
    }
}

impl<T: Tables> Board<T> {
    /// The size and root of each of the board's logs.
    pub fn log_heads(&self) -> impl Iterator<Item = (LogId, TreeHead)> {
        self.logs.edges.iter().map(|(log, edge)| (*log, edge.head()))
    }

    /// The receipts derived since the last call, which must be stored with the tables as they are now.
    pub fn take_derived(&mut self) -> Vec<DerivedReceipt> {
        std::mem::take(&mut self.logs.derived)
    }

    /// Emits an event, and logs a receipt of it.
    pub(crate) fn record(&mut self, event: EventKind, actor: impl Into<Actor>, subject: Subject) -> Result<()> {
        self.emit(event, subject.clone())?;
        let (Some(kind), Actor(node_id, agent)) = (ReceiptKind::of_event(event), actor.into()) else { return Ok(()) };
        let Subject { item, fence, holder, repo, paths, resources, reason, evidence, landed, .. } = subject;
        let node = self.roster.name_of(node_id);
        let receipt = Receipt {
            agent: agent.map(|agent| format!("{agent}@{node}")),
            item,
            fence,
            change: Some(Change {
                event,
                cursor: self.meta.event,
                holder,
                repo,
                paths,
                resources,
                reason,
                evidence,
                landed,
            }),
            ..Receipt::new(kind, self.space, (node_id, node.parse()?), self.meta.wall)
        };
        let text = canonical::to_string(&receipt)?;
        let summary = Summary::new(&text, receipt.into());

        let log = LogId::Board(self.roster.incarnation.id);
        let (_, mut edge) = self.logs.edges.pop_if(|(last, _)| *last == log).unwrap_or((log, Frontier::default()));
        let index = edge.size();
        edge.push_hash(summary.leaf_hash);
        self.logs.edges.push((log, edge));
        self.logs.derived.push(DerivedReceipt { log, index, text, summary });
        self.logs.is_changed = true;
        Ok(())
    }
}
