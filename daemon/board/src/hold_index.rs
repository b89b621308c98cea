//! An index of who holds what, which finds a conflict without looking at every holder.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;

use harness_proto::board::lease::Hold;
use harness_proto::{Error, ItemId, RepoId, RepoPath, Resource, Result, Scope};

use crate::pattern::Pattern;

const MAX_SCOPES: usize = 256;
const MAX_SCOPE_BYTES: usize = 32 * 1024;

/// The item, resources and paths of one lease, ready to be compared.
#[derive(Clone, Default)]
pub(crate) struct HoldSet {
    shared: bool,
    parts: Vec<Part>,
}

#[derive(Clone)]
pub(crate) struct Part {
    namespace: Namespace,
    /// Two parts can overlap only if one's `start` begins with the other's.
    start: String,
    path: Option<(RepoPath, Pattern)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Namespace {
    Item(ItemId),
    Resource(Resource),
    Repo(RepoId),
}

/// The holder `with` has `part`, which overlaps what was asked for.
pub(crate) struct Conflict<Id> {
    pub with: Id,
    pub part: Part,
}

type Holders<Id> = BTreeMap<Id, Vec<Part>>;

pub(crate) struct HoldIndex<Id> {
    /// By namespace and whether the hold is shared, so that a shared request never looks at shared holders.
    namespaces: BTreeMap<(Namespace, bool), BTreeMap<String, Holders<Id>>>,
}

/// Refuses a hold that is too big, or has paths and no repository.
pub(crate) fn check_hold(hold: &Hold) -> Result<()> {
    Error::at_most(MAX_SCOPES, hold.resources.len(), "resources")?;
    check_paths(hold.repo.as_ref(), hold.paths.iter())
}

/// Adds `more` to a hold. One lease's paths must all be in one repository.
pub(crate) fn merge(mut hold: Hold, more: &Hold) -> Result<Hold> {
    if hold.repo.is_some() && hold.repo != more.repo && !more.paths.is_empty() {
        return Err(Error::invalid(
            "those paths are in another repository than this work",
            "Take them with a `lock` of their own.",
        ));
    }
    hold.repo = hold.repo.or_else(|| more.repo.clone());
    hold.paths.extend(more.paths.iter().cloned());
    hold.resources.extend(more.resources.iter().cloned());
    check_hold(&hold)?;
    Ok(hold)
}

pub(crate) fn check_paths<'a>(repo: Option<&RepoId>, paths: impl ExactSizeIterator<Item = &'a Scope>) -> Result<()> {
    if repo.is_none() && paths.len() > 0 {
        return Err(Error::invalid("paths need a repository", "Run this inside the repository that the paths are in."));
    }
    Error::at_most(MAX_SCOPES, paths.len(), "paths")?;
    Error::at_most(MAX_SCOPE_BYTES, paths.map(|scope| scope.path().as_str().len()).sum(), "bytes of paths")
}

impl HoldSet {
    pub fn new(item: Option<&ItemId>, hold: &Hold, shared: bool) -> Self {
        let whole = |namespace| Part { namespace, start: String::new(), path: None };
        let paths = hold.repo.iter().flat_map(|repo| {
            hold.paths.iter().map(|scope| {
                let pattern = Pattern::new(scope);
                Part {
                    namespace: Namespace::Repo(repo.clone()),
                    start: pattern.fixed_start(),
                    path: Some((scope.path().clone(), pattern)),
                }
            })
        });
        let named = item
            .cloned()
            .map(Namespace::Item)
            .into_iter()
            .chain(hold.resources.iter().cloned().map(Namespace::Resource));
        Self { shared, parts: named.map(whole).chain(paths).collect() }
    }

    /// The first part of `other` that this doesn't cover.
    pub fn lacks(&self, other: &HoldSet) -> Option<Part> {
        let covered = |theirs: &Part| {
            self.parts.iter().any(|ours| ours.namespace == theirs.namespace && ours.relate(theirs, Pattern::covers))
        };
        other.parts.iter().find(|theirs| !covered(theirs)).cloned()
    }
}

impl Part {
    fn relate(&self, other: &Part, relation: fn(&Pattern, &Pattern) -> bool) -> bool {
        self.path.as_ref().zip(other.path.as_ref()).is_none_or(|((_, ours), (_, theirs))| relation(ours, theirs))
    }
}

impl<Id: Copy + Ord> HoldIndex<Id> {
    pub fn insert(&mut self, id: Id, hold_set: HoldSet) {
        for part in hold_set.parts {
            let by_start = self.namespaces.entry((part.namespace.clone(), hold_set.shared)).or_default();
            by_start.entry(part.start.clone()).or_default().entry(id).or_default().push(part);
        }
    }

    pub fn remove(&mut self, id: Id, hold_set: HoldSet) {
        for part in hold_set.parts {
            let key = (part.namespace, hold_set.shared);
            let Some(by_start) = self.namespaces.get_mut(&key) else { continue };
            if by_start.get_mut(&part.start).is_some_and(|holders| holders.remove(&id).is_some() && holders.is_empty())
            {
                by_start.remove(&part.start);
            }
            if by_start.is_empty() {
                self.namespaces.remove(&key);
            }
        }
    }

    /// Returns the same conflict on every replica, whatever order the holders were inserted in.
    pub fn conflict(&self, hold_set: &HoldSet, except: Option<Id>) -> Option<Conflict<Id>> {
        self.conflicts(hold_set, except).next()
    }

    pub fn conflicts<'a>(&'a self, hold_set: &'a HoldSet, except: Option<Id>) -> impl Iterator<Item = Conflict<Id>> {
        let modes: &[bool] = if hold_set.shared { &[false] } else { &[false, true] };
        hold_set.parts.iter().flat_map(move |ours| {
            let namespaces = modes.iter().filter_map(|shared| self.namespaces.get(&(ours.namespace.clone(), *shared)));
            let holders = namespaces
                .flat_map(|by_start| prefix_matches(by_start, &ours.start))
                .flatten()
                .filter(move |(id, _)| Some(**id) != except);
            let parts = holders.flat_map(|(id, parts)| parts.iter().map(move |part| (*id, part)));
            parts
                .filter(|(_, theirs)| ours.relate(theirs, Pattern::overlaps))
                .map(|(with, theirs)| Conflict { with, part: theirs.clone() })
        })
    }
}

/// The values whose keys `start` begins with, then those whose keys begin with it.
fn prefix_matches<'a, V>(map: &'a BTreeMap<String, V>, start: &'a str) -> impl Iterator<Item = &'a V> {
    let shorter = start.char_indices().filter_map(|(end, _)| map.get(&start[..end]));
    let longer = map
        .range::<str, _>((Bound::Included(start), Bound::Unbounded))
        .take_while(move |(key, _)| key.starts_with(start));
    shorter.chain(longer.map(|(_, value)| value))
}

impl<Id> Default for HoldIndex<Id> {
    fn default() -> Self {
        Self { namespaces: BTreeMap::new() }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.namespace, &self.path) {
            (Namespace::Item(id), _) => write!(f, "item {id}"),
            (Namespace::Resource(name), _) => write!(f, "resource {name}"),
            (Namespace::Repo(_), Some((path, _))) => write!(f, "path {path}"),
            (Namespace::Repo(repo), None) => write!(f, "repository {repo}"),
        }
    }
}
