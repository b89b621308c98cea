//! The threat model, the scores and the manifest.

use serde_json::json;

use super::{SETTINGS, allowing, folder};
use crate::support::{Node, text};

const DIMENSIONS: [&str; 5] = ["harnessFit", "compileConfidence", "taskCoverage", "toolSafety", "memoryUsefulness"];

#[test]
fn the_verdict_follows_from_the_findings() {
    let node = Node::new("a");
    for (rule, verdict, shell, network, status) in [
        ("Bash(ls)", "clean", false, false, 0),
        ("Bash(curl:*)", "medium", false, true, 0),
        ("Bash(*)", "high", true, true, 1),
    ] {
        folder(&node, "r", &[(SETTINGS, &allowing(&[rule]))]);
        let finished = ctl!(node, "audit threat-model r").finish();
        let model = finished.json();
        assert_eq!(
            json!([model["verdict"], model["shellAccess"], model["networkAccess"], model["exitCode"], finished.status]),
            json!([verdict, shell, network, status, status])
        );
    }
    assert!(
        ctl!(node, "audit threat-model r")
            .for_people()
            .finish()
            .stdout
            .contains("Secrets can be read, and there is a way out")
    );
}

#[test]
fn an_empty_folder_earns_nothing_and_neither_do_empty_files() {
    let node = Node::new("a");
    folder(
        &node,
        "r",
        &[("README.md", ""), ("AGENTS.md", "\n"), ("Cargo.toml", ""), ("tests/.keep", ""), (SETTINGS, "{}")],
    );
    folder(&node, "empty", &[]);
    for name in ["r", "empty"] {
        let score = ctl!(node, "audit score {name}").ok();
        assert!(
            DIMENSIONS.iter().chain(&["score"]).all(|key| score[key] == 0) && score["hardConstraints"] == "0/6",
            "{score}"
        );
        let genome = ctl!(node, "audit genome {name}").ok();
        assert_eq!(
            json!([genome["agent_topology"], genome["publish_readiness"], genome["verdict"]]),
            json!([[], 0.0, "blocked"])
        );
        let manifest = ctl!(node, "audit oia-manifest {name}").ok();
        assert_eq!(Vec::from_iter(manifest["layerAlignment"].as_object().unwrap().values()), [&json!("none"); 9]);
        assert_eq!(
            manifest["horizontalSpans"].as_object().unwrap().values().filter(|span| span["status"] == "none").count(),
            6
        );
    }
    for alert in ["score --alert-on-fit-below 1", "score --constraints", "genome --alert-on-risk-above 0.5"] {
        assert_eq!(ctl!(node, "audit {alert} empty").finish().status, 1, "{alert}");
    }
    ctl!(node, "audit genome empty --alert-on-risk-above NaN").refused(2, "invalid-request");
}

#[test]
fn each_value_is_the_sum_of_evidence_that_exists_and_a_risk_lowers_it() {
    let node = Node::new("a");
    ctl!(node, "mint --name r --template coding --confirm").ok();
    let files = [
        ("Cargo.toml", "[package]"),
        ("Cargo.lock", "version = 4"),
        ("tests/a.rs", "//"),
        (".github/workflows/ci.yml", "on: push"),
    ];
    let root = folder(&node, "r", &files);
    let good = ctl!(node, "audit score r --constraints --alert-on-fit-below 90").ok();
    for key in DIMENSIONS {
        let evidence = good["evidence"][key].as_array().unwrap();
        assert!(evidence.iter().all(|evidence| root.join(text(&evidence["file"])).exists()), "{evidence:?}");
        assert_eq!(good[key], evidence.iter().map(|evidence| evidence["points"].as_i64().unwrap()).sum::<i64>());
    }
    let genome = ctl!(node, "audit genome r").ok();
    assert_eq!(
        json!([good["grade"], good["archetype"], genome["repo_type"], genome["verdict"]]),
        json!(["A", "rust-crate", "rust_mcp_ci", "ready"])
    );
    ctl!(node, "audit oia-manifest r --check").refused(2, "not-found");
    ctl!(node, "audit oia-manifest r").for_people().finish().printed();
    assert_eq!(ctl!(node, "audit oia-manifest r --check").ok()["horizontalSpans"]["security"]["status"], "full");
    assert_eq!(ctl!(node, "audit score r --constraints --alert-on-fit-below 90").ok(), good);

    folder(&node, "r", &[(".claude/settings.local.json", &allowing(&["Bash"]))]);
    let bad = ctl!(node, "audit score r").ok();
    assert_eq!(
        json!([bad["toolSafety"], bad["grade"], ctl!(node, "audit genome r").ok()["verdict"]]),
        json!([50, "C", "blocked"])
    );
    ctl!(node, "audit oia-manifest r --check").refused(1, "verification-failed");
}
