//! Importing a large beads export, and searching what came in.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::Samples;
use crate::support::{Api, Node};
use crate::usage::{memory_mb, try_memory_mb};

pub fn measure() {
    import(10_000, 60);
    import(10_000, 600);
    let mut node = import(100_000, 60);
    let search = |api: &mut Api, words: &str| api.ok("x", "work/list", &json!({"search": words, "limit": 100}));
    let mut api = Api::connect(&node);
    let start = Instant::now();
    search(&mut api, "absent");
    println!("  the first search after that: {:.1?}", start.elapsed());
    for words in ["bd-77777", "word4242 word17", "word"] {
        let total = search(&mut api, words)["total"].clone();
        let mut calls = Samples::repeat(200, || drop(search(&mut api, words)));
        let mut commands =
            Samples::repeat(50, || drop(ctl!(node, "work list --search '{words}'").into_command().output()));
        println!("  {words:?}, {total} found: a page of 100 {}; `work list` {}", calls.summary(), commands.summary());
    }
    node.kill();
    node.start();
    let start = Instant::now();
    search(&mut Api::connect(&node), "absent");
    println!("  a search straight after a restart: {:.1?}", start.elapsed());
    node.kill();
    node.start();
    std::thread::sleep(Duration::from_secs(10));
    let start = Instant::now();
    search(&mut Api::connect(&node), "absent");
    println!("  the first search, 10 seconds after a restart: {:.1?}", start.elapsed());
}

/// Every tenth issue is the parent of the next nine, which form chains of three. A third of the families are closed.
fn import(count: usize, words: usize) -> Node {
    let node = Node::started("a");
    let path = node.dir().join("issues.jsonl");
    let mut file = BufWriter::new(File::create(&path).unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for n in 0..count {
        let link = |kind, to: usize| json!({"depends_on_id": format!("bd-{to}"), "type": kind});
        let parent = (n % 10 > 0).then(|| link("parent-child", n - n % 10));
        let earlier = (n % 10 > 0 && n % 10 % 3 != 1).then(|| link("blocks", n - 1));
        let text: Vec<_> = (0..words).map(|_| format!("word{}", random.usize(..20_000))).collect();
        let issue = json!({
            "id": format!("bd-{n}"), "title": text[..6].join(" "), "description": text.join(" "), "issue_type": "task",
            "status": if n / 10 % 3 == 0 { "closed" } else { "open" }, "created_at": "2026-01-31T09:00:00Z",
            "dependencies": Vec::from_iter(parent.into_iter().chain(earlier)),
        });
        writeln!(file, "{issue}").unwrap();
    }
    drop(file);

    let start = Instant::now();
    let mut import = ctl!(node, "work import issues.jsonl").spawn();
    let mut peak = 0.0;
    while import.stdout().is_empty() {
        // It may end at any moment, and then has no memory to tell of.
        peak = try_memory_mb(import.pid(), "VmHWM").unwrap_or(peak);
        assert!(!import.has_ended() || !import.stdout().is_empty(), "{}", import.stderr());
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(import.finish().ok()["added"], count);
    println!(
        "  {count} items, {} MB: {:.1?}; peak memory {peak:.0} MB in harnessctl, {:.0} MB in the daemon",
        path.metadata().unwrap().len() / 1_000_000,
        start.elapsed(),
        memory_mb(node.process().pid(), "VmHWM")
    );
    node
}
