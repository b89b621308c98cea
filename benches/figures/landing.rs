//! How fast a queue lands, and what an attempt costs beyond its command.

use std::time::Instant;

use crate::Samples;
use crate::support::Node;
use crate::support::team::{LANDS_ON_MAIN, Team};

const ITEMS: usize = 100;
const CHECK_SECONDS: usize = 2;

pub fn measure() {
    batch();
    overhead(1_000, 20);
    overhead(100_000, 3);
}

/// The attempts' own checks return at once, so that only the queue's are timed.
fn batch() {
    let node = Node::started("a");
    let check = format!(
        "[profiles.test]\ncommand = ['sh', '-c', '[ ! -e $OUT/slow ] || {{ echo >> $OUT/checks; sleep {CHECK_SECONDS}; }}']"
    );
    let team = Team::new(&format!("{LANDS_ON_MAIN}{check}"));
    let add = |prefix: &str| {
        (0..ITEMS).for_each(|number| team.add(&node, &format!("{prefix}{number}"), "", "echo 1 > $HARNESS_ITEM"))
    };
    let finish = |mut worker: crate::support::Process, landed: usize, what: &str| {
        let (start, checks) = (Instant::now(), team.read("checks").lines().count());
        while !worker.has_ended() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        let seconds = start.elapsed().as_secs_f64();
        assert_eq!(team.landed().len(), landed, "{}", worker.stderr());
        let checks = team.read("checks").lines().count() - checks;
        println!(
            "  {what}: {seconds:.1} s and {checks} checks, {:.3} of checking them one by one",
            seconds / (ITEMS * CHECK_SECONDS) as f64
        );
    };
    add("queued");
    (0..ITEMS).for_each(|number| drop(team.attempt(&node, &format!("queued{number}")).ok()));
    team.touch("slow");
    finish(team.lander(&node).spawn(), ITEMS, "100 queued items land");
    add("ready");
    finish(
        team.worker(&node, "--drain --jobs 20").spawn(),
        2 * ITEMS,
        "100 ready items are worked on by 20 jobs, checked and land",
    );
}

/// From the claim to the queue, by the board's own times, with a command and a check that do nothing.
fn overhead(files: usize, runs: usize) {
    let node = Node::started("a");
    let team = Team::new(&format!("{LANDS_ON_MAIN}[profiles.test]\ncommand = ['true']"));
    for number in 0..files {
        team.repo.write(
            &format!("tree/{}/{number}.rs", number / 100),
            &format!("// {number}\n{}", "fn code() {}\n".repeat(80)),
        );
    }
    team.push("last", "");
    let mut samples = Samples::default();
    for number in 0..runs {
        let id = format!("i{number}");
        team.add(&node, &id, "", "echo 1 > $HARNESS_ITEM");
        assert!(team.attempt(&node, &id).into_command().output().unwrap().status.success());
        let attempt = &node.item(&id)["history"][0];
        let time = |field: &str| serde_json::from_value::<harness_proto::Timestamp>(attempt[field].clone()).unwrap();
        samples.0.push(time("endedAt").since(time("startedAt")).duration());
    }
    println!(
        "  an attempt on {files} files, from claim to queue: p50 {:.0} ms, slowest {:.0} ms",
        samples.percentile_ms(50),
        samples.percentile_ms(100)
    );
}
