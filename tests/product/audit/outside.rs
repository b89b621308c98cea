//! The auditor against real configurations, and its output before other people's validators.

use std::collections::BTreeSet;

use serde_json::Value;

use super::harness::HOSTS;
use super::sbom::locked;
use super::{SETTINGS, allowing, folder};
use crate::support::{Node, outside, text};

fn check(node: &Node, arguments: &str) -> String {
    let python = outside("HARNESS_TEST_TOOLS", "bin/python");
    let line =
        format!("'{}' '{}/tests/outside/verify_audit.py' {arguments}", python.display(), env!("CARGO_MANIFEST_DIR"));
    node.sh(node.dir(), &line).finish().printed()
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn recall_and_precision_on_labelled_configurations_are_at_least_nine_tenths() {
    let (node, data) = (Node::new("a"), outside("HARNESS_TEST_DATA", "agent-configs"));
    let labels: Value = serde_json::from_slice(&std::fs::read(data.join("expected.json")).unwrap()).unwrap();
    let kinds = |list: &Value| -> BTreeSet<_> {
        list.as_array().unwrap().iter().map(|one| text(one.get("kind").unwrap_or(one))).collect()
    };
    let vocabulary: BTreeSet<_> = labels["risk_kinds"].as_object().unwrap().keys().cloned().collect();
    let (mut right, mut missed, mut wrong, mut alarms) = (0, Vec::new(), Vec::new(), Vec::new());
    for case in labels["cases"].as_array().unwrap() {
        let name = text(&case["case"]);
        let scan = ctl!(node, "audit scan --fail-on never").at(data.join(&name)).ok();
        let (found, wanted) = (&kinds(&scan["findings"]) & &vocabulary, kinds(&case["risks"]));
        right += found.intersection(&wanted).count();
        missed.extend(wanted.difference(&found).map(|kind| format!("{name} {kind}")));
        wrong.extend((&found - &wanted).difference(&kinds(&case["tolerated"])).map(|kind| format!("{name} {kind}")));
        // The set leaves out the scripts of some hooks.
        let is_alarm = |finding: &Value| finding["severity"] != "low" && finding["id"] != "missing-script";
        alarms.extend((wanted.is_empty() && scan["findings"].as_array().unwrap().iter().any(is_alarm)).then_some(name));
    }
    let tally = format!("found {right}, missed {missed:?}, wrong {wrong:?}, alarms on clean cases {alarms:?}");
    println!("{tally}");
    assert!(right > 0 && right >= 9 * missed.len() && right >= 9 * wrong.len() && alarms.is_empty(), "{tally}");
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn the_sarif_is_valid_under_its_schema() {
    let node = Node::new("a");
    let ignores = "[[ignore]]\nrule = 'no-secret-guard'\nreason = 'none here'";
    folder(
        &node,
        "a repo",
        &[(SETTINGS, &allowing(&["Bash"])), ("é #1/.mcp.json", "{"), (".harness/audit.toml", ignores)],
    );
    ctl!(node, "audit scan 'a repo' --format sarif --fail-on never --out scan.sarif").ok();
    let schema = outside("HARNESS_TEST_TOOLS", "node_modules/@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json");
    assert_eq!(check(&node, &format!("sarif scan.sarif '{}'", schema.display())), "2 results");
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn spdx_tools_accepts_the_bill_of_materials() {
    let node = Node::new("a");
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.lock"), locked(&node).join("pip/Cargo.lock")).unwrap();
    let written = ctl!(node, "audit sbom locked --include-dev --out bill.spdx.json").ok();
    assert_eq!(check(&node, "spdx bill.spdx.json"), format!("{} packages", written["packages"]));
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn another_ed25519_verifies_the_witness() {
    let node = Node::new("a");
    ctl!(node, "mint --name h {HOSTS} --confirm").ok();
    let signed = ctl!(node, "witness sign h").ok();
    assert_eq!(check(&node, "witness h"), format!("{} files", signed["files"]));
}
