//! Parents and children, and what else `work add` and `work edit` say of an item.

use serde_json::json;

use super::{finish, listed, states};
use crate::support::{Api, Node, Repo, text};

const PROFILE: &str = "[profiles.test]\ncommand = ['true']\n";

fn add(node: &Node, lines: &[&str]) {
    lines.iter().for_each(|line| drop(ctl!(node, "work add '{line}' --id {line}").ok()));
}

#[test]
fn a_parent_is_not_offered_and_is_done_with_its_last_child() {
    let mut node = Node::started("a");
    add(
        &node,
        &["epic", "part --parent epic", "a --parent part", "b --parent epic", "c --parent epic", "next --after epic"],
    );
    assert_eq!(listed(&node, "--state ready"), json!(["a", "b", "c"]));
    ctl!(node, "claim epic").refused(3, "blocked");
    finish(&node, "a");
    ctl!(node, "work cancel c").ok();
    assert_eq!(node.item("epic")["progress"], json!({"done": 1, "total": 2}));
    assert!(ctl!(node, "work list").for_people().finish().printed().contains("epic (1/2 done)"));
    assert_eq!(listed(&node, "--parent epic"), json!(["b", "c", "part"]));

    node.kill();
    node.start();
    finish(&node, "b");
    assert_eq!(states(&node, "epic next"), "done ready");
    ctl!(node, "work reopen a").ok();
    assert_eq!(states(&node, "a part epic next"), "ready blocked blocked blocked");
    ctl!(node, "work edit a --remove-parent").ok();
    assert_eq!(states(&node, "part epic"), "ready blocked");
}

#[test]
fn a_child_waits_for_what_its_ancestors_come_after_and_links_form_no_cycle() {
    let node = Node::started("a");
    add(&node, &["first", "epic", "part --parent epic", "leaf --parent part", "last --after epic"]);
    ctl!(node, "work edit epic --after first").ok();
    assert_eq!(node.item("leaf")["blockedBy"], json!(["first"]));
    for cycle in [
        "edit epic --parent leaf",
        "edit epic --parent epic",
        "edit leaf --after last",
        "edit first --after leaf",
        "edit first --parent part",
        "edit epic --after leaf",
        "add new --parent part --after last",
    ] {
        ctl!(node, "work {cycle}").refused(2, "dependency-cycle");
    }
    ctl!(node, "work add new --parent ghost").refused(2, "not-found");
    finish(&node, "first");
    assert_eq!(listed(&node, "--state ready"), json!(["leaf"]));
}

#[test]
fn a_drain_works_through_a_plan_and_leaves_a_parent_whose_child_is_parked() {
    let node = Node::started("a");
    let plan = "- [ ] Epic\n  - [ ] One\n  - [ ] Two\n- [ ] Stuck\n  - [/] Somebody's\n";
    ctl!(node, "work import -").input(plan).ok();
    ctl!(node, "work add Next --id next --after {}", text(&listed(&node, "--search epic")[0])).ok();
    ctl!(node, "worker --drain --jobs 2 -- true").finish().printed();
    assert_eq!(ctl!(node, "work list --state done").ok()["total"], 4);
    assert_eq!(ctl!(node, "work list --search stuck").ok()["items"][0]["attempts"], 0);
}

#[test]
fn a_parent_waits_between_the_steps_of_an_import_and_after_one_that_was_cut_short() {
    let node = Node::started("a");
    let child = |n: u32| json!({"id": format!("c{n}"), "title": "t", "parent": "epic", "state": if n < 1200 { "done" } else { "ready" }});
    let epic = json!({"id": "epic", "title": "Epic"});
    let cut_short = json!({"items": [&epic, child(0)], "awaiting": ["epic"]});
    Api::connect(&node).ok("x", "work/import-step", &cut_short);
    assert_eq!(node.item("epic")["progress"], json!({"done": 1, "total": 1, "incomplete": true}));
    ctl!(node, "claim").refused(3, "nothing-ready");

    let mut api = Api::connect(&node);
    let cursor = api.ok("x", "events/list", &json!({}))["cursor"].clone();
    let waiter = ctl!(node, "claim --wait 40s").spawn();
    let file: Vec<_> = (0..=1200).map(child).chain([epic]).collect();
    ctl!(node, "work import -").input(&json!(file).to_string()).ok();
    assert_eq!(waiter.finish().ok()["item"], "c1200");
    let mut page = json!({"cursor": cursor});
    for _ in 0..2 {
        page = api.ok("x", "events/list", &json!({"cursor": page["cursor"]}));
        assert!(page["events"].as_array().unwrap().iter().all(|event| event["item"] != "epic"));
    }
    ctl!(node, "done --item c1200").ok();
    assert_eq!(states(&node, "epic"), "done");
}

#[test]
fn required_checks_can_be_imported_and_edited_but_not_by_an_attempt_nor_skipped_through_a_child() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(PROFILE));
    let here = |line: &str| node.ctl(line).at(&repo);
    here("work import -").input(r#"{"id": "x", "title": "t", "require": ["nope"]}"#).refused(2, "not-found");
    here("work import -").input(r#"{"id": "x", "title": "t", "require": ["test"]}"#).ok();
    assert_eq!(node.item("x")["checks"], json!({"test": ["true"]}));

    here("work add Child --id child --parent x").ok();
    here("run --claim child -- sh -c '$CTL work edit x --remove-require test; test $? = 6'").finish().printed();
    assert_eq!(states(&node, "child x"), "done ready");
    assert_eq!(here("work edit child --require test").ok()["requires"], json!(["test"]));
    assert_eq!(here("work edit x --remove-require test").ok()["requires"], json!([]));
    assert_eq!(states(&node, "x"), "done");
}

#[test]
fn adding_an_item_with_the_title_of_an_open_one_names_that_one() {
    let node = Node::started("a");
    assert_eq!(ctl!(node, "work add 'Fix the login' --id first").ok()["duplicateOf"], json!(null));
    let again = ctl!(node, "work add 'fix  the LOGIN' --id second").finish();
    assert!(again.ok()["duplicateOf"] == "first" && again.stderr.contains("first"), "{again:?}");
    ["first", "second"].iter().for_each(|id| finish(&node, id));
    assert_eq!(ctl!(node, "work add 'Fix the login'").ok()["duplicateOf"], json!(null));
}

#[test]
fn a_follower_names_the_open_item_with_that_title_too() {
    let leader = Node::started("a");
    let follower = Node::new("b").with_flags("--roaming").running().join(&leader, "");
    let mut api = Api::connect(&follower);
    api.ok("x", "work/add", &json!({"id": "first", "title": "Fix the login"}));
    for _ in 0..20 {
        assert_eq!(api.ok("x", "work/add", &json!({"title": "Fix the login"}))["duplicateOf"], "first");
    }
}
