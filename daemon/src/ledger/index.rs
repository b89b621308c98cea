//! Finds receipts by any mix of facets, newest first, without reading those that don't match.

use harness_board::table::{Key, Lookup, Tables};
use harness_proto::receipt::Receipt;
use harness_proto::{Digest, Error, ItemId, Name, NodeId, Result, Timestamp};
use serde::{Deserialize, Serialize};

pub enum Facet {
    Any,
    Kind(Name),
    Node(NodeId),
    Item(ItemId),
}

/// A receipt's place in time, which is the same in every facet's index.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp(pub u64, pub Digest);

impl Facet {
    fn of(receipt: &Receipt) -> impl Iterator<Item = Self> {
        [Self::Any, Self::Kind(receipt.kind.clone()), Self::Node(receipt.node_id)]
            .into_iter()
            .chain(receipt.item.clone().map(Self::Item))
    }

    fn prefix(&self) -> Key<Stamp> {
        let index = Key::table("index");
        match self {
            Self::Any => index.text("any"),
            Self::Kind(kind) => index.text("kind").text(kind.as_str()),
            Self::Node(node) => index.text("node").raw(&node.0),
            Self::Item(item) => index.text("item").text(item.as_str()),
        }
    }

    fn key(&self, Stamp(millis, id): Stamp) -> Key<Stamp> {
        self.prefix().number(millis).raw(&id.0)
    }
}

impl Stamp {
    pub fn cursor(self) -> String {
        format!("{}.{}", self.0, self.1.hex())
    }

    pub fn from_cursor(text: &str) -> Result<Self> {
        let parse = |(millis, hex): (&str, &str)| {
            Some(Self(millis.parse().ok()?, format!("{}{hex}", Digest::PREFIX).parse().ok()?))
        };
        let refuse =
            || Error::invalid("that is not a cursor of `receipts list`", "Pass the `next` of the page before.");
        text.split_once('.').and_then(parse).ok_or_else(refuse)
    }
}

pub fn insert(tables: &mut impl Tables, id: Digest, receipt: &Receipt) -> Result<()> {
    let stamp = Stamp(receipt.at.millis(), id);
    Facet::of(receipt).try_for_each(|facet| tables.put(facet.key(stamp), &stamp))
}

/// Up to `limit` receipts that have all the `facets`, from `start` back.
///
/// Each index in turn jumps to the newest entry that the others haven't ruled out.
pub fn search(tables: &impl Lookup, facets: &[Facet], start: Option<Stamp>, limit: usize) -> Result<Vec<Stamp>> {
    let mut candidate = start.unwrap_or(Stamp(Timestamp::from_millis(u64::MAX).millis() + 1, Digest([0; 32])));
    let from = |facet: &Facet, stamp| facet.prefix().all().descending().starting_at(facet.key(stamp));
    let facets = match facets {
        [] => return tables.list(from(&Facet::Any, candidate), limit),
        [facet] => return tables.list(from(facet, candidate), limit),
        several => several,
    };
    let (mut found, mut agreeing) = (Vec::new(), 0);
    for facet in facets.iter().cycle() {
        let scan = if agreeing == facets.len() {
            from(facet, candidate).after(facet.key(candidate))
        } else {
            from(facet, candidate)
        };
        let Some(next) = tables.list(scan, 1)?.pop() else { break };
        agreeing = if next == candidate { agreeing + 1 } else { 1 };
        candidate = next;
        if agreeing == facets.len() {
            found.push(candidate);
            if found.len() == limit {
                break;
            }
        }
    }
    Ok(found)
}
