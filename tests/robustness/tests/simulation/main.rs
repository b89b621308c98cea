//! The daemon's own code on simulated time, network and disk, where one seed gives one history.
//!
//! `FAULT_SEED` and `FAULT_COUNT` set the ignored run. docs/reliability.md has the method.
#![cfg(target_os = "linux")]

mod disk;
mod libc_hooks;
mod network;
mod node;
mod stalls;
mod world;

use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter, thread};

use harness_robustness::{Fault, Plan, Report, SNAPSHOTS, Tally, rounds, torment};
use parking_lot::Mutex;
use world::{Outcome, World, simulate};

const LOST_WRITES: &str = "unsynced writes lost";

#[test]
fn one_seed_gives_one_history() {
    let [first, again, other] = [2, 2, 4].map(|seed| Round::run(&format!("faults {seed} 4")).transcript);
    assert!(first == again, "{:?}", first.lines().zip(again.lines()).find(|(first, again)| first != again));
    assert!(first != other);
}

#[test]
fn a_few_seeds_break_no_promise() {
    let tally = (100..102).map(|seed| Round::run(&format!("faults {seed} 20")).tally).sum::<Tally>();
    println!("{tally}");
    assert_eq!(tally.count("faults"), 40);
}

#[test]
fn nothing_is_acknowledged_while_the_disks_hang() {
    assert!(Round::run("hung-disks 0").tally.count(LOST_WRITES) > 0);
}

#[test]
fn a_slow_member_catches_up_from_one_snapshot() {
    Round::run("slow-member 0");
}

#[test]
fn members_with_different_gaps_fill_them_from_each_other() {
    Round::run("different-gaps 0");
}

#[test]
fn a_node_leaves_though_the_answer_is_lost() {
    Round::run("unanswered-leave 2");
}

#[test]
fn a_resumed_node_is_not_held_back_by_a_peer_that_has_not_heard() {
    Round::run("stale-suspension 2");
}

#[test]
fn a_voter_can_fail_as_soon_as_the_status_says_so() {
    Round::run("early-death 4");
}

#[test]
#[ignore = "takes minutes"]
fn many_seeds_break_no_promise() {
    let left = Mutex::new(Vec::from_iter(rounds(1000)).into_iter());
    let next = || left.lock().next();
    let round = |(seed, count)| {
        let ran = catch_unwind(|| Round::run(&format!("faults {seed} {count}")).tally);
        // A failure ends the other cores' work too.
        ran.inspect_err(|_| *left.lock() = Default::default()).expect("a round failed")
    };
    let tally = thread::scope(|scope| {
        let cores = thread::available_parallelism().unwrap().get();
        let shares = Vec::from_iter((0..cores).map(|_| scope.spawn(|| iter::from_fn(next).map(round).sum::<Tally>())));
        shares.into_iter().map(|share| share.join().unwrap()).sum::<Tally>()
    });
    println!("{tally}");
    assert!(tally.count(SNAPSHOTS) > 0, "no node fell far enough behind");
    assert!(tally.count(LOST_WRITES) > 0, "no power cut came before a sync");
}

/// A simulation that passed. Each has a process of its own, since libraries keep counters that outlast one.
struct Round {
    tally: Tally,
    /// What the clients were told, and what the nodes logged.
    transcript: String,
}

impl Round {
    fn run(scenario: &str) -> Self {
        let results = tempfile::tempdir().unwrap();
        let mut process = Command::new(env::current_exe().unwrap());
        process.args(["--exact", "one_round", "--ignored", "--nocapture"]);
        let output = process.env("SCENARIO", scenario).env("RESULTS", results.path()).output().unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(output.status.success(), "{scenario} failed:\n{stdout}\n{stderr}");
        let read = |name| fs::read_to_string(results.path().join(name)).unwrap();
        Self { tally: read("tally").parse().unwrap(), transcript: read("transcript") }
    }
}

#[test]
#[ignore = "is the process that the other tests start"]
fn one_round() {
    let scenario = env::var("SCENARIO").expect("SCENARIO");
    let words: Vec<_> = scenario.split(' ').map(String::from).collect();
    let seed: u64 = words[1].parse().unwrap();
    let file =
        |kind| PathBuf::from(format!("{}/simulated-{kind}-{}.txt", env!("CARGO_TARGET_TMPDIR"), words.join("-")));
    let log_file = file("log");
    // Some rounds are crowded, and others leave the nodes idle between calls.
    let plan = Plan { seed, think_ms: 40 << (seed / 2 % 3), history_file: file("history") };
    let run = move || {
        libc_hooks::seed_randomness(seed);
        simulate(seed, async move |world| play(world, plan, &words).await)
    };
    let outcome = thread::Builder::new().stack_size(16 << 20).spawn(run).unwrap().join().unwrap();
    let Outcome { result, transcript, lost_writes, elapsed } = outcome;
    let Some(Report { mut tally, history }) = result else {
        fs::write(&log_file, transcript).unwrap();
        panic!("the nodes' logs are in {}", log_file.display());
    };
    tally.add(LOST_WRITES, lost_writes);
    tally.add("simulated seconds", elapsed.as_secs() as usize);
    let results = env::var_os("RESULTS").expect("RESULTS");
    fs::write(Path::new(&results).join("tally"), tally.to_string()).unwrap();
    fs::write(Path::new(&results).join("transcript"), history + &transcript).unwrap();
}

async fn play(world: World, plan: Plan, words: &[String]) -> Report {
    match words[0].as_str() {
        "faults" => {
            let faults = Fault::draw(&Fault::ALL, plan.seed, words[2].parse().unwrap());
            torment(world, if plan.seed.is_multiple_of(2) { 3 } else { 5 }, plan, faults).await
        }
        "slow-member" => stalls::slow_member(world, plan).await,
        "hung-disks" => stalls::hung_disks(world, plan).await,
        "different-gaps" => stalls::different_gaps(world, plan).await,
        "unanswered-leave" => stalls::unanswered_leave(world, plan).await,
        "stale-suspension" => stalls::stale_suspension(world, plan).await,
        "early-death" => stalls::early_death(world, plan).await,
        other => panic!("no scenario is called {other}"),
    }
}
