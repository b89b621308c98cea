//! Lands a backlog over three nodes with real git, while workers, nodes and the leader are killed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::support::team::{LANDS_ON_MAIN, Team};
use crate::support::{Cluster, Process, length, text};

/// Each `a` and `b` of one number pass apart and fail together, so that red batches are split among the faults.
const CHECK: &str = r#"
[profiles.test]
command = ['sh', '-c', '! ls | sed -n "s/^clash-[ab]//p" | sort | uniq -d | grep .']
"#;
/// With no item done for this long, the queue has stalled.
const STALL: Duration = Duration::from_secs(180);

/// Returns a line that says what happened.
pub fn land_through_faults(items: usize, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut cluster = Cluster::of_three();
    let team = Team::new(&format!("{LANDS_ON_MAIN}{CHECK}"));
    let out = team.out.display();
    team.server_hook("post-receive", &format!("grep refs/heads/main | cut -d' ' -f2 >> '{out}/tips'"));
    for number in 0..items {
        let id = format!("i{number}");
        let after = if number % 7 == 6 { format!("--after i{}", number - 3) } else { String::new() };
        let needs = if after.is_empty() { String::new() } else { format!("test -e i{};", number - 3) };
        let (side, other) = if number % 2 == 0 { ("a", "b") } else { ("b", "a") };
        let pair = number / 2;
        let more = match number % 10 {
            0 | 1 => format!(
                "if [ -e clash-{other}{pair} ]; then rm -f clash-{side}{pair}; else touch clash-{side}{pair}; fi"
            ),
            5 => format!("git show origin/main:shared > shared 2>/dev/null || true; echo {id} >> shared"),
            _ => String::new(),
        };
        team.add(
            &cluster[0],
            &id,
            &format!("--max-attempts 99 --path {id} {after}"),
            &format!("{needs} echo {id} > {id}; {more}"),
        );
    }
    let clones = Cluster::NAMES.map(|name| team.clone_as(name));
    let start_worker =
        |cluster: &Cluster, at: usize| team.worker(&cluster[at], "--jobs 2 --ttl 3s").at(&clones[at]).spawn();
    let mut workers: Vec<Process> = (0..3).map(|at| start_worker(&cluster, at)).collect();

    let mut kills = BTreeMap::<_, usize>::new();
    let mut progress = (0, Instant::now());
    while progress.0 < items {
        std::thread::sleep(Duration::from_millis(random.u64(500..3000)));
        let leader = cluster.iter().position(|node| node.status()["space"]["leader"] == node.name.as_str());
        let (kind, at) = match (random.u8(..4), leader) {
            (0, Some(leader)) => ("leaders", leader),
            (1, _) => ("nodes", random.usize(..3)),
            _ => ("workers", random.usize(..3)),
        };
        *kills.entry(kind).or_default() += 1;
        if kind == "workers" {
            drop(std::mem::replace(&mut workers[at], start_worker(&cluster, at)));
        } else {
            cluster[at].kill();
            cluster[at].start();
        }
        for (at, worker) in workers.iter_mut().enumerate() {
            if worker.has_ended() {
                // It may have started while its daemon was down.
                assert!(
                    worker.stdout().contains("no-daemon"),
                    "a worker gave up: {}{}",
                    worker.stdout(),
                    worker.stderr()
                );
                *worker = start_worker(&cluster, at);
            }
        }
        let done = length(&ctl!(cluster[0], "work list --state done").ok()["items"]);
        if done > progress.0 {
            progress = (done, Instant::now());
        }
        assert!(progress.1.elapsed() < STALL, "stalled at {done}: {}", team.ctl(&cluster[0], "report").finish().stdout);
    }
    drop(workers);

    let trailers = team.server("log --format=%(trailers:key=Harness-Item,valueonly) main");
    let landings: BTreeSet<_> = trailers.lines().filter_map(|line| line.split_once(" fence ")).collect();
    let landed: BTreeSet<_> = landings.iter().map(|(id, _)| *id).collect();
    assert_eq!((landings.len(), landed.len()), (items, items), "an item landed twice or never: {trailers}");
    team.repo.git("fetch origin");
    let tips = team.read("tips");
    for tip in tips.lines() {
        let clashes = team.server(&format!("ls-tree --name-only {tip}"));
        let clashes: Vec<_> = clashes.lines().filter_map(|name| name.strip_prefix("clash-")?.get(1..)).collect();
        assert_eq!(clashes.len(), clashes.iter().collect::<BTreeSet<_>>().len(), "tip {tip} is red");
        team.ctl(&cluster[2], &format!("gate --rev {tip}")).ok();
    }
    let kept = team.server("for-each-ref --format=%(objectname) refs/harness");
    let mut attempts = 0;
    for id in landed {
        let item = cluster[1].item(id);
        assert_eq!(team.server(&format!("show {}:{id}", text(&item["commit"]))), id);
        for attempt in item["history"].as_array().unwrap() {
            attempts += 1;
            assert!(
                attempt["commit"].as_str().is_none_or(|commit| kept.contains(commit)),
                "saved work is lost: {attempt}"
            );
        }
    }
    format!("{items} items in {attempts} attempts and {} pushes, through kills of {kills:?}", tips.lines().count())
}
