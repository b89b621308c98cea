//! Limits on what one hold may name, and on how much all holders together may leave for each later search to read.

use std::collections::BTreeMap;

use harness_proto::board::lease::Hold;
use harness_proto::{Agent, Code, Error, RepoId, Result, Scope};

use super::pattern::Pattern;
use super::{HoldSet, Thing};
use crate::table::Bytes;

const MAX_SCOPES: usize = 256;
const MAX_SCOPE_BYTES: usize = 32 * 1024;
const MAX_WILDCARDS: usize = 16;
const MAX_GLOB_WEIGHT: u64 = 256;
const MAX_HOLD_WEIGHT: u64 = 8 * 1024;

/// What the holders of one folder's loose globs, or of one repository's paths, may have together.
/// The last part is kept for agents that have little, so that one that fills the rest shuts nobody out.
struct Quota {
    usual: u64,
    little: u64,
    most: u64,
}

const LOOSE_WEIGHT: Quota = Quota { usual: 16 * 1024, little: 256, most: 64 * 1024 };
const PATHS: Quota = Quota { usual: 250_000, little: 1024, most: 1_000_000 };

/// How much of each quota is in use.
#[derive(Default)]
pub(super) struct Usage(BTreeMap<Account, Shares>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Paths(RepoId),
    /// By the folder that the globs start in.
    Loose(RepoId, Bytes),
}

#[derive(Default)]
struct Shares {
    total: u64,
    by_agent: BTreeMap<Agent, u64>,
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

/// Refuses globs that would be costly for every later request to compare with. Rules 1 had no such limit.
pub(crate) fn check_globs<'a>(scopes: impl IntoIterator<Item = &'a Scope>) -> Result<()> {
    let mut total = 0;
    for scope in scopes.into_iter().filter(|scope| scope.path().as_str().contains(['*', '?'])) {
        let pattern = Pattern::new(scope);
        let weight = pattern.loose_weight();
        if pattern.wildcards() > MAX_WILDCARDS || weight > MAX_GLOB_WEIGHT {
            return Err(Code::TooLarge.error(
                format!("the glob {:.60} is too intricate to compare quickly", scope.path()),
                format!("Use at most {MAX_WILDCARDS} wildcards, with little text among them, or name a folder."),
            ));
        }
        total += weight;
        if total > MAX_HOLD_WEIGHT {
            return Err(Code::TooLarge.error(
                "these globs are together too intricate to compare quickly",
                "Name fewer of them, or use simple ones such as src/*.rs and **/name.py.",
            ));
        }
    }
    Ok(())
}

impl Usage {
    pub fn add(&mut self, agent: &Agent, hold_set: &HoldSet) {
        for (account, amount) in amounts(hold_set) {
            let shares = self.0.entry(account).or_default();
            shares.total += amount;
            *shares.by_agent.entry(agent.clone()).or_default() += amount;
        }
    }

    pub fn subtract(&mut self, agent: &Agent, hold_set: &HoldSet) {
        for (account, amount) in amounts(hold_set) {
            let Some(shares) = self.0.get_mut(&account) else { continue };
            shares.total -= amount;
            if let Some(own) = shares.by_agent.remove(agent).filter(|own| *own > amount) {
                shares.by_agent.insert(agent.clone(), own - amount);
            }
            if shares.total == 0 {
                self.0.remove(&account);
            }
        }
    }

    pub fn check_room(&self, agent: &Agent, hold_set: &HoldSet) -> Result<()> {
        let unused = Shares::default();
        for (account, amount) in amounts(hold_set) {
            let shares = self.0.get(&account).unwrap_or(&unused);
            let (quota, things, hint) = match account {
                Account::Paths(_) => (PATHS, "paths in this repository", "Release some, or name their folders."),
                Account::Loose(..) => (
                    LOOSE_WEIGHT,
                    "intricate globs that start in the same folder",
                    "Release some, start each with a deeper folder, or use simple ones such as src/*.rs and **/name.py.",
                ),
            };
            let own = shares.by_agent.get(agent).unwrap_or(&0) + amount;
            if shares.total + amount > if own <= quota.little { quota.most } else { quota.usual } {
                return Err(Code::TooLarge.error(format!("too many {things} are already held or waited for"), hint));
            }
        }
        Ok(())
    }

    /// The weight of the loose globs that start in the folders above `pattern`.
    pub fn loose_weight_above(&self, repo: &RepoId, pattern: &Pattern) -> u64 {
        let weight = |folder| self.0.get(&Account::Loose(repo.clone(), folder)).map_or(0, |shares| shares.total);
        pattern.fixed_folders().map(weight).sum()
    }
}

fn amounts(hold_set: &HoldSet) -> BTreeMap<Account, u64> {
    let mut amounts = BTreeMap::new();
    for part in &hold_set.parts {
        let Thing::Path(repo, pattern) = &part.thing else { continue };
        *amounts.entry(Account::Paths(repo.clone())).or_default() += 1;
        if let weight @ 1.. = pattern.loose_weight() {
            let folder = pattern.fixed_folders().last().unwrap_or_default();
            *amounts.entry(Account::Loose(repo.clone(), folder)).or_default() += weight;
        }
    }
    amounts
}
