//! The evolver through its command: false claims on noise, gains on the example, and the sandbox's cost.

use std::path::Path;

use serde_json::Value;

use crate::support::{Node, Repo};

const NOISE_RUNS: u64 = 200;
const EXAMPLE_RUNS: u64 = 10;
const NOISE: &str = "set -- $(od -An -N2 -tu2 /dev/urandom); printf '{\"score\": 0.%04d}' $(($1 % 10000))";

pub fn measure() {
    let (node, repo) = (Node::new("a"), Repo::init(""));
    let run = |flags: String| ctl!(node, "evolve --confirm {flags}").at(&repo).ok()["data"].clone();
    let count = |runs: &[Value], holds: fn(&Value) -> bool| runs.iter().filter(|run| holds(run)).count();
    let config = "[surfaces]\nretryPolicy = 'r.json'\n[evaluator]\ncommand = ['sh', 'noise.sh']\ntasks = 'tasks.jsonl'";
    let tasks: String = (0..20).map(|id| format!("{{\"id\": {id}}}\n")).collect();
    for (path, text) in
        [(".harness/evolve.toml", config), ("r.json", "[3, 5]"), ("noise.sh", NOISE), ("tasks.jsonl", &tasks)]
    {
        repo.write(path, text);
    }
    let runs: Vec<_> = (0..NOISE_RUNS).map(|seed| run(format!("--generations 1 --seed {seed}"))).collect();
    let (claimed, won) = (count(&runs, |run| run["improved"] == true), count(&runs, |run| run["diff"] != ""));
    println!("  noise: improved in {claimed} of {NOISE_RUNS} runs, though a variant won the search in {won}");

    repo.write("noise.sh", "echo '{\"score\": 0}'");
    for flags in ["", "--unconfined"] {
        let data = run(format!("--generations 10 --concurrency 1 {flags}"));
        let each = data["durationMs"].as_f64().unwrap() / data["spent"]["evaluations"].as_f64().unwrap();
        println!("  one evaluation that does nothing: {each:.1} ms {flags}");
    }

    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/helpdesk");
    node.sh(&repo, &format!("cp -R '{}' helpdesk", example.display())).finish().printed();
    for generations in [3, 6] {
        let seeded = |seed| run(format!("--repo helpdesk --fresh --generations {generations} --seed {seed}"));
        let runs: Vec<_> = (0..EXAMPLE_RUNS).map(seeded).collect();
        let scores: Vec<_> = runs.iter().map(|run| run["holdout"]["champion"]["score"].to_string()).collect();
        let improved = count(&runs, |run| run["improved"] == true);
        println!("  example, {generations} generations: improved with {improved} of {EXAMPLE_RUNS} seeds");
        println!("  its holdout score, from {}: {}", runs[0]["holdout"]["parent"]["score"], scores.join(" "));
    }
}
