//! The auditor, through its commands, calls and tools.

#[cfg(feature = "audit")]
mod cases;
#[cfg(feature = "audit")]
mod guards;
#[cfg(feature = "audit")]
mod harness;
#[cfg(feature = "audit")]
mod history;
#[cfg(feature = "audit")]
mod outside;
#[cfg(feature = "audit")]
mod permissions;
#[cfg(feature = "audit")]
mod reports;
#[cfg(feature = "audit")]
mod rules;
#[cfg(feature = "audit")]
mod sbom;
#[cfg(feature = "audit")]
mod scan;
#[cfg(feature = "audit")]
mod scripts;

use serde_json::json;

use crate::support::{Mcp, Node};

/// Writes files into a new folder of the node's.
#[cfg(feature = "audit")]
fn folder(node: &Node, name: &str, files: &[(&str, &str)]) -> std::path::PathBuf {
    let root = node.dir().join(name);
    std::fs::create_dir_all(&root).unwrap();
    for (path, text) in files {
        std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        std::fs::write(root.join(path), text).unwrap();
    }
    root
}

#[cfg(feature = "audit")]
const SETTINGS: &str = ".claude/settings.json";

#[cfg(feature = "audit")]
fn allowing(rules: &[&str]) -> String {
    format!("{:#}\n", json!({"permissions": {"allow": rules}}))
}

#[test]
fn switched_off_in_the_daemon_it_describes_that_and_passes_no_alert() {
    let node = Node::new("a").with_config("disable = ['audit']").running();
    for line in ["list", "trend", "fleet", "record"] {
        assert_eq!(ctl!(node, "audit {line}").ok()["degraded"], true, "{line}");
    }
    for line in ["trend --alert-on-worsening", "fleet --alert-on-drift", "record --alert-on-worst high"] {
        ctl!(node, "audit {line}").refused(5, "degraded");
    }
    let reply =
        Mcp::open(ctl!(node, "mcp --tools all")).ok("metaharness_audit_trend", json!({"alertOnWorsening": true}));
    assert_eq!(json!([reply["success"], reply["degraded"], reply["exitCode"]]), json!([false, true, 5]));
}

#[test]
#[cfg(not(feature = "audit"))]
fn compiled_out_it_describes_that_and_passes_no_check() {
    let node = Node::new("a");
    for line in ["score", "genome", "oia-manifest", "sbom", "list", "scan --fail-on never"] {
        assert_eq!(ctl!(node, "audit {line}").ok()["degraded"], true, "{line}");
    }
    let checks =
        ["audit scan", "audit threat-model", "audit score --constraints", "audit genome --alert-on-risk-above 1"];
    for line in checks.into_iter().chain([
        "audit oia-manifest --check",
        "witness verify",
        "witness sign",
        "mint --name x --confirm",
    ]) {
        ctl!(node, "{line}").refused(5, "degraded");
    }
    let mut mcp = Mcp::open(ctl!(node, "mcp --tools all"));
    for (tool, status) in [("metaharness_score", 0), ("metaharness_mcp_scan", 5)] {
        let reply = mcp.ok(tool, json!({}));
        assert_eq!(json!([reply["success"], reply["degraded"], reply["exitCode"]]), json!([false, true, status]));
    }
}
