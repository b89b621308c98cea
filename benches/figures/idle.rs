//! Three nodes with little to do: what that costs, and whether they keep their leader on a busy machine.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::Samples;
use crate::support::{Api, Cluster, Process};
use crate::usage::cpu_time;

pub fn cost_of_leading() {
    const SPELL: Duration = Duration::from_secs(20);
    let cluster = Cluster::of_three().led_by_first();
    ctl!(cluster[0], "lock --resource held").ok();
    sleep(Duration::from_secs(3));
    let used = || [0, 1].map(|node| cpu_time(cluster[node].process().pid()));
    let before = used();
    sleep(SPELL);
    for (role, (after, before)) in ["leader", "follower"].into_iter().zip(used().into_iter().zip(before)) {
        println!("  {role}: {:.2}% of a core", 100.0 * (after - before).div_duration_f64(SPELL));
    }
}

/// The load is this project, compiled from nothing on every core, again and again.
pub fn beside_a_compiler() {
    const SPELL: Duration = Duration::from_secs(600);
    let cluster = Cluster::of_three().led_by_first();
    let elections = || cluster.iter().map(|node| node.process().stderr().matches(" leading ").count()).sum::<usize>();
    let compile = || {
        let (mut cargo, target) = (Command::new(env!("CARGO")), tempfile::tempdir().unwrap());
        cargo.args(["build", "--locked", "--quiet", "--target-dir"]).arg(target.path());
        cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
        (Process::start(cargo), target)
    };
    let (start, before, mut api, mut claims) =
        (Instant::now(), elections(), Api::connect(&cluster[1]), Samples::default());
    assert!(before > 0, "the log no longer tells of elections");
    while start.elapsed() < SPELL {
        let (mut compiler, _target) = compile();
        while !compiler.has_ended() {
            let lease = claims.time(|| api.ok("x", "leases/acquire", &json!({"hold": {"resources": ["r"]}})));
            api.ok("x", "leases/finish", &json!({"lease": lease["fence"], "verdict": "release"}));
            sleep(Duration::from_secs(1));
        }
        compiler.finish().printed();
    }
    println!(
        "  {} elections in {:.0?}; claims on a follower {}",
        elections() - before,
        start.elapsed(),
        claims.summary()
    );
}
