//! Tells whether a caller on the socket descends from an attempt, a check or `prepare`.
//!
//! Their watchdog starts with a mark in its environment and adopts their orphans, so no descendant can shed the mark.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use harness_config::{ATTEMPT_VARIABLE, Processes};

/// The process at the other end of the socket, if the system names it.
#[derive(Clone, Copy)]
pub struct PeerProcess(pub Option<u32>);

/// The attempts that this daemon itself descends from, as one does that a project's tests start.
static OWN_MARKS: LazyLock<BTreeSet<String>> =
    LazyLock::new(|| Processes::default().inherited_values(std::process::id(), ATTEMPT_VARIABLE).unwrap_or_default());

impl PeerProcess {
    pub fn is_in_attempt(self, home: &Path) -> bool {
        // The system gives no pid for a caller outside the daemon's container, where no attempt of this node runs.
        let Some(pid) = self.0 else { return false };
        // A caller that can't be traced may have left its connection to a process that could.
        let Some(marks) = Processes::default().inherited_values(pid, ATTEMPT_VARIABLE) else { return true };
        let is_for_this_node = |mark: &str| mark.split_once(' ').is_some_and(|(_, theirs)| home == theirs);
        marks.iter().any(|mark| !OWN_MARKS.contains(mark) || is_for_this_node(mark))
    }
}
