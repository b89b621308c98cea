//! The brain against Ruflo's, on Ruflo's own registry.
//!
//! Needs `HARNESS_TEST_DATA`, with the `baseline` folder beside it, and Ruflo installed under `HARNESS_TEST_TOOLS`.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness_brain::{Brain, History, Sources, Task, Tool, classify};
use serde_json::Value;

use crate::Samples;
use crate::support::outside;

pub fn against_ruflo() {
    let [data, installed] = ["HARNESS_TEST_DATA", "HARNESS_TEST_TOOLS"].map(|variable| outside(variable, ""));
    let baseline = data.join("../baseline").canonicalize().unwrap();
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap();
    let tools = Tool::parse_list(&read(data.join("ruflo/ruflo-tools.json"))).unwrap();
    let inputs: Value = serde_json::from_str(&read(baseline.join("baseline-inputs.json"))).unwrap();
    let text = inputs["brain"]["task"].as_str().unwrap();

    let theirs = ruflo(&baseline, &installed);
    assert_eq!(theirs["results"]["brainBuild"]["tools"], tools.len());
    println!("{} tools, on {} with Node {}", tools.len(), theirs["cpu"], theirs["node"]);
    let compare = |name: &str, ours: &mut Samples, key: &str| {
        let [p50, p99] = ["p50", "p99"].map(|at| theirs["results"][key]["perCall"][at].as_f64().unwrap() / 1000.0);
        let times = p50 / ours.percentile_ms(50);
        println!("{name:<22}{}; Ruflo p50 {p50:.3} ms, p99 {p99:.3} ms; {times:.1} times as fast", ours.summary());
    };

    // Each timed call also frees what it made, and starts from the task's text.
    let history = History::default();
    let recommend = |brain: &Brain| {
        let task: Task = black_box(text).parse().unwrap();
        assert!(!black_box(brain.recommend(&task, Ok(&[]), Ok(&history))).tools.is_empty());
    };
    let map = || Brain::new(Sources { tools: tools.clone(), ..Sources::default() });
    compare("classify", &mut repeat(3000, || drop(black_box(classify(black_box(&tools))))), "brainBuild");
    compare("classify, plan loop", &mut repeat(3000, || drop(black_box(map()))), "brainBuild");
    let brain = map();
    compare("recommend", &mut repeat(15_000, || recommend(&brain)), "brainRecommend");

    // A map builds its index for its first recommendation.
    let mut first = Samples::default();
    for brain in std::iter::repeat_with(map).take(300) {
        first.time(|| recommend(&brain));
    }
    println!("{:<22}{}", "index, recommend once", first.summary());
}

/// As many calls, and as much warming up, as Ruflo's side gets.
fn repeat(calls: usize, mut work: impl FnMut()) -> Samples {
    let mut samples = Samples::default();
    (0..calls / 5).for_each(|_| work());
    (0..calls).for_each(|_| samples.time(&mut work));
    samples
}

fn ruflo(baseline: &Path, installed: &Path) -> Value {
    let output = Command::new("node").arg(baseline.join("baseline.mjs")).current_dir(installed).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
