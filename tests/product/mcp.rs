use serde_json::{Value, json};

use crate::leases::throughout_ttls;
use crate::support::{Mcp, Node, Repo, column, is_running, length, text, wait_for, wait_until};

fn open(node: &Node, repo: &Repo, agent: &str) -> Mcp {
    Mcp::open(ctl!(node, "mcp --agent {agent}").at(repo))
}

#[test]
fn two_agents_get_through_a_day() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(crate::gate::PROJECT));
    repo.git("worktree add ../other");
    let (mut ann, mut bob) = (open(&node, &repo, "ann"), open(&node, &repo, "bob"));
    bob.ok("mail_inbox", json!({}));
    ann.refused("work_claim", json!({}), "nothing-ready");
    ann.ok(
        "work_add",
        json!({"id": "fix", "title": "Fix it", "body": "Make state good", "require": ["test"], "priority": 0}),
    );
    let lease = ann.ok("work_claim", json!({}));
    assert_eq!([&lease["briefing"], &lease["requires"]], [&json!("Make state good"), &json!(["test"])]);
    assert_eq!(ann.ok("files_lock", json!({"paths": ["state"]}))["fence"], lease["fence"]);
    assert!(text(&bob.refused("files_lock", json!({"paths": ["state"]}), "held")["hint"]).contains("mail_send"));
    ann.ok("work_note", json!({"text": "the file is missing"}));
    let failed = ann.ok("check_run", json!({"profile": "test"}));
    assert!(failed["passed"] == false && text(&failed["output"]).contains("checking"));
    ann.refused("check_run", json!({"profile": "rm"}), "not-found");
    ann.refused("check_run", json!({"profile": "test", "command": "true"}), "invalid-request");

    ann.ok("work_handoff", json!({"to": "bob", "note": "over to you"}));
    assert!(text(&bob.ok("mail_inbox", json!({"waitSeconds": 30}))["messages"][0]["body"]).contains("work_claim"));
    let there = json!(repo.beside("other"));
    assert!(
        text(&bob.ok("work_claim", json!({"accept": lease["fence"], "cwd": there}))["briefing"])
            .contains("the file is missing")
    );
    ann.refused("work_finish", json!({"fence": lease["fence"]}), "stale-fence");
    repo.write("../other/state", "good");
    assert!(text(&bob.refused("work_finish", json!({"cwd": there}), "evidence-missing")["hint"]).contains("check_run"));
    bob.refused(
        "check_run",
        json!({"profile": "test", "cwd": Repo::enrolled(crate::gate::PROJECT).root}),
        "invalid-request",
    );
    let pass = bob.ok("check_run", json!({"profile": "test", "cwd": there}))["receipt"].clone();
    assert_eq!(bob.ok("work_finish", json!({"cwd": there}))["state"], "done");

    assert_eq!(
        column(&ann.ok("receipts_find", json!({"item": "fix", "kind": "run"}))["receipts"], "exitCode"),
        json!([0, 2])
    );
    assert_eq!(ann.ok("receipts_find", json!({"id": pass}))["output"], "checking");
    if cfg!(feature = "brain") {
        let advice = ann.ok("guidance_brain", json!({"mode": "recommend", "task": "lock the file that is missing"}));
        assert_eq!([&advice["tools"][0]["name"], &advice["recall"]["hits"][0]["item"]], ["files_lock", "fix"]);
    }
}

#[test]
fn the_tools_and_their_replies_stay_small() {
    let (node, repo) = (Node::started("a"), Repo::new());
    let long = "\"\u{1}\u{1f980}".repeat(300);
    let line = |n| {
        json!({"id": format!("i{n}"), "title": long, "body": (n == 0).then(|| long.repeat(30) + "END")}).to_string()
            + "\n"
    };
    ctl!(node, "work import - --timeout 1m").input(&(0..5000).map(line).collect::<String>()).ok();
    let mut client = open(&node, &repo, "ann");
    let tools = client.request("tools/list", json!({}))["tools"].clone();
    assert_eq!((length(&tools), &tools), (12, &open(&node, &repo, "bob").request("tools/list", json!({}))["tools"]));

    let (mut ids, mut cursor) = (Vec::new(), Value::Null);
    while ids.len() < 30 {
        let page = client.ok("work_find", json!({"cursor": cursor}));
        assert!(page["more"].is_string());
        ids.extend(column(&page["items"], "id").as_array().unwrap().clone());
        cursor = page["next"].clone();
    }
    assert_eq!(ids, (0..ids.len()).map(|n| format!("i{n}")).collect::<Vec<_>>());

    let id = client.ok("mail_send", json!({"to": "ann", "body": long.repeat(30) + "END"}))["id"].clone();
    assert!(client.ok("mail_inbox", json!({}))["messages"][0]["more"].is_string());
    for (tool, id, field) in [("mail_inbox", id, "body"), ("work_find", json!("i0"), "briefing")] {
        let mut part = client.ok(tool, json!({"id": id}));
        while part["more"].is_string() {
            part = client.ok(tool, json!({"id": id, "cursor": part["next"]}));
        }
        assert!(text(&part[field]).ends_with("END"));
    }
    let paths: Vec<_> = (0..200).map(|n| format!("{n}/{}", "p".repeat(100))).collect();
    assert!(client.ok("work_claim", json!({"paths": paths}))["fence"].is_u64());
    client.ok("receipts_find", json!({}));
    client.refused("work_find", json!({long.repeat(9): 1}), "invalid-request");
    for mode in ["overview", "capabilities", "coverage", "ecosystem", "recommend", "implementation-loop"] {
        client.ok("guidance_brain", json!({"mode": mode, "task": "claim an item"}));
    }
}

#[test]
fn strings_act_as_the_typed_values_and_text_stays_text() {
    let (node, repo) = (Node::started("a"), Repo::new());
    let mut client = open(&node, &repo, "ann");
    client.ok("files_lock", json!({"paths": r#"["a","b"]"#, "ttlSeconds": "300", "shared": "true"}));
    let lease = node.leases()[0].clone();
    assert_eq!(
        [&lease["paths"], &lease["ttlMs"], &lease["shared"]],
        [&json!(["a", "b"]), &json!(300_000), &json!(true)]
    );
    for path in ["[id]/page.tsx", "[404]"] {
        assert_eq!(client.ok("files_lock", json!({"paths": path}))["paths"], json!([path]));
    }
    client.ok("mail_send", json!({"to": "ann", "body": r#"{"a": [1]}"#}));
    assert_eq!(node.unread("ann"), json!([r#"{"a": [1]}"#]));
    for (arguments, field) in [
        (json!({"waitSeconds": "soon"}), "waitSeconds"),
        (json!({"paths": {"a": 1}}), "paths"),
        (json!({"id": "-x"}), "id"),
    ] {
        assert!(text(&client.refused("work_claim", arguments, "invalid-request")["message"]).contains(field));
    }
    client.refused("work_finish", json!({}), "invalid-request");
    client.ok("work_finish", json!({"fence": lease["fence"].to_string(), "outcome": "release"}));
}

#[test]
fn each_way_of_opening_works_and_there_is_no_administration() {
    let node = Node::started("a");
    for version in ["2025-06-18", "2025-11-25", "2026-07-28"] {
        let mut client = Mcp::open_at(ctl!(node, "mcp --tools all"), version);
        let listed = client.request("tools/list", json!({}));
        assert_eq!((length(&listed["tools"]), listed.get("resultType").is_some()), (29, version >= "2026"));
        assert_eq!(client.ok("work_add", json!({"title": version}))["state"], "ready");
        client.ok("guidance_quickref", json!({"domain": "daily-dev"}));
        assert_eq!(client.request("tools/call", json!({"name": "invite"}))["code"], -32602);
        client.close();
    }
    let unknown = Mcp::open(ctl!(node, "mcp")).request("tools/call", json!({"name": "guidance_quickref"}));
    assert_eq!(unknown["code"], -32602);
    Mcp::open(ctl!(Node::new("no-daemon"), "mcp")).refused("work_find", json!({}), "no-daemon");
}

#[test]
fn leases_last_while_any_of_their_agents_servers_does() {
    let (mut node, repo) = (Node::started("a"), Repo::new());
    node.add(&["task", "plain"]);
    let (mut first, second) = (open(&node, &repo, "ann"), open(&node, &repo, "ann"));
    ctl!(node, "claim plain --ttl 1s --agent ann").ok();
    let fence = first.ok("work_claim", json!({"id": "task", "ttlSeconds": 2}))["fence"].clone();
    first.close();
    node.kill();
    node.start();
    throughout_ttls(&node, 3, "2s", || drop(ctl!(node, "check {fence}").ok()));
    assert_eq!(node.item("plain")["state"], "ready");
    drop(second);
    node.await_state("task", "ready");

    let mut late = open(&node, &repo, "ann");
    assert_eq!(late.refused("work_finish", json!({}), "stale-fence")["ended"], "expired");
    assert_eq!(late.ok("work_finish", json!({"outcome": "release"}))["fence"], fence);
}

#[test]
fn a_cancelled_check_is_ended_and_holds_up_no_other_call() {
    let (node, repo) = (
        Node::started("a"),
        Repo::enrolled("[profiles.slow]\ncommand = ['sh', '-c', 'echo $$ > ../pid; exec sleep 600']"),
    );
    let mut client = open(&node, &repo, "ann");
    client.send(&json!({"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": {"name": "check_run", "arguments": {"profile": "slow"}}}));
    let pid =
        wait_for("it runs", || std::fs::read_to_string(repo.beside("pid")).ok().filter(|pid| pid.ends_with('\n')));
    client.ok("work_find", json!({}));
    client.send(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 9}}));
    wait_until("it is ended", || !is_running(&pid));
}

#[test]
fn work_that_was_claimed_in_another_worktree_is_judged_only_there() {
    let (node, repo) = (Node::started("a"), Repo::enrolled("[profiles.test]\ncommand = ['true']"));
    repo.git("worktree add ../other");
    let mut agent = Mcp::open(ctl!(node, "mcp").at(&repo));
    agent.ok("work_add", json!({"title": "task", "require": ["test"]}));
    agent.ok("work_claim", json!({"cwd": "../other"}));
    let lock = agent.ok("files_lock", json!({"paths": ["src"], "waitSeconds": 1}))["fence"].clone();
    agent.refused("check_run", json!({"profile": "test"}), "invalid-request");
    agent.ok("check_run", json!({"profile": "test", "cwd": "../other"}));
    agent.refused("work_finish", json!({}), "invalid-request");
    assert_eq!(agent.ok("work_finish", json!({"cwd": "../other"}))["stillHeld"], json!([lock]));
}

#[test]
fn a_message_with_no_end_is_not_kept_for_ever() {
    ctl!(Node::new("a"), "mcp").at("/").input(&" ".repeat(9 << 20)).refused(2, "too-large");
}
