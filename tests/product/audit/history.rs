//! Audits in the ledger: on one node, across two, on a schedule and through MCP.

use serde_json::json;

use super::{SETTINGS, allowing, folder};
use crate::support::{Api, Mcp, Node, Repo, column, length, text, wait_for};

#[test]
fn a_trend_names_the_findings_that_came_and_went_however_the_file_was_rearranged() {
    let (node, repo) = (Node::started("a"), Repo::new());
    let record = |rules: &[&str]| {
        repo.write(SETTINGS, &allowing(rules));
        text(&ctl!(node, "audit record").at(&repo).ok()["receipt"])
    };
    let first = record(&["Bash(rm:*)", "Bash(curl:*)"]);
    ctl!(node, "audit trend --alert-on-worsening").at(&repo).refused(2, "not-found");
    let second = record(&["Bash(ls)", "Bash(ssh:*)", "Bash(rm:*)"]);
    folder(&node, "other", &[]);
    ctl!(node, "audit oia-audit other").ok();

    let finished = ctl!(node, "audit trend --alert-on-worsening").at(&repo).finish();
    let delta = &finished.json()["delta"];
    assert_eq!(
        json!([
            finished.status,
            delta["worst"]["rankDelta"],
            delta["findings"]["introducedCount"],
            delta["findings"]["clearedCount"]
        ]),
        json!([1, 0, 1, 1])
    );
    assert!(
        text(&delta["findings"]["introduced"][0]["detail"]).contains("ssh")
            && text(&delta["findings"]["cleared"][0]["detail"]).contains("curl")
    );
    let third = record(&[]);
    let trend =
        ctl!(node, "audit trend --baseline-key {} --current-key {third} --alert-on-worsening", &first[7..19]).ok();
    assert_eq!(json!([trend["delta"]["verdict"], trend["delta"]["findings"]["clearedCount"]]), json!(["improved", 2]));

    let list = ctl!(node, "audit list --since 1h --repo repo --limit 2").ok();
    assert_eq!(
        json!([list["totalInNamespace"], list["matchedSinceFilter"], column(&list["records"], "key")]),
        json!([4, 3, [third, second]])
    );
    assert_eq!(ctl!(node, "audit list --since 0s").ok()["records"], json!([]));
    let stored = &ctl!(node, "receipts show {first}").ok()["receipt"];
    assert_eq!(json!([stored["kind"], stored["report"]["data"]["composite"]["worst"]]), json!(["audit", "medium"]));
    assert_eq!(stored["report"]["data"]["components"].as_object().unwrap().len(), 5);
    ctl!(node, "receipts verify").ok();

    let points = &Api::connect(&node).ok("chart", "audit/history", &json!({"repo": "repo"}))["series"][0]["points"];
    assert_eq!(
        json!(["worst", "introduced", "cleared"].map(|key| column(points, key))),
        json!([["medium", "medium", "clean"], [0, 1, 0], [0, 1, 2]])
    );
}

#[test]
fn a_saved_audit_is_compared_with_the_folder_with_no_daemon() {
    let node = Node::new("a");
    folder(&node, "r", &[(SETTINGS, &allowing(&["Bash(ls)"]))]);
    ctl!(node, "audit record r").refused(5, "no-daemon");
    std::fs::write(node.dir().join("before.json"), ctl!(node, "audit record r --dry-run").ok().to_string()).unwrap();
    ctl!(
        node,
        "audit trend --baseline before.json --current before.json --alert-on-worsening --alert-on-distance-below 1"
    )
    .ok();
    folder(&node, "r", &[(SETTINGS, &allowing(&["Bash"]))]);
    for alert in [
        "trend --baseline before.json --alert-on-worsening",
        "trend --baseline before.json --alert-on-distance-below 0.99",
        "record --dry-run --alert-on-worst high",
    ] {
        assert_eq!(ctl!(node, "audit {alert} r").finish().status, 1, "{alert}");
    }
    ctl!(node, "audit trend --baseline r/.claude/settings.json").refused(2, "invalid-request");
}

#[test]
fn an_audit_too_large_for_a_receipt_keeps_its_worst_findings_and_its_counts() {
    let node = Node::started("a");
    let rules: Vec<_> = (0..800).map(|number| format!("Bash(rm {number} *)")).chain(["mcp__*".into()]).collect();
    folder(&node, "r", &[(SETTINGS, &allowing(&rules.iter().map(String::as_str).collect::<Vec<_>>()))]);
    let audit = ctl!(node, "audit record r").ok();
    let kept = &audit["components"]["mcpScan"]["json"]["findings"];
    assert!(kept[0]["severity"] == "high" && audit["omitted"] == 801 - length(kept) && audit["omitted"] != 0);
    assert_eq!(ctl!(node, "audit list").ok()["records"][0]["counts"]["medium"], 800);
}

#[test]
fn the_fleet_shows_where_a_scheduled_audit_of_one_clone_drifts_from_another() {
    let (a, repo) = (Node::started("a"), Repo::enrolled(""));
    let clone = repo.clone_as("clone", "");
    ctl!(a, "audit record").at(&repo).ok();
    let config = format!("[audit]\nrepos = [{:?}, {clone:?}]\nevery = '1s'", repo.beside("missing"));
    let mut b = Node::started("b").join(&a, "");
    assert_eq!(ctl!(a, "audit fleet --alert-on-drift").ok()["unaudited"], json!(["b"]));
    b.stop();
    let mut b = b.with_config(&config).running();
    wait_for("b has audited its clone", || {
        (length(&ctl!(a, "audit fleet --alert-on-drift").ok()["nodes"]) == 2).then_some(())
    });

    std::fs::write(repo.beside("draft"), r#"{"permission": "allow"}"#).unwrap();
    std::fs::rename(repo.beside("draft"), clone.join("opencode.json")).unwrap();
    let fleet = wait_for("the drift is seen", || {
        Some(ctl!(a, "audit fleet --alert-on-drift").finish()).filter(|ended| ended.status == 1)
    })
    .json();
    let drift = &fleet["drift"][0];
    assert_eq!(
        json!([drift["finding"]["id"], drift["presentOn"], drift["absentOn"]]),
        json!(["bypass-permissions", ["b"], ["a"]])
    );
    assert_eq!(column(&fleet["nodes"], "worst"), json!(["clean", "high"]));
    assert!(b.stop().contains("missing was not recorded"));
}

#[test]
fn recording_is_subject_to_policy() {
    let node = Node::started("a");
    folder(&node, "r", &[]);
    node.adopt_policy(r#"forbid (principal, action == Action::"audit.record", resource);"#);
    ctl!(node, "audit record r").refused(6, "denied");
    assert_eq!(ctl!(node, "audit list").ok()["records"], json!([]));
}

#[test]
fn the_mcp_tools_answer_as_the_commands_do() {
    let (node, repo) = (Node::started("a"), Repo::new());
    let mut mcp = Mcp::open(ctl!(node, "mcp --tools all").at(&repo));
    assert_eq!(mcp.ok("metaharness_oia_audit", json!({}))["data"]["persisted"]["ok"], true);
    repo.write(SETTINGS, &allowing(&["Bash"]));
    for (tool, arguments, status, pointer, wanted) in [
        ("mcp_scan", json!({}), 1, "/findings/0/id", json!("unrestricted-bash-allow")),
        ("mcp_scan", json!({"path": "src"}), 0, "/worst", json!("clean")),
        ("threat_model", json!({"failOn": "never"}), 0, "/verdict", json!("high")),
        ("score", json!({"alertOnFitBelow": 50}), 1, "/harnessFit", json!(10)),
        ("genome", json!({}), 0, "/verdict", json!("blocked")),
        ("oia_audit", json!({"alertOnWorst": "high"}), 1, "/composite/worst", json!("high")),
        ("audit_list", json!({"since": "1d"}), 0, "/returned", json!(2)),
        ("audit_trend", json!({"alertOnWorsening": true}), 1, "/delta/worst/verdict", json!("worsened")),
    ] {
        let reply = mcp.ok(&format!("metaharness_{tool}"), arguments);
        assert_eq!(
            json!([reply["success"], reply["degraded"], reply["exitCode"], reply["data"].pointer(pointer)]),
            json!([status == 0, false, status, wanted]),
            "{tool}"
        );
    }
    mcp.refused("metaharness_mcp_scan", json!({"path": "nowhere"}), "not-found");
}
