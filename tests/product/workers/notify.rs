//! `[[notify]]`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::{Value, json};

use super::{out, worker};
use crate::support::{Node, PATIENCE, Process, column, length, wait_until};

fn ask(node: &Node, id: &str) {
    node.add(&[id]);
    ctl!(node, "claim {id}").ok();
    ctl!(node, "ask --item {id} 'Is <!channel> right?'").ok();
}

#[test]
fn a_command_hears_of_each_event_once_across_restarts_beside_one_that_hangs() {
    let node = Node::new("a");
    let file = out(&node, "heard");
    let append =
        format!("on = ['Needs-You', 'worker-stopped']\ncommand = ['sh', '-c', 'cat >> \"$0\"', '{}']", file.display());
    // It ends with its input's folder, since a daemon that is killed can't end it.
    let hang = format!("command = ['sh', '-c', 'while [ -d \"$0\" ]; do sleep 0.2; done', '{}']", node.dir().display());
    let mut node = node.with_config(&format!("[[notify]]\n{hang}\n[[notify]]\n{append}\n")).running();
    let heard = || -> Value {
        std::fs::read_to_string(&file)
            .unwrap_or_default()
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .collect()
    };
    for (count, id) in [(1, "x"), (2, "y")] {
        ask(&node, id);
        wait_until("it has heard", || length(&heard()) == count);
        node.kill();
        node.start();
    }
    assert_eq!(worker(&node, "--drain", "true").finish().status, 0);
    wait_until("it has heard of the worker", || heard().to_string().contains("worker-stopped"));
    assert_eq!(column(&heard(), "item"), json!(["x", "y", null]));
    assert_eq!(
        [&heard()[0]["reason"], &heard()[0]["text"]],
        ["Is <!channel> right?", "asked x: Is &lt;!channel&gt; right?"]
    );
}

#[test]
fn nobody_is_told_of_a_parking_that_is_taken_back() {
    let node = Node::new("a");
    let file = out(&node, "heard");
    let node = node
        .with_config(&format!("[[notify]]\ncommand = ['sh', '-c', 'cat >> \"$0\"', '{}']", file.display()))
        .running();
    node.add(&["one", "two"]);
    ctl!(node, "work add Three --id three --max-attempts 1").ok();
    worker(&node, "--max-runs 3", "false").finish();
    ask(&node, "x");
    let heard = || std::fs::read_to_string(&file).unwrap_or_default();
    wait_until("it has heard of the question", || heard().contains("asked x"));
    assert!(node.item("three")["history"][0]["excused"] == true && !heard().contains("parked"), "{}", heard());
}

#[test]
fn a_url_that_is_down_gets_the_event_when_it_is_back() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!("[[notify]]\nurl = 'http://{}/hooks/T0P5ECRET'\n", listener.local_addr().unwrap());
    let (sender, posts) = mpsc::channel();
    std::thread::spawn(move || {
        for status in [503, 200, 200] {
            let mut request = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<_> =
                request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let mut body = String::new();
            request.read_line(&mut body).unwrap();
            write!(request.get_mut(), "HTTP/1.1 {status} Status\r\ncontent-length: 0\r\n\r\n").unwrap();
            sender.send((head[0].clone(), serde_json::from_str::<Value>(&body).unwrap()["item"].take())).unwrap();
        }
    });
    let mut node = Node::new("a").with_config(&config).running();
    ask(&node, "x");
    ask(&node, "y");
    for id in ["x", "x", "y"] {
        assert_eq!(posts.recv_timeout(PATIENCE).unwrap(), ("POST /hooks/T0P5ECRET HTTP/1.1".into(), json!(id)));
    }
    let log = node.stop();
    assert!(log.contains("a notification failed") && !log.contains("T0P5ECRET"), "{log}");
}

#[test]
fn a_section_that_could_never_work_stops_the_start_and_says_why() {
    for (section, fault) in [
        ("on = ['landed']", "no `command` and no `url`"),
        ("url = 'ftp://127.0.0.1/x'", "not an http or https address"),
        ("on = ['landing']\ncommand = ['true']", "needs-you"),
    ] {
        let node = Node::new("a").with_config(&format!("[[notify]]\n{section}"));
        Process::start(node.daemon()).finish().failed_saying(fault);
    }
}
