//! The kinds of record that a snapshot or a backup holds, and how each is keyed in the store.
//!
//! An archive names a record by its table and the parts of its key, as listed here. So the store can change how it
//! lays out keys, or keep a table somewhere else, and still read every archive. A new table needs a line here.

use data_encoding::HEXLOWER;
use harness_board::table::Bytes;
use serde_json::Value;

use self::Part::{Hash, Hex, Number, Tail, Text, Uuid};

pub struct Table {
    name: &'static str,
    key: &'static [Part],
    content: Content,
}

#[derive(Clone, Copy)]
pub(crate) enum Content {
    Json,
    Binary,
    /// More tables, for each value of the key.
    Tables(&'static [Table]),
}

#[derive(Clone, Copy)]
enum Part {
    Text,
    Number,
    Uuid,
    /// A digest or a node's id.
    Hash,
    /// Text that ends the key.
    Tail,
    /// Bytes that end the key.
    Hex,
}

/// What a backup holds.
pub const NODE: &[Table] = &[
    // By space and generation.
    group("board", &[Uuid, Uuid], BOARD),
    group("ledger", &[Uuid], LEDGER),
    group("mail", &[Uuid], MAIL),
    group("router", &[], ROUTER),
    group("ruflo", &[], &[json("peer", &[Text]), json("seed", &[])]),
    group("ruflo-actions", &[], REPLAY_MARKS),
    group("ruflo-frames", &[], REPLAY_MARKS),
    json("applying", &[]),
    json("current", &[]),
    json("identity", &[]),
    json("replica", &[Uuid]),
    json("seat", &[Uuid]),
    json("token", &[Hash]),
];

/// What a snapshot holds.
pub const BOARD: &[Table] = &[
    json("application", &[Hash]),
    json("aside", &[Text]),
    json("attempt", &[Text, Number]),
    json("body", &[Text]),
    json("carried", &[Number]),
    json("closed", &[Text]),
    json("cost", &[Number]),
    json("event", &[Number]),
    json("fields", &[Text]),
    json("grant", &[Number]),
    json("landed", &[Number]),
    json("lease", &[Number]),
    json("logs", &[]),
    json("lost", &[Hash, Text]),
    json("meta", &[]),
    json("note", &[Text, Number]),
    json("open", &[Text]),
    json("renewal", &[Number]),
    json("queue", &[Hash]),
    json("request", &[Number, Text, Text, Hash]),
    json("roster", &[]),
    json("serial", &[Number]),
    json("spent", &[Hash]),
    json("ticket", &[Hash]),
    json("waiter", &[Number]),
    json("waiter-renewal", &[Number]),
    json("worker", &[Hash, Text]),
];

/// A log is named by its writer, which is all zeros for the board, and its serial.
const LEDGER: &[Table] = &[
    json("counters", &[]),
    json("fork", &[Hash]),
    json("gap", &[Hash, Uuid, Number]),
    json("hash", &[Hash, Uuid, Number, Number]),
    json("id", &[Number, Hash]),
    Table { name: "index", key: &[Text, Hex], content: Content::Binary },
    json("kept", &[Number]),
    json("leaf", &[Hash, Uuid, Number]),
    json("log", &[Hash, Uuid]),
    json("output", &[Hash]),
    json("place", &[Number, Number]),
    Table { name: "recent-ids", key: &[Number], content: Content::Binary },
    json("signed", &[Number, Hash]),
    json("witness", &[Hash, Uuid, Hash]),
];

const MAIL: &[Table] = &[
    json("bytes-from", &[Hash]),
    json("bytes-sender", &[Hash]),
    json("bytes-to", &[Hash]),
    json("bytes-unread", &[Hash]),
    json("charge", &[Number, Number]),
    json("in", &[Text, Number]),
    json("out", &[Text, Number]),
    json("quarantine", &[Text, Number]),
    json("quarantined", &[Text, Text, Hash]),
    json("queue", &[Hash, Number]),
    json("received", &[Text, Tail]),
    json("retention", &[Number, Number]),
    json("roll", &[Hash]),
    json("seats", &[Hash]),
    json("sent", &[Text, Tail]),
    json("serial", &[]),
    json("unread", &[Text, Number]),
];

const ROUTER: &[Table] = &[
    Table { name: "artifact", key: &[Number, Number], content: Content::Binary },
    json("decision", &[Number]),
    json("format", &[]),
    json("id", &[Tail]),
    json("lineup", &[]),
    json("query", &[Number]),
    json("shadow", &[Number]),
    json("task", &[Tail]),
    json("version", &[Number]),
];

const REPLAY_MARKS: &[Table] =
    &[json("count", &[Hash]), json("ending", &[Number, Hash, Hash]), json("mark", &[Hash, Hash])];

const fn json(name: &'static str, key: &'static [Part]) -> Table {
    Table { name, key, content: Content::Json }
}

const fn group(name: &'static str, key: &'static [Part], tables: &'static [Table]) -> Table {
    Table { name, key, content: Content::Tables(tables) }
}

/// A key of the store as a record's path: each table's name, followed by the parts of its key.
pub(crate) fn path_of(mut tables: &[Table], mut key: &[u8]) -> Option<(Vec<Value>, Content)> {
    let mut path = Vec::new();
    loop {
        let name = Text.take(&mut key)?;
        let table = tables.iter().find(|table| name == table.name)?;
        path.push(name);
        for part in table.key {
            path.push(part.take(&mut key)?);
        }
        match table.content {
            Content::Tables(inner) => tables = inner,
            content => return key.is_empty().then_some((path, content)),
        }
    }
}

/// The reverse of [`path_of`].
pub(crate) fn key_of(mut tables: &[Table], mut path: &[Value]) -> Option<(Bytes, Content)> {
    let mut key = Vec::new();
    loop {
        let name = path.split_off_first()?;
        let table = tables.iter().find(|table| name == table.name)?;
        key.extend(Text.encode(name)?);
        for part in table.key {
            key.extend(part.encode(path.split_off_first()?)?);
        }
        match table.content {
            Content::Tables(inner) => tables = inner,
            content => return path.is_empty().then_some((key, content)),
        }
    }
}

impl Part {
    fn take(self, key: &mut &[u8]) -> Option<Value> {
        Some(match self {
            Text => {
                let text = key.split_off(..=key.iter().position(|byte| *byte == 0)?)?;
                str::from_utf8(text.strip_suffix(&[0])?).ok()?.into()
            }
            Number => u64::from_be_bytes(*key.split_off(..8)?.as_array()?).into(),
            Uuid => uuid::Uuid::from_slice(key.split_off(..16)?).ok()?.to_string().into(),
            Hash => HEXLOWER.encode(key.split_off(..32)?).into(),
            Tail => str::from_utf8(std::mem::take(key)).ok()?.into(),
            Hex => HEXLOWER.encode(std::mem::take(key)).into(),
        })
    }

    fn encode(self, part: &Value) -> Option<Bytes> {
        Some(match self {
            Text => [part.as_str()?.as_bytes(), &[0]].concat(),
            Number => part.as_u64()?.to_be_bytes().into(),
            Uuid => uuid::Uuid::parse_str(part.as_str()?).ok()?.into(),
            Hash | Hex => HEXLOWER.decode(part.as_str()?.as_bytes()).ok()?,
            Tail => part.as_str()?.into(),
        })
    }
}
