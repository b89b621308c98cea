//! The tables that the replica shares with the ledger: it stores the board's receipts there in the same commit as
//! the board, and the ledger indexes them later.

use harness_board::table::{Key, Lookup, Tables};
use harness_proto::crypto::merkle::TreeHead;
use harness_proto::ledger::checkpoint::LogId;
use harness_proto::ledger::receipt::Leaf;
use harness_proto::{Digest, Result, SpaceId};
use harness_store::{Store, View};

pub fn view(space: SpaceId, store: &Store) -> View {
    store.view(Key::<()>::table("ledger").raw(space.0.as_bytes()).into_bytes())
}

/// Puts a receipt of the board's where the ledger will find it and file it.
pub fn deposit(tables: &mut impl Tables, log: LogId, index: u64, text: String) -> Result<()> {
    tables.put(leaves(log).number(index), &Leaf { text, signature: None })
}

/// Notes the tree that a snapshot brought, which is where a gap in the leaves ends.
pub fn end_gap(tables: &mut impl Tables, log: LogId, TreeHead { size, root }: TreeHead) -> Result<()> {
    tables.put(gap_ends(log).number(size), &(size, root))
}

/// The first such tree that has the leaf at `index`.
pub fn end_of_gap(tables: &impl Lookup, log: LogId, index: u64) -> Result<Option<TreeHead>> {
    let first = tables.list(gap_ends(log).all().after(gap_ends(log).number(index)), 1)?.pop();
    Ok(first.map(|(size, root)| TreeHead { size, root }))
}

fn gap_ends(log: LogId) -> Key<(u64, Digest)> {
    of_log("gap", log)
}

pub fn of_log<V>(table: &str, log: LogId) -> Key<V> {
    let (LogId::Board(serial) | LogId::Node(_, serial)) = log;
    Key::table(table).raw(&log.writer().map_or([0; 32], |node| node.0)).raw(serial.as_bytes())
}

pub fn leaves(log: LogId) -> Key<Leaf> {
    of_log("leaf", log)
}
