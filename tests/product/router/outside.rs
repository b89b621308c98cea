//! The default router on recorded outcomes of real models.

use serde_json::Value;

use super::rows::{assert_near, number};
use crate::support::{Node, outside};

/// Trains on the set's train file alone, and scores on its test file.
fn evaluate(set: &str) -> Value {
    let node = Node::started("a");
    let [train, test] =
        ["train", "test"].map(|split| outside("HARNESS_TEST_DATA", &format!("routing/{set}-{split}.jsonl")));
    ctl!(node, "route train '{}'", train.display()).ok();
    let found = ctl!(node, "route eval '{}'", test.display()).ok();
    println!("{set}: C95 {}, AUC {}", found["c95"], found["auc"]);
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
    let found = evaluate("qa");
    assert_baselines(&found, [0.723, 0.739], [0.095, 0.853]);
    assert!(number(&found["c95"]) <= 0.5);
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn on_coding_tasks_it_is_no_worse_than_random_mixing() {
    let found = evaluate("swe");
    assert_baselines(&found, [0.795, 0.839], [0.074, 0.953]);
    let mixing = &found["randomMixing"];
    assert!(number(&found["c95"]) <= number(&mixing["c95"]) && number(&found["auc"]) >= number(&mixing["auc"]));
}
