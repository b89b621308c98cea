//! `work sync github`, with the real `gh`.

use std::sync::mpsc;

use nix::sys::signal::Signal;
use serde_json::json;

use super::stand_in::{Fault, GitHub};
use super::{finish, listed, states};
use crate::support::team::{LANDS_ON_MAIN, Team};
use crate::support::{Node, PATIENCE, column, text, wait_until};

#[test]
#[ignore = "needs gh"]
fn the_board_follows_issues_as_they_are_opened_edited_closed_and_reopened() {
    let (node, github) = (Node::started("a"), GitHub::new());
    (1..=105).for_each(|number| github.open(&format!("Issue {number}"), |_| {}));
    github.open("For people", |issue| issue.labels.clear());
    let imported = json!([{"number": 1, "title": "Issue 1"}]).to_string();
    ctl!(node, "work import -").input(&imported).ok();
    assert_eq!(github.sync(&node, "").ok()["added"], 104);
    assert_eq!(ctl!(node, "work list --state ready --label agent").ok()["total"], 105);

    ctl!(node, "work edit gh-1 --label ours --priority 0").ok();
    ctl!(node, "work edit gh-6 --title 'Our wording'").ok();
    github.change(1, |issue| (issue.body, issue.labels) = ("More".into(), vec!["agent", "bug"]));
    github.change(2, |issue| issue.closed_as = Some("COMPLETED"));
    github.change(3, |issue| issue.closed_as = Some("NOT_PLANNED"));
    github.change(4, |issue| issue.labels.clear());
    github.change(5, |issue| issue.is_deleted = true);
    github.sync(&node, "").ok();
    let edited = node.item("gh-1");
    assert_eq!([&edited["body"], &edited["labels"]], [&json!("More"), &json!(["agent", "bug", "ours"])]);
    assert_eq!(node.item("gh-6")["title"], "Our wording");
    assert_eq!(states(&node, "gh-2 gh-3 gh-4 gh-5"), "done cancelled cancelled cancelled");

    github.change(2, |issue| (issue.closed_as, issue.times_reopened) = (None, 1));
    github.change(4, |issue| issue.labels = vec!["agent"]);
    assert_eq!(github.sync(&node, "").ok()["reopened"], 2);
    assert_eq!(states(&node, "gh-2 gh-4"), "ready ready");
    let idle = github.sync(&node, "").ok();
    assert_eq!(["added", "updated", "closed", "reopened"].map(|what| idle[what].clone()), [0; 4]);
    assert!(github.state().calls.iter().all(|call| call.starts_with("GET") || call == "POST graphql"));
}

#[test]
#[ignore = "needs gh"]
fn sub_issues_are_children_and_a_blocker_without_the_label_is_only_waited_for() {
    let (node, github) = (Node::started("a"), GitHub::new());
    github.open("Becomes a child", |_| {});
    github.sync(&node, "").ok();
    github.open("Epic", |_| {});
    github.change(1, |issue| issue.parent = Some(2));
    github.open("Sub-issue", |issue| (issue.parent, issue.labels, issue.blocked_by) = (Some(2), vec![], vec![1, 4]));
    github.open("Somebody's own", |issue| issue.labels.clear());
    github.open("Closed sub-issue", |issue| (issue.parent, issue.closed_as) = (Some(2), Some("COMPLETED")));
    github.sync(&node, "").ok();
    assert_eq!(listed(&node, "--state ready"), json!(["gh-1"]));
    assert_eq!(node.item("gh-2")["progress"], json!({"done": 1, "total": 3}));
    assert_eq!(node.item("gh-4")["title"], "acme/shop#4");

    finish(&node, "gh-1");
    github.change(4, |issue| issue.closed_as = Some("COMPLETED"));
    github.sync(&node, "").ok();
    assert_eq!(listed(&node, "--state ready --label agent"), json!(["gh-3"]));
    finish(&node, "gh-3");
    github.sync(&node, "").ok();
    assert_eq!([1, 2, 3].map(|number| github.closed_as(number)), [Some("COMPLETED"); 3]);
    assert_eq!(github.comments_on(4), [""; 0]);
}

#[test]
#[ignore = "needs gh"]
fn a_parent_that_loses_the_label_is_cancelled_with_its_sub_issues_and_comes_back_with_them() {
    let (node, github) = (Node::started("a"), GitHub::new());
    (0..2).for_each(|_| github.open("Sub-issue", |issue| (issue.parent, issue.labels) = (Some(3), vec![])));
    github.open("Epic", |_| {});
    github.sync(&node, "").ok();
    finish(&node, "gh-1");
    github.change(1, |issue| issue.closed_as = Some("COMPLETED"));
    github.change(3, |issue| issue.labels.clear());
    github.sync(&node, "").ok();
    assert_eq!(states(&node, "gh-1 gh-2 gh-3"), "done cancelled cancelled");
    github.change(3, |issue| issue.labels = vec!["agent"]);
    github.sync(&node, "").ok();
    assert_eq!(states(&node, "gh-1 gh-2 gh-3"), "done ready blocked");
}

#[test]
#[ignore = "needs gh"]
fn a_sync_beside_a_worker_keeps_one_comment_and_closes_the_issue_once_its_work_has_landed() {
    let (node, github, team) = (Node::started("a"), GitHub::new(), Team::new(LANDS_ON_MAIN));
    let sync = github.sync(&node, "--every 300ms").at(&team.repo).spawn();
    github.open("Write it", |_| {});
    let chatter = (0..120).map(|_| (1, "reader", "+1".into()));
    github.state().comments.extend(chatter);
    team.script("gh-1", "echo done > file");
    wait_until("the issue is on the board", || listed(&node, "") == json!(["gh-1"]));
    team.attempt(&node, "gh-1").finish().printed();
    wait_until("the issue says so", || github.comments_on(1).concat().contains("about to land"));
    assert_eq!(github.closed_as(1), None);

    // Somebody copies our comment, and the copy comes first.
    let copy = github.comments_on(1).concat();
    github.state().comments[0].2 = copy.clone();
    team.lander(&node).finish().printed();
    wait_until("the issue is closed", || github.closed_as(1).is_some());
    assert!(matches!(&github.comments_on(1)[..], [only] if only.contains(&text(&node.item("gh-1")["commit"]))));
    assert_eq!(github.state().comments[0].2, copy);

    github.change(1, |issue| (issue.closed_as, issue.times_reopened) = (None, 1));
    wait_until("it is open again", || github.comments_on(1).concat().contains("is ready"));
    sync.signal(Signal::SIGTERM);
    assert_eq!((sync.finish().status, github.closed_as(1)), (0, None));
}

#[test]
#[ignore = "needs gh"]
fn text_from_somebody_without_write_access_waits_for_a_person_each_time_it_changes() {
    let (node, github) = (Node::started("a"), GitHub::new());
    github.open("Written by a member who only reads", |issue| issue.author = "reader");
    github.open("Edited by one", |issue| issue.editor = Some("reader"));
    github.open("Renamed by one", |issue| issue.renamer = Some("reader"));
    github.open("By an app with a maintainer's name", |issue| issue.author = "maintainer[bot]");
    github.open("By a deleted account", |issue| issue.author = "ghost");
    github.open("With a key", |issue| issue.body = format!("Use ghp_{}", "a1B2c3D4e5F6".repeat(3)));
    assert_eq!(github.sync(&node, "").ok()["needsApproval"], json!(["gh-1", "gh-2", "gh-3", "gh-4", "gh-5"]));
    assert_eq!((listed(&node, "--state ready"), &node.item("gh-6")["body"]), (json!(["gh-6"]), &json!("Use [masked]")));

    ctl!(node, "work approve gh-1").ok();
    github.change(2, |issue| (issue.editor, issue.body) = (Some("maintainer"), "Reworded".into()));
    github.sync(&node, "").ok();
    assert_eq!(states(&node, "gh-1 gh-2"), "ready ready");

    ctl!(node, "claim gh-1").ok();
    github.change(1, |issue| (issue.editor, issue.body) = (Some("reader"), "Something else".into()));
    github.sync(&node, "").ok();
    assert_eq!(node.item("gh-1")["body"], json!(null));
    ctl!(node, "release --item gh-1").ok();
    github.sync(&node, "").ok();
    let item = node.item("gh-1");
    assert_eq!([&item["state"], &item["body"]], ["review", "Something else"]);
}

#[test]
#[ignore = "needs gh"]
fn two_nodes_that_sync_at_once_add_and_post_nothing_twice() {
    let (a, github) = (Node::started("a"), GitHub::new());
    let b = Node::started("b").join(&a, "");
    (0..4).for_each(|_| github.open("Waits for approval", |issue| issue.author = "reader"));
    let rounds = json!([&a, &b].map(|node| github.sync(node, "").spawn()).map(|sync| sync.finish().ok()));
    let sum = |what| column(&rounds, what).as_array().unwrap().iter().filter_map(|count| count.as_u64()).sum::<u64>();
    assert_eq!([sum("added"), sum("commentsWritten")], [4, 4]);
    assert_eq!(github.state().comments.len(), 4);
}

#[test]
#[ignore = "needs gh"]
fn a_crash_a_lost_answer_and_rate_limits_post_nothing_twice() {
    let (node, github) = (Node::started("a"), GitHub::new());
    (0..4).for_each(|_| github.open("Waits for approval", |issue| issue.author = "reader"));
    let (posted, on_post) = mpsc::channel();
    let (killed, on_kill) = mpsc::channel::<()>();
    let hang = move || _ = (posted.send(()), on_kill.recv());
    github.state().faults.push(("POST issues/1/comments", Fault::Unanswered(Box::new(hang))));
    let crashing = github.sync(&node, "").spawn();
    on_post.recv_timeout(PATIENCE).unwrap();
    drop(crashing);
    drop(killed);

    github.state().faults = vec![
        ("POST graphql", Fault::Spent(1)),
        ("GET issues/1/comments", Fault::BadGateway),
        ("POST issues/2/comments", Fault::Unanswered(Box::new(|| {}))),
        ("POST issues/3/comments", Fault::SecondaryLimit),
        ("POST issues/4/comments", Fault::Spent(3000)),
    ];
    let limited = github.sync(&node, "").refused(5, "overloaded");
    assert!(text(&limited["message"]).contains("rate limit"), "{limited}");
    assert_eq!([1, 2, 3, 4].map(|number| github.comments_on(number).len()), [1, 1, 1, 0]);
    assert_eq!(github.sync(&node, "").ok()["commentsWritten"], 1);
    assert_eq!((github.state().comments.len(), ctl!(node, "work list").ok()["total"].clone()), (4, json!(4)));
}

#[test]
#[ignore = "needs gh"]
fn a_comment_that_github_is_still_writing_is_not_posted_again() {
    let (node, github) = (Node::started("a"), GitHub::new());
    github.open("Waits for approval", |issue| issue.author = "reader");
    github.state().faults.push(("POST issues/1/comments", Fault::Late));
    assert_ne!(github.sync(&node, "").finish().status, 0);
    ctl!(node, "work approve gh-1").ok();
    github.sync(&node, "").ok();
    assert!(matches!(&github.comments_on(1)[..], [only] if only.contains("is ready")));
}

#[test]
#[ignore = "needs gh"]
fn an_issue_that_takes_no_comment_is_still_closed() {
    let (node, github) = (Node::started("a"), GitHub::new());
    github.open("Much discussed", |_| {});
    github.sync(&node, "").ok();
    finish(&node, "gh-1");
    github.state().faults.push(("POST issues/1/comments", Fault::Forbidden));
    let refusal = github.sync(&node, "").finish().json();
    assert!(text(&refusal["error"]["message"]).contains("Commenting is disabled"), "{refusal}");
    assert_eq!(github.closed_as(1), Some("COMPLETED"));
}
