//! A week in which 50 agents add, claim and finish a million items on one node.

use std::thread;
use std::time::Instant;

use serde_json::json;

use crate::support::{Api, Clocks, Node, bytes_in};
use crate::usage::memory_mb;

const AGENTS: usize = 50;
/// Each step is a hundredth of the week's items. The clocks jump between steps.
const STEPS: usize = 100;
const ITEMS_A_STEP: usize = 10_000;
const STEP_MS: i64 = 7 * 86_400_000 / STEPS as i64;

pub fn ten_times_the_usual() {
    let clocks = Clocks::new();
    let (mut node, mut start) = (clocks.of_node(Node::new("a")), Instant::now());
    for step in 1..=STEPS {
        work_through(&node, step);
        clocks.shift(step as i64 * STEP_MS, step as i64 * STEP_MS);
        if step % 10 == 0 {
            println!(
                "  {} items: the last tenth took {:.1?}; peak memory {:.0} MB; {} MB on disk",
                step * ITEMS_A_STEP,
                start.elapsed(),
                memory_mb(node.process().pid(), "VmHWM"),
                bytes_in(&node.home) / 1_000_000
            );
            start = Instant::now();
        }
    }
    for restart in ["first", "second"] {
        node.kill();
        let start = Instant::now();
        node.start();
        ctl!(node, "lock --resource {restart}").ok();
        println!("  {restart} restart after SIGKILL, to a granted lock: {:.2?}", start.elapsed());
    }
}

fn work_through(node: &Node, step: usize) {
    let item = |n| {
        let path = format!("crates/c{}/src/m{n}.rs", n % 100);
        json!({"id": format!("i{step}-{n}"), "title": "An item", "repo": "r", "paths": [path]}).to_string() + "\n"
    };
    ctl!(node, "work import -").input(&(0..ITEMS_A_STEP).map(item).collect::<String>()).ok();
    thread::scope(|threads| {
        for agent in (0..AGENTS).map(|n| format!("agent-{n}")) {
            threads.spawn(move || {
                let (mut api, next) = (Api::connect(node), json!({"target": {"next": {}}, "hold": {"repo": "r"}}));
                for _ in 0..ITEMS_A_STEP / AGENTS {
                    let lease = api.ok(&agent, "leases/acquire", &next);
                    api.ok(&agent, "leases/finish", &json!({"lease": lease["fence"], "verdict": "done"}));
                }
            });
        }
    });
}
