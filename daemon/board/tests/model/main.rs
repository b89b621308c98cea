//! Holds the board to a small model that shares no code with it.
//!
//! The model knows a scope as the set of sample files that it covers, and scans everything it has.

mod waking;

use std::collections::{BTreeMap, BTreeSet};

use harness_board::Board;
use harness_board::table::{Bytes, Direction, Key, Lookup, Range, Tables, in_range};
use harness_proto::api::ListLeases;
use harness_proto::board::command::{Entry, Outcome};
use harness_proto::board::member::{Incarnation, Member, Presence, Role};
use harness_proto::wire::envelope::{Freshness, Metadata, seal};
use harness_proto::{Agent, Code, MemberState, Result, SecretKey, SpaceId, SpaceTime, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// Each scope with the files it covers, out of a/x.rs, a/y.md, b/x.rs and b/y.md, as bits.
const SCOPES: [(&str, u8); 7] = [
    ("a", 0b0011),
    ("B", 0b1100),
    ("a/x.rs", 0b0001),
    ("b/*.md", 0b1000),
    ("*/x.rs", 0b0101),
    ("*/?.md", 0b1010),
    (".", 0b1111),
];
const WAITER_TTL: u64 = 3000;

#[derive(Clone, Default, PartialEq)]
struct Memory(BTreeMap<Bytes, Bytes>);

impl Lookup for Memory {
    fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.0.get(key).cloned())
    }

    fn scan_bytes(&self, range: Range, direction: Direction, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        Ok(in_range(&self.0, &range, direction).take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

impl Tables for Memory {
    fn set_bytes(&mut self, key: Bytes, value: Option<Bytes>) {
        match value {
            Some(value) => self.0.insert(key, value),
            None => self.0.remove(&key),
        };
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ask {
    Item(usize),
    Next,
    Lock { scope: usize, shared: bool },
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Add {
        priority: u8,
        scope: Option<usize>,
        after: Option<usize>,
    },
    Acquire {
        ask: Ask,
        ttl: u64,
        wait: bool,
    },
    /// These pick among the latest fences, live or not.
    Renew(u64),
    Extend(u64, usize),
    Finish(u64, &'static str),
    Steal(u64),
    Cancel(usize),
    Reopen(usize),
}

#[derive(Clone, Debug)]
struct Held {
    agent: u8,
    item: Option<usize>,
    files: u8,
    shared: bool,
    ttl: u64,
    deadline: u64,
    confirmed: bool,
}

struct Item {
    priority: u8,
    files: u8,
    after: Option<usize>,
    failures: u8,
    state: &'static str,
}

#[derive(Default)]
struct Model {
    now: u64,
    fence: u64,
    items: Vec<Item>,
    leases: BTreeMap<u64, Held>,
    /// Each with its agent, its TTL and its own deadline.
    waiters: Vec<(Ask, u8, u64, u64)>,
}

fn clash(a: &Held, b: &Held) -> bool {
    (a.item.is_some() && a.item == b.item) || (a.files & b.files != 0 && !(a.shared && b.shared))
}

impl Model {
    fn want(&self, ask: Ask, agent: u8, ttl: u64) -> Result<Held, Code> {
        let held =
            |item, files, shared| Held { agent, item, files, shared, ttl, deadline: self.now + ttl, confirmed: true };
        match ask {
            Ask::Lock { scope, shared } => Ok(held(None, SCOPES[scope].1, shared)),
            Ask::Next => Err(Code::NothingReady),
            Ask::Item(index) => match self.items.get(index).ok_or(Code::NotFound)? {
                item if !["open", "claimed"].contains(&item.state) => Err(Code::Closed),
                item if item.state == "open"
                    && item.after.is_some_and(|earlier| self.items[earlier].state != "done") =>
                {
                    Err(Code::Blocked)
                }
                item => Ok(held(Some(index), item.files, false)),
            },
        }
    }

    /// `ahead` is how many of the waiters came first.
    fn offer(&self, ask: Ask, agent: u8, ttl: u64, ahead: usize) -> Result<Held, Code> {
        if ask == Ask::Next {
            let mut order: Vec<_> = (0..self.items.len()).collect();
            order.sort_by_key(|index| self.items[*index].priority);
            return order
                .into_iter()
                .find_map(|index| self.offer(Ask::Item(index), agent, ttl, ahead).ok())
                .ok_or(Code::NothingReady);
        }
        let want = self.want(ask, agent, ttl)?;
        let reserved = self.waiters[..ahead].iter().filter_map(|(ask, ..)| self.want(*ask, 0, 0).ok());
        if self.leases.values().cloned().chain(reserved).any(|other| clash(&want, &other)) {
            Err(Code::Held)
        } else {
            Ok(want)
        }
    }

    fn grant(&mut self, lease: Held) {
        if let Some(index) = lease.item {
            self.items[index].state = "claimed";
        }
        self.fence += 1;
        self.leases.insert(self.fence, lease);
    }

    fn end(&mut self, fence: u64, how: &'static str) {
        let Some(item) = self.leases.remove(&fence).unwrap().item.map(|index| &mut self.items[index]) else { return };
        item.failures += u8::from(how == "fail");
        item.state = match how {
            "done" | "cancelled" => how,
            "fail" if item.failures >= 3 => "parked",
            _ => "open",
        };
    }

    fn serve(&mut self) {
        let mut index = 0;
        while let Some(&(ask, agent, ttl, deadline)) = self.waiters.get(index) {
            match self.offer(ask, agent, ttl, index) {
                Ok(lease) => self.grant(Held { deadline, confirmed: false, ..lease }),
                Err(Code::Closed) => {}
                Err(_) => {
                    index += 1;
                    continue;
                }
            }
            self.waiters.remove(index);
        }
    }

    fn pass(&mut self, millis: u64) {
        self.now += millis;
        self.waiters.retain(|(.., deadline)| *deadline > self.now);
        for (fence, lease) in
            self.leases.clone().into_iter().filter(|(_, lease)| lease.deadline <= self.now).collect::<Vec<_>>()
        {
            self.end(fence, if lease.confirmed { "fail" } else { "release" });
        }
        self.serve();
    }

    fn own(&self, fence: u64, agent: u8) -> Result<Held, Code> {
        Some(self.leases.get(&fence).ok_or(Code::StaleFence)?.clone())
            .filter(|lease| lease.agent == agent)
            .ok_or(Code::NotHolder)
    }

    fn recent(&self, back: u64) -> u64 {
        self.fence.saturating_sub(back)
    }

    fn step(&mut self, agent: u8, step: Step) -> Result<(), Code> {
        match step {
            Step::Add { after: Some(earlier), .. } if earlier == self.items.len() => return Err(Code::DependencyCycle),
            Step::Add { after: Some(earlier), .. } if earlier > self.items.len() => return Err(Code::NotFound),
            Step::Add { priority, scope, after } => self.items.push(Item {
                priority,
                files: scope.map_or(0, |scope| SCOPES[scope].1),
                after,
                failures: 0,
                state: "open",
            }),
            Step::Acquire { ask, ttl, wait } => match self.offer(ask, agent, ttl, self.waiters.len()) {
                Ok(lease) => self.grant(lease),
                Err(Code::Held | Code::Blocked | Code::NothingReady) if wait => {
                    self.waiters.push((ask, agent, ttl, self.now + WAITER_TTL))
                }
                Err(code) => return Err(code),
            },
            Step::Renew(back) => {
                let lease = self.own(self.recent(back), agent)?;
                self.leases
                    .insert(self.recent(back), Held { deadline: self.now + lease.ttl, confirmed: true, ..lease });
            }
            Step::Extend(back, scope) => {
                let (fence, mut lease) = (self.recent(back), self.own(self.recent(back), agent)?);
                lease.files |= SCOPES[scope].1;
                if self.leases.iter().any(|(other, held)| *other != fence && clash(&lease, held)) {
                    return Err(Code::Held);
                }
                self.leases.insert(fence, lease);
            }
            Step::Finish(back, how) => self.own(self.recent(back), agent).map(|_| self.end(self.recent(back), how))?,
            Step::Steal(back) => {
                let lease = self.leases.get(&self.recent(back)).ok_or(Code::StaleFence)?.clone();
                self.end(self.recent(back), "release");
                self.grant(Held { agent, deadline: self.now + lease.ttl, confirmed: true, ..lease });
            }
            Step::Cancel(index) => {
                if ["done", "cancelled"].contains(&self.items.get(index).ok_or(Code::NotFound)?.state) {
                    return Err(Code::Closed);
                }
                self.leases.retain(|_, lease| lease.item != Some(index));
                self.items[index].state = "cancelled";
            }
            Step::Reopen(index) => {
                let item = self.items.get_mut(index).ok_or(Code::NotFound)?;
                if ["open", "claimed"].contains(&item.state) {
                    return Err(Code::InvalidRequest);
                }
                (item.state, item.failures) = ("open", 0);
            }
        }
        self.serve();
        Ok(())
    }

    fn command(&self, step: Step) -> Value {
        let id = |index: usize| format!("i{index}");
        let paths = |scope: Option<usize>| {
            Vec::from_iter(scope.map(|scope| {
                if SCOPES[scope].0 == "a/x.rs" { json!({"file": "a/x.rs"}) } else { json!(SCOPES[scope].0) }
            }))
        };
        let hold = |scope| json!({"repo": "r", "paths": paths(scope)});
        match step {
            Step::Add { priority, scope, after } => {
                json!({"addItem": {"id": id(self.items.len()), "title": "t", "priority": priority, "repo": "r", "paths": paths(scope), "after": Vec::from_iter(after.map(id))}})
            }
            Step::Acquire { ask, ttl, wait } => {
                let (target, scope, shared) = match ask {
                    Ask::Item(index) => (json!({"item": {"id": id(index)}}), None, false),
                    Ask::Next => (json!({"next": {}}), None, false),
                    Ask::Lock { scope, shared } => (Value::Null, Some(scope), shared),
                };
                json!({"acquire": {"target": target, "hold": hold(scope), "shared": shared, "ttlMs": ttl, "wait": wait}})
            }
            Step::Renew(back) => json!({"renew": {"lease": self.recent(back)}}),
            Step::Extend(back, scope) => json!({"extend": {"fence": self.recent(back), "hold": hold(Some(scope))}}),
            Step::Finish(back, how) => json!({"finish": {"lease": self.recent(back), "verdict": how}}),
            Step::Steal(back) => json!({"takeOver": {"fence": self.recent(back), "reason": "because"}}),
            Step::Cancel(index) => json!({"cancelItem": {"id": id(index), "steal": true}}),
            Step::Reopen(index) => json!({"reopenItem": {"id": id(index)}}),
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    let (item, scope, back) = (|| 0..6_usize, || 0..SCOPES.len(), || 0..3_u64);
    let ask = prop_oneof![
        item().prop_map(Ask::Item),
        Just(Ask::Next),
        (scope(), any::<bool>()).prop_map(|(scope, shared)| Ask::Lock { scope, shared })
    ];
    prop_oneof![
        3 => (0..3_u8, prop::option::of(scope()), prop::option::weighted(0.3, item())).prop_map(|(priority, scope, after)| Step::Add { priority, scope, after }),
        8 => (ask, 500..6000_u64, prop::bool::weighted(0.3)).prop_map(|(ask, ttl, wait)| Step::Acquire { ask, ttl, wait }),
        2 => back().prop_map(Step::Renew),
        1 => (back(), scope()).prop_map(|(back, scope)| Step::Extend(back, scope)),
        5 => (back(), prop::sample::select(vec!["release", "done", "fail"])).prop_map(|(back, how)| Step::Finish(back, how)),
        1 => back().prop_map(Step::Steal),
        1 => item().prop_map(Step::Cancel),
        1 => item().prop_map(Step::Reopen),
    ]
}

fn founded(key: &SecretKey) -> Board<Memory> {
    let mut board = Board::load(SpaceId::default(), Memory::default()).unwrap();
    let founder = Member {
        next_state: None,
        id: key.id(),
        name: "n".parse().unwrap(),
        role: Role::Peer,
        state: MemberState::Member,
        raft_id: 0,
        presence: Presence::default(),
    };
    board.found(Incarnation::default(), founder, Timestamp::default()).unwrap();
    assert_eq!(board.take_derived().len(), 1);
    board
}

fn under_rules(board: Board<Memory>, rules: u32) -> Board<Memory> {
    let mut tables = board.tables().clone();
    let mut meta: Value = tables.require(&Key::table("meta")).unwrap();
    meta["rules"] = rules.into();
    tables.put(Key::table("meta"), &meta).unwrap();
    Board::load(SpaceId::default(), tables).unwrap()
}

fn entry(key: &SecretKey, seen: u64, time: u64, request: &Value) -> Entry {
    let freshness = Freshness::Stored { seen: SpaceTime(seen) };
    let metadata = Metadata { id: uuid::Uuid::nil(), audience: None, space: Some(SpaceId::default()), freshness };
    let batch =
        seal(key, metadata, &json!({"board.batch": {"incarnation": Incarnation::default(), "requests": [request]}}))
            .unwrap();
    Entry { rules: 1, time: SpaceTime(time), wall: Timestamp::from_millis(time), batch: Some(batch) }
}

fn outcome(board: &mut Board<Memory>, entry: &Entry) -> Outcome {
    outcomes(board, entry).remove(0)
}

fn outcomes(board: &mut Board<Memory>, entry: &Entry) -> Vec<Outcome> {
    let outcomes = board.apply(entry).unwrap().unwrap();
    board.write_back().unwrap();
    outcomes
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_board_agrees_with_the_model(steps in prop::collection::vec((0..2_u8, prop_oneof![30 => 0..600_u64, 1 => Just(700_000)], step(), prop::bool::weighted(0.2)), 1..80)) {
        let key = SecretKey::from_seed([1; 32]);
        let (mut model, mut replayed, mut restored) = (Model::default(), founded(&key), founded(&key));
        let mut ended = BTreeSet::new();
        for (number, (agent, millis, step, snapshot)) in steps.into_iter().enumerate() {
            let (before, last_fence, live_before) = (model.now, model.fence, model.leases.clone());
            model.pass(millis);
            let entry = entry(&key, before, model.now, &json!({"id": number.to_string(), "agent": agent.to_string(), "command": model.command(step)}));
            let decided = outcome(&mut replayed, &entry);
            prop_assert_eq!(decided.result.as_ref().map(drop).map_err(|error| error.code), model.step(agent, step));

            let anybody = Agent { node: key.id(), name: "x".parse().unwrap() };
            let live = replayed.list_leases(&anybody, &ListLeases::default(), SpaceTime(0)).leases;
            let listed: Vec<_> = live.iter().map(|lease| (lease.fence.0, lease.holder.clone(), lease.item.as_ref().map(ToString::to_string))).collect();
            let expected: Vec<_> = model.leases.iter().map(|(fence, lease)| (*fence, format!("{}@n", lease.agent), lease.item.map(|index| format!("i{index}")))).collect();
            prop_assert_eq!(listed, expected);
            for (fence, lease) in &model.leases {
                prop_assert!(!model.leases.range(..fence).any(|(_, other)| clash(lease, other)), "two conflicting leases");
                prop_assert!(!ended.contains(fence) && (live_before.contains_key(fence) || *fence > last_fence), "a fence that didn't rise");
            }
            ended.extend(live_before.into_keys().filter(|fence| !model.leases.contains_key(fence)));

            if snapshot {
                restored = Board::load(SpaceId::default(), restored.tables().clone()).unwrap();
            }
            prop_assert_eq!(outcome(&mut restored, &entry), decided);
            prop_assert!(restored.tables() == replayed.tables(), "a snapshot differs from a replay");
            prop_assert_eq!(restored.take_derived(), replayed.take_derived());
        }
    }
}

#[test]
fn a_batch_is_refused_before_its_requests_are_forgotten() {
    let key = SecretKey::from_seed([1; 32]);
    let request = json!({"id": "once", "agent": "x", "command": {"addItem": {"title": "t"}}});
    for gap in [1, 299_999, 600_000, 600_001, 86_400_000] {
        let mut board = founded(&key);
        assert!(!outcome(&mut board, &entry(&key, 0, 0, &request)).replayed);
        for time in (1..8).map(|step| step * gap) {
            match board.apply(&entry(&key, 0, time, &request)).unwrap() {
                Ok(outcomes) => assert!(outcomes[0].replayed, "{time}"),
                Err(refusal) => assert!(refusal.code == Code::Replayed && time - gap > 600_000, "{time}"),
            }
        }
    }
}

#[test]
fn a_replica_halts_at_rules_that_it_does_not_know() {
    let mut board = founded(&SecretKey::from_seed([1; 32]));
    let entry = Entry { rules: harness_board::RULES + 1, time: SpaceTime(5), wall: Timestamp::default(), batch: None };
    assert_eq!((board.apply(&entry).unwrap_err().code, board.now()), (Code::UnsupportedFormat, SpaceTime(0)));
}

#[test]
fn an_unknown_command_halts_a_replica_only_if_a_member_signed_it_under_rules_2() {
    let key = SecretKey::from_seed([1; 32]);
    let request = json!({"id": "new", "agent": "x", "command": {"teleport": {}}});
    let strangers = entry(&SecretKey::from_seed([2; 32]), 0, 0, &request);
    assert!(founded(&key).apply(&strangers).unwrap().is_err());

    let mut board = under_rules(founded(&key), 1);
    let members = entry(&key, 0, 0, &request);
    assert_eq!(board.apply(&members).unwrap().unwrap_err().code, Code::MalformedEnvelope);
    assert_eq!(board.apply(&Entry { rules: 2, ..members }).unwrap_err().code, Code::UnsupportedFormat);

    let mut newer = board.tables().clone();
    let mut meta: Value = newer.require(&Key::table("meta")).unwrap();
    meta["rules"] = (harness_board::RULES + 1).into();
    newer.put(Key::table("meta"), &meta).unwrap();
    assert_eq!(Board::load(SpaceId::default(), newer).err().unwrap().code, Code::UnsupportedFormat);
}
