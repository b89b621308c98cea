//! An index of who holds what, which finds a conflict without looking at every holder.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;

use harness_proto::board::lease::Hold;
use harness_proto::{Error, ItemId, RepoId, RepoPath, Resource, Result, Scope};

use crate::pattern::Pattern;

const MAX_SCOPES: usize = 256;
const MAX_SCOPE_BYTES: usize = 32 * 1024;

/// All that one lease takes, ready to be compared.
#[derive(Clone, Default)]
pub(crate) struct Want {
    shared: bool,
    parts: Vec<Part>,
}

#[derive(Clone)]
struct Part {
    shelf: Shelf,
    /// Two parts can meet only if one's `start` begins with the other's.
    start: String,
    path: Option<(RepoPath, Pattern)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Shelf {
    Item(ItemId),
    Resource(Resource),
    Repo(RepoId),
}

/// `with` has `thing`, and that stands in the way.
pub(crate) struct Conflict<Id> {
    pub with: Id,
    pub thing: Thing,
}

pub(crate) struct Thing(Part);

type Holders<Id> = BTreeMap<Id, Vec<Part>>;

pub(crate) struct Holds<Id> {
    /// Shared holders are shelved apart, so that another shared request never looks at them.
    shelves: BTreeMap<(Shelf, bool), BTreeMap<String, Holders<Id>>>,
}

/// Refuses a hold that is too big, or has paths and no repository.
pub(crate) fn check_hold(hold: &Hold) -> Result<()> {
    Error::at_most(MAX_SCOPES, hold.resources.len(), "resources")?;
    check_paths(hold.repo.as_ref(), hold.paths.iter())
}

pub(crate) fn check_paths<'a>(repo: Option<&RepoId>, paths: impl ExactSizeIterator<Item = &'a Scope>) -> Result<()> {
    if repo.is_none() && paths.len() > 0 {
        return Err(Error::invalid("paths need a repository", "Run this inside the repository that the paths are in."));
    }
    Error::at_most(MAX_SCOPES, paths.len(), "paths")?;
    Error::at_most(MAX_SCOPE_BYTES, paths.map(|scope| scope.path().as_str().len()).sum(), "bytes of paths")
}

impl Want {
    pub fn new(item: Option<&ItemId>, hold: &Hold, shared: bool) -> Self {
        let whole = |shelf| Part { shelf, start: String::new(), path: None };
        let paths = hold.repo.iter().flat_map(|repo| {
            hold.paths.iter().map(|scope| {
                let pattern = Pattern::new(scope);
                Part {
                    shelf: Shelf::Repo(repo.clone()),
                    start: pattern.fixed_start(),
                    path: Some((scope.path().clone(), pattern)),
                }
            })
        });
        let named =
            item.cloned().map(Shelf::Item).into_iter().chain(hold.resources.iter().cloned().map(Shelf::Resource));
        Self { shared, parts: named.map(whole).chain(paths).collect() }
    }

    /// The first thing in `other` that this doesn't cover.
    pub fn lacks(&self, other: &Want) -> Option<Thing> {
        let covered = |theirs: &Part| {
            self.parts.iter().any(|ours| ours.shelf == theirs.shelf && ours.relate(theirs, Pattern::covers))
        };
        other.parts.iter().find(|theirs| !covered(theirs)).cloned().map(Thing)
    }
}

impl Part {
    fn relate(&self, other: &Part, relation: fn(&Pattern, &Pattern) -> bool) -> bool {
        self.path.as_ref().zip(other.path.as_ref()).is_none_or(|((_, ours), (_, theirs))| relation(ours, theirs))
    }
}

impl<Id: Copy + Ord> Holds<Id> {
    pub fn insert(&mut self, id: Id, want: Want) {
        for part in want.parts {
            let shelf = self.shelves.entry((part.shelf.clone(), want.shared)).or_default();
            shelf.entry(part.start.clone()).or_default().entry(id).or_default().push(part);
        }
    }

    pub fn remove(&mut self, id: Id, want: Want) {
        for part in want.parts {
            let key = (part.shelf, want.shared);
            let Some(shelf) = self.shelves.get_mut(&key) else { continue };
            if shelf.get_mut(&part.start).is_some_and(|holders| holders.remove(&id).is_some() && holders.is_empty()) {
                shelf.remove(&part.start);
            }
            if shelf.is_empty() {
                self.shelves.remove(&key);
            }
        }
    }

    /// The same conflict on every replica, whatever order the holders were inserted in.
    pub fn conflict(&self, want: &Want, except: Option<Id>) -> Option<Conflict<Id>> {
        self.conflicts(want, except).next()
    }

    pub fn conflicts<'a>(&'a self, want: &'a Want, except: Option<Id>) -> impl Iterator<Item = Conflict<Id>> {
        let rivals: &[bool] = if want.shared { &[false] } else { &[false, true] };
        want.parts.iter().flat_map(move |ours| {
            let shelves = rivals.iter().filter_map(|shared| self.shelves.get(&(ours.shelf.clone(), *shared)));
            let holders = shelves
                .flat_map(|shelf| near(shelf, &ours.start))
                .flatten()
                .filter(move |(id, _)| Some(**id) != except);
            let parts = holders.flat_map(|(id, parts)| parts.iter().map(move |part| (*id, part)));
            parts
                .filter(|(_, theirs)| ours.relate(theirs, Pattern::overlaps))
                .map(|(with, theirs)| Conflict { with, thing: Thing(theirs.clone()) })
        })
    }
}

/// The values whose keys `start` begins with, then those whose keys begin with it.
fn near<'a, V>(shelf: &'a BTreeMap<String, V>, start: &'a str) -> impl Iterator<Item = &'a V> {
    let shorter = start.char_indices().filter_map(|(end, _)| shelf.get(&start[..end]));
    let longer = shelf
        .range::<str, _>((Bound::Included(start), Bound::Unbounded))
        .take_while(move |(key, _)| key.starts_with(start));
    shorter.chain(longer.map(|(_, value)| value))
}

impl<Id> Default for Holds<Id> {
    fn default() -> Self {
        Self { shelves: BTreeMap::new() }
    }
}

impl fmt::Display for Thing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.shelf, &self.0.path) {
            (Shelf::Item(id), _) => write!(f, "item {id}"),
            (Shelf::Resource(name), _) => write!(f, "resource {name}"),
            (Shelf::Repo(_), Some((path, _))) => write!(f, "path {path}"),
            (Shelf::Repo(repo), None) => write!(f, "repository {repo}"),
        }
    }
}
