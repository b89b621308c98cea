//! A night's backlog on three nodes, with agents and machines that misbehave.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::team::{LANDS_ON_MAIN, Team};
use crate::support::{Api, Cluster, Node, Process, column, text};

const ITEMS: usize = 300;
const SETTINGS: &str =
    "[work]\nsilence_limit = '4s'\n[profiles.test]\ncommand = ['sh', '-c', '! ls broken-* 2>/dev/null']";
/// Adds the item's id to a file of ids, and drops any conflict markers.
const KEEP_BOTH_SIDES: &str = "echo $ID >> shared; awk '/^i/ && !seen[$0]++' shared > both; mv both shared";
const RATE_LIMIT: Duration = Duration::from_secs(20);
const SLEEP: Duration = Duration::from_secs(15);
const TTL: &str = "10s";
const WASTE_TARGET: f64 = 5.0;

/// What an item's agent does, and how many runs it needs through its own fault. `None` if that depends on the others.
fn behaviour(number: usize) -> (&'static str, &'static str, Option<usize>) {
    match number % 50 {
        3 | 28 => ("hangs once", r#"[ -e "$OUT/$ID.hung" ] || { touch "$OUT/$ID.hung"; sleep 1000; }"#, Some(2)),
        7 | 32 => ("asks", r#"grep -q Answer: "$HARNESS_PROMPT_FILE" || harnessctl ask 'Which way?'"#, Some(2)),
        11 | 36 => ("fails once", r#"[ -e "$OUT/$ID.failed" ] || { touch "$OUT/$ID.failed"; exit 1; }"#, Some(2)),
        15 | 40 => {
            ("breaks the check once", r#"if [ -e broken-$ID ]; then rm broken-$ID; else touch broken-$ID; fi"#, Some(2))
        }
        19..=21 => ("conflicts", KEEP_BOTH_SIDES, None),
        45 => ("is hopeless", "exit 1", Some(3)),
        _ => ("works", "", Some(1)),
    }
}

pub fn measure() {
    let mut cluster = Cluster::of_three();
    let team = Team::new(&format!("{LANDS_ON_MAIN}{SETTINGS}"));
    team.push("shared", "");
    for number in 0..ITEMS {
        let after = if number % 10 == 9 { format!("--after i{}", number - 5) } else { String::new() };
        // A limited run fails as a careless wrapper would, with no exit 75.
        let start = r#"ID=$HARNESS_ITEM; echo $ID >> "$OUT/runs"; [ ! -e "$OUT/limited" ] || exit 1; sleep 0.5; echo $ID > $ID"#;
        let script = format!("{start}; echo 0.25 > \"$HARNESS_COST_FILE\"\n{}", behaviour(number).1);
        team.add(&cluster[0], &format!("i{number}"), &after, &script);
    }
    let started = Instant::now();
    let start_worker =
        |(node, name)| team.worker(node, &format!("--jobs 2 --drain --ttl {TTL}")).at(team.clone_as(name)).spawn();
    let mut workers: Vec<Process> = cluster.iter().zip(Cluster::NAMES).map(start_worker).collect();

    let await_runs = |node: &Node, runs: usize| {
        while team.read("runs").lines().count() < runs {
            answer_questions(node);
            sleep(Duration::from_millis(500));
        }
    };
    await_runs(&cluster[0], 60);
    team.touch("limited");
    sleep(RATE_LIMIT);
    std::fs::remove_file(team.out.join("limited")).unwrap();
    await_runs(&cluster[0], 140);
    cluster[1].kill();
    cluster[1].start();
    await_runs(&cluster[0], 220);
    for signal in [Signal::SIGSTOP, Signal::SIGCONT] {
        [cluster[2].process(), &workers[2]].iter().for_each(|process| process.signal(signal));
        sleep(if signal == Signal::SIGSTOP { SLEEP } else { Duration::ZERO });
    }
    while !workers.iter_mut().all(Process::has_ended) {
        answer_questions(&cluster[0]);
        sleep(Duration::from_millis(500));
    }
    // For a question that came after the last answer.
    answer_questions(&cluster[0]);
    assert_eq!(team.worker(&cluster[0], "--drain").finish().status, 0);
    judge(&cluster[0], &team, started.elapsed());
}

fn answer_questions(node: &Node) {
    let asking = ctl!(node, "work list --state asking").ok()["items"].take();
    for id in column(&asking, "id").as_array().unwrap() {
        // A write may be lost to an election, and the next round answers again.
        ctl!(node, "answer {} 'The short way'", text(id)).finish();
    }
}

fn judge(node: &Node, team: &Team, elapsed: Duration) {
    let landed = team.landed();
    let log = team.read("runs");
    let mut api = Api::connect(node);
    let mut wasted = BTreeMap::<&str, usize>::new();
    for number in 0..ITEMS {
        let id = format!("i{number}");
        let (kind, _, needed) = behaviour(number);
        let item = api.ok("judge", "work/show", &json!({"id": id}));
        assert_eq!(item["state"], if kind == "is hopeless" { "parked" } else { "done" }, "{item}");
        assert_eq!(landed.contains(&id), kind != "is hopeless", "{id}");
        let returns =
            item["history"].as_array().unwrap().iter().filter(|attempt| attempt["outcome"] == "returned").count();
        *wasted.entry(kind).or_default() +=
            log.lines().filter(|run| *run == id).count().saturating_sub(needed.unwrap_or(1 + returns));
    }
    let conflicting = (0..ITEMS).filter(|number| behaviour(*number).0 == "conflicts").count();
    assert_eq!(team.server("show main:shared").lines().count(), conflicting);
    let runs = log.lines().count();
    let total: usize = wasted.values().sum();
    let report = team.ctl(node, "report").ok();
    println!(
        "  {} of {ITEMS} items landed in {:.0} s, and {} wait for a person; the report says {}",
        crate::support::length(&report["landed"]),
        elapsed.as_secs_f64(),
        crate::support::length(&report["needsYou"]),
        report["costUsd"]
    );
    println!(
        "  {runs} runs, {total} wasted: {:.1}% (target under {WASTE_TARGET}%), by kind {wasted:?}",
        100.0 * total as f64 / runs as f64
    );
}
