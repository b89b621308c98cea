//! Outcomes between the members of a space.

use serde_json::json;

use super::rows::{PRICES, assert_near, serve};
use crate::support::{Api, Node, length, text, wait_for};

#[test]
fn a_node_that_opts_in_shares_its_outcomes_and_none_of_its_prompts() {
    let stranger = "stranger = { input_usd_per_mtok = 99, output_usd_per_mtok = 99 }";
    let open = Node::new("a").with_config(&format!("[router]\nshare_outcomes = true\n{PRICES}{stranger}")).running();
    let private = Node::new("b").with_config(PRICES).running().join(&open, "");
    serve(&mut Api::connect(&private), &json!({"prompt": "Fix a typo", "checked": true, "failures": 1}), |_| {
        [1.0, 0.5, 10.0]
    });
    let mut api = Api::connect(&open);
    for failures in [0, 0, 0, 3] {
        serve(&mut api, &json!({"prompt": "Rename zanzibar", "task": "zanzibar", "failures": failures}), |_| {
            [0.25, 0.125, 10.0]
        });
    }

    let shared = wait_for("the outcomes arrive", || {
        Some(ctl!(private, "receipts list --kind route-outcome").ok()["receipts"].clone())
            .filter(|all| length(all) >= 4)
    });
    assert_eq!(length(&shared), 4);
    let receipt = ctl!(private, "receipts show {}", text(&shared[0]["id"])).ok()["receipt"].clone();
    let fields: Vec<_> = receipt["report"]["data"].as_object().unwrap().keys().collect();
    assert_eq!(
        fields,
        ["costUsd", "decision", "format", "latencyMs", "model", "probability", "promptChars", "quality"]
    );
    assert!(!receipt.to_string().contains("zanzibar"), "{receipt}");

    // They count only when asked for, and can't bring in a model that this node doesn't know.
    assert_eq!(ctl!(private, "route train").ok()["rows"], 1);
    let trained = ctl!(private, "route train --shared").ok();
    assert_eq!(json!([trained["rows"], trained["models"]["stranger"]]), json!([4, null]));
    assert_near(&trained["models"]["small"]["meanQuality"], 0.25, 1e-9);
    assert_eq!(ctl!(open, "route train --shared").ok()["rows"], 4);
}
