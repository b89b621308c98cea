//! The evolver. Its sandbox needs Linux, bubblewrap and a Python under /usr.

#[cfg(all(feature = "evolve", target_os = "linux"))]
#[path = "evolve"]
mod present {
    mod apply;
    mod distribute;
    mod endpoint;
    mod hosts;
    mod input;
    mod lab;
    mod learn;
    mod limits;
    mod model_calls;
    mod sandbox;
    mod search;
}

use serde_json::json;

use crate::support::{Mcp, Node};

fn assert_degraded(node: &Node) {
    for line in ["evolve", "evolve --repo . --confirm", "evolve list", "learn", "learn --run"] {
        let answer = ctl!(node, "{line}").ok();
        assert!(answer["degraded"] == true && answer["reason"].to_string().contains("`evolve`"), "{line}: {answer}");
    }
    for line in ["evolve apply", "evolve worker", "evolve --confirm --alert-on-no-improvement"] {
        ctl!(node, "{line}").refused(5, "degraded");
    }
    let mut agent = Mcp::open(ctl!(node, "mcp --tools all"));
    for tool in ["metaharness_evolve", "metaharness_learn"] {
        assert_eq!(agent.ok(tool, json!({}))["degraded"], true);
    }
    node.add(&["the-rest-works"]);
}

#[cfg(not(feature = "evolve"))]
#[test]
fn compiled_out_both_commands_answer_degraded() {
    assert_degraded(&Node::started("a"));
}

#[test]
fn switched_off_both_commands_answer_degraded() {
    assert_degraded(&Node::new("a").with_config("disable = ['evolve']").running());
}
