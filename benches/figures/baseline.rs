//! Ruflo's side of a comparison.
//!
//! Needs `HARNESS_TEST_DATA`, with the `baseline` folder beside it, and Ruflo installed under `HARNESS_TEST_TOOLS`.

use std::process::Command;

use serde_json::Value;

use crate::Samples;
use crate::support::outside;

pub struct Baseline {
    pub inputs: Value,
    pub results: Value,
}

impl Baseline {
    pub fn run() -> Self {
        let file = |name: &str| outside("HARNESS_TEST_DATA", &format!("../baseline/{name}"));
        let mut node = Command::new("node");
        let output = node.arg(file("baseline.mjs")).current_dir(outside("HARNESS_TEST_TOOLS", "")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        println!("  on {} with Node {}", report["cpu"], report["node"]);
        let inputs = serde_json::from_slice(&std::fs::read(file("baseline-inputs.json")).unwrap()).unwrap();
        Self { inputs, results: report["results"].clone() }
    }

    pub fn compare(&self, name: &str, mut ours: Samples, key: &str) {
        let [p50, p99] = ["p50", "p99"].map(|at| self.results[key]["perCall"][at].as_f64().unwrap());
        let [our_p50, our_p99] = [50, 99].map(|percent| ours.percentile_ms(percent) * 1000.0);
        println!(
            "  {name:22}p50 {our_p50:.1} µs, p99 {our_p99:.1} µs; Ruflo p50 {p50:.1} µs, p99 {p99:.1} µs; {:.1} times as fast",
            p50 / our_p50
        );
    }
}
