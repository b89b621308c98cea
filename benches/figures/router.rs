//! The router on 4,000 exam questions: training, picks, and what a shadow costs its caller.

use std::hint::black_box;
use std::sync::Arc;

use harness_router::{Calibration, Catalog, Method, Policy, Query, Retry, Router, ShadowQueue, Wish, rows};
use serde_json::{Value, json};

use crate::Samples;
use crate::support::{Api, Node, outside};

/// Pushes are timed together, since reading the clock takes about as long as one.
const SHADOW_BATCH: usize = 100;

pub fn measure() {
    let [train, test] =
        ["train", "test"].map(|split| outside("HARNESS_TEST_DATA", &format!("routing/qa-{split}.jsonl")));
    let [rows, test] = [&train, &test].map(|file| std::fs::read_to_string(file).unwrap());
    let prompt = |line| serde_json::from_str::<Value>(line).unwrap()["prompt"].as_str().unwrap().to_owned();
    let prompts: Vec<_> = test.lines().map(prompt).collect();

    let (node, mut training) = (Node::started("a"), Samples::default());
    let mut api = Api::connect(&node);
    for challenger in ["without", "with"] {
        assert_eq!(training.time(|| ctl!(node, "route train '{}'", train.display()).ok())["rows"], 4000);
        let mut picks = Samples::default();
        prompts.iter().for_each(|prompt| drop(picks.time(|| api.ok("x", "route/pick", &json!({"prompt": prompt})))));
        println!("  pick by the API, synced, {challenger} a challenger: {}", summary(&mut picks));
    }
    println!("  route train, the slower of two: {:.1} s", training.percentile_ms(100) / 1000.0);

    let (catalog, wish) = (Catalog::default(), Wish::default());
    for &method in Method::ALL {
        let router = Router::train(rows::examples(&rows, &catalog).unwrap(), method, &|_| {}).unwrap();
        let calibration = Calibration::new(&router, &catalog).unwrap();
        let (policy, mut picks) =
            (Policy { router: Some((&router, &calibration)), catalog: &catalog, explore: 0.0 }, Samples::default());
        for (seed, prompt) in (0..).zip(&prompts) {
            let choose = || policy.choose(&Query::new(prompt, None).unwrap(), wish, Retry::default(), seed);
            black_box(picks.time(choose));
        }
        println!("  pick by {method}, from the prompt's text: {}", summary(&mut picks));
        if method == Method::default() {
            shadows(&Arc::new(router), wish, &prompts);
        }
    }
}

/// The daemon's job, pushed while another thread empties the queue far more often than the daemon does.
fn shadows(router: &Arc<Router>, wish: Wish, prompts: &[String]) {
    let (queue, mut batches) = (ShadowQueue::default(), Samples::default());
    let (pushed, received) = std::sync::mpsc::sync_channel::<()>(1);
    std::thread::scope(|scope| {
        scope.spawn(|| received.into_iter().for_each(|()| drop(queue.take())));
        for batch in prompts.chunks_exact(SHADOW_BATCH).cycle().take(1000) {
            let queries: Vec<_> = batch.iter().map(|prompt| Query::new(prompt, None).unwrap()).collect();
            batches.time(|| {
                (0_u64..)
                    .zip(queries)
                    .for_each(|(serial, query)| queue.push((serial, router.clone(), query, wish, serial)))
            });
            pushed.send(()).unwrap();
        }
        drop(pushed);
    });
    assert_eq!(queue.dropped(), 0);
    let [p50, p95] = [50, 95].map(|percent| batches.percentile_ms(percent) * 1e6 / SHADOW_BATCH as f64);
    println!("  logging a shadow: p50 {p50:.0} ns, p95 {p95:.0} ns");
}

fn summary(samples: &mut Samples) -> String {
    format!("p50 {:.3} ms, p95 {:.3} ms", samples.percentile_ms(50), samples.percentile_ms(95))
}
