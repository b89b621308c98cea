//! Whether a claim slows down as a board fills or a store ages.

use serde_json::{Value, json};

use crate::Samples;
use crate::support::{Api, Clocks, Node, bytes_in};

const ROUNDS: usize = 3000;

fn path(n: usize) -> String {
    format!("crates/c{}/src/m{n}", n % 100)
}

fn import(node: &Node, numbers: std::ops::Range<usize>) {
    let line =
        |n| json!({"id": format!("i{n}"), "title": "An item", "repo": "r", "paths": [path(n)]}).to_string() + "\n";
    ctl!(node, "work import -").input(&numbers.map(line).collect::<String>()).ok();
}

/// Times each kind of grant through the API, taking turns between the nodes so that noise hits both.
fn compare(base: &Node, (label, other): (&str, &Node)) {
    let asks: [(&str, Value); _] = [
        ("claim next", json!({"target": {"next": {}}, "hold": {"repo": "r"}})),
        ("claim by id", json!({"target": {"item": {"id": "i99999"}}})),
        ("lock a glob", json!({"hold": {"repo": "r", "paths": ["crates/c7/tests/**/*.rs"]}})),
    ];
    for (name, ask) in asks {
        let mut sides = [base, other].map(|node| (Api::connect(node), Samples::default()));
        for _ in 0..ROUNDS {
            for (api, samples) in &mut sides {
                let lease = samples.time(|| api.ok("x", "leases/acquire", &ask));
                api.ok("x", "leases/finish", &json!({"lease": lease["fence"], "verdict": "release"}));
            }
        }
        let [(_, mut base), (_, mut other)] = sides;
        let (first_ms, ratio) = (other.0[0].as_secs_f64() * 1000.0, other.percentile_ms(50) / base.percentile_ms(50));
        println!(
            "  {name:12} fresh: {}; {label}: {}, first {first_ms:.1} ms; ratio of medians {ratio:.2}",
            base.summary(),
            other.summary()
        );
    }
}

pub fn on_a_full_board() {
    let (empty, full) = (Node::started("empty"), Node::started("full"));
    import(&empty, 99_999..100_000);
    import(&full, 0..100_000);
    // The leases hold the paths of the items that are first in line, which is the worst case for `next`.
    let mut api = Api::connect(&full);
    for n in 0..10_000 {
        let scope = if n % 2 == 0 { path(n) } else { format!("{}/*.rs", path(n)) };
        api.ok("holder", "leases/acquire", &json!({"hold": {"repo": "r", "paths": [scope]}, "ttlMs": 3_600_000}));
    }
    compare(&empty, ("full", &full));
}

pub fn after_a_week() {
    const STEP_MS: i64 = 5 * 60_000;
    let (clocks, still) = (Clocks::new(), Clocks::new());
    let (fresh, aged) = (still.of_node(Node::new("fresh")), clocks.of_node(Node::new("aged")));
    let mut api = Api::connect(&aged);
    let fences: Vec<_> = (0..20).map(|n| ctl!(aged, "lock --resource r{n} --agent agent-{n}").fence()).collect();
    for step in 1..=7 * 24 * 12 {
        clocks.shift(step * STEP_MS, step * STEP_MS);
        for (n, fence) in fences.iter().enumerate() {
            api.ok(&format!("agent-{n}"), "leases/renew", &json!({"lease": fence}));
            assert_eq!(api.post(&format!("agent-{n}"), "leases/acquire", r#"{"target": {"next": {}}}"#).0, 409);
        }
        if step % (24 * 12) == 0 {
            println!("  day {}: {} MiB on disk", step / (24 * 12), bytes_in(&aged.home) >> 20);
        }
    }
    [&fresh, &aged].into_iter().for_each(|node| import(node, 99_999..100_000));
    compare(&fresh, ("aged", &aged));
}
