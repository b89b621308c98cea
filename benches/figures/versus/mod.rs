//! harnessd and etcd in turn, on the same work: a durable claim, then its release.
//!
//! Needs `etcd` and `etcdctl`, from Debian's etcd-server and etcd-client.

mod etcd;
mod ours;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, select_ok};
use tokio::time::sleep;

use crate::Samples;
use crate::usage::{cpu_time, memory_mb};

const ROUNDS: usize = 5;
const WARM_UP: Duration = Duration::from_millis(500);
const SPELL: Duration = Duration::from_secs(3);
const CROWD: usize = 64;
/// After the leader is killed, another client tries a write this often.
const TRY_EVERY: Duration = Duration::from_millis(10);
/// Each client claims a key of its own.
const KEYS: usize = 500;

trait Contender: Sized {
    type Client: Client;

    async fn start(nodes: usize) -> Self;
    async fn leader(&self) -> usize;
    async fn connect(&self, node: usize, keys: impl Iterator<Item = usize>) -> Vec<Self::Client>;
    fn pids(&self) -> Vec<u32>;
    fn kill(&mut self, node: usize);
    /// Its own command-line client, making one write.
    fn command(&self, node: usize, key: usize) -> Command;
}

trait Client {
    /// An error is any answer but a grant.
    async fn claim(&mut self) -> Result<(), String>;
    async fn release(&mut self);
}

struct Load {
    claims: Samples,
    writes_a_second: f64,
    cpu_us_a_write: f64,
}

pub fn against_etcd() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let round = |_| (runtime.block_on(measure::<ours::Ours>()), runtime.block_on(measure::<etcd::Etcd>()));
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    println!("  {:52}{:>28}{:>28}  ratio", "median (least to most)", "harnessd", "etcd");
    for (row, (name, _)) in ours[0].iter().enumerate() {
        let [(ours, our_spread), (theirs, their_spread)] = [&ours, &theirs].map(|rounds| {
            let mut values: Vec<_> = rounds.iter().map(|figures| figures[row].1).collect();
            values.sort_by(f64::total_cmp);
            let (median, digits) = (values[ROUNDS / 2], if values[0] < 100.0 { 2 } else { 0 });
            (median, format!("{median:.digits$} ({:.digits$} to {:.digits$})", values[0], values[ROUNDS - 1]))
        });
        println!("  {name:52}{our_spread:>28}{their_spread:>28}  {:.2}", ours / theirs);
    }
}

/// Receipts are filed after the replies, so this shows that a long load leaves no more to do than a short one.
pub fn under_a_long_load() {
    const SPELLS: usize = 20;
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let cluster = ours::Ours::start(3).await;
        let leader = cluster.leader().await;
        for spell in 1..=SPELLS {
            let rate = load(&cluster, cluster.connect(leader, 0..CROWD).await).await.writes_a_second;
            let (seconds, unfiled) = ((WARM_UP + SPELL).as_secs_f64() * spell as f64, cluster.most_unfiled());
            let memory = largest_mb(&cluster);
            println!("  after {seconds:4.1} s: {rate:.0} writes a second; {unfiled} receipts unfiled; {memory:.0} MB");
        }
    });
}

fn largest_mb(cluster: &impl Contender) -> f64 {
    cluster.pids().into_iter().map(|pid| memory_mb(pid, "VmRSS")).fold(0.0, f64::max)
}

async fn measure<C: Contender>() -> Vec<(String, f64)> {
    let mut figures = Vec::new();
    for nodes in [1, 3] {
        let mut cluster = C::start(nodes).await;
        let mut note = |name: &str, value: f64| figures.push((format!("{nodes} node(s), {name}"), value));
        sleep(Duration::from_secs(1)).await;
        note("memory when idle, MB", largest_mb(&cluster));

        let leader = cluster.leader().await;
        let mut alone = load(&cluster, cluster.connect(leader, 0..1).await).await;
        note("1 client, claim p50, ms", alone.claims.percentile_ms(50));
        note("1 client, claim p99, ms", alone.claims.percentile_ms(99));
        let crowd = load(&cluster, cluster.connect(leader, 0..CROWD).await).await;
        note("64 clients, writes a second", crowd.writes_a_second);
        note("64 clients, servers' CPU a write, µs", crowd.cpu_us_a_write);
        if nodes > 1 {
            let spread = (0..nodes).map(|node| cluster.connect(node, (node..CROWD).step_by(nodes)));
            let spread = join_all(spread).await.into_iter().flatten().collect();
            note("64 clients on all nodes, writes a second", load(&cluster, spread).await.writes_a_second);
        }
        note("memory after load, MB", largest_mb(&cluster));

        let mut commands = Samples::default();
        for mut command in (0..100).map(|key| cluster.command(leader, key)) {
            assert!(commands.time(|| command.stdout(Stdio::null()).status().unwrap()).success());
        }
        note("one command as a process, ms", commands.percentile_ms(50));
        if nodes > 1 {
            note("first write after the leader is killed, ms", fail_over(&mut cluster).await.as_secs_f64() * 1000.0);
        }
    }
    figures
}

async fn load<C: Contender>(cluster: &C, mut clients: Vec<C::Client>) -> Load {
    let mut run = async |spell| {
        let (start, mut claims) = (Instant::now(), Samples::default());
        let cycle = async |client: &mut C::Client| {
            let mut times = Vec::new();
            while start.elapsed() < spell {
                let asked = Instant::now();
                client.claim().await.unwrap();
                times.push(asked.elapsed());
                client.release().await;
            }
            times
        };
        claims.0.extend(join_all(clients.iter_mut().map(cycle)).await.into_iter().flatten());
        (claims, start.elapsed())
    };
    run(WARM_UP).await;
    let cpu = || cluster.pids().into_iter().map(cpu_time).sum::<Duration>();
    let before = cpu();
    let (claims, took) = run(SPELL).await;
    let writes = 2.0 * claims.0.len() as f64;
    Load {
        claims,
        writes_a_second: writes / took.as_secs_f64(),
        cpu_us_a_write: (cpu() - before).as_secs_f64() * 1e6 / writes,
    }
}

/// etcd drops a write that was sent on to a dead leader, so no one client's patience is left to decide this.
async fn fail_over<C: Contender>(cluster: &mut C) -> Duration {
    let leader = cluster.leader().await;
    let mut clients = cluster.connect((leader + 1) % 3, 100..KEYS).await;
    let killed = Instant::now();
    cluster.kill(leader);
    let tries = (0..).zip(&mut clients).map(|(n, client)| {
        Box::pin(async move {
            sleep(n * TRY_EVERY).await;
            client.claim().await
        })
    });
    select_ok(tries).await.map(|_| killed.elapsed()).unwrap()
}
