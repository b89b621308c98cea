//! Which node has what a task names, and the fewest agents that the task calls for.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use harness_proto::{Label, Name, exact_words};
use serde::Serialize;

use crate::search::Query;

/// A member of the space, and what it advertises.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub name: Name,
    pub this_node: bool,
    pub connected: bool,
    pub capabilities: BTreeSet<Label>,
}

#[derive(Serialize)]
pub struct Placement {
    /// The advertised capabilities that the task names, as `work add --needs` takes them.
    pub needs: BTreeSet<Label>,
    /// The best suited first.
    pub nodes: Vec<Candidate>,
}

#[derive(Serialize)]
pub struct Candidate {
    #[serde(flatten)]
    pub node: Node,
    /// The needs that it meets.
    pub matching: BTreeSet<Label>,
}

exact_words! {
    Shape, "shape" { Solo = "solo", Pair = "pair", Parallel = "parallel" }
}

#[derive(Serialize)]
pub struct Topology {
    pub shape: Shape,
    /// The least that the shape takes.
    pub agents: u8,
    pub reason: &'static str,
    /// Another node, if it has more of what the task names than this one has.
    pub node: Option<Name>,
}

/// A task must have a word of each list.
static SIDE_BY_SIDE: LazyLock<[[Query; 2]; 2]> = LazyLock::new(|| {
    [
        ["parallel concurrent simultaneous several multiple swarm team fleet", "agents workers swarm"],
        ["across", "repositories repos services packages crates modules"],
    ]
    .map(|lists| lists.map(Query::new))
});

static HIGH_STAKES: LazyLock<Query> = LazyLock::new(|| {
    Query::new(
        "security vulnerability auth authentication credentials encryption payment billing migration deploy publish",
    )
});

impl Placement {
    pub fn of(nodes: &[Node], task: &Query) -> Self {
        let candidate = |node: &Node| Candidate {
            matching: node.capabilities.iter().filter(|capability| names(task, capability)).cloned().collect(),
            node: node.clone(),
        };
        let mut nodes: Vec<_> = nodes.iter().map(candidate).collect();
        nodes.sort_by_key(|one| std::cmp::Reverse((one.matching.len(), one.node.this_node, one.node.connected)));
        Self { needs: nodes.iter().flat_map(|candidate| &candidate.matching).cloned().collect(), nodes }
    }
}

impl Topology {
    pub fn smallest_for(task: &Query, placement: Option<&Placement>) -> Self {
        let (shape, agents, reason) = if SIDE_BY_SIDE.iter().any(|lists| lists.iter().all(|list| task.shares_any(list)))
        {
            (Shape::Parallel, 2, "The work divides: give each part an item, a worktree and paths of its own.")
        } else if task.shares_any(&HIGH_STAKES) {
            (Shape::Pair, 2, "A mistake here is costly: one agent writes, and another reviews.")
        } else {
            (Shape::Solo, 1, "Nothing in the task calls for a second agent.")
        };
        let best = placement.and_then(|placement| placement.nodes.first());
        let elsewhere = best.filter(|best| !best.node.this_node && !best.matching.is_empty());
        Self { shape, agents, reason, node: elsewhere.map(|best| best.node.name.clone()) }
    }
}

/// A task names `os:linux` by saying Linux.
fn names(task: &Query, capability: &Label) -> bool {
    let value = Query::new(capability.as_str().rsplit([':', '=']).next().unwrap_or_default());
    !value.terms().is_empty() && value.terms().iter().all(|term| task.terms().contains(term))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reason_in_the_task_adds_an_agent() {
        for (task, shape) in [
            ("fix a typo", Shape::Solo),
            ("fix a race in the concurrent queue", Shape::Solo),
            ("rotate the payment credentials", Shape::Pair),
            ("rename the logger across all services", Shape::Parallel),
            ("have several agents port the tests", Shape::Parallel),
        ] {
            assert_eq!(Topology::smallest_for(&Query::new(task), None).shape, shape, "{task}");
        }
    }
}
