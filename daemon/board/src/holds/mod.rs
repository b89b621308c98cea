//! An index of who holds what, which finds a conflict without looking at every holder.

mod limits;
mod pattern;
mod pattern_index;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use harness_proto::board::lease::Hold;
use harness_proto::{Agent, Error, ItemId, RepoId, Resource, Result, Scope};

use self::limits::Usage;
pub(crate) use self::limits::{check_globs, check_hold, check_paths};
pub use self::pattern::{Pattern, fold};
use self::pattern_index::PatternIndex;
use crate::budget::{Allowance, Budget, OverBudget, SEEK_STEPS};

/// A request for at most this many paths is ordinary. Its budget grows with what others hold, so they can't use it up.
const ORDINARY_PATHS: usize = 8;
/// Folding a path and building its pattern, besides a few steps for each byte.
const PART_STEPS: u64 = 200;

/// The item, resources and paths of one lease, ready to be compared.
#[derive(Clone, Default)]
pub(crate) struct HoldSet {
    shared: bool,
    parts: Vec<Part>,
}

#[derive(Clone)]
pub(crate) struct Part {
    pub thing: Thing,
    /// A path, as it was written.
    pub scope: Option<Scope>,
}

/// Something that can be held. All spellings of a path are one thing.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Thing {
    Item(ItemId),
    Resource(Resource),
    Path(RepoId, Arc<Pattern>),
}

/// The holder `with` has `part`, which overlaps what was asked for.
pub(crate) struct Conflict<Id> {
    pub with: Id,
    pub part: Part,
}

/// A search ran over its budget, so there may be a conflict. This is the holder that it had come to.
pub(crate) struct Undecided<Id>(pub Conflict<Id>);

/// The holders of one thing, each with its own spelling.
pub(crate) type Holders<Id> = BTreeMap<Id, Option<Scope>>;

pub(crate) struct HoldIndex<Id> {
    exclusive: Held<Id>,
    /// Apart, so that a shared request never looks at shared holders.
    shared: Held<Id>,
    usage: Usage,
}

struct Held<Id> {
    holders: BTreeMap<Thing, Holders<Id>>,
    patterns: BTreeMap<RepoId, PatternIndex>,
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

impl Thing {
    pub fn path(repo: &RepoId, scope: &Scope) -> Self {
        Self::Path(repo.clone(), Arc::new(Pattern::new(scope)))
    }
}

impl HoldSet {
    pub fn new(item: Option<&ItemId>, hold: &Hold, shared: bool) -> Self {
        let named =
            item.cloned().map(Thing::Item).into_iter().chain(hold.resources.iter().cloned().map(Thing::Resource));
        let paths = hold.repo.iter().flat_map(|repo| {
            hold.paths.iter().map(move |scope| Part { thing: Thing::path(repo, scope), scope: Some(scope.clone()) })
        });
        Self { shared, parts: named.map(|thing| Part { thing, scope: None }).chain(paths).collect() }
    }

    pub fn things(&self) -> impl Iterator<Item = &Thing> {
        self.parts.iter().map(|part| &part.thing)
    }

    /// What it takes to build or to index.
    pub fn steps(&self) -> u64 {
        let bytes = |part: &Part| part.scope.as_ref().map_or(0, |scope| scope.path().as_str().len() as u64);
        self.parts.iter().map(|part| PART_STEPS + 4 * bytes(part)).sum()
    }

    /// The first part of `other` that this doesn't cover.
    pub fn lacks(&self, other: &HoldSet, budget: &mut Budget) -> Result<Option<Part>, OverBudget> {
        budget.begin_search(Allowance { full: other.usual_steps(), quick: 0 });
        'parts: for theirs in other.parts.iter().filter(|theirs| !self.things().any(|ours| *ours == theirs.thing)) {
            for ours in self.things() {
                if let (Thing::Path(repo, ours), Thing::Path(their_repo, theirs)) = (ours, &theirs.thing)
                    && repo == their_repo
                    && ours.covers_within(theirs, budget)?
                {
                    continue 'parts;
                }
            }
            return Ok(Some(theirs.clone()));
        }
        Ok(None)
    }

    fn paths(&self) -> impl Iterator<Item = (&RepoId, &Pattern)> {
        self.things()
            .filter_map(|thing| if let Thing::Path(repo, pattern) = thing { Some((repo, &**pattern)) } else { None })
    }

    /// Enough for each glob's look-ups, and for each plain path to be compared with a folder's loose globs too.
    fn usual_steps(&self) -> u64 {
        self.paths().map(|(_, pattern)| if pattern.is_glob() { 2_000 } else { 16_000 }).sum()
    }
}

impl<Id: Copy + Ord> HoldIndex<Id> {
    pub fn insert(&mut self, id: Id, agent: &Agent, hold_set: &HoldSet) {
        self.usage.add(agent, hold_set);
        let held = if hold_set.shared { &mut self.shared } else { &mut self.exclusive };
        for Part { thing, scope } in &hold_set.parts {
            let holders = held.holders.entry(thing.clone()).or_default();
            if let (Thing::Path(repo, pattern), true) = (thing, holders.is_empty()) {
                held.patterns.entry(repo.clone()).or_default().insert(pattern);
            }
            holders.insert(id, scope.clone());
        }
    }

    pub fn remove(&mut self, id: Id, agent: &Agent, hold_set: &HoldSet) {
        self.usage.subtract(agent, hold_set);
        let held = if hold_set.shared { &mut self.shared } else { &mut self.exclusive };
        for thing in hold_set.things() {
            if !held.holders.get_mut(thing).is_some_and(|holders| holders.remove(&id).is_some() && holders.is_empty()) {
                continue;
            }
            held.holders.remove(thing);
            if let Thing::Path(repo, pattern) = thing
                && let Some(patterns) = held.patterns.get_mut(repo)
            {
                patterns.remove(pattern);
                if patterns.len() == 0 {
                    held.patterns.remove(repo);
                }
            }
        }
    }

    /// Refuses to add what would leave too much for others' searches to read.
    pub fn check_room(&self, agent: &Agent, hold_set: &HoldSet) -> Result<()> {
        self.usage.check_room(agent, hold_set)
    }

    /// The first holder of exactly this thing, shared or not.
    pub fn first_holder(&self, thing: &Thing) -> Option<Id> {
        [&self.exclusive, &self.shared].iter().filter_map(|held| held.holders.get(thing)?.keys().next().copied()).min()
    }

    /// The first conflict with a holder that `pick` chooses, out of those of one thing.
    /// Every replica finds the same one in as many steps, whatever order the holders were inserted in.
    pub fn conflict(
        &self,
        hold_set: &HoldSet,
        budget: &mut Budget,
        pick: impl Fn(&Holders<Id>) -> Option<Id>,
    ) -> Result<Option<Conflict<Id>>, Undecided<Id>> {
        budget.count(hold_set.steps());
        budget.begin_search(self.allowance(hold_set));
        for thing in hold_set.things() {
            for held in [&self.exclusive, &self.shared].into_iter().take(if hold_set.shared { 1 } else { 2 }) {
                if let Some(conflict) = held.conflict(thing, budget, &pick)? {
                    return Ok(Some(conflict));
                }
            }
        }
        Ok(None)
    }

    fn allowance(&self, hold_set: &HoldSet) -> Allowance {
        let mut allowance = Allowance { full: hold_set.usual_steps(), quick: 0 };
        if hold_set.paths().count() > ORDINARY_PATHS {
            return allowance;
        }
        for (repo, pattern) in hold_set.paths() {
            let loose = self.usage.loose_weight_above(repo, pattern);
            allowance.full += 8 * loose;
            allowance.quick = allowance.quick.max(8 * loose);
            if pattern.is_glob() {
                let held =
                    [&self.exclusive, &self.shared].map(|held| held.patterns.get(repo).map_or(0, PatternIndex::len));
                allowance.full += 64 * (held[0] + held[1]) as u64;
            }
        }
        allowance
    }
}

impl<Id: Copy + Ord> Held<Id> {
    fn conflict(
        &self,
        thing: &Thing,
        budget: &mut Budget,
        pick: &impl Fn(&Holders<Id>) -> Option<Id>,
    ) -> Result<Option<Conflict<Id>>, Undecided<Id>> {
        let conflict_over = |thing: &Thing| {
            let holders = self.holders.get(thing)?;
            let with = pick(holders)?;
            Some(Conflict { with, part: Part { thing: thing.clone(), scope: holders.get(&with)?.clone() } })
        };
        let Thing::Path(repo, ours) = thing else { return Ok(conflict_over(thing)) };
        let Some(patterns) = self.patterns.get(repo) else { return Ok(None) };
        let mut last = ours.clone();
        let found = patterns.search(ours, budget, |theirs, budget| {
            last = theirs.clone();
            if !ours.overlaps_within(theirs, budget)? {
                return Ok(ControlFlow::Continue(()));
            }
            budget.count(SEEK_STEPS);
            Ok(conflict_over(&Thing::Path(repo.clone(), theirs.clone()))
                .map_or(ControlFlow::Continue(()), ControlFlow::Break))
        });
        found.or_else(|OverBudget| {
            let last = Thing::Path(repo.clone(), last);
            let in_repo = |thing: &&Thing| matches!(thing, Thing::Path(other, _) if other == repo);
            let later = self.holders.range(&last..).map(|(thing, _)| thing).take_while(in_repo);
            let earlier = self.holders.range(..&last).rev().map(|(thing, _)| thing).take_while(in_repo);
            // If `pick` takes no holder in the whole repository, no conflict can have been missed.
            later.chain(earlier).find_map(conflict_over).map_or(Ok(None), |suspect| Err(Undecided(suspect)))
        })
    }
}

impl<Id> Default for HoldIndex<Id> {
    fn default() -> Self {
        let held = || Held { holders: BTreeMap::new(), patterns: BTreeMap::new() };
        Self { exclusive: held(), shared: held(), usage: Usage::default() }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.thing, &self.scope) {
            (Thing::Item(id), _) => write!(f, "item {id}"),
            (Thing::Resource(name), _) => write!(f, "resource {name}"),
            (Thing::Path(..), Some(scope)) => write!(f, "path {}", scope.path()),
            (Thing::Path(repo, _), None) => write!(f, "repository {repo}"),
        }
    }
}
