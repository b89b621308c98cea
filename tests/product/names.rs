//! The names of agents that were given none.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::hook::event;
use crate::support::{Mcp, Node, Process, Repo, text, wait_for};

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
