//! The loop that steps turmoil and every node, one tick at a time, and the nemesis's hold on them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use harness_robustness::{Fault, Machines, Port, wait_for};
use tokio::sync::oneshot;
use turmoil::Sim;

use crate::disk::Disk;
use crate::libc_hooks::set_wall_clock;
use crate::network::{Card, PORT, QUEUED_PACKETS, Weather};
use crate::node::{Host, State, TICK};

/// The true time at the start, which is in 2027.
const BEGINNING: Duration = Duration::from_secs(1_800_000_000);

thread_local! {
    /// What the node that is being stepped has logged.
    static LOGGED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A runtime can't be made or dropped inside another, so the nemesis leaves that to the loop.
type Order = Box<dyn FnOnce(&mut Sim, &mut Room)>;

#[derive(Clone)]
pub struct World(Rc<RefCell<Room>>);

struct Room {
    hosts: BTreeMap<String, Host>,
    /// Of each node's present run.
    logs: BTreeMap<String, String>,
    /// All the nodes' logs, in order.
    transcript: String,
    orders: Vec<Order>,
    weather: Rc<Cell<Weather>>,
    cuts: Vec<(String, String)>,
    lost_writes: usize,
    dice: Rng,
}

pub struct Outcome<R> {
    /// `None` if the scenario panicked.
    pub result: Option<R>,
    pub transcript: String,
    pub lost_writes: usize,
    pub elapsed: Duration,
}

struct Logged;

/// Runs `scenario` beside the clients that it starts, until it ends.
pub fn simulate<R: 'static>(seed: u64, scenario: impl AsyncFnOnce(World) -> R + 'static) -> Outcome<R> {
    set_wall_clock(BEGINNING);
    let filter = std::env::var("HARNESS_LOG").unwrap_or("warn,harness_daemon=info,openraft=off,turmoil=off".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| Logged);
    logs.with_ansi(false).without_time().with_target(false).init();
    // tokio catches the panic of a node's task, and the nemesis looks for it in the node's log.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!("{panic}");
        print_panic(panic);
    }));

    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .tick_duration(TICK)
        .simulation_duration(Duration::from_secs(3600))
        .max_message_latency(Duration::from_millis(3))
        .udp_capacity(QUEUED_PACKETS)
        .build();
    let (hosts, logs, transcript, orders, weather, cuts) = Default::default();
    let room = Room { hosts, logs, transcript, orders, weather, cuts, lost_writes: 0, dice: Rng::with_seed(!seed) };
    let world = World(Rc::new(RefCell::new(room)));
    let (done, mut result) = oneshot::channel();
    let running = world.clone();
    sim.client("clients", async move {
        let _ = done.send(scenario(running).await);
        Ok(())
    });
    loop {
        set_wall_clock(BEGINNING + sim.elapsed());
        if !matches!(sim.step(), Ok(false)) {
            break;
        }
        let room = &mut *world.0.borrow_mut();
        for order in std::mem::take(&mut room.orders) {
            order(&mut sim, room);
        }
        room.step_nodes(sim.elapsed());
    }
    let room = &mut *world.0.borrow_mut();
    room.hosts.clear();
    let transcript = std::mem::take(&mut room.transcript);
    Outcome { result: result.try_recv().ok(), transcript, lost_writes: room.lost_writes, elapsed: sim.elapsed() }
}

impl Room {
    fn step_nodes(&mut self, elapsed: Duration) {
        LOGGED.take();
        for host in self.hosts.values_mut() {
            let Some(run) = &mut host.run else { continue };
            let true_ms = (BEGINNING + elapsed).as_millis() as u64;
            set_wall_clock(Duration::from_millis(true_ms.saturating_add_signed(host.clock_offset_ms)));
            run.step();
            for line in String::from_utf8(LOGGED.take()).unwrap().lines() {
                let line = format!("{:>7} {} {line}\n", elapsed.as_millis(), host.name);
                *self.logs.entry(host.name.clone()).or_default() += &line;
                self.transcript += &line;
            }
        }
    }

    fn host(&mut self, node: &str) -> &mut Host {
        self.hosts.get_mut(node).expect("a node that has run")
    }
}

impl World {
    /// How often a node has logged `text` since it last started.
    pub fn count_logged(&self, node: &str, text: &str) -> usize {
        self.0.borrow().logs.get(node).map_or(0, |log| log.matches(text).count())
    }

    pub fn hang_store(&self, node: &str) {
        self.0.borrow_mut().host(node).disk.hang_store();
    }

    pub fn hang_logs(&self, node: &str) {
        self.0.borrow_mut().host(node).disk.hang_logs();
    }

    /// Until the next healing.
    pub fn move_far_away(&self, node: &str, distance_ms: u64) {
        let far = Some((turmoil::lookup(node), Duration::from_millis(distance_ms)));
        self.0.borrow().weather.update(|weather| Weather { far, ..weather });
    }

    async fn order<R: 'static>(&self, node: &str, order: impl FnOnce(&mut Sim, &mut Room, &str) -> R + 'static) -> R {
        let (done, result) = oneshot::channel();
        let node = node.to_owned();
        self.0.borrow_mut().orders.push(Box::new(move |sim, room| drop(done.send(order(sim, room, &node)))));
        result.await.unwrap()
    }

    fn set_state(&self, node: &str, state: State) {
        self.0.borrow_mut().host(node).run.as_mut().expect("a running node").state = state;
    }
}

impl Machines for World {
    async fn start(&mut self, node: &str, roaming: bool) -> Port {
        let start = move |sim: &mut Sim, room: &mut Room, node: &str| {
            let host = room.hosts.entry(node.into()).or_insert_with(|| {
                let card = Card::install(sim, node, room.weather.clone(), room.dice.fork());
                Host::new(node, (sim.lookup(node), PORT).into(), card, Disk::new(room.dice.fork()))
            });
            host.start(roaming);
            host.port()
        };
        let port = self.order(node, start).await;
        wait_for("the node listens", async || self.0.borrow_mut().host(node).is_listening().then_some(())).await;
        port
    }

    async fn stop(&mut self, node: &str) -> String {
        let has_stopped = async || {
            let mut room = self.0.borrow_mut();
            let run = room.host(node).run.as_ref().expect("a running node");
            run.stop.cancel();
            run.has_ended().then_some(())
        };
        wait_for("the node has stopped", has_stopped).await;
        self.kill(node).await
    }

    async fn kill(&mut self, node: &str) -> String {
        let cut_power = |_: &mut Sim, room: &mut Room, node: &str| {
            room.lost_writes += room.host(node).cut_power();
            room.logs.remove(node).unwrap_or_default()
        };
        self.order(node, cut_power).await
    }

    fn pause(&mut self, node: &str) {
        let sleeps = self.0.borrow_mut().dice.bool();
        self.set_state(node, if sleeps { State::Asleep } else { State::Frozen });
    }

    fn resume(&mut self, node: &str) {
        self.set_state(node, State::Running);
    }

    fn shift_clock(&mut self, node: &str, offset_ms: i64) {
        self.0.borrow_mut().host(node).clock_offset_ms = offset_ms;
    }

    fn cut_one_way(&mut self, from: &str, to: &str) {
        turmoil::partition_oneway(from, to);
        self.0.borrow_mut().cuts.push((from.into(), to.into()));
    }

    fn spoil(&mut self, fault: Fault, strength: f64) {
        self.0.borrow().weather.update(|weather| match fault {
            Fault::Loss => Weather { loss: 0.05 + 0.45 * strength, ..weather },
            Fault::Duplication => Weather { duplication: 0.2 + 0.8 * strength, ..weather },
            _ => Weather { delay: Duration::from_secs_f64(0.01 + 0.3 * strength), ..weather },
        });
    }

    fn heal(&mut self) {
        let mut room = self.0.borrow_mut();
        room.weather.take();
        room.cuts.drain(..).for_each(|(from, to)| turmoil::repair_oneway(from, to));
    }
}

impl io::Write for Logged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOGGED.with_borrow_mut(|logged| logged.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
