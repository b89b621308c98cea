//! The default router on recorded outcomes of real models.

use serde_json::{Value, json};

use super::rows::{assert_kept, assert_near, follow, number};
use crate::support::{Node, outside, text};

/// Trains on the set's train file alone, and scores on its test file. Picks with no flags must keep 92% of the best
/// model's quality, at no more than `cost_limit` of its cost.
fn evaluate(set: &str, cost_limit: f64) -> Value {
    let node = Node::started("a");
    let [train, test] =
        ["train", "test"].map(|split| outside("HARNESS_TEST_DATA", &format!("routing/{set}-{split}.jsonl")));
    ctl!(node, "route train '{}'", train.display()).ok();
    let found = ctl!(node, "route eval '{}'", test.display()).ok();
    let rows: Vec<Value> = std::fs::read_to_string(test).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    let [quality, cost] = follow(&node, &json!({}), &rows, &text(&found["reference"]));
    println!("{set}: C95 {}, AUC {}; picks keep {quality:.3} at {cost:.3}", found["c95"], found["auc"]);
    assert!(quality >= 0.92 && cost <= cost_limit, "{quality} at {cost}");
    assert_kept(&found["default"], [quality, cost]);
    found
}

/// The figures that the data's own notes give, which check the metric.
fn assert_baselines(found: &Value, mixing: [f64; 2], oracle: [f64; 2]) {
    for (score, expected) in [(&found["randomMixing"], mixing), (&found["oracle"], oracle)] {
        assert_near(&score["c95"], expected[0], 0.001);
        assert_near(&score["auc"], expected[1], 0.001);
    }
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn on_exam_questions_it_keeps_the_quality_at_half_the_cost() {
    let found = evaluate("qa", 0.7);
    assert_baselines(&found, [0.723, 0.739], [0.095, 0.853]);
    assert!(number(&found["c95"]) <= 0.5);
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn on_coding_tasks_it_is_no_worse_than_random_mixing() {
    let found = evaluate("swe", 0.92);
    assert_baselines(&found, [0.795, 0.839], [0.074, 0.953]);
    let mixing = &found["randomMixing"];
    assert!(number(&found["c95"]) <= number(&mixing["c95"]) && number(&found["auc"]) >= number(&mixing["auc"]));
}
