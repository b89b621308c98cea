//! Callers over TCP, and secrets.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Ctl, Node, Repo, column, length, text, wait_until};

fn serving() -> Node {
    serving_as("a")
}

fn serving_as(name: &str) -> Node {
    Node::new(name).with_flags("--api-listen 127.0.0.1:0").running()
}

/// As from a sandbox, which can't see the node's home.
fn remote(node: &Node, token: &str, line: &str) -> Ctl {
    let address = text(&node.status()["node"]["apiListen"]);
    node.ctl(line).env("HARNESS_HOME", node.dir().join("none")).env("HARNESS_API", address).env("HARNESS_TOKEN", token)
}

fn is_stored_in(folder: &Path, secret: &str) -> bool {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => is_stored_in(&path, secret),
        false => std::fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(secret)),
    })
}

#[test]
fn a_token_is_one_agent_in_one_space_and_is_stored_hashed() {
    assert!(Node::started("plain").status()["node"]["apiListen"].is_null());
    let (mut node, repo) = (serving(), Repo::new());
    node.add(&["one"]);
    let token = text(&ctl!(node, "token create --agent ci").ok()["token"]);
    ctl!(node, "space create other").ok();
    node.kill();
    assert!(!is_stored_in(&node.home, &token[8..40]));
    node.start();

    assert_eq!(remote(&node, &token, "run --claim one -- true").at(&repo).ok()["state"], "done");
    assert_eq!(remote(&node, &token, "lock --resource r").ok()["holder"], "ci@a");
    for line in
        ["leases --agent boss", "leases --space other", "invite", "grant add publish", "key rotate", "space list"]
    {
        remote(&node, &token, line).refused(6, "denied");
    }
    remote(&node, &token, "lock --resource p --pid 1").refused(6, "denied");
    for wrong in ["", &token.replace(".ci", ".boss")] {
        remote(&node, wrong, "leases").refused(6, "denied");
    }
}

#[test]
fn a_token_makes_only_narrower_ones_which_end_with_it() {
    let node = serving();
    let made = ctl!(node, "token create --agent ci --can read,lock,tokens --ttl 1h").ok();
    let parent = text(&made["token"]);
    for wider in ["--can claim", "--ttl 2h", "--agent boss"] {
        remote(&node, &parent, &format!("token create {wider}")).refused(6, "denied");
    }
    let [child, brief] = ["--can read", "--ttl 300ms"]
        .map(|flags| text(&remote(&node, &parent, &format!("token create {flags}")).ok()["token"]));
    remote(&node, &child, "lock --resource r").refused(6, "denied");
    remote(&node, &child, "token create").refused(6, "denied");
    wait_until("it expires", || remote(&node, &brief, "leases").finish().status == 6);

    remote(&node, &child, "leases").ok();
    assert_eq!(length(&ctl!(node, "token revoke {}", made["id"]).ok()["tokens"]), 2);
    [parent, child].iter().for_each(|token| drop(remote(&node, token, "leases").refused(6, "denied")));
    assert_eq!(ctl!(node, "token list").ok()["tokens"], json!([]));
}

#[test]
fn tickets_and_grants_end_with_the_token_that_made_them() {
    let mut a = Node::started("a");
    let b = serving_as("b").join(&a, "");
    let own_grant = ctl!(b, "grant add promote --to me").ok()["id"].take();
    let create = || ctl!(b, "token create --agent ci --can invite,grant,tokens --ttl 1h").ok();
    let make_both = |made: &Value| {
        let child = text(&remote(&b, &text(&made["token"]), "token create").ok()["token"]);
        let [invitation, grant] =
            ["invite --ttl 9d", "grant add publish --ttl 9d"].map(|line| remote(&b, &child, line).ok());
        assert_eq!([&invitation["expiresAt"], &grant["expiresAt"]], [&made["expiresAt"]; 2]);
        text(&invitation["ticket"])
    };
    let grants = |node: &Node| column(&ctl!(node, "grant list").ok()["grants"], "id");
    let late = Node::started("late");

    let made = create();
    let ticket = make_both(&made);
    assert!(ctl!(b, "token revoke {}", made["id"]).ok()["unconfirmed"].is_null());
    assert_eq!(grants(&a), json!([own_grant]));
    ctl!(late, "join {ticket}").refused(6, "invalid-ticket");

    let made = create();
    let ticket = make_both(&made);
    a.kill();
    assert_eq!(ctl!(b, "token revoke {} --timeout 500ms", made["id"]).ok()["unconfirmed"], true);
    a.start();
    wait_until("the grant has ended", || grants(&a) == json!([own_grant]));
    ctl!(late, "join {ticket}").refused(6, "invalid-ticket");
}

#[test]
fn a_secret_is_refused_in_text_that_would_spread_and_reaches_no_error_or_log() {
    let mut node = Node::new("a");
    node.env.push(("HARNESS_LOG", "harness_daemon=trace".into()));
    node.start();
    let (secret, ticket) = (format!("ghp_{}", "aB3".repeat(12)), node.ticket(""));
    let fence = ctl!(node, "claim one --create").fence();
    node.unread("reader");
    for line in [
        format!("work add 'use {secret}'"),
        format!("work add x --body {ticket}"),
        format!("work note one {secret}"),
        format!("send reader {secret}"),
        format!("fail {fence} --note {secret}"),
        format!("lock --resource {secret}"),
    ] {
        assert!(!node.ctl(&line).refused(2, "secret-found").to_string().contains(&secret));
    }
    let import = format!("{}\n{}\n", json!({"id": "a", "title": "fine"}), json!({"id": "b", "title": secret}));
    assert_eq!(ctl!(node, "work import -").input(&import).refused(2, "secret-found")["line"], 2);
    for line in [format!("work show {secret}"), format!("claim --ttl {secret}"), format!("peer evict {secret}")] {
        let failed = node.ctl(&line).for_people().finish();
        assert!(failed.status == 2 && !failed.stderr.contains(&secret), "{failed:?}");
    }
    ctl!(node, "work add 'Rotate the password: see the token docs'").ok();

    let log = node.stop();
    assert!([&secret, &ticket].iter().all(|secret| !log.contains(*secret) && !is_stored_in(&node.home, secret)));
}

#[test]
fn a_token_gets_nothing_by_another_door_and_its_hook_still_guards() {
    let (node, repo) = (serving(), Repo::enrolled(""));
    node.add(&["free"]);
    ctl!(node, "claim taken --create --path src --agent ann").at(&repo).ok();
    let token = text(&ctl!(node, "token create --agent box --can read,claim,work.cancel").ok()["token"]);
    for line in ["work cancel taken", "claim new --create", "claim free --resource production"] {
        assert!(text(&remote(&node, &token, line).refused(6, "denied")["hint"]).contains("token list"));
    }
    remote(&node, &token, "claim free").ok();
    remote(&node, &token, "work cancel free").ok();
    let answer = remote(&node, &token, "hook").input(&crate::hook::edit(&repo.root, "src/app.rs")).ok();
    assert_eq!(answer["hookSpecificOutput"]["permissionDecision"], "deny");
}
