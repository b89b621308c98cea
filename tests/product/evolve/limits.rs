//! The limits on money, memory and processes that hold with no flag.

use serde_json::json;

use super::lab::{Lab, READ_N, SCORE_N, SMALL};
use crate::support::{column, length, text};

fn costing(usd: &str) -> Lab {
    Lab::new(&[READ_N, &SCORE_N.replace("0.01", usd)].concat())
}

fn evaluations_paid_for(lab: &Lab) -> usize {
    lab.repo.read(".metaharness/journal.jsonl").lines().count() - 1
}

#[test]
fn a_search_ends_in_time_for_the_default_budget() {
    let data = costing("0.35").data("evolve --confirm --generations 50");
    assert!(data["spent"]["costUsd"].as_f64() <= Some(12.0) && text(&data["stopped"]).contains("$12"), "{data}");
}

#[test]
fn a_verdict_that_the_budget_cannot_pay_for_stops_the_run_at_once_and_a_higher_one_resumes_it() {
    let lab = costing("5");
    assert!(text(&lab.ctl(SMALL).refused(2, "invalid-request")["hint"]).contains("--max-cost"));
    lab.ctl(SMALL).refused(2, "invalid-request");
    assert_eq!(evaluations_paid_for(&lab), 1);
    let data = lab.data(&format!("{SMALL} --max-cost 500"));
    assert_eq!((&data["resumed"], &data["improved"]), (&json!(1), &json!(true)));
}

#[test]
fn a_distributed_run_posts_no_more_until_it_knows_a_price() {
    let lab = costing("5").with_daemon();
    ctl!(lab, "{SMALL} --distribute").refused(2, "invalid-request");
    let receipts = ctl!(lab.node, "receipts list --kind evolve-score").ok();
    let shown = ctl!(lab.node, "receipts show {}", text(&receipts["receipts"][0]["id"])).ok();
    assert_eq!((length(&receipts["receipts"]), length(&shown["receipt"]["report"]["data"]["outcomes"])), (1, 1));
}

#[test]
fn costs_that_rise_in_the_verdict_do_not_pass_the_budget() {
    let lab = costing("$usd");
    let price = "read -r task; usd=0.01; case $task in *holdout*) usd=2;; esac\n";
    lab.repo.write("eval.sh", &[price, &lab.repo.read("eval.sh").replace("exit 1", "n=0")].concat());
    lab.ctl(SMALL).refused(2, "invalid-request");
    assert_eq!(lab.repo.read(".metaharness/journal.jsonl").matches("\"costUsd\":2").count(), 1);
}

#[test]
fn an_evaluator_that_could_spend_and_reports_nothing_is_given_a_price() {
    let lab = costing("null");
    let spent = |flags| lab.data(&format!("{SMALL} {flags}"))["spent"].clone();
    assert_eq!(spent("")["costUsd"], 0.0);
    let open = spent("--allow-network --max-cost 1.5");
    assert!(
        open["assumedUsd"] == open["costUsd"] && (1.0..=1.5).contains(&open["costUsd"].as_f64().unwrap()),
        "{open}"
    );
    lab.configure("retryPolicy = 'retry.json'", "cost_usd = 0");
    assert_eq!(spent("--allow-network")["costUsd"], 0.0);
}

#[test]
fn a_command_is_stopped_for_the_memory_and_the_processes_of_all_that_it_starts() {
    // Neither process is over the limit alone, and forks that share their pages are charged for them once.
    let hold = "/usr/bin/python3 -S -c 'import time; held = b\"x\" * (40 << 20); time.sleep(600)'";
    let share =
        "/usr/bin/python3 -S -c 'import os, time; held = b\"x\" * (30 << 20); os.fork(); os.fork(); time.sleep(0.2)'";
    let many = "i=0; while [ $((i += 1)) -le 30 ]; do (sleep 600 &); done; sleep 600";
    let cases = format!("*train0*) {share};; *train1*) {hold} & {hold};; *train2*) {many};;");
    let lab = Lab::new(&format!("{READ_N}read -r task; [ $n = 1 ] && case $task in {cases} esac\n{SCORE_N}"));
    lab.tasks([3, 1, 0]);
    assert_eq!(lab.data("evolve")["plan"]["limits"], json!({"memoryMb": 2048, "processes": 512}));
    for flags in ["", "--unconfined"] {
        ctl!(lab, "evolve --confirm --generations 1 --children 1 --max-memory-mb 64 --max-processes 20 {flags}").ok();
        let traces = &lab.file("runs/baseline.json")["traces"];
        assert_eq!(column(traces, "failure").as_array().unwrap()[..3], ["low-score", "memory-limit", "process-limit"]);
        assert!(text(&traces[1]["feedback"]).contains("--max-memory-mb 64"), "{traces}");
    }
}

#[test]
fn the_kernel_has_a_limit_on_threads_behind_ours() {
    let lab = Lab::new(r#"set -- $(grep processes /proc/self/limits); echo "{\"score\": 0, \"feedback\": \"$4\"}""#);
    lab.tasks([1, 0, 0]);
    lab.ctl(SMALL).ok();
    let hard_limit: u64 = text(&lab.file("runs/baseline.json")["traces"][0]["feedback"]).parse().unwrap();
    let load = std::fs::read_to_string("/proc/loadavg").unwrap();
    let threads: u64 = load.split([' ', '/']).nth(4).unwrap().parse().unwrap();
    assert!(hard_limit < threads + 2 * 8192, "{hard_limit}");
}
