//! The names of agents that were given none.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::hook::{answer, event};
use crate::support::{Mcp, Node, Process, Repo, text, wait_for, wait_until};

/// Starts a host process of this name, and returns the names that its MCP server, its hook and its shell have.
fn host(node: &Node, repo: &Repo, program: &str) -> (Process, Vec<String>) {
    let _ = symlink("/bin/sh", node.dir().join(program));
    let opening =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "x", "version": "1"}});
    let requests = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": opening}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "work_find", "arguments": {"mine": true}}}),
    ];
    repo.write("../requests", &format!("{}\n{}\n", requests[0], requests[1]));
    repo.write("../start", &event(&repo.root, "SessionStart", json!({})));
    let day = "harnessctl mcp < ../requests; sh -c 'harnessctl hook < ../start'; (cd src; harnessctl status --json); echo over; kill -STOP $$";
    let process =
        node.sh(repo, &format!("exec '{}' -c {}", node.dir().join(program).display(), shell_words::quote(day))).spawn();
    let printed = wait_for("it has asked", || Some(process.stdout()).filter(|printed| printed.ends_with("over\n")));
    let name = |after: &str| printed.split(after).nth(1).unwrap().split(['"', '\\', '.']).next().unwrap().to_owned();
    (process, [r#"\"agent\":\""#, "you are ", r#""agent":""#].map(name).into())
}

#[test]
fn a_second_host_in_one_checkout_has_one_name_of_its_own_everywhere() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    let usual = text(&ctl!(node, "status").at(&repo).ok()["agent"]);
    let (first, names) = host(&node, &repo, "claude");
    assert_eq!(names, vec![usual.clone(); 3]);
    let (_second, names) = host(&node, &repo, "codex");
    assert_eq!(names, vec![format!("{usual}-2"); 3]);
    // A host that is started again goes on with its work.
    drop(first);
    assert_eq!(host(&node, &repo, "claude").1, vec![usual; 3]);
}

#[test]
fn claude_codes_pid_names_its_host_in_every_worktree() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    repo.git("worktree add ../other");
    let hosts = [(); 2].map(|()| node.sh(&repo, "exec sleep 600").spawn());
    let under = |host: &Process, line: &str| node.ctl(line).env("CLAUDE_PID", host.pid().to_string());
    let names = hosts
        .each_ref()
        .map(|host| Mcp::open(under(host, "mcp").at(&repo)).ok("work_find", json!({"mine": true}))["agent"].clone());
    assert_ne!(names[0], names[1]);
    assert_eq!(
        hosts.each_ref().map(|host| under(host, "status").at(repo.beside("other")).ok()["agent"].clone()),
        names
    );
    assert_eq!(under(&hosts[1], "status --agent chosen").at(&repo).ok()["agent"], "chosen");
}

#[test]
fn a_conversation_that_is_resumed_gets_its_own_name_back() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    let start = |conversation: &str| {
        let host = node.sh(&repo, "exec sleep 600").spawn();
        let under = |line: &str| node.ctl(line).at(&repo).env("CLAUDE_PID", host.pid().to_string());
        // Its MCP server may well ask first.
        under("status").ok();
        under("hook").input(&event(&repo.root, "SessionStart", json!({"session_id": conversation}))).ok();
        (under("status").ok()["agent"].clone(), host)
    };
    let names = ["first", "second"].map(start).map(|(name, _host)| name);
    assert_ne!(names[0], names[1]);
    let resumed = ["second", "first"].map(start);
    assert_eq!([&resumed[1].0, &resumed[0].0], names.each_ref());
}

#[test]
fn conversations_behind_one_host_are_two_agents_whose_leases_end_with_them() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    let host = node.sh(&repo, "exec sleep 600").spawn();
    let under = |line: &str| node.ctl(line).at(&repo).env("OPENCODE_PID", host.pid().to_string());
    let mut server = Mcp::open(under("mcp"));
    let mut lock = |conversation: &str, path: &str, seconds: u32| {
        let held =
            server.ok("files_lock", json!({"paths": [path], "ttlSeconds": seconds, "_conversation": conversation}));
        text(&held["holder"])
    };
    let holders = [lock("one", "one", 600), lock("two", "two", 600)];
    assert_ne!(holders[0], holders[1]);

    let hook = |conversation: &str, name: &str, file: &str| {
        let more = json!({"host": "opencode", "session_id": conversation, "tool_name": "write", "tool_input": {"filePath": file}});
        answer(under("hook"), &event(&repo.root, name, more)).to_string()
    };
    for (holder, [own, other]) in holders.iter().zip([["one", "two"], ["two", "one"]]) {
        assert_eq!(hook(own, "PreToolUse", own), "null");
        assert!(hook(other, "PreToolUse", own).contains(holder));
        // A sandbox may show a shell nothing of its host but this.
        let shell = ctl!(node, "status").at(&repo).env("HARNESS_CONVERSATION", own).ok();
        assert_eq!(format!("{}@a", text(&shell["agent"])), *holder);
    }
    // Short leases come last, so that a slow machine has no time to lose them by chance.
    let (stays, ends) = (lock("three", "three", 10), lock("four", "four", 2));
    hook("four", "SessionEnd", "");
    let expiry_of = |holder: &str| {
        let leases = node.leases();
        leases
            .as_array()
            .unwrap()
            .iter()
            .find(|lease| lease["holder"] == holder)
            .map(|lease| lease["expiresAt"].clone())
    };
    wait_until("the lease of the one that ended is gone", || expiry_of(&ends).is_none());
    let before = expiry_of(&stays);
    wait_until("the other's is renewed", || expiry_of(&stays).is_some_and(|now| Some(now) != before));
}

#[test]
fn a_server_judges_each_worktree_that_its_agent_has_been_in() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    repo.git("worktree add ../other");
    ctl!(node, "lock --path src --agent ann").at(&repo).ok();
    let host = node.sh(&repo, "exec sleep 600").spawn();
    for (item, flag) in [("unnamed", ""), ("named", "--agent bob")] {
        let under = |line: &str| ctl!(node, "{line} {flag}").at(&repo).env("CLAUDE_PID", host.pid().to_string());
        let go_to = |folder: &str| answer(under("hook"), &event(&repo.beside(folder), "PostToolUse", json!({})));
        node.add(&[item]);
        let mut server = Mcp::open(under("mcp"));
        go_to("repo");
        server.ok("work_claim", json!({"id": item}));
        repo.write("../other/src/app.rs", "changed");
        for folder in ["other", "repo"] {
            go_to(folder);
            assert_eq!(server.refused("work_finish", json!({}), "held")["paths"], json!(["src/app.rs"]));
        }
        repo.git("-C ../other checkout .");
        go_to("other");
        server.ok("work_finish", json!({}));
    }
}

#[test]
fn a_server_that_starts_elsewhere_works_in_its_hosts_root() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    repo.git("worktree add '../my tree' -b mine");
    let mut server = Mcp::with_root(ctl!(node, "mcp"), &format!("file://{}", repo.beside("my%20tree").display()));
    let held = server.ok("files_lock", json!({"paths": ["src"]}));
    assert_eq!(text(&held["holder"]), text(&ctl!(node, "status").at(repo.beside("my tree")).ok()["agent"]) + "@a");
}
