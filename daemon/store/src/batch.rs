//! What one commit writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes as Shared;
use harness_board::table::Bytes;

/// `None` deletes.
pub type Changes = BTreeMap<Shared, Option<Shared>>;

/// A full key, and its new value.
pub type Change<'a> = (&'a [u8], Option<&'a [u8]>);

/// Sets of changes, each under a prefix. They are shared with whoever staged them, and never copied.
#[derive(Default)]
pub struct Batch(Vec<(Bytes, Arc<Changes>)>);

impl Batch {
    pub(crate) fn under(prefix: Bytes, changes: Arc<Changes>) -> Self {
        Self(vec![(prefix, changes)])
    }

    /// Where both change a key, `later` wins.
    pub fn and(mut self, later: impl Into<Self>) -> Self {
        self.0.extend(later.into().0);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|(_, changes)| changes.is_empty())
    }

    /// Shows `read` the last change to each key, in order of key.
    pub(crate) fn sorted<R>(&self, read: impl FnOnce(&[Change]) -> R) -> R {
        let mut keys = Vec::new();
        let mut values = Vec::new();
        // The latest go first, since sorting keeps the order of equal keys and `dedup` keeps the first.
        for (prefix, changes) in self.0.iter().rev() {
            for (key, value) in changes.iter() {
                let start = keys.len();
                keys.extend_from_slice(prefix);
                keys.extend_from_slice(key);
                values.push((start..keys.len(), value.as_deref()));
            }
        }
        let mut changes: Vec<Change> = values.into_iter().map(|(key, value)| (&keys[key], value)).collect();
        changes.sort_by_key(|(key, _)| *key);
        changes.dedup_by_key(|(key, _)| *key);
        read(&changes)
    }
}

impl From<Changes> for Batch {
    fn from(changes: Changes) -> Self {
        Self::under(Bytes::new(), changes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_change_to_a_key_wins_under_whichever_prefix() {
        let one = |key: &'static str, value: Option<&'static str>| Changes::from([(key.into(), value.map(Into::into))]);
        let batch = Batch::from(one("ab", Some("old"))).and(one("b", None)).and(one("aa", Some("kept")));
        let batch = batch.and(Batch::under("a".into(), one("b", Some("new")).into()));
        let expected: [Change; 3] = [(b"aa", Some(b"kept")), (b"ab", Some(b"new")), (b"b", None)];
        batch.sorted(|changes| assert_eq!(changes, expected));
    }
}
