use serde_json::json;

use super::lab::{Lab, RETRY, SMALL};
use crate::support::{Api, column, text};

#[test]
fn apply_needs_a_receipt_a_grant_and_the_measured_files_and_rollback_undoes_it() {
    let lab = Lab::climbing();
    lab.ctl("evolve apply").refused(2, "not-found");
    lab.ctl("evolve rollback").refused(2, "not-found");
    assert!(!lab.repo.root.join(".metaharness").exists());
    assert!(lab.data(SMALL)["receipt"].is_null());
    let lab = lab.with_daemon();
    lab.ctl("evolve apply").refused(1, "evidence-missing");
    let data = lab.data(&format!("{SMALL} --resume"));
    assert_eq!(data["resumed"], data["spent"]["evaluations"]);
    let receipt = ctl!(lab, "receipts show {}", text(&data["receipt"])).ok()["receipt"].clone();
    assert_eq!((&receipt["kind"], &receipt["report"]["data"]["improved"]), (&json!("evolve"), &json!(true)));
    let listed = &Api::connect(&lab.node).ok("x", "evolve/runs", &json!({}))["runs"][0];
    assert_eq!([&listed["variants"], &listed["champion"]], [&data["variants"], &data["champion"]["id"]]);
    assert!(lab.ctl("evolve list").for_people().finish().printed().contains("better"));

    lab.ctl("evolve apply --agent me").refused(6, "denied");
    assert_eq!(lab.ctl("evolve apply --dry-run").ok()["diff"], data["diff"]);
    assert_eq!(lab.repo.read("retry.json"), RETRY);
    lab.ctl("grant add promote --to me").ok();
    let kept = format!("{}/retry.json", text(&data["champion"]["dir"]));
    let champion = lab.repo.read(&kept);
    for (path, was) in [(kept.as_str(), champion.as_str()), ("retry.json", RETRY)] {
        lab.repo.write(path, "{\"attempts\": 77}");
        lab.ctl("evolve apply --agent me").refused(1, "verification-failed");
        lab.repo.write(path, was);
    }
    let shown = lab.ctl("evolve apply --agent me").for_people().finish().printed();
    assert!(shown.contains(&format!("-{RETRY}+{champion}")), "{shown}");
    assert_eq!(lab.repo.read("retry.json"), champion);
    lab.ctl("evolve apply --agent me").refused(3, "already-exists");

    lab.repo.write("retry.json", "my own edit");
    lab.ctl("evolve rollback").refused(1, "verification-failed");
    assert_eq!(lab.repo.read("retry.json"), "my own edit");
    lab.repo.write("retry.json", &champion);
    lab.ctl("evolve rollback").ok();
    assert_eq!(lab.repo.read("retry.json"), RETRY);
    lab.ctl("evolve rollback").refused(2, "not-found");
    let receipts = lab.ctl("receipts list --limit 2").ok()["receipts"].clone();
    assert_eq!(column(&receipts, "kind"), json!(["evolve-rollback", "evolve-apply"]));
}

#[test]
fn neither_a_simulation_nor_an_unproved_champion_is_applied() {
    let lab = Lab::climbing().with_daemon();
    lab.ctl("grant add promote --to me").ok();
    lab.tasks([2, 1, 6]);
    for (flags, why) in [("--sandbox mock", "simulation"), ("", "inconclusive")] {
        let mut data = lab.data(&format!("{SMALL} {flags}"));
        assert!(text(&lab.ctl("evolve apply --agent me").refused(1, "gate-failed")["message"]).contains(why));
        // The receipt decides, and not the file.
        data["improved"] = true.into();
        lab.repo.write(".metaharness/reports/winner.json", &data.to_string());
        assert_ne!(lab.ctl("evolve apply --agent me").finish().status, 0);
        assert_eq!(lab.repo.read("retry.json"), RETRY);
    }
}
