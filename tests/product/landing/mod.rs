//! Attempts in worktrees, the queue that lands their work, and a person's review of it.

mod attempts;
mod habits;
mod pull_request;
mod queue;
mod review;

use serde_json::Value;

use crate::support::team::{LANDS_ON_MAIN, Team};
use crate::support::{Node, column};

/// The check counts its runs. It fails if there is a file `broken`, or both `left` and `right`, or while `$OUT/red` exists.
const CHECK: &str = r#"
[profiles.test]
command = ['sh', '-c', 'echo >> "$OUT/checks"; echo looking; for x in broken* "$OUT/red"; do [ ! -e "$x" ] || exit 1; done; [ $(ls lef? righ? | wc -l) -lt 2 ]']
"#;

fn team() -> (Node, Team) {
    (Node::started("a"), Team::new(&format!("{LANDS_ON_MAIN}{CHECK}")))
}

#[track_caller]
fn state(node: &Node, id: &str) -> (String, u64) {
    let item = node.item(id);
    (item["state"].as_str().unwrap().into(), item["failures"].as_u64().unwrap())
}

fn is(state: &str, failures: u64) -> (String, u64) {
    (state.into(), failures)
}

fn needs(node: &Node, team: &Team) -> Value {
    column(&team.ctl(node, "report").ok()["needsYou"], "kind")
}
