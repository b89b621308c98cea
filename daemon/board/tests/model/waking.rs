//! Holds the waking of only some waiters to rules 1, which try them all, and budgets to being the same on every replica.

use harness_proto::{Fence, WaiterId};

use super::*;

/// A board that gets each entry twice: once as it is, and once after it is read back from its tables.
struct Replicas {
    key: SecretKey,
    replayed: Board<Memory>,
    restored: Board<Memory>,
    requests: usize,
}

impl Replicas {
    fn under(rules: u32) -> Self {
        let key = SecretKey::from_seed([1; 32]);
        let board = || under_rules(founded(&key), rules);
        Self { replayed: board(), restored: board(), key, requests: 0 }
    }

    fn apply(&mut self, entry: &Entry) -> Vec<Outcome> {
        let outcomes = super::outcomes(&mut self.replayed, entry);
        self.restored = Board::load(SpaceId::default(), self.restored.tables().clone()).unwrap();
        assert_eq!(super::outcomes(&mut self.restored, entry), outcomes);
        assert!(self.restored.tables() == self.replayed.tables(), "a snapshot differs from a replay");
        outcomes
    }

    fn run_after(&mut self, millis: u64, agent: &str, command: &Value) -> Result<Value, Code> {
        self.requests += 1;
        let request = json!({"id": self.requests.to_string(), "agent": agent, "command": command});
        let now = self.replayed.now().0;
        let outcome = self.apply(&entry(&self.key, now, now + millis, &request)).remove(0);
        outcome.result.map(|reply| json!(reply)).map_err(|error| error.code)
    }

    fn run(&mut self, command: Value) -> Result<Value, Code> {
        self.run_after(0, "x", &command)
    }

    fn tick(&mut self, rules: u32) {
        self.apply(&Entry { rules, time: self.replayed.now(), wall: Timestamp::default(), batch: None });
    }

    fn turn(&self, agent: &str, waiter: u64) -> Option<Result<Value, Code>> {
        let turn =
            self.replayed.turn_of(&Agent { node: self.key.id(), name: agent.parse().unwrap() }, WaiterId(waiter))?;
        Some(turn.map(|turn| json!(turn)).map_err(|error| error.code))
    }
}

fn lock(paths: impl IntoIterator<Item = String>, shared: bool) -> Value {
    json!({"acquire": {"hold": {"repo": "r", "paths": Vec::from_iter(paths)}, "shared": shared}})
}

fn command() -> impl Strategy<Value = Value> {
    let id = || (0..5).prop_map(|number| format!("i{number}"));
    let some = |words: &'static [&'static str]| {
        prop::option::weighted(0.3, prop::sample::select(words)).prop_map(Vec::from_iter)
    };
    let paths = || prop::collection::vec(prop::sample::select(SCOPES.map(|(scope, _)| scope).to_vec()), 0..2);
    let target = prop_oneof![
        (id(), any::<bool>()).prop_map(|(id, create)| json!({"item": {"id": id, "create": create}})),
        some(&["x", "y"]).prop_map(|label| json!({"next": {"label": label.first()}})),
        Just(Value::Null),
    ];
    let worktree = prop::option::weighted(0.2, Just(json!({"id": harness_proto::Digest::of("w"), "sole": true})));
    let acquire = (target, paths(), some(&["db"]), any::<bool>(), prop::bool::weighted(0.7), worktree, 500..4000_u64);
    prop_oneof![
        10 => acquire.prop_map(|(target, paths, resources, shared, wait, worktree, ttl)| {
            let hold = json!({"repo": "r", "paths": paths, "resources": resources});
            json!({"acquire": {"shared": shared && target.is_null(), "target": target, "hold": hold, "wait": wait, "worktree": worktree, "ttlMs": ttl}})
        }),
        3 => (id(), paths(), some(&["x", "y"]), some(&["gpu"]), some(&["i0", "i1"])).prop_map(|(id, paths, labels, needs, after)| {
            json!({"addItem": {"id": id, "title": "t", "repo": "r", "paths": paths, "labels": labels, "needs": needs, "after": after}})
        }),
        3 => (id(), paths(), paths(), some(&["x", "y"]), some(&["gpu"]), some(&["i0", "i1"])).prop_map(|(id, add, remove, labels, needs, after)| {
            let edit = json!({"add": add, "remove": remove});
            json!({"editItem": {"id": id, "repo": "r", "paths": edit, "labels": {"add": labels}, "needs": {"add": needs}, "after": {"remove": after}}})
        }),
        6 => (1..12, prop::sample::select(&["release", "done", "fail"])).prop_map(|(fence, how)| json!({"finish": {"lease": fence, "verdict": how}})),
        2 => (1..12).prop_map(|fence| json!({"renew": {"lease": fence}})),
        1 => (1..12, paths()).prop_map(|(fence, paths)| json!({"extend": {"fence": fence, "hold": {"repo": "r", "paths": paths}}})),
        1 => (1..12).prop_map(|fence| json!({"takeOver": {"fence": fence, "reason": "because"}})),
        2 => (1..12).prop_map(|waiter| json!({"withdraw": {"waiter": waiter}})),
        2 => prop::collection::btree_set(1..30, 0..25).prop_map(|waiters| json!({"upkeep": {"renew": waiters, "abandon": [], "waiters": waiters}})),
        1 => some(&["gpu"]).prop_map(|has| json!({"presence": {"addresses": [], "roaming": false, "capabilities": has}})),
        1 => id().prop_map(|id| json!({"cancelItem": {"id": id, "steal": true}})),
        1 => id().prop_map(|id| json!({"reopenItem": {"id": id}})),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn waking_some_waiters_comes_to_the_same_as_trying_all(
        steps in prop::collection::vec((prop::sample::select(&["x", "x", "y"]), 0..300_u64, command()), 30..70),
        raised_at in 0..20_usize,
    ) {
        let (mut all, mut some) = (Replicas::under(1), Replicas::under(1));
        for (number, (agent, millis, command)) in steps.into_iter().enumerate() {
            if number == raised_at {
                some.tick(2);
            }
            let [expected, outcome] = [&mut all, &mut some].map(|board| board.run_after(millis, agent, &command).map(drop));
            prop_assert_eq!(outcome, expected);
            prop_assert_eq!(some.replayed.take_derived(), all.replayed.take_derived());
            for (agent, waiter) in (1..=number as u64 + 1).flat_map(|waiter| [("x", waiter), ("y", waiter)]) {
                prop_assert_eq!(some.turn(agent, waiter), all.turn(agent, waiter));
            }
        }
    }
}

#[test]
fn a_search_for_the_next_item_goes_on_over_entries_and_is_not_repeated() {
    let mut board = Replicas::under(2);
    let item = |number, folder| json!({"id": format!("{folder}{number}"), "title": "t", "repo": "r", "paths": [format!("{folder}/{number}")]});
    let items: Vec<_> = (0..800).map(|number| item(number, "src")).chain([item(0, "doc"), item(1, "doc")]).collect();
    let next = |wait| json!({"acquire": {"target": {"next": {"label": null}}, "hold": {"repo": "r"}, "wait": wait}});
    board.run(lock(["src".into()], false)).unwrap();
    board.run(next(true)).unwrap();
    board.run(json!({"importItems": {"items": items}})).unwrap();

    // The waiter's search is unfinished, and the item that it will find is not for a newcomer.
    assert_eq!(board.turn("x", 1), Some(Ok(json!("waiting"))));
    assert_eq!(board.replayed.next_deadline(), Some(board.replayed.now()));
    assert_eq!(board.run(next(false)), Err(Code::Deferred));
    (0..4).for_each(|_| board.tick(2));
    assert_eq!(board.run(next(false)).unwrap()["acquired"]["item"], "doc1");
    assert_eq!(board.turn("x", 1), Some(Ok(json!({"offered": 2}))));

    board.run(json!({"finish": {"lease": 1, "verdict": "release"}})).unwrap();
    board.run(lock(["SRC".into()], true)).unwrap();
    assert_eq!(board.run(next(false)), Err(Code::NothingReady));
}

#[test]
fn intricate_globs_from_rules_1_keep_their_effect_and_cost_others_nothing() {
    let globs = |end: &'static str| (0..256).map(move |number| format!("{}{number}{end}", "*?".repeat(50)));
    let mut board = Replicas::under(1);
    board.run(lock(globs("x"), true)).unwrap();
    board.tick(2);
    assert_eq!(board.run(lock(globs("y"), true)), Err(Code::TooLarge));
    assert_eq!(board.run(lock([format!("{}7x", "a".repeat(50))], false)), Err(Code::Held));
    board.run(lock(["src/main.rs".into(), "*.md".into()], false)).unwrap();
    // None of these overlaps, but that takes too long to find out.
    let costly = (0..100).map(|number| format!("{}{}?", "a".repeat(40), char::from_u32(0x4e00 + number).unwrap()));
    assert_eq!(board.run(lock(costly, false)), Err(Code::TooLarge));
}

#[test]
fn old_losses_are_deleted() {
    let mut board = Replicas::under(2);
    let lost = |board: &Replicas| board.replayed.tables().list(Key::<Value>::table("lost").all(), 1000).unwrap().len();
    for number in 0..70 {
        let ask = json!({"acquire": {"hold": {"resources": ["r"]}, "ttlMs": 100}});
        board.run_after(100, &format!("agent-{number}"), &ask).unwrap();
    }
    let renew = json!({"renew": {"lease": Fence(1)}});
    for (millis, left) in [(23 * 3_600_000, 70), (0, 70), (2 * 3_600_000, 7), (0, 1)] {
        assert_eq!(board.run_after(millis, "x", &renew), Err(Code::StaleFence));
        assert!(lost(&board) <= left && lost(&board) + 1 >= left, "{millis}: {}", lost(&board));
    }
}

#[test]
fn old_carried_receipts_are_deleted() {
    let key = SecretKey::from_seed([1; 32]);
    let mut tables = founded(&key).tables().clone();
    let mut meta: Value = tables.require(&Key::table("meta")).unwrap();
    meta["carried"] = 10_000.into();
    tables.put(Key::table("meta"), &meta).unwrap();
    (0..10_000).for_each(|index| tables.put(Key::table("carried").number(index), &index).unwrap());
    let mut board = Board::load(SpaceId::default(), tables).unwrap();
    for _ in 0..3 {
        board.apply(&Entry { rules: 2, time: SpaceTime(0), wall: Timestamp::default(), batch: None }).unwrap().unwrap();
    }
    let kept = board.tables().list(Key::<u64>::table("carried").all(), usize::MAX).unwrap();
    assert_eq!(kept, Vec::from_iter(10_000 - 4096..10_000));
}

#[test]
fn one_agent_cannot_take_every_place_in_the_queue() {
    let key = SecretKey::from_seed([1; 32]);
    let mut board = under_rules(founded(&key), 2);
    let mut wait = |number: usize, agent: &str| {
        let command = json!({"acquire": {"target": {"next": {}}, "wait": true}});
        let request = json!({"id": number.to_string(), "agent": agent, "command": command});
        let outcome = board.apply(&entry(&key, board.now().0, board.now().0, &request)).unwrap().unwrap().remove(0);
        outcome.result.map(drop).map_err(|error| error.code)
    };
    (0..512).for_each(|number| wait(number, "greedy").unwrap());
    assert_eq!([wait(512, "greedy"), wait(513, "other")], [Err(Code::Overloaded), Ok(())]);
}
