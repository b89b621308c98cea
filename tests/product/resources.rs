//! A node that runs short of descriptors or of disk space.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use serde_json::json;

use crate::support::{Api, Node, column, http, text, wait_for, wait_until};

/// A node that is started after these shell commands.
fn started_after(commands: &str, flags: &str) -> Node {
    Node::new("a").with_flags(flags).running_after(commands)
}

fn set_limit(node: &Node, limit: &str) {
    node.sh(node.dir(), &format!("prlimit --pid {} --{limit}:", node.process().pid())).finish().printed();
}

#[test]
fn the_limit_on_descriptors_is_raised() {
    let node = started_after("ulimit -S -n 256; ulimit -H -n 1024", "");
    let soft = format!("prlimit --pid {} --nofile --output SOFT --noheadings", node.process().pid());
    assert_eq!(node.sh(node.dir(), &soft).finish().printed(), "1024");
}

#[test]
fn a_worker_raises_its_limit_on_descriptors() {
    let node = Node::started("a");
    node.add(&["one"]);
    let script = "ulimit -S -n 256; ulimit -H -n 1024; harnessctl worker --drain -- sh -c 'ulimit -S -n > limit'";
    node.sh(node.dir(), script).finish().printed();
    assert_eq!(fs::read_to_string(node.dir().join("limit")).unwrap(), "1024\n");
}

#[test]
fn idle_connections_beyond_the_limit_lock_nobody_out_and_end_no_wait() {
    let node = started_after("ulimit -n 256", "--metrics-listen 127.0.0.1:0");
    node.unread("reader");
    let waiting = ctl!(node, "inbox --wait 1m --agent reader").spawn();
    let script = "touch started; until [ -e over ]; do sleep 0.05; done";
    let run = ctl!(node, "run --resource gpu --agent runner -- sh -c '{script}'").spawn();
    wait_until("the command runs", || node.dir().join("started").exists());

    let port = text(&node.status()["node"]["metricsListen"]);
    let connect = |n: usize| {
        let mut stream = UnixStream::connect(node.socket()).unwrap();
        // Every other one stops in the middle of a request.
        let _ = stream.write_all(&b"POST /v1/work/list HTTP/1.1\r\nContent-Length: 9\r\n\r\n{".repeat(n % 2));
        stream
    };
    let _idle: Vec<_> = (0..300).map(connect).collect();
    let _idle_on_tcp: Vec<_> = (0..100).map(|_| TcpStream::connect(&port).unwrap()).collect();

    ctl!(node, "claim task --create --agent other").ok();
    ctl!(node, "backup file").ok();
    assert_eq!(http::send(&port, "GET /healthz", &["Host: x"], "").status, 200);
    ctl!(node, "send reader hello").ok();
    assert_eq!(column(&waiting.finish().ok()["messages"], "body"), json!(["hello"]));
    fs::write(node.dir().join("over"), "").unwrap();
    run.finish().printed();
}

#[test]
fn one_agents_waits_leave_room_for_other_agents() {
    let node = started_after("ulimit -n 256", "");
    node.unread("greedy");
    let wait = |_| {
        let mut stream = UnixStream::connect(node.socket()).unwrap();
        let head = "POST /v1/mail/inbox HTTP/1.1\r\nHarness-Agent: greedy\r\nHarness-Timeout-Ms: 300000";
        let _ = write!(stream, "{head}\r\nContent-Length: 13\r\n\r\n{{\"wait\":true}}");
        stream
    };
    let _waits: Vec<_> = (0..300).map(wait).collect();
    ctl!(node, "claim task --create --agent other").ok();
}

#[test]
fn a_node_recovers_by_itself_once_it_can_write_or_open_files_again() {
    let node = started_after("ulimit -S -n 512", "");
    node.unread("reader");
    let fence = ctl!(node, "claim held --create").fence();
    let body = "x".repeat(60_000);
    let mut acknowledged = Vec::new();
    for (short, enough) in [("fsize=4096", "fsize=unlimited"), ("nofile=8", "nofile=512")] {
        let mut api = Api::connect(&node);
        api.ok("x", "node/status", &json!({}));
        set_limit(&node, short);
        // The Raft log needs a descriptor only for its next file.
        let refusal = wait_for("storage fails", || {
            let (status, reply) = api.post("x", "work/add", &json!({"title": "t", "body": body}).to_string());
            acknowledged.extend((status == 200).then(|| text(&reply["id"])));
            (status != 200).then_some(reply)
        });
        assert_eq!(refusal["error"]["code"], "storage-failed", "{refusal}");
        assert_eq!(api.ok("x", "node/status", &json!({}))["space"]["problem"]["code"], "storage-failed");

        set_limit(&node, enough);
        wait_until("it takes writes again", || ctl!(node, "work add after").finish().status == 0);
        let status = node.status();
        assert_eq!([&status["node"]["pid"], &status["node"]["problems"]], [&json!(node.process().pid()), &json!([])]);
    }
    let items = column(&ctl!(node, "work list --limit 1000").ok()["items"], "id");
    assert!(acknowledged.iter().all(|id| items.as_array().unwrap().contains(&json!(id))), "{items}");
    ctl!(node, "check {fence}").ok();
    ctl!(node, "send reader hello").ok();
}

#[test]
fn a_background_task_that_has_ended_shows_in_status_and_doctor() {
    let node = Node::started("a");
    node.add(&["first"]);
    set_limit(&node, "fsize=4096");
    // A new agent makes the node store its list of agents.
    ctl!(node, "inbox --agent newcomer").finish();
    let problem = wait_for("status names the task", || node.status()["node"]["problems"].get(0).cloned());
    assert!(text(&problem["message"]).contains("background task"), "{problem}");
    let doctor = ctl!(node, "doctor").finish();
    assert!(doctor.status == 1 && doctor.stdout.contains("background task"), "{doctor:?}");
}

#[test]
fn what_a_file_manager_leaves_in_the_home_is_ignored() {
    let litter = |node: &Node| node.sh(&node.home, "find . -type d -exec touch {}/.DS_Store ';'").finish().printed();
    let mut node = Node::started("a");
    node.add(&["kept"]);
    node.stop();
    litter(&node);
    node.start();
    ctl!(node, "claim kept").ok();
    ctl!(node, "backup file").ok();

    let mut fresh = Node::new("a");
    fs::create_dir(fresh.home.join("store")).unwrap();
    litter(&fresh);
    node.stop();
    ctl!(fresh, "restore '{}' --yes", node.dir().join("file").display()).ok();
    fresh.start();
    assert_eq!(fresh.item("kept")["id"], "kept");
}
