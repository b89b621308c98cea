//! `work list --search`, and the totals of lists.

use serde_json::json;

use super::{finish, listed};
use crate::support::{Node, column, text};

#[test]
fn a_search_finds_words_in_ids_titles_labels_bodies_and_notes_as_they_change() {
    let mut node = Node::started("a");
    ctl!(node, "work add Plain --id needle-1").ok();
    ctl!(node, "work add 'Two Needles' --id title").ok();
    ctl!(node, "work add Plain --id label --label needle").ok();
    ctl!(node, "work add Straße --id body --body 'See src/needle.rs' --priority 0").ok();
    ctl!(node, "work add Plain --id note").ok();
    assert_eq!(listed(&node, "--search NEEDLE"), json!(["body", "needle-1", "title", "label"]));

    ctl!(node, "work note note 'a needle here'").ok();
    ctl!(node, "work edit title --title Haystack").ok();
    finish(&node, "needle-1");
    for _ in 0..2 {
        assert_eq!(listed(&node, "--search needle"), json!(["body", "label", "note", "needle-1"]));
        assert_eq!(listed(&node, "--search needle --state done"), json!(["needle-1"]));
        assert_eq!(listed(&node, "--search 'STRASSE c/needle.'"), json!(["body"]));
        assert_eq!(listed(&node, "--search plain --label needle"), json!(["label"]));
        assert_eq!(ctl!(node, "work list --search absent").ok()["total"], 0);
        node.kill();
        node.start();
    }
}

#[test]
fn each_page_of_a_list_gives_the_total_of_all() {
    let node = Node::started("a");
    let item = |n: u32| json!({"id": n, "title": format!("parity{}", n % 2), "labels": ["all"], "state": if n < 4 { "done" } else { "ready" }});
    ctl!(node, "work import -").input(&json!(Vec::from_iter((0..10).map(item))).to_string()).ok();
    for (flags, total) in [("", 10), ("--state ready", 6), ("--state done", 4), ("--label all", 10)] {
        assert_eq!(ctl!(node, "work list --limit 1 {flags}").ok()["total"], total, "{flags}");
    }
    let mut cursor = String::new();
    for ids in [json!(["5", "7"]), json!(["9", "3"]), json!(["1"])] {
        let page = ctl!(node, "work list --search parity1 --limit 2 {cursor}").ok();
        assert_eq!((column(&page["items"], "id"), &page["total"]), (ids, &json!(5)));
        cursor = if page["next"].is_null() { "--never".into() } else { format!("--cursor {}", text(&page["next"])) };
    }
    assert_eq!(cursor, "--never");
}
