//! `ui`: who can reach it, and the page itself in Chromium.

use serde_json::{Value, json};

use crate::support::team::{LANDS_ON_MAIN, Team};
use crate::support::{Clocks, Cluster, Ctl, Node, Repo, column, http, length, outside, text, wait_until};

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
        let decision = ctl!(node, "route pick '{prompt}' --method rule").ok()["decision"].clone();
        ctl!(node, "route outcome {decision} --quality 1 --cost-usd 0.02").ok();
    }
    ctl!(node, "evolve --confirm --sandbox mock --generations 3 --children 2").at(&project).ok();
}

pub const MODELS: &str = "[router.models]
small = { input_usd_per_mtok = 1, output_usd_per_mtok = 5 }
large = { input_usd_per_mtok = 15, output_usd_per_mtok = 75 }";

/// A night's work on three nodes, with markup wherever a user can write.
fn three_busy_nodes(repo: &Repo) -> Cluster {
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
    ctl!(a, "work add {} --id supervised --require test", "long".repeat(45)).at(repo).ok();
    let check = a.item("supervised")["checks"]["test"].as_array().unwrap().iter().map(text).collect::<Vec<_>>();
    ctl!(a, "run --claim supervised -- {}", shell_words::join(check)).at(repo).ok();
    a.add(&["retried"]);
    ctl!(a, "fail {} --note 'first line\n50%\r\x1b[2Kdone'", ctl!(a, "claim retried").fence()).ok();

    ctl!(a, "release {}", ctl!(a, "lock --path docs/guide.md").at(repo).fence()).at(repo).ok();
    for reader in ["first", "second"] {
        ctl!(a, "lock --path docs --shared --agent {reader}").at(repo).ok();
    }
    let other = Repo::new();
    ctl!(a, "lock --path src/auth --agent elsewhere").at(&other).ok();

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

fn link(ui: Ctl) -> Value {
    ui.ok()["url"].clone()
}

/// Runs a script of tests/outside/dashboard in `repo`.
fn browse(script: &str, repo: &Repo, nodes: &[&Node], links: Value) {
    let homes: Vec<_> = nodes.iter().map(|node| &node.home).collect();
    let given = json!({"links": links, "homes": homes, "markup": MARKUP});
    let script = format!("{}/tests/outside/dashboard/{script}.mjs", env!("CARGO_MANIFEST_DIR"));
    let browse = nodes[0].sh(repo, &format!("CHROMIUM=$(command -v chromium) node '{script}'"));
    let browse = browse.env("NODE_PATH", outside("HARNESS_TEST_TOOLS", "node_modules")).env("OUT", repo.beside("out"));
    // Each of its steps has a time limit of its own.
    let mut command = browse.input(&given.to_string()).into_command();
    let ran = command.envs(std::env::var_os("SCREENSHOTS").map(|folder| ("SCREENSHOTS", folder))).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS and chromium"]
fn chromium_shows_three_live_nodes_and_acts_on_them_by_keyboard() {
    let repo = Repo::enrolled(crate::gate::PROJECT);
    let nodes = three_busy_nodes(&repo);
    let guest = Node::started("guest").join(&nodes[0], "--role guest");
    let links = json!({
        "lead": link(ctl!(nodes[0], "ui --agent lead")),
        "readOnly": link(ctl!(nodes[0], "ui --read-only")),
        "guest": link(ctl!(guest, "ui")),
    });
    browse("cluster", &repo, &[&nodes[0], &nodes[1], &nodes[2], &guest], links);
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS and chromium"]
fn chromium_shows_a_nights_work_and_a_person_reviews_answers_follows_and_pauses() {
    let check = r#"['sh', '-c', 'while [ -e "$OUT/hold" ]; do sleep 0.1; done']"#;
    let team = Team::new(&format!("{LANDS_ON_MAIN}review = ['migrations']\n[profiles.test]\ncommand = {check}"));
    let (node, fresh) = (Node::started("desk"), Node::started("fresh"));
    let costs = |usd: f64| format!(r#"echo {usd} > "$HARNESS_COST_FILE""#);
    let work = [
        ("retry", "Retry a failed upload", format!("echo 'retries = 3' > upload.toml; {}", costs(0.42))),
        ("login", "Say why a login failed", format!("echo why > login.txt; {}", costs(1.18))),
        ("export", "Export orders as CSV", format!("echo csv > export.txt; {}", costs(0.77))),
        (
            "index",
            "Index orders by date",
            "mkdir migrations; echo 'create index \u{202e}by_date' > migrations/1.sql".into(),
        ),
        ("drop", "Drop the old sessions table", "mkdir -p migrations; echo drop > migrations/2.sql".into()),
        ("store", "Keep drafts between visits", "harnessctl ask 'Which database?'".into()),
    ];
    for (id, title, script) in &work {
        team.script(id, script);
        team.ctl(&node, &format!("work add '{title}' --id {id}")).ok();
    }
    team.worker(&node, "--drain --jobs 2").finish().printed();
    let waits = |file: &str| format!(r#"until [ -e "$OUT/{file}" ]; do sleep 0.1; done"#);
    let slow = format!(r"printf '50%%\r\033[2Kcompiled\n'; {}; echo testing; {}", waits("go"), waits("never"));
    team.script("slow", &slow);
    team.ctl(&node, "work add 'Speed up the search' --id slow").ok();
    team.touch("hold");
    let _working = team.worker(&node, "--max-runs 9 --budget-usd 5").spawn();
    node.await_state("slow", "claimed");
    let links = json!({"lead": link(team.ctl(&node, "ui --agent lead")), "fresh": link(ctl!(fresh, "ui"))});
    browse("night", &team.repo, &[&node], links);
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS and chromium"]
fn chromium_counts_a_full_board_whole_and_keeps_to_24_hours_and_30_days() {
    const HOUR_MS: i64 = 3_600_000;
    let (clocks, repo) = (Clocks::new(), Repo::enrolled(""));
    let node = clocks.of_node(Node::new("a").with_config(MODELS));
    let run = |line: &str| clocks.of_command(node.ctl(line)).at(&repo).ok();
    let finish = |id: &str| run(&format!("done {}", run(&format!("claim {id}"))["fence"]));
    node.add(&["yesterday", "today", "reopened", "redone"]);
    for day in [9, 29, 30, 33] {
        clocks.shift(day * 24 * HOUR_MS, 0);
        run("audit record");
        run(&format!("route outcome {} --quality 1 --cost-usd 0.02", run("route pick Fix")["decision"]));
    }
    for (hours_left, id) in [(25, "yesterday"), (23, "today"), (0, "reopened"), (0, "redone")] {
        clocks.shift((40 * 24 - hours_left) * HOUR_MS, 0);
        finish(id);
    }
    run("work reopen reopened");
    run("work reopen redone");
    finish("redone");

    run("work add Cause --id cause --max-attempts 1");
    run(&format!("fail {}", run("claim cause")["fence"]));
    let items = (0..6000).map(|number| {
        let title = if number == 4321 { "Find the needle" } else { "Hay" };
        format!(
            "{}\n",
            json!({"id": format!("item-{number}"), "title": title, "after": &["cause"][..usize::from(number < 250)]})
        )
    });
    repo.write("items.jsonl", &items.collect::<String>());
    run("work import items.jsonl");
    for number in 0..70 {
        run(&format!("lock --path file-{number} --agent holder-{number}"));
    }
    browse("scale", &repo, &[&node], json!({"lead": run("ui --agent lead")["url"]}));
}
