//! No caller can stop the others, by what it asks for or by what it holds. benches/figures has the timings.

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::peer::{Peer, proposal};
use crate::support::{Api, Node, Repo, length, text, wait_until};

fn lock(paths: impl IntoIterator<Item = String>, shared: bool) -> Value {
    json!({"hold": {"repo": "r", "paths": Vec::from_iter(paths)}, "shared": shared})
}

/// The code of the refusal, if there is one.
fn refusal(api: &mut Api, agent: &str, call: &str, body: &Value) -> Option<String> {
    let (status, reply) = api.post(agent, call, &body.to_string());
    (status != 200).then(|| text(&reply["error"]["code"]))
}

fn applied(node: &Node) -> Value {
    node.status()["space"]["applied"].clone()
}

fn import(node: &Node, folder: &str, numbers: Range<usize>) {
    let line = |n| json!({"id": format!("{folder}{n}"), "title": "t", "repo": "r", "paths": [format!("{folder}/{n}")]});
    ctl!(node, "work import -").input(&numbers.map(|n| format!("{}\n", line(n))).collect::<String>()).ok();
}

#[test]
fn intricate_globs_are_refused_before_they_enter_the_log() {
    let (node, repo) = (Node::started("a"), Repo::new());
    node.add(&["one"]);
    let (glob, before) = (format!("{}x", "*?".repeat(50)), applied(&node));
    for line in ["lock --shared --path", "claim one --path", "work add two --path", "work edit one --path"] {
        let refusal = ctl!(node, "{line} '{glob}'").at(&repo).refused(2, "too-large");
        assert!(text(&refusal["hint"]).contains("wildcards"), "{refusal}");
    }
    assert_eq!(applied(&node), before);
}

#[test]
fn a_caller_that_holds_all_the_globs_it_may_leaves_others_their_locks() {
    let node = Node::started("a");
    let api = &mut Api::connect(&node);
    let loose = |lease: usize| (0..256).map(move |n| format!("*q*{lease}-{n}*"));
    let refused = (0..20).find_map(|lease| refusal(api, "greedy", "leases/acquire", &lock(loose(lease), true)));
    assert_eq!(refused.as_deref(), Some("too-large"));

    let many = (0..256).map(|n| format!("lib/file{n}.rs")).collect();
    for paths in [vec!["src/main.rs".into()], vec!["docs/*/index.md".into(), "web/**/*.test.*".into()], many] {
        api.ok("other", "leases/acquire", &lock(paths, false));
    }
    api.ok("other", "leases/acquire", &lock(["*zz*zz*/only".into()], true));
    assert_eq!(refusal(api, "other", "leases/acquire", &lock(["aq1-7".into()], false)).as_deref(), Some("held"));

    // None of these overlaps what is held, but a search that runs out of budget never says so.
    let costly = (0..256).map(|n| format!("q{}{n}?", "z".repeat(60)));
    assert_eq!(refusal(api, "other", "leases/acquire", &lock(costly, false)).as_deref(), Some("too-large"));
}

#[test]
fn ordinary_globs_fit_the_budget_beside_thousands_of_others() {
    let node = Node::started("a");
    let api = &mut Api::connect(&node);
    let shapes: [fn(String) -> String; _] =
        [|id| format!("**/name{id}.py"), |id| format!("**/test{id}_*.rs"), |id| format!("pkg{id}/**/*.ts")];
    for (lease, shape) in shapes.iter().cycle().take(12).enumerate() {
        api.ok("x", "leases/acquire", &lock((0..256).map(|n| shape(format!("{lease}-{n}"))), false));
    }
    for path in ["**/NAME3-200.py", "a/b/name0-1.py", "**/test1-9_x*", "pkg2-5/a.ts"] {
        assert_eq!(refusal(api, "y", "leases/acquire", &lock([path.into()], true)).as_deref(), Some("held"), "{path}");
    }
    let paths: Vec<_> = (0..999).map(|n| format!("src/file{n}.py")).chain(["src/name9-9.py".into()]).collect();
    let (_, reply) =
        api.post("y", "guards/inspect", &json!({"landing": "commit", "repo": "r", "paths": paths}).to_string());
    assert_eq!(reply["error"]["paths"], json!(["src/name9-9.py"]));
}

#[test]
fn a_number_that_names_no_waiter_or_lease_is_refused_and_spoils_no_renewal() {
    let node = Node::started("a");
    let (api, holder) = (&mut Api::connect(&node), &mut Api::connect(&node));
    let fence = holder.ok("x", "leases/acquire", &json!({"hold": {"resources": ["r"]}, "ttlMs": 8000}))["fence"].take();
    std::thread::scope(|threads| {
        let kept = threads.spawn(|| holder.ok("x", "leases/keep", &json!({"fence": fence})));
        while !kept.is_finished() {
            for number in [7, 1 << 53, u64::MAX] {
                assert_eq!(refusal(api, "y", "leases/await", &json!({"waiter": number})).unwrap(), "not-found");
                assert_eq!(refusal(api, "y", "leases/keep", &json!({"fence": number})).unwrap(), "stale-fence");
            }
        }
    });
}

#[test]
fn the_leader_keeps_an_oversized_proposal_out_of_the_log() {
    let node = Node::started("a");
    let (mut guest, roster) = Peer::member(&node, 1, "guest");
    let item = |n: usize, body: &str| json!({"id": format!("i{n}"), "title": "t", "body": body});
    let import =
        |count, body: &str| json!({"importItems": {"items": Vec::from_iter((0..count).map(|n| item(n, body)))}});
    let long = "x".repeat(60_000);
    for command in [import(5000, ""), import(10, &long), import(30, &long)] {
        let batch = guest.batch_of(&roster, "id", &command);
        let answer = guest.ask(&proposal(&roster, &batch)).unwrap();
        assert_eq!(answer["applied"]["verdicts"]["Err"]["code"], "too-large");
    }
    assert_eq!(guest.order(&roster, &import(8, &long)), None);
    assert_eq!(length(&ctl!(node, "work list").ok()["items"]), 8);
}

#[test]
fn claims_and_waiters_get_past_thousands_of_items_that_are_held_up() {
    let node = Node::started("a");
    let api = &mut Api::connect(&node);
    let next = |wait| json!({"target": {"next": {}}, "hold": {"repo": "r"}, "wait": wait});
    let fence = api.ok("holder", "leases/acquire", &lock(["src/held".into()], false))["fence"].take();
    let mut writer = lock(["src".into()], false);
    writer["wait"] = true.into();
    let writer = api.ok("writer", "leases/acquire", &writer)["waiter"].take();
    std::thread::scope(|threads| {
        let turn = threads.spawn(|| {
            let api = &mut Api::connect(&node);
            let turns = std::iter::repeat_with(|| api.ok("writer", "leases/await", &json!({"waiter": writer})));
            turns.take(100).find(|turn| turn != "waiting")
        });
        import(&node, "src", 0..2000);
        import(&node, "docs", 0..1);
        assert_eq!(api.ok("claimer", "leases/acquire", &next(false))["item"], "docs0");
        for slot in 0..50 {
            assert!(api.ok(&format!("slot{slot}"), "leases/acquire", &next(true))["waiter"].is_u64());
        }
        api.ok("holder", "leases/finish", &json!({"lease": fence, "verdict": "release"}));
        assert!(turn.join().unwrap().unwrap()["offered"].is_u64());
    });
}

#[test]
fn a_request_that_was_refused_as_overloaded_can_be_repeated_under_its_id() {
    let node = Node::started("a");
    let (mut member, roster) = Peer::member(&node, 1, "peer");
    let ask = json!({"hold": {"resources": ["r"]}, "wait": true});
    ctl!(node, "lock --resource r").ok();
    let api = &mut Api::connect(&node);
    let mut status_of = |id: &str| api.try_post(&[("Request-Id", id)], "leases/acquire", &ask.to_string()).unwrap().0;
    let mut tries = 0;
    wait_until("the queue is full", || {
        tries += 1;
        let requests =
            (0..128).map(|n| json!({"id": format!("{tries}-{n}"), "agent": "x", "command": {"acquire": ask}}));
        let keep = json!({"upkeep": {"renew": [], "abandon": [], "waiters": Vec::from_iter(1..2000)}});
        let batch = member.batch_with(&roster, requests.collect());
        member.ask(&proposal(&roster, &batch)).unwrap();
        assert_eq!(member.order(&roster, &keep), None);
        status_of(&format!("try-{tries}")) == 503
    });
    wait_until("the waiters have lapsed", || status_of(&format!("try-{tries}")) == 200);
}
