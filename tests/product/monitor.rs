//! What an operator's tools read: metrics, probes, JSON logs and the OpenAPI document.

use serde_json::{Value, json};

use crate::support::{Api, Cluster, Node, Process, Repo, http, outside, python, text, wait_until};

const WATCHED: &str = "--metrics-listen 127.0.0.1:0";

fn get(node: &Node, path: &str) -> (u16, String) {
    let reply = http::send(&text(&node.status()["node"]["metricsListen"]), &format!("GET {path}"), &["Host: x"], "");
    (reply.status, reply.body)
}

/// The value of the one series that has this name and these labels, among others.
fn metric(node: &Node, name: &str, labels: &str) -> f64 {
    let all = get(node, "/metrics").1;
    let is_it =
        |line: &&str| line.split(['{', ' ']).next() == Some(&format!("harnessd_{name}")) && line.contains(labels);
    let [line] = all.lines().filter(is_it).collect::<Vec<_>>()[..] else { panic!("no one {name} {labels} in {all}") };
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn metrics_and_probes_follow_the_board_and_the_loss_of_a_quorum() {
    let mut nodes =
        Cluster::joining(Cluster::NAMES.map(|name| Node::new(name).with_flags(WATCHED).running())).led_by_first();
    let a = &nodes[0];
    a.add(&["private-one", "two", "three"]);
    ctl!(a, "work add four --after two").ok();
    ctl!(a, "claim private-one --agent x").ok();
    ctl!(a, "claim private-one --agent y").refused(3, "held");
    let items =
        ["ready", "blocked", "claimed", "parked"].map(|state| metric(a, "items", &format!("state=\"{state}\"")));
    assert_eq!(items, [2.0, 1.0, 1.0, 0.0]);
    assert_eq!(metric(a, "calls_total", r#"call="leases/acquire",code="held""#), 1.0);
    assert_eq!(metric(a, "call_seconds_count", r#"call="work/add""#), 4.0);
    assert_eq!(["leases", "voters", "failures_tolerated"].map(|name| metric(a, name, "")), [1.0, 3.0, 1.0]);
    wait_until("one node leads", || nodes.iter().map(|node| metric(node, "leader", "")).sum::<f64>() == 1.0);
    assert!(!get(a, "/metrics").1.contains("private"));
    assert_eq!(["/healthz", "/readyz", "/v1/work/list"].map(|path| get(a, path).0), [200, 200, 404]);

    nodes[1..].iter_mut().for_each(Node::kill);
    let a = &nodes[0];
    wait_until("it is not ready", || get(a, "/readyz").0 == 503);
    assert!(get(a, "/readyz").1.contains("no-quorum"));
    assert_eq!((get(a, "/healthz").0, metric(a, "quorum", "")), (200, 0.0));
}

#[test]
fn the_socket_serves_them_too_and_the_port_for_tokens_does_not() {
    let node = Node::new("a").with_flags("--api-listen 127.0.0.1:0").running();
    assert!(http::get_on_socket(&node, "/metrics").body.contains("harnessd_build_info{"));
    let address = text(&node.status()["node"]["apiListen"]);
    assert_eq!(http::send(&address, "GET /metrics", &["Host: x"], "").status, 404);
}

#[test]
fn json_logs_are_one_object_a_line_to_the_last_error() {
    let mut node = Node::new("a").with_config("log_format = 'JSON'").running();
    let read = |log: String| log.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let second = read(Process::start(node.daemon()).finish().stderr);
    assert_eq!([&second[0]["level"], &second[0]["code"]], ["ERROR", "already-running"]);

    // A name is the user's text, and this one looks like a credential.
    let secret = format!("ghp_{}", "aB3".repeat(12));
    ctl!(node, "space create {secret}").ok();
    let log = node.stop();
    assert!(!log.contains(&secret));
    let events = read(log);
    assert!(events.iter().any(|event| event["message"] == "created" && event["space"].is_string()), "{events:?}");
    assert!(
        events
            .iter()
            .any(|event| event["message"] == "ready" && event["name"] == "a" && event["timestamp"].is_string())
    );
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn promtool_accepts_the_metrics_and_each_that_an_alert_reads_is_there() {
    let node = Node::new("a").with_flags(WATCHED).running();
    node.add(&["one"]);
    let (metrics, promtool) = (get(&node, "/metrics").1, outside("HARNESS_TEST_TOOLS", "bin/promtool"));
    node.sh(node.dir(), &format!("'{}' check metrics", promtool.display())).input(&metrics).finish().printed();
    let words = include_str!("../../deploy/prometheus/alerts.yml").split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("harnessd_")).collect();
    assert!(names.len() > 5);
    names.iter().for_each(|name| assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}"));
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn the_openapi_document_is_valid_and_real_replies_conform_to_it() {
    let (node, repo) = (Node::started("a"), Repo::new());
    node.add(&["ran"]);
    let receipt = ctl!(node, "run --claim ran -- true").at(&repo).ok()["receipt"].clone();
    std::fs::write(node.dir().join("openapi.json"), http::get_on_socket(&node, "/openapi.json").body).unwrap();
    let next = json!({"target": {"next": {}}, "hold": {"resources": ["db"]}});
    let calls = [
        ("work/add", json!({"title": "x", "labels": ["y"]}), 200),
        ("leases/acquire", next.clone(), 200),
        ("leases/acquire", next, 409),
        ("work/show", json!({"id": "ran"}), 200),
        ("events/list", json!({"cursor": 0}), 200),
        ("receipts/show", json!({"id": receipt}), 200),
        ("receipts/logs", json!({"id": receipt}), 200),
        ("mail/send", json!({"to": "x", "body": "y"}), 200),
        ("peers/invite", json!({"role": "guest", "ttlMs": 1000, "uses": 1}), 200),
    ];
    let lists = "node/status spaces/overview peers/list work/list work/export leases/list receipts/list receipts/verify \
                 mail/inbox mail/outbox agents/list tokens/create policy/rights";
    let mut api = Api::connect(&node);
    let exchange = |(call, body, expected): (&str, Value, u16)| {
        let (status, reply) = api.post("x", call, &body.to_string());
        assert_eq!(status, expected, "{call}: {reply}");
        format!("{}\n", json!([format!("/v1/{call}"), body, status, reply]))
    };
    let lines: String =
        calls.into_iter().chain(lists.split(' ').map(|call| (call, json!({}), 200))).map(exchange).collect();
    assert_eq!(python(&node, "check_openapi.py", "openapi.json").input(&lines).finish().printed(), "22 conform");
}
