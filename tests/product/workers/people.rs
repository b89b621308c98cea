//! Questions, output, and what a person does to items in the morning.

use serde_json::json;

use super::{AWAIT_GO, all, team, touch, worker};
use crate::support::{Mcp, Node, column, text, wait_for, wait_until};

#[test]
fn a_question_saves_the_work_and_frees_the_slot_and_its_answer_reaches_the_next_attempt() {
    let (node, team) = team();
    let asks = "echo 1 > half; harnessctl answer x Mine || [ $? = 6 ]; harnessctl ask 'Which database?'; exit 9";
    team.add(&node, "x", "--max-attempts 1", asks);
    team.add(&node, "other", "", "echo 1 > other");
    assert_eq!(team.worker(&node, "--drain").finish().status, 0);
    assert_eq!((all(&node, "state"), &node.item("x")["failures"]), (vec![json!("asking"), json!("done")], &json!(0)));
    let need = &team.ctl(&node, "report").ok()["needsYou"][0];
    assert_eq!(
        [&need["kind"], &need["message"], &need["hint"]],
        ["question", "Which database?", "harnessctl answer x TEXT"]
    );
    ctl!(node, "claim x").refused(3, "blocked");
    ctl!(node, "answer other Yes").refused(2, "invalid-request");

    team.script("x", "cat > brief");
    assert_eq!(ctl!(node, "answer x 'Use SQLite{}.'", ", please".repeat(1000)).ok()["state"], "ready");
    assert_eq!(team.worker(&node, "--drain").finish().status, 0);
    let brief = team.server("show main:brief");
    assert!(
        brief.contains("> Which database?") && brief.contains("> Answer: Use SQLite") && brief.contains("please."),
        "{brief}"
    );
    assert_eq!(team.server("show main:half"), "1");
}

#[test]
fn an_agent_asks_through_mcp_and_an_attempts_tool_list_has_a_tool_for_it() {
    let node = Node::started("a");
    node.add(&["x", "y"]);
    let mut mcp = Mcp::open(ctl!(node, "mcp"));
    mcp.ok("work_claim", json!({"id": "x"}));
    mcp.refused("work_finish", json!({"outcome": "ask"}), "invalid-request");
    assert_eq!(mcp.ok("work_finish", json!({"outcome": "ask", "note": "Which?"}))["state"], "asking");

    let fence = ctl!(node, "claim y").fence();
    let mut mcp = Mcp::open(ctl!(node, "mcp").env("HARNESS_ITEM", "y").env("HARNESS_FENCE", fence.to_string()));
    let list = mcp.request("tools/list", json!({}));
    let names = column(&list["tools"], "name").as_array().unwrap().clone();
    assert!(names.len() <= 12 && names.contains(&json!("work_ask")) && list.to_string().len() < 8000, "{list}");
    assert_eq!(mcp.ok("work_ask", json!({"question": "And this?"}))["state"], "asking");
}

#[test]
fn output_is_followed_from_another_node_and_the_end_of_a_failure_outlives_its_machine() {
    let a = Node::started("a");
    let mut laptop = Node::new("laptop").with_flags("--roaming").running().join(&a, "");
    let observer = Node::started("observer").join(&a, "--role observer");
    ctl!(a, "work add x --id x --max-attempts 1").ok();
    ctl!(a, "logs x").refused(2, "not-found");
    let following = ctl!(a, "logs x --follow").for_people().spawn();
    let script = format!(r#"printf 'first \033[31m%s\n' "$DEPLOY_TOKEN"; {AWAIT_GO}; echo the last >&2; exit 1"#);
    let working = worker(&laptop, "--drain", &script).env("DEPLOY_TOKEN", "hunter2hunter2hunter2").spawn();
    wait_until("the first line shows", || following.stdout().contains("first"));
    let so_far = ctl!(a, "logs x").ok();
    assert!(so_far["running"] == true && !so_far.to_string().contains("hunter2"), "{so_far}");
    ctl!(observer, "logs x").refused(6, "denied");
    touch(&laptop, "go");
    let followed = following.finish().printed();
    assert!(
        followed.lines().count() == 2 && followed.ends_with("the last") && !followed.contains('\x1b'),
        "{followed:?}"
    );
    assert_eq!(working.finish().status, 0);
    assert_eq!(ctl!(a, "logs x --attempt 1").ok()["truncated"], false);
    ctl!(a, "logs x --attempt 2").refused(2, "not-found");

    laptop.stop();
    a.await_unreachable("laptop");
    let end = ctl!(a, "logs x").ok();
    assert!(
        end["truncated"] == true && text(&end["text"]).ends_with("the last") && !end.to_string().contains("hunter2"),
        "{end}"
    );
    assert_eq!(observer.await_state("x", "parked")["history"][0]["output"], json!(null));
}

#[test]
fn a_person_closes_an_item_and_reopens_many_with_a_note() {
    let node = Node::started("a");
    ctl!(node, "work add x --id x").ok();
    ctl!(node, "work add later --id later --after x").ok();
    let running =
        ctl!(node, "run --claim x -- sh -c 'harnessctl work close x; [ $? = 6 ] && touch refused && sleep 1000'")
            .spawn();
    wait_until("the attempt was refused", || node.dir().join("refused").exists());
    let closed = ctl!(node, "work close x --commit 3f2a9c1 --note 'By hand'").ok();
    assert_eq!([&closed["state"], &closed["commit"], &node.item("later")["state"]], ["done", "3f2a9c1", "ready"]);
    assert_eq!(running.finish().status, 124);
    ctl!(node, "work close x").refused(3, "closed");

    ctl!(node, "work cancel later").ok();
    ctl!(node, "work reopen x typo later").refused(2, "not-found");
    assert_eq!(column(&ctl!(node, "work reopen x later --state parked").ok()["items"], "id"), json!([]));
    assert_eq!(
        column(&ctl!(node, "work reopen x later x --note 'Once more'").ok()["items"], "id"),
        json!(["x", "later"])
    );
    assert_eq!(column(&node.item("x")["notes"], "text"), json!(["By hand", "Once more"]));
}

#[test]
fn a_deferred_item_waits_through_a_restart_and_wakes_on_an_idle_board() {
    let mut node = Node::started("a");
    let added = ctl!(node, "work add x --id x --not-before '2999-01-31 07:00'").env("TZ", "CET-1").ok();
    assert_eq!([&added["state"], &added["notBefore"]], ["waiting", "2999-01-31T06:00:00.000Z"]);
    ctl!(node, "claim").refused(3, "nothing-ready");
    ctl!(node, "claim x").refused(3, "blocked");
    ctl!(node, "work add y --not-before soon").refused(2, "invalid-request");
    assert_eq!(ctl!(node, "work export").ok()["notBefore"], added["notBefore"]);

    let due = ctl!(node, "work edit x --not-before 3s").ok()["notBefore"].take();
    node.kill();
    node.start();
    let watching = ctl!(node, "watch --cursor 0").spawn();
    let woken =
        wait_for("it wakes", || watching.stdout().lines().find(|line| line.contains("unblocked")).map(String::from));
    assert!(text(&serde_json::from_str::<serde_json::Value>(&woken).unwrap()["at"]) >= text(&due));
    ctl!(node, "claim x").ok();
}
