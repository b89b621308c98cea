//! One agent claims and renews, while another keeps doing the worst that it can to the same node.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Samples;
use crate::support::peer::{Peer, proposal};
use crate::support::{Api, Node};

/// The node is timed for this long while it is quiet, and then as long again beside the neighbour.
const TIMED: Duration = Duration::from_secs(if cfg!(debug_assertions) { 3 } else { 10 });
/// Short, so that a stall of a second or two loses the lease.
const TTL_MS: u64 = 2000;
const TARGET: f64 = 5.0;

type Trouble = fn(&Neighbour);

/// A troublemaker, who goes on until the measurement is over, whatever the answers.
struct Neighbour<'a> {
    node: &'a Node,
    is_ready: AtomicBool,
    is_over: AtomicBool,
    calls: AtomicUsize,
    refusals: AtomicUsize,
}

/// The agent that is timed.
#[derive(Default)]
struct Bystander {
    samples: Samples,
    failures: usize,
}

pub fn measure() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let troubles: [(&str, Trouble); _] = [
        ("intricate globs", intricate_globs),
        ("loose globs", loose_globs),
        ("plain globs", plain_globs),
        ("bad numbers", bad_numbers),
        ("large proposals", large_proposals),
        ("20 waiters", |neighbour| waiters(neighbour, 20)),
        ("200 waiters", |neighbour| waiters(neighbour, 200)),
        ("200 worker slots", worker_slots),
        ("broadcasts", broadcasts),
        ("idle connections", idle_connections),
    ];
    for (name, trouble) in troubles {
        compare(name, trouble);
    }
}

fn compare(name: &str, trouble: Trouble) {
    let node = start_node();
    let (is_ready, is_over, calls, refusals) = Default::default();
    let neighbour = Neighbour { node: &node, is_ready, is_over, calls, refusals };
    let [mut quiet, mut troubled] = <[Bystander; 2]>::default();
    quiet.work_on(&node);
    let lost = thread::scope(|threads| {
        let kept = threads.spawn(|| keep_a_lease(&node, &neighbour.is_over));
        let troublemaker = threads.spawn(|| trouble(&neighbour));
        while !neighbour.is_ready.load(Ordering::Relaxed) && !troublemaker.is_finished() {
            thread::sleep(Duration::from_millis(10));
        }
        troubled.work_on(&node);
        neighbour.is_over.store(true, Ordering::Relaxed);
        kept.join().unwrap()
    });
    let ratio = troubled.samples.percentile_ms(99) / quiet.samples.percentile_ms(99);
    let failures = quiet.failures + troubled.failures;
    println!(
        "  {name:16} quiet: {}; troubled: {}, worst {:.0} ms; p99 ratio {ratio:.1}; {lost} leases lost, {failures} calls failed; \
         {} of the neighbour's {} calls refused{}",
        quiet.samples.summary(),
        troubled.samples.summary(),
        troubled.samples.percentile_ms(100),
        neighbour.refusals.into_inner(),
        neighbour.calls.into_inner(),
        if lost + failures > 0 || ratio > TARGET { "; MISSED" } else { "" },
    );
}

/// Under the usual limit of 1,024 descriptors, which the daemon can't raise.
fn start_node() -> Node {
    let node = Node::new("a").running_after("ulimit -n 1024");
    ctl!(node, "work import -")
        .input(r#"{"id":"own","title":"t","priority":4,"labels":["own"],"repo":"r","paths":[{"file":"app/main.rs"}]}"#)
        .ok();
    node
}

/// Keeps a lease as `run` does, and returns how often it was lost.
fn keep_a_lease(node: &Node, is_over: &AtomicBool) -> usize {
    let mut lost = 0;
    while !is_over.load(Ordering::Relaxed) {
        let ask = json!({"hold": {"resources": [format!("kept-{lost}")]}, "ttlMs": TTL_MS});
        let keep = json!({"fence": Api::connect(node).ok("bystander", "leases/acquire", &ask)["fence"]}).to_string();
        while !is_over.load(Ordering::Relaxed) {
            let asked = Instant::now();
            if Api::connect(node).post("bystander", "leases/keep", &keep).0 != 200
                || asked.elapsed() > Duration::from_millis(TTL_MS)
            {
                lost += 1;
                break;
            }
        }
    }
    lost
}

impl Bystander {
    /// Connects, claims its item, renews the lease and releases it, over and over. Each call is a sample.
    fn work_on(&mut self, node: &Node) {
        let (start, claim) = (Instant::now(), json!({"target": {"item": {"id": "own"}}, "ttlMs": TTL_MS}));
        while start.elapsed() < TIMED {
            let api = &mut Api::connect(node);
            let fence = self.call(api, "leases/acquire", &claim)["fence"].take();
            self.call(api, "leases/renew", &json!({"lease": fence}));
            self.call(api, "leases/finish", &json!({"lease": fence, "verdict": "release"}));
        }
    }

    fn call(&mut self, api: &mut Api, call: &str, body: &Value) -> Value {
        let (status, reply) = self.samples.time(|| api.post("bystander", call, &body.to_string()));
        self.failures += usize::from(status != 200);
        reply
    }
}

impl Neighbour<'_> {
    /// Starts the measurement, and repeats `step` until it ends.
    fn keep_at(&self, mut step: impl FnMut(usize)) {
        self.is_ready.store(true, Ordering::Relaxed);
        (0..).take_while(|_| !self.is_over.load(Ordering::Relaxed)).for_each(&mut step);
    }

    fn count(&self, is_refused: bool) {
        self.calls.fetch_add(1, Ordering::Relaxed);
        self.refusals.fetch_add(is_refused.into(), Ordering::Relaxed);
    }

    fn call(&self, api: &mut Api, agent: &str, call: &str, body: &Value) -> Option<Value> {
        let (status, reply) = api.post(agent, call, &body.to_string());
        self.count(status != 200);
        (status == 200).then_some(reply)
    }

    fn lock(&self, api: &mut Api, shared: bool, glob: impl Fn(usize) -> String) -> Option<Value> {
        let hold = json!({"repo": "r", "paths": Vec::from_iter((0..256).map(glob))});
        self.call(api, "neighbour", "leases/acquire", &json!({"hold": hold, "shared": shared}))
    }

    /// Adds 20,000 items, which a lease and a waiter behind it then keep from being claimed.
    fn hold_up_items(&self, api: &mut Api) -> Value {
        let line = |n| {
            format!(
                "{}\n",
                json!({"title": format!("Item {n}"), "labels": ["theirs"], "repo": "r", "paths": [format!("src/m{n}")]})
            )
        };
        ctl!(self.node, "work import - --timeout 5m").input(&(0..20_000).map(line).collect::<String>()).ok();
        api.ok("neighbour", "leases/acquire", &json!({"hold": {"repo": "r", "paths": ["src/held"]}}));
        json!({"hold": {"repo": "r", "paths": ["src"]}, "wait": true})
    }

    /// Stays in the queue until the measurement ends.
    fn wait(&self, api: &mut Api, ask: &Value, on_queued: impl Fn()) {
        while !self.is_over.load(Ordering::Relaxed) {
            let Some(queued) = self.call(api, "neighbour", "leases/acquire", ask) else { continue };
            on_queued();
            let place = json!({"waiter": queued["waiter"]});
            while self.call(api, "neighbour", "leases/await", &place).is_some_and(|turn| turn == "waiting") {
                if self.is_over.load(Ordering::Relaxed) {
                    return;
                }
            }
        }
    }
}

fn intricate_globs(neighbour: &Neighbour) {
    let api = &mut Api::connect(neighbour.node);
    neighbour.keep_at(|step| drop(neighbour.lock(api, step % 3 < 2, |n| format!("{}{step}-{n}x", "*?".repeat(55)))));
}

/// As many as are admitted, of the kind that no index can tell apart, and with letters that the bystander's path has.
fn loose_globs(neighbour: &Neighbour) {
    let api = &mut Api::connect(neighbour.node);
    let letters = |number: usize| format!("{number:012b}").replace('0', "a").replace('1', "p");
    neighbour.keep_at(|step| drop(neighbour.lock(api, step % 3 < 2, |n| format!("*?{}*", letters(step * 256 + n)))));
}

fn plain_globs(neighbour: &Neighbour) {
    let api = &mut Api::connect(neighbour.node);
    for lease in 0..50 {
        neighbour.lock(api, false, |n| format!("**/held{lease}-{n}.py")).unwrap();
    }
    neighbour.keep_at(|step| {
        if let Some(lease) = neighbour.lock(api, false, |n| format!("**/name{step}-{n}.py")) {
            neighbour.call(api, "neighbour", "leases/finish", &json!({"lease": lease["fence"], "verdict": "release"}));
        }
    });
}

fn bad_numbers(neighbour: &Neighbour) {
    let api = &mut Api::connect(neighbour.node);
    let number = 1_u64 << 53;
    let calls =
        [("await", json!({"waiter": number})), ("keep", json!({"fence": number})), ("renew", json!({"lease": number}))];
    neighbour.keep_at(|step| {
        let (call, body) = &calls[step % calls.len()];
        neighbour.call(api, "neighbour", &format!("leases/{call}"), body);
    });
}

/// From a member: in turn one that fills a frame, and one of the largest that are legal.
fn large_proposals(neighbour: &Neighbour) {
    let (mut member, roster) = Peer::member(neighbour.node, 1, "guest");
    let batch = |count: usize| {
        let items = (0..count).map(|n| json!({"id": format!("large{n}"), "title": "t", "body": "x".repeat(63_000)}));
        proposal(&roster, &member.batch_of(&roster, "large", &json!({"importItems": {"items": Vec::from_iter(items)}})))
    };
    let proposals = [batch(130), batch(8)];
    neighbour.keep_at(|step| {
        let answer = member.ask(&proposals[step % 2]);
        neighbour.count(!answer.is_ok_and(|answer| answer["applied"]["verdicts"].get("Ok").is_some()));
    });
}

fn waiters(neighbour: &Neighbour, count: usize) {
    let api = &mut Api::connect(neighbour.node);
    let writer = neighbour.hold_up_items(api);
    let next = json!({"target": {"next": {"label": "theirs"}}, "hold": {"repo": "r"}, "wait": true});
    let queued = AtomicUsize::new(0);
    let note_queued = || {
        if queued.fetch_add(1, Ordering::Relaxed) == count {
            neighbour.is_ready.store(true, Ordering::Relaxed);
        }
    };
    thread::scope(|threads| {
        threads.spawn(|| neighbour.wait(api, &writer, note_queued));
        crate::support::wait_until("the first waiter is queued", || queued.load(Ordering::Relaxed) > 0);
        for _ in 0..count {
            threads.spawn(|| neighbour.wait(&mut Api::connect(neighbour.node), &next, note_queued));
        }
    });
}

fn worker_slots(neighbour: &Neighbour) {
    let api = &mut Api::connect(neighbour.node);
    let writer = neighbour.hold_up_items(api);
    let worker = std::sync::OnceLock::new();
    neighbour.wait(api, &writer, || {
        worker
            .get_or_init(|| ctl!(neighbour.node, "worker --jobs 200 --label theirs --agent neighbour -- true").spawn());
        neighbour.is_ready.store(true, Ordering::Relaxed);
    });
}

fn broadcasts(neighbour: &Neighbour) {
    let api = &mut Api::connect(neighbour.node);
    let readers = ["reader-1", "reader-2", "reader-3", "bystander"];
    readers.iter().for_each(|reader| drop(neighbour.node.unread(reader)));
    let letter = json!({"to": "all", "body": "word ".repeat(13_000)});
    neighbour.keep_at(|_| {
        let Some(sent) = neighbour.call(api, "neighbour", "mail/send", &letter) else { return };
        for reader in readers {
            neighbour.call(api, reader, "mail/ack", &json!({"ids": [sent["id"]]}));
        }
    });
}

/// Holds 1,100 connections open, and replaces the oldest over and over, since the daemon may have closed them.
fn idle_connections(neighbour: &Neighbour) {
    let socket = neighbour.node.socket();
    let connect = || {
        let connection = UnixStream::connect(&socket);
        neighbour.count(connection.is_err());
        connection
    };
    let mut connections: Vec<_> = (0..1100).map(|_| connect()).collect();
    neighbour.keep_at(|step| {
        connections[step % 1100] = connect();
        thread::sleep(Duration::from_millis(1));
    });
}
