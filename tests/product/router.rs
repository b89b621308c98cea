//! The router, through its commands, calls and tools.

#[cfg(feature = "router")]
#[path = "router"]
mod present {
    mod defaults;
    mod input;
    mod learning;
    mod outside;
    mod picks;
    mod rows;
    mod sharing;
    mod stored;
    mod trial;
    mod worker;
}

use serde_json::json;

use crate::support::{Mcp, Node};

fn assert_degraded(node: &Node) {
    std::fs::write(node.dir().join("rows"), r#"{"prompt": "p", "outcomes": {"m": {"quality": 1, "cost_usd": 1}}}"#)
        .unwrap();
    for line in ["pick hello", "predict rows", "eval rows", "status", "decisions", "report"] {
        let answer = ctl!(node, "route {line}").ok();
        assert!(answer["degraded"] == true && answer["reason"].to_string().contains("`router`"), "{line}: {answer}");
    }
    for line in
        ["train rows", "outcome ab --quality 1", "trial --share 0.1", "gate", "gate --strict", "promote", "rollback"]
    {
        ctl!(node, "route {line}").refused(5, "degraded");
    }
    let mut agent = Mcp::open(ctl!(node, "mcp --tools all"));
    assert_eq!(agent.ok("route_pick", json!({"prompt": "hello"}))["degraded"], true);
    assert_eq!(agent.ok("route_report", json!({}))["degraded"], true);
    agent.refused("route_outcome", json!({"decision": "ab", "quality": 1}), "degraded");

    node.add(&["task"]);
    ctl!(node, "worker --route --drain -- true").refused(5, "degraded");
    assert_eq!(node.item("task")["history"], json!([]));
    assert_eq!(ctl!(node, "worker --drain -- true").ok()["state"], "done");
}

#[cfg(not(feature = "router"))]
#[test]
fn compiled_out_it_answers_degraded_and_passes_no_gate() {
    assert_degraded(&Node::started("a"));
}

#[test]
fn switched_off_it_answers_degraded_and_passes_no_gate() {
    assert_degraded(&Node::new("a").with_config("disable = ['router']").running());
}
