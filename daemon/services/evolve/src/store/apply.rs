//! Putting a champion's files in place, and taking them out again.

use std::path::Path;

use harness_proto::{Code, Digest, Name, Result};
use serde::{Deserialize, Serialize};

use super::Store;
use crate::{Change, files};

const APPLIED: &str = "applied.json";
/// How many can be rolled back, one after another.
const MAX_APPLIED: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Applied {
    /// The run's receipt.
    pub run: Digest,
    pub champion: Name,
    pub changes: Vec<Change>,
}

impl Store {
    /// Refuses if a surface is no longer what was measured. One that an interrupted `apply` has written is let be.
    pub fn check_unchanged(&self, changes: &[Change]) -> Result<()> {
        let hint = "The verdict was on other files. Run the search again, or put the file back.";
        if self.pending(changes, "the run", hint)?.is_empty() {
            return Err(Code::AlreadyExists.error("the champion is already in place", "`evolve rollback` undoes it."));
        }
        Ok(())
    }

    /// What is needed to undo it is written first.
    pub fn apply(&self, mut applied: Applied) -> Result<()> {
        applied.changes.retain(|change| change.before != change.after);
        let changes = applied.changes.clone();
        let mut all = self.applied()?;
        all.retain(|earlier| earlier.run != applied.run);
        all.push(applied);
        self.write_json(APPLIED, &&all[all.len().saturating_sub(MAX_APPLIED)..])?;
        changes.iter().try_for_each(|change| self.put(change))
    }

    /// Undoes the last `apply`, and returns it with its changes turned round.
    pub fn roll_back(root: &Path) -> Result<Applied> {
        let nothing = || {
            let hint = "Give the repository with --repo. `evolve apply` comes first.";
            Code::NotFound.error(format!("nothing has been applied in {}", root.display()), hint)
        };
        // Taking the lock would leave a folder behind in the wrong place.
        if !Self::reading(root).path(APPLIED)?.exists() {
            return Err(nothing());
        }
        let store = Self::lock(root)?;
        let mut all = store.applied()?;
        let last = all.pop().ok_or_else(nothing)?;
        let changes: Vec<_> = last.changes.into_iter().map(Change::reversed).collect();
        let hint = "Nothing was changed, so that the edit is not lost. Undo it first, or revert the file with git.";
        store.pending(&changes, "it was applied", hint)?.into_iter().try_for_each(|change| store.put(change))?;
        store.write_json(APPLIED, &all)?;
        Ok(Applied { changes, ..last })
    }

    fn applied(&self) -> Result<Vec<Applied>> {
        if self.path(APPLIED)?.exists() { self.read_json(APPLIED) } else { Ok(Vec::new()) }
    }

    /// The changes that have yet to be made, provided that each file is on one side of its change.
    fn pending<'a>(&self, changes: &'a [Change], since: &str, hint: &str) -> Result<Vec<&'a Change>> {
        let mut pending = Vec::new();
        for change in changes {
            let now = files::read_surface(&files::inside(&self.root, &change.path)?)?;
            if *now != *change.after && *now != *change.before {
                return Err(Code::VerificationFailed.error(format!("{} has changed since {since}", change.path), hint));
            }
            pending.extend((*now != *change.after).then_some(change));
        }
        Ok(pending)
    }

    fn put(&self, change: &Change) -> Result<()> {
        files::write(&files::inside(&self.root, &change.path)?, &change.after)
    }
}
