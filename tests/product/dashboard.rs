//! `ui`: who can reach it, and the page itself in Chromium.

use serde_json::json;

use crate::support::{Cluster, Node, Repo, column, http, length, outside, text, wait_until};

const MARKUP: &str = r#"<img src=x onerror="document.title='broken'"><b>bold</b>"#;

/// The dashboard's address, and its token.
fn open(node: &Node, flags: &str) -> (String, String) {
    let url = text(&ctl!(node, "ui {flags}").ok()["url"]);
    let (address, token) = url.strip_prefix("http://").unwrap().split_once("/#token=").unwrap();
    (address.into(), token.into())
}

fn post(address: &str, token: &str, call: &str, body: &str) -> http::Reply {
    http::send(
        address,
        &format!("POST /v1/{call}"),
        &["Host: localhost", &format!("Authorization: Bearer {token}")],
        body,
    )
}

#[test]
fn the_dashboard_answers_only_a_token_from_its_own_page_on_loopback() {
    let node = Node::started("a");
    let (address, token) = open(&node, "");
    assert!(address.starts_with("127.0.0.1:"));
    let (host, shown) = (format!("Host: {address}"), format!("Authorization: Bearer {token}"));
    let add = |headers: &[&str]| http::send(&address, "POST /v1/work/add", headers, r#"{"title": "x"}"#).status;
    assert_eq!([add(&[&host]), add(&[&shown]), add(&["Host: rebound.example", &shown])], [403; 3]);
    for origin in ["null", "http://rebound.example", "http://127.0.0.1:1", &format!("https://{address}")] {
        assert_eq!(add(&[&host, &shown, &format!("Origin: {origin}")]), 403);
    }
    assert_eq!(length(&ctl!(node, "work list").ok()["items"]), 0);
    assert_eq!(add(&[&host, &shown, &format!("Origin: http://{address}")]), 200);
    assert_eq!(add(&["Host: localhost:9", &shown, "Origin: http://localhost:9"]), 200);

    let page = http::send(&address, "GET /", &[&host], "");
    assert!(page.head.contains("content-security-policy: default-src 'none'; script-src 'self';"), "{}", page.head);
    assert_eq!(http::send(&address, "GET /", &["Host: rebound.example"], "").status, 403);
    assert_eq!(http::send(&address, "GET /metrics", &[&host], "").status, 404);
}

#[test]
fn its_token_does_only_what_the_page_does_and_ends_with_the_daemon() {
    let mut node = Node::started("a");
    let ((address, token), (same, viewer)) = (open(&node, ""), open(&node, "--read-only"));
    assert_eq!(address, same);
    for (call, body) in
        [("node/stop", "{}"), ("tokens/create", "{}"), ("node/dashboard", r#"{"ttlMs": 1}"#), ("mail/inbox", "{}")]
    {
        assert_eq!(post(&address, &token, call, body).status, 403, "{call}");
    }
    assert_eq!(post(&address, &viewer, "work/add", r#"{"title": "x"}"#).status, 403);
    assert_eq!(post(&address, &viewer, "work/list", "{}").status, 200);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    ctl!(node, "ui --port {}", taken.local_addr().unwrap().port()).refused(2, "address-in-use");

    node.stop();
    node.start();
    assert_eq!(post(&open(&node, "").0, &token, "work/list", "{}").status, 403);
}

/// Two audits, two picks and a search, all in a project that is named in markup.
pub fn use_services(node: &Node) {
    let project = node.dir().join("<b>desk");
    let copy = format!("cp -r '{}/examples/helpdesk' '<b>desk'", env!("CARGO_MANIFEST_DIR"));
    node.sh(node.dir(), &format!("{copy} && cd '<b>desk' && git init --quiet && mkdir .claude")).finish().printed();
    for allowed in ["Read(docs/**)", "Bash(*)"] {
        let settings = json!({"permissions": {"allow": [allowed]}});
        std::fs::write(project.join(".claude/settings.json"), settings.to_string()).unwrap();
        ctl!(node, "audit record").at(&project).ok();
    }
    for prompt in ["Fix a typo", "Design the architecture of a distributed, secure scheduler"] {
        let decision = ctl!(node, "route pick '{prompt}'").ok()["decision"].clone();
        ctl!(node, "route outcome {decision} --quality 1 --cost-usd 0.02").ok();
    }
    ctl!(node, "evolve --confirm --sandbox mock --generations 3 --children 2").at(&project).ok();
}

pub const MODELS: &str = "[router.models]
small = { input_usd_per_mtok = 1, output_usd_per_mtok = 5 }
large = { input_usd_per_mtok = 15, output_usd_per_mtok = 75 }";

/// A night's work on three nodes, with markup wherever a user can write.
fn night(repo: &Repo) -> Cluster {
    let nodes = Cluster::joining(Cluster::NAMES.map(|name| Node::new(name).with_config(MODELS).running()));
    use_services(&nodes[0]);
    let ([a, b, c], markup) = ([&nodes[0], &nodes[1], &nodes[2]], shell_words::quote(MARKUP));
    repo.write("state", "good");
    ctl!(a, "work add {markup} --id proved --body {markup} --require test --path src/auth").at(repo).ok();
    let fence = ctl!(b, "claim proved --agent maker").at(repo).fence();
    ctl!(b, "run --profile test --agent maker").at(repo).ok();
    ctl!(b, "done {fence} --agent maker").at(repo).ok();
    a.add(&["unproved", "held"]);
    ctl!(a, "done {}", ctl!(a, "claim unproved").fence()).ok();
    ctl!(c, "run --agent printer -- echo {markup}").ok();

    ctl!(a, "work add {markup} --id flaky --max-attempts 1").ok();
    ctl!(c, "fail {} --agent trier --note {markup}", ctl!(c, "claim flaky --agent trier").fence()).ok();
    ctl!(a, "work add 'After flaky' --id later --after flaky").ok();
    ctl!(b, "claim held --agent holder --path '<i>odd.rs'").at(repo).ok();
    a.unread("reader");
    ctl!(c, "send reader@a {markup} --agent writer --ttl 100ms").ok();
    wait_until("the letter is dead", || {
        column(&ctl!(c, "outbox --agent writer").ok()["messages"], "state") == json!(["dead"])
    });
    nodes
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS and chromium"]
fn chromium_shows_three_live_nodes_and_acts_on_them_by_keyboard() {
    let repo = Repo::enrolled(crate::gate::PROJECT);
    let (nodes, fresh) = (night(&repo), Node::started("fresh"));
    let url = |node: &Node, flags: &str| ctl!(node, "ui --agent lead {flags}").ok()["url"].clone();
    let given = json!({
        "url": url(&nodes[0], ""),
        "readOnly": url(&nodes[0], "--read-only"),
        "fresh": url(&fresh, ""),
        "homes": nodes.iter().map(|node| &node.home).collect::<Vec<_>>(),
        "markup": MARKUP,
    });
    let script =
        format!("CHROMIUM=$(command -v chromium) node '{}/tests/outside/dashboard.mjs'", env!("CARGO_MANIFEST_DIR"));
    let browse = fresh.sh(&repo, &script).env("NODE_PATH", outside("HARNESS_TEST_TOOLS", "node_modules"));
    // Each of its steps has a time limit of its own.
    let ran = browse.input(&given.to_string()).into_command().output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
}
