//! The brain against Ruflo's, on Ruflo's own registry.

use std::hint::black_box;

use harness_brain::{Brain, History, Sources, Task, Tool, classify};

use crate::Samples;
use crate::baseline::Baseline;
use crate::support::outside;

pub fn against_ruflo() {
    let registry = std::fs::read_to_string(outside("HARNESS_TEST_DATA", "ruflo/ruflo-tools.json")).unwrap();
    let (tools, ruflo) = (Tool::parse_list(&registry).unwrap(), Baseline::run());
    assert_eq!(ruflo.results["brainBuild"]["tools"], tools.len());
    let text = ruflo.inputs["brain"]["task"].as_str().unwrap();

    let start = std::time::Instant::now();
    drop(black_box(text.parse::<Task>()));
    println!("  {:22}{:.1?}, once in a process", "read the examples", start.elapsed());

    // Each timed call also frees what it made, and starts from the task's text.
    let history = History::default();
    let recommend = |brain: &Brain| {
        let task: Task = black_box(text).parse().unwrap();
        assert!(!black_box(brain.recommend(&task, Ok(&[]), Ok(&history))).tools.is_empty());
    };
    let map = || Brain::new(Sources { tools: tools.clone(), ..Sources::default() });
    ruflo.compare("classify", Samples::repeat(3000, || drop(black_box(classify(black_box(&tools))))), "brainBuild");
    ruflo.compare("classify, plan loop", Samples::repeat(3000, || drop(black_box(map()))), "brainBuild");
    let brain = map();
    ruflo.compare("recommend", Samples::repeat(15_000, || recommend(&brain)), "brainRecommend");

    // A map builds its index for its first recommendation.
    let mut first = Samples::default();
    for brain in std::iter::repeat_with(map).take(300) {
        first.time(|| recommend(&brain));
    }
    println!("  {:22}{}", "index, recommend once", first.summary());
}
