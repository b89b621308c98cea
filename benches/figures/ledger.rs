//! Queries and memory with a million receipts.

use std::thread;
use std::time::Instant;

use harness_proto::Digest;
use serde_json::{Value, json};

use crate::Samples;
use crate::support::{Api, Node, Repo, bytes_in, length};
use crate::usage::memory_mb;

const WRITERS: usize = 32;
/// Each round is two runs, a lock and its release.
const ROUNDS: usize = 250_000;
const QUERIES: usize = 200;

fn tree(n: usize) -> String {
    Digest::of((n % 5000).to_string()).hex()[..40].into()
}

fn path(n: usize) -> String {
    format!("crates/c{}/src/m{}.rs", n % 32, n % 2048)
}

fn fill(node: &Node, model: &Value, writer: usize) {
    let (mut api, mut run) = (Api::connect(node), model.clone());
    for n in (writer..ROUNDS).step_by(WRITERS) {
        let agent = format!("agent-{}", n % 20);
        let fence =
            api.ok(&agent, "leases/acquire", &json!({"hold": {"repo": "r", "paths": [path(n)]}}))["fence"].clone();
        for exit_code in [1, 0] {
            let now = json!(harness_proto::Timestamp::from(std::time::SystemTime::now()));
            (run["runId"], run["exitCode"], run["finishedAt"]) = (json!(uuid::Uuid::now_v7()), exit_code.into(), now);
            (run["source"]["tree"], run["sourceAfter"]["tree"]) = (tree(n).into(), tree(n).into());
            let logs = json!({"stdout": "", "stderr": "", "truncated": false});
            api.ok(
                &agent,
                "receipts/record",
                &json!({"item": format!("i{}", n % 4001), "fence": fence, "run": run, "logs": logs}),
            );
        }
        api.ok(&agent, "leases/finish", &json!({"lease": fence, "verdict": "release"}));
    }
}

fn query(node: &Node) {
    type Filter = fn(usize) -> Value;
    let filters: [(&str, Filter); _] = [
        ("none", |_| json!({})),
        ("kind", |_| json!({"kind": "claim"})),
        ("node", |_| json!({"node": "a"})),
        ("by", |n| json!({"by": format!("agent-{}", n % 20)})),
        ("item", |n| json!({"item": format!("i{}", n * 17)})),
        ("tree", |n| json!({"tree": tree(n * 23)})),
        ("path", |n| json!({"path": {"file": path(n * 7)}, "repo": "r"})),
        ("since", |_| json!({"since": "2020-01-01T00:00:00Z", "kind": "run"})),
        ("kind and by", |n| json!({"kind": "release", "by": format!("agent-{}", n % 20)})),
        ("item and by", |n| json!({"item": format!("i{}", n * 19), "by": format!("agent-{}", n % 20)})),
    ];
    let mut api = Api::connect(node);
    for (name, filter) in filters {
        let (mut samples, mut rows) = (Samples::default(), 0);
        for n in 0..QUERIES {
            rows += length(&samples.time(|| api.ok("x", "receipts/list", &json!({"filter": filter(n)})))["receipts"]);
        }
        println!("  {name:12} {}, {} rows a page", samples.summary(), rows / QUERIES);
    }
}

pub fn with_a_million_receipts() {
    let (mut node, start) = (Node::started("a"), Instant::now());
    let id = ctl!(node, "run -- true").at(Repo::new().root.as_path()).ok()["receipt"].clone();
    let model = ctl!(node, "receipts show {id}").ok()["receipt"].clone();
    thread::scope(|threads| {
        (0..WRITERS).for_each(|writer| {
            drop(threads.spawn({
                let (node, model) = (&node, &model);
                move || fill(node, model, writer)
            }))
        })
    });
    println!("  wrote {} in {:.0?}; {} MB on disk", ROUNDS * 4, start.elapsed(), bytes_in(&node.home) / 1_000_000);
    query(&node);
    println!("  peak memory {:.0} MB", memory_mb(node.process().pid(), "VmHWM"));

    node.stop();
    let start = Instant::now();
    node.start();
    node.await_quorum();
    println!("  restarted in {:.1?}", start.elapsed());
    query(&node);
    println!("  peak memory {:.0} MB", memory_mb(node.process().pid(), "VmHWM"));
}
