//! Items: order, dependencies, attempts and events.

use serde_json::{Value, json};

use crate::support::{Cluster, Node, Repo, column, length, text, wait_until};

#[test]
fn claim_takes_the_most_urgent_then_the_oldest_with_a_label_if_asked() {
    let node = Node::started("a");
    for line in ["old", "new --label docs", "idle --priority 4 --label docs", "urgent --priority 0"] {
        ctl!(node, "work add title --id {line}").ok();
    }
    assert_eq!(column(&ctl!(node, "work list --label docs").ok()["items"], "id"), json!(["new", "idle"]));
    assert_eq!(ctl!(node, "claim --label docs --agent writer").ok()["item"], "new");
    ctl!(node, "work edit idle --priority 1 --remove-label docs --label later --title renamed").ok();
    ctl!(node, "claim --label docs").refused(3, "nothing-ready");
    assert_eq!([(); 3].map(|()| text(&ctl!(node, "claim").ok()["item"])), ["urgent", "idle", "old"]);
    assert_eq!((&node.item("idle")["title"], &node.item("idle")["labels"]), (&json!("renamed"), &json!(["later"])));
    assert_eq!(column(&ctl!(node, "work list --mine --agent writer").ok()["items"], "id"), json!(["new"]));
}

#[test]
fn ids_are_unique_and_claim_can_create_one() {
    let node = Node::started("a");
    node.add(&["w-1"]);
    assert_eq!(ctl!(node, "work add numbered").ok()["id"], "w-2");
    ctl!(node, "work add again --id w-1").refused(3, "already-exists");
    ctl!(node, "work add orphan --after nowhere").refused(2, "not-found");
    ctl!(node, "claim JIRA-7").refused(2, "not-found");
    ctl!(node, "lock --resource busy").ok();
    ctl!(node, "claim JIRA-7 --create --resource busy").refused(3, "held");
    ctl!(node, "work show JIRA-7").refused(2, "not-found");
    assert_eq!(ctl!(node, "claim JIRA-7 --create").ok()["item"], "JIRA-7");
    ctl!(node, "claim JIRA-7 --create").refused(3, "held");
}

#[test]
fn dependencies_block_until_done_and_a_cycle_is_shown() {
    let node = Node::started("a");
    node.add(&["design"]);
    ctl!(node, "work add build --id build --after design").ok();
    assert_eq!(ctl!(node, "work add ship --id ship --after build --priority 0").ok()["state"], "blocked");
    assert_eq!(ctl!(node, "claim ship").refused(3, "blocked")["blockedBy"], json!(["build"]));
    let cycle = ctl!(node, "work edit design --after ship").refused(2, "dependency-cycle");
    assert!(
        cycle["cycle"] == json!(["design", "ship", "build", "design"])
            && text(&cycle["message"]).contains("design -> ship -> build -> design")
    );
    ctl!(node, "work edit design --after design").refused(2, "dependency-cycle");

    ctl!(node, "done {}", ctl!(node, "claim").fence()).ok();
    assert_eq!(node.item("build")["state"], "ready");
    ctl!(node, "work edit design --after ship").refused(2, "dependency-cycle");
    ctl!(node, "work reopen design").ok();
    assert_eq!(node.item("build")["state"], "blocked");
    ctl!(node, "work cancel design").ok();
    ctl!(node, "claim").refused(3, "nothing-ready");
    assert_eq!(ctl!(node, "work edit build --remove-after design").ok()["state"], "ready");
}

#[test]
fn failures_park_an_item_and_the_next_holder_sees_what_happened() {
    let (node, repo) = (Node::started("a"), Repo::new());
    ctl!(node, "work add flaky --id flaky --body -").input("Line one\nline two\n").ok();
    repo.git("switch --create first-try");
    let receipt = ctl!(node, "run --claim flaky --agent one -- false").at(&repo).finish().json()["receipt"].clone();
    ctl!(node, "work note flaky 'see the log' --agent one").ok();
    ctl!(node, "release {} --agent two --note 'not mine'", ctl!(node, "claim flaky --agent two").fence()).ok();
    ctl!(node, "claim flaky --agent three --ttl 100ms").ok();
    node.await_state("flaky", "ready");

    let lease = ctl!(node, "claim flaky --agent four").ok();
    assert_eq!(
        [&lease["body"], &lease["notes"][0]["text"], &lease["attempt"]],
        [&json!("Line one\nline two"), &json!("see the log"), &json!(4)]
    );
    assert_eq!(column(&lease["history"], "holder"), json!(["one@a", "two@a", "three@a"]));
    assert_eq!(column(&lease["history"], "outcome"), json!(["failed", "released", "expired"]));
    let [first, second] = [&lease["history"][0], &lease["history"][1]];
    assert_eq!(
        [&first["branch"], &first["receipt"], &second["note"]],
        [&json!("first-try"), &receipt, &json!("not mine")]
    );

    assert_eq!(ctl!(node, "fail --item flaky --agent four").ok()["state"], "parked");
    ctl!(node, "claim").refused(3, "nothing-ready");
    ctl!(node, "claim flaky").refused(3, "closed");
    ctl!(node, "work reopen flaky").ok();
    assert_eq!(ctl!(node, "fail {}", ctl!(node, "claim").fence()).ok()["state"], "ready");
}

#[test]
fn cancel_ends_the_lease_and_reopen_brings_the_item_back() {
    let node = Node::started("a");
    node.add(&["task"]);
    ctl!(node, "work reopen task").refused(2, "invalid-request");
    let fence = ctl!(node, "claim task --agent x").fence();
    assert_eq!(ctl!(node, "work cancel task --reason obsolete --agent lead").ok()["state"], "cancelled");
    let refusal = ctl!(node, "done {fence} --agent x").refused(4, "stale-fence");
    assert!(text(&refusal["message"]).contains("cancelled by lead@a (obsolete)"), "{refusal}");
    ctl!(node, "work reopen task").ok();
    assert!(ctl!(node, "claim").fence() > fence);
}

#[test]
fn claim_passes_over_held_paths_and_other_repositories() {
    let (node, ours, theirs) = (Node::started("a"), Repo::new(), Repo::new());
    ctl!(node, "work add t --id foreign --priority 0").at(&theirs).ok();
    ctl!(node, "work add t --id code --priority 1 --path src --path README.md").at(&ours).ok();
    ctl!(node, "work add t --id docs --path docs").at(&ours).ok();
    ctl!(node, "work add t --id anywhere --priority 3 --any-repo").at(&theirs).ok();
    let lock = ctl!(node, "lock --path src/app.rs").at(&ours).fence();

    let next = || ctl!(node, "claim").at(&ours);
    assert_eq!((next().ok()["paths"].clone(), next().ok()["item"].clone()), (json!(["docs"]), json!("anywhere")));
    next().refused(3, "nothing-ready");
    ctl!(node, "release {}", ctl!(node, "lock --path README.md").at(&ours).fence()).at(&ours).ok();
    ctl!(node, "release {lock}").at(&ours).ok();
    assert_eq!(next().ok()["paths"], json!(["src", "README.md"]));
    assert_eq!(ctl!(node, "claim").at(&theirs).ok()["item"], "foreign");
}

#[test]
fn pages_of_the_list_cover_every_item_once() {
    let node = Node::started("a");
    let line = |n: usize| {
        json!({"id": format!("i{n}"), "title": "t", "priority": n % 5, "state": if n.is_multiple_of(3) { "done" } else { "ready" }}).to_string() + "\n"
    };
    ctl!(node, "work import -").input(&(0..9000).map(line).collect::<String>()).ok();
    let (mut ids, mut cursor) = (std::collections::BTreeSet::new(), String::new());
    loop {
        let page = ctl!(node, "work list --limit 1500 {cursor}").ok();
        assert!(
            length(&page["items"]) == 1500
                && page["items"].as_array().unwrap().iter().all(|item| ids.insert(text(&item["id"])))
        );
        let Some(next) = page["next"].as_str().filter(|_| ids.len() < 9000) else { break };
        cursor = format!("--cursor {next}");
    }
    assert_eq!(ids.len(), 9000);
    assert_eq!(length(&ctl!(node, "work list --state done --limit 9000").ok()["items"]), 3000);
    assert_eq!(
        ctl!(node, "work list --state parked").ok(),
        json!({"items": [], "total": 0, "stale": false, "next": Value::Null})
    );
}

#[test]
fn watch_resumes_from_a_cursor_on_any_node_and_outlasts_a_restart() {
    let mut cluster = Cluster::of_three();
    cluster[0].add(&["before"]);
    let cursor = ctl!(cluster[0], "watch --cursor 0 --limit 4").finish().lines()[3]["cursor"].as_u64().unwrap();
    let watch = ctl!(cluster[2], "watch --cursor {cursor} --limit 4").spawn();
    let fence = ctl!(cluster[0], "claim before --agent x").fence();
    wait_until("the claim is seen", || watch.stdout().contains("claimed"));

    cluster[2].kill();
    ctl!(cluster[0], "renew {fence} --agent x").ok();
    ctl!(cluster[0], "done {fence} --agent x").ok();
    cluster[1].add(&["during"]);
    cluster[2].start();
    cluster[1].add(&["after"]);
    let events = watch.finish().lines();
    assert_eq!(column(&events, "kind"), json!(["claimed", "done", "added", "added"]));
    assert_eq!(column(&events, "cursor"), (cursor + 1..=cursor + 4).collect::<Value>());
    assert_eq!(ctl!(cluster[1], "watch --cursor {cursor} --limit 4").finish().lines(), events);
    ctl!(cluster[1], "watch --cursor 9999").refused(2, "invalid-request");
}
