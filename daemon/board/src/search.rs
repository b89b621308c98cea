//! Finding items by their words, and counting them, among open and closed items alike.
//!
//! The index is in memory, and is no part of the replicated state. It is built from the tables, ahead of a search or
//! by the first. From then on the board notes which items change, and each query first reads those again.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use harness_proto::api::ListItems;
use harness_proto::board::work::{ItemState, Priority};
use harness_proto::{Agent, Error, ItemId, Label, Result};
use memchr::memmem;

use crate::items::{ItemRecord, fold, notes_of, serials};
use crate::{Reader, Shared};

const MAX_WORDS: usize = 32;
/// Past this many, the index is out of use, and is built afresh if it is wanted again.
const MAX_CHANGES: usize = 250_000;
/// Up to this many items, the index is built ahead of a search, or only for a count.
const MAX_ITEMS_UNASKED: u64 = 110_000;

#[derive(Default)]
pub(crate) struct Search {
    /// Each item that has changed, and whether its words may have. `None` while there is no index to keep up.
    changes: Mutex<Option<BTreeMap<ItemId, bool>>>,
    index: Mutex<Option<Index>>,
}

/// Where an item stands in a list: the open ones by rank, and then the closed ones, newest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Open(Priority, u64),
    Closed(std::cmp::Reverse<u64>),
}

pub(crate) struct Found {
    pub total: usize,
    /// The first of those that follow the cursor.
    pub page: Vec<(Place, ItemId)>,
}

/// An item whose words change gets a new entry, and lists go on naming the old one, which is then dead.
#[derive(Default)]
struct Index {
    entries: Vec<Entry>,
    live: HashMap<ItemId, u32>,
    /// Each entry's id. They are all different, so as words they would each cost a list and a place in `numbers`.
    ids: Words,
    /// Every distinct word, and the entries that have each.
    vocabulary: Words,
    holders: Vec<Vec<u32>>,
    numbers: HashMap<Box<str>, u32>,
    labelled: HashMap<Label, Vec<u32>>,
    children: HashMap<ItemId, Vec<u32>>,
    /// A search has used it since the board became very large.
    was_asked_for: bool,
}

/// Numbered words, each followed by a space, so that one pass finds those that hold a query's word.
#[derive(Default)]
struct Words {
    text: String,
    ends: Vec<usize>,
}

struct Entry {
    id: ItemId,
    place: Place,
    /// `None` once it is dead.
    state: Option<ItemState>,
    notes: u32,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Search {
    pub fn note_change(&self, id: &ItemId, in_words: bool) {
        let mut changes = lock(&self.changes);
        changes.iter_mut().for_each(|changes| *changes.entry(id.clone()).or_default() |= in_words);
        changes.take_if(|changes| changes.len() > MAX_CHANGES);
    }
}

impl Place {
    pub fn of(item: &ItemRecord) -> Self {
        if item.is_closed() {
            Self::Closed(std::cmp::Reverse(item.serial))
        } else {
            Self::Open(item.priority, item.serial)
        }
    }
}

impl<S: Shared> Reader<S> {
    /// Brings the index up to date ahead of a search, unless that is being done. A very large board has one only once
    /// it has been searched.
    pub fn prepare_search(&self) -> Result<()> {
        let search = self.tables.with_board(|board| board.search.clone());
        let Ok(mut index) = search.index.try_lock() else { return Ok(()) };
        if self.is_cheap_to_index() {
            return self.catch_up(&search, &mut index).map(drop);
        }
        if index.take_if(|index| !index.was_asked_for || lock(&search.changes).is_none()).is_some() {
            *lock(&search.changes) = None;
        }
        Ok(())
    }

    pub(crate) fn is_cheap_to_index(&self) -> bool {
        self.tables.with_board(|board| board.meta.item_serial <= MAX_ITEMS_UNASKED)
    }

    pub(crate) fn search(
        &self,
        agent: &Agent,
        query: &ListItems,
        cursor: Option<Place>,
        limit: usize,
    ) -> Result<Found> {
        let words = query.search.as_ref().map(|text| fold(text.as_str())).unwrap_or_default();
        let words: Vec<_> = words.split_whitespace().collect();
        Error::at_most(MAX_WORDS, words.len(), "words to search for")?;
        let search = self.tables.with_board(|board| board.search.clone());
        let mut index = lock(&search.index);
        let index = self.catch_up(&search, &mut index)?;
        index.was_asked_for = !self.is_cheap_to_index();

        let mut sieve = Sieve { passed: vec![0; index.entries.len()], rounds: 0, survivors: index.entries.len() };
        words.iter().for_each(|word| sieve.keep(index.holders_of(word)));
        query.label.iter().for_each(|label| sieve.keep(index.labelled.get(label).into_iter().flatten().copied()));
        query.parent.iter().for_each(|parent| sieve.keep(index.children.get(parent).into_iter().flatten().copied()));
        if query.mine {
            let held: Vec<_> =
                self.tables.with_board(|board| board.leases.of(agent).filter_map(|lease| lease.item.clone()).collect());
            sieve.keep(held.iter().filter_map(|id| index.live.get(id).copied()));
        }
        let mut total = 0;
        let mut hits = Vec::new();
        for (entry, _) in index.entries.iter().zip(&sieve.passed).filter(|(_, passed)| **passed == sieve.rounds) {
            if entry.state.is_some() && (query.state.is_none() || query.state == entry.state) {
                total += 1;
                hits.extend((Some(entry.place) > cursor).then_some((entry.place, &entry.id)));
            }
        }
        if hits.len() > limit {
            hits.select_nth_unstable_by_key(limit, |(place, _)| *place);
            hits.truncate(limit);
        }
        hits.sort_unstable_by_key(|(place, _)| *place);
        Ok(Found { total, page: hits.into_iter().map(|(place, id)| (place, id.clone())).collect() })
    }

    /// An error leaves no index, since the changes that it took are lost.
    fn catch_up<'a>(&self, search: &Search, slot: &'a mut Option<Index>) -> Result<&'a mut Index> {
        let changes = lock(&search.changes).replace(BTreeMap::new());
        let is_mostly_alive = |(index, _): &(Index, _)| index.entries.len() <= 2 * index.live.len() + 1000;
        let Some((mut index, changes)) = slot.take().zip(changes).filter(is_mostly_alive) else {
            let mut index = Index::default();
            self.tables.for_each(serials().all(), |(_, id)| self.read_again(&mut index, &id, true))?;
            return Ok(slot.insert(index));
        };
        changes.iter().try_for_each(|(id, in_words)| self.read_again(&mut index, id, *in_words))?;
        Ok(slot.insert(index))
    }

    fn read_again(&self, index: &mut Index, id: &ItemId, in_words: bool) -> Result<()> {
        let item = self.item(id)?;
        let entry =
            Entry { id: item.id.clone(), place: Place::of(&item), state: Some(item.state()), notes: item.notes as u32 };
        if let Some(old) = index.live.get(id).map(|number| &mut index.entries[*number as usize]) {
            if !in_words && old.notes == entry.notes {
                *old = entry;
                return Ok(());
            }
            old.state = None;
        }
        let number = index.entries.len() as u32;
        index.entries.push(entry);
        index.live.insert(item.id.clone(), number);
        item.parent.iter().for_each(|parent| index.children.entry(parent.clone()).or_default().push(number));
        for label in &item.labels {
            index.labelled.entry(label.clone()).or_default().push(number);
            index.add_words(label.as_str(), number);
        }
        index.ids.push(&fold(id.as_str()));
        index.add_words(item.title.as_str(), number);
        self.body(&item)?.iter().for_each(|body| index.add_words(body.as_str(), number));
        if item.notes > 0 {
            let notes = self.tables.list(notes_of(id).all(), item.notes as usize)?;
            notes.iter().for_each(|note| index.add_words(note.text.as_str(), number));
        }
        Ok(())
    }
}

impl Index {
    fn add_words(&mut self, text: &str, entry: u32) {
        for word in fold(text).split_whitespace() {
            let Some(number) = self.numbers.get(word) else {
                self.numbers.insert(word.into(), self.holders.len() as u32);
                self.vocabulary.push(word);
                self.holders.push(vec![entry]);
                continue;
            };
            let holders = &mut self.holders[*number as usize];
            if holders.last() != Some(&entry) {
                holders.push(entry);
            }
        }
    }

    /// The entries that have a word of which `part` is a part.
    fn holders_of<'a>(&'a self, part: &'a str) -> impl Iterator<Item = u32> {
        let by_word = self.vocabulary.holding(part).flat_map(|word| &self.holders[word]).copied();
        by_word.chain(self.ids.holding(part).map(|entry| entry as u32))
    }
}

impl Words {
    fn push(&mut self, word: &str) {
        self.text.extend([word, " "]);
        self.ends.push(self.text.len());
    }

    fn holding<'a>(&'a self, part: &'a str) -> impl Iterator<Item = usize> {
        let mut next = 0;
        memmem::find_iter(self.text.as_bytes(), part).filter_map(move |start| {
            let is_new = next == 0 || start >= self.ends[next - 1];
            is_new.then(|| {
                next += self.ends[next..].iter().take_while(|end| **end <= start).count() + 1;
                next - 1
            })
        })
    }
}

/// The entries that have passed every round are those that meet every condition.
struct Sieve {
    passed: Vec<u8>,
    rounds: u8,
    survivors: usize,
}

impl Sieve {
    fn keep(&mut self, mut entries: impl Iterator<Item = u32>) {
        let candidates = std::mem::take(&mut self.survivors);
        // A letter or two is part of most words, and every entry has passed long before the last of them.
        _ = entries.try_for_each(|entry| {
            let passed = &mut self.passed[entry as usize];
            let passes = *passed == self.rounds;
            *passed += u8::from(passes);
            self.survivors += usize::from(passes);
            (self.survivors < candidates).then_some(())
        });
        self.rounds += 1;
    }
}
