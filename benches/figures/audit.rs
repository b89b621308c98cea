//! A scan against MetaHarness's, each as a whole process, taking turns on the same real configurations.

use std::process::Command;

use serde_json::Value;

use crate::Samples;
use crate::support::{Node, outside};

const ROUNDS: usize = 10;

pub fn measure() {
    let (node, harness) = (Node::new("no-daemon"), outside("HARNESS_TEST_TOOLS", "node_modules/.bin/harness"));
    let cases = outside("HARNESS_TEST_DATA", "agent-configs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = cases.filter(|case| case.is_dir()).collect();
    let (mut ours, mut theirs) = (Samples::default(), Samples::default());
    for round in 0..=ROUNDS {
        for case in &cases {
            let (mut scan, mut upstream) = (ctl!(node, "audit scan").into_command(), Command::new(&harness));
            for (samples, command) in
                [(&mut ours, scan.arg(case)), (&mut theirs, upstream.arg("mcp-scan").arg(case).arg("--json"))]
            {
                let output = samples.time(|| command.output().unwrap());
                assert!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["findings"].is_array());
            }
        }
        // The first round only warms the caches.
        if round == 0 {
            (ours, theirs) = Default::default();
        }
    }
    let times = theirs.percentile_ms(50) / ours.percentile_ms(50);
    println!(
        "  scan of {} cases: {}; MetaHarness {}; {times:.1} times as fast",
        cases.len(),
        ours.summary(),
        theirs.summary()
    );
}
