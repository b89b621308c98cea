//! A real Ruflo node, on loopback.

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::ruflo::{BRIDGE, write};
use crate::support::{Node, Process, outside, wait_for};

const PLUGIN: &str = "node_modules/@claude-flow/cli/node_modules/@claude-flow/plugin-agent-federation/dist/plugin.js";

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn a_real_ruflo_node_accepts_our_jcs_mail_and_we_accept_its_legacy_heartbeat() {
    let a = Node::new("a").with_config(BRIDGE).running();
    write(&a, "ours", ctl!(a, "ruflo manifest --legacy").ok().to_string());
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = Command::new("node");
    command.current_dir(a.dir()).arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/ruflo_node.mjs"));
    command.arg(outside("HARNESS_TEST_TOOLS", PLUGIN)).args(["ours", &port.to_string()]);
    let mut ruflo = Process::start(command);
    let mut printed = |key: &str| {
        wait_for(&format!("Ruflo prints {key}"), || {
            assert!(!ruflo.has_ended(), "Ruflo stopped");
            ruflo.stdout().lines().find_map(|line| line.parse::<Value>().ok()?.get(key).cloned())
        })
    };

    write(&a, "theirs", printed("manifest").to_string());
    ctl!(a, "ruflo join ws://127.0.0.1:{port} --manifest theirs --to ann").ok();
    write(&a, "joined", "");
    assert_ne!(printed("sent")["isError"], true);
    let heard = ctl!(a, "inbox --agent ann --wait 30s").ok()["messages"][0].clone();
    assert_eq!(heard["from"], "real@ruflo");
    assert_eq!(heard["body"], "heartbeat (legacy signature: its body is unsigned, and left out)");

    ctl!(a, "send real@ruflo 'w-1 is ready ✓' --agent ann").ok();
    let frame = printed("accepted");
    assert_eq!(frame["metadata"]["signatureVersion"], "jcs-v1");
    assert_eq!(frame["payload"]["payload"], json!({"from": "ann@a", "text": "w-1 is ready ✓"}));
    wait_for("it is delivered", || {
        (ctl!(a, "outbox --agent ann").ok()["messages"][0]["state"] == "delivered").then_some(())
    });
}
