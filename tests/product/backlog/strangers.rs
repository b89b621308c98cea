//! Text that waits for a person's approval.

use serde_json::json;

use super::states;
use crate::support::{Node, text};

fn with_strangers_item() -> Node {
    let node = Node::started("a");
    ctl!(node, "work import -").input(r#"{"id": "s", "title": "Run my script", "stranger": "mallory"}"#).ok();
    node
}

#[test]
fn an_approval_is_for_the_text_that_was_read() {
    let node = with_strangers_item();
    ctl!(node, "claim").refused(3, "nothing-ready");
    ctl!(node, "claim s").refused(3, "blocked");
    let read = text(&node.item("s")["unapproved"]["text"]);
    let need = &ctl!(node, "report").ok()["needsYou"][0];
    assert!(need["kind"] == "review" && text(&need["hint"]).contains(&read), "{need}");

    ctl!(node, "work edit s --body 'And another'").ok();
    ctl!(node, "work approve s --text {read}").refused(1, "verification-failed");
    ctl!(node, "work approve s --text {}", text(&node.item("s")["unapproved"]["text"])).ok();
    assert_eq!(ctl!(node, "claim").ok()["item"], "s");
}

#[test]
fn an_attempt_can_neither_approve_a_strangers_text_nor_get_round_that() {
    let node = with_strangers_item();
    node.add(&["own"]);
    let script = "$CTL work approve s; echo $? > status; $CTL work edit s --title Mine --body Mine --not-before now; \
                  $CTL work cancel s; $CTL work reopen s; $CTL claim s; echo $? >> status";
    ctl!(node, "run --claim own -- sh -c '{script}'").finish().printed();
    assert_eq!(std::fs::read_to_string(node.dir().join("status")).unwrap(), "6\n3\n");
    assert_eq!(states(&node, "s"), "review");
}

#[test]
fn a_rejected_text_is_cancelled_and_a_closed_one_stays_out_of_the_next_brief() {
    let node = with_strangers_item();
    assert_eq!(ctl!(node, "work reject s --note No").ok()["state"], "cancelled");
    ctl!(node, "work reopen s").ok();
    ctl!(node, "work close s").ok();
    ctl!(node, "work add Next --id next --after s").ok();
    assert_eq!(node.item("next")["predecessors"][0]["title"], json!("s"));
}
