//! What a run binds, the board's own log, witnesses and forks.

use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::{Digest, Domain};
use serde_json::{Value, json};

use crate::support::peer::Peer;
use crate::support::{Api, Cluster, Node, Repo, column, text, wait_for, wait_until};

fn list(node: &Node, repo: &Repo, filter: &str) -> Value {
    ctl!(node, "receipts list {filter}").at(repo).ok()["receipts"].clone()
}

#[test]
fn a_receipt_binds_its_output_inputs_and_toolchains() {
    let project = "[profiles.build]\ncommand = ['sh', '-c', 'echo out; echo err >&2']\ninputs = ['README.md']\ntoolchains = [['git', '--version']]";
    let (node, repo) = (Node::started("a"), Repo::enrolled(project));
    let id = ctl!(node, "run --profile build").at(&repo).ok()["receipt"].clone();
    let receipt = ctl!(node, "receipts show {id}").ok()["receipt"].clone();
    assert_eq!(receipt["output"]["stdout"], json!({"digest": Digest::of("out\n"), "bytes": 4}));
    assert_eq!(receipt["output"]["stderr"]["digest"], json!(Digest::of("err\n")));
    assert_eq!(receipt["inputs"][0]["digest"], json!(Digest::of(repo.read("README.md"))));
    assert_eq!(receipt["toolchains"][0]["version"], repo.git("--version"));
    assert!(receipt["profile"] == "build" && text(&receipt["startedAt"]) <= text(&receipt["finishedAt"]));

    let again = ctl!(node, "source --profile build").at(&repo).ok();
    assert_eq!([&again["inputs"], &again["toolchains"]], [&receipt["inputs"], &receipt["toolchains"]]);
    ctl!(node, "run --input missing -- touch ran").at(&repo).refused(122, "invalid-request");
    assert!(!repo.root.join("ran").exists());
}

#[test]
fn output_is_fetched_from_its_node_with_secrets_masked_and_its_middle_cut() {
    let a = Node::started("a");
    let mut b = Node::started("b").join(&a, "");
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let script = format!("echo first $DB_PASSWORD; seq 200000; echo last {token}; printf \"\\033[2J\" >&2");
    let id = ctl!(b, "run -- sh -c '{script}'").env("DB_PASSWORD", "open sesame").ok()["receipt"].clone();
    let logs =
        wait_for("it is here", || Some(ctl!(a, "receipts logs {id}").finish().json()).filter(|logs| logs["id"] == id));
    let stdout = text(&logs["stdout"]);
    assert!(stdout.starts_with("first [masked]\n1\n") && stdout.ends_with("200000\nlast [masked]\n"));
    assert!(logs["truncated"] == true && stdout.len() < 300_000);
    assert!(!ctl!(a, "receipts show {id}").finish().stdout.contains(&token));
    assert!(!ctl!(a, "receipts logs {id}").for_people().finish().printed().contains('\u{1b}'));
    b.stop();
    ctl!(a, "receipts logs {id}").refused(5, "unreachable");
}

#[test]
fn the_boards_log_says_who_held_a_file_even_on_a_node_that_joined_after_compaction() {
    let (a, repo) = (Node::new("a").with_config("[raft]\nlog_entries = 4").running(), Repo::new());
    let first = ctl!(a, "claim one --create --path src --agent x").at(&repo).fence();
    let stolen = ctl!(a, "steal {first} --reason quiet --ttl 100ms --agent y").at(&repo).fence();
    let last = ctl!(a, "lock --path 'SRC/*.rs' --wait 30s --agent z").at(&repo).fence();
    ctl!(a, "lock --path README.md --agent z").at(&repo).ok();
    ctl!(a, "lock --path src/app.rs --agent stranger").at(Repo::new().root.as_path()).ok();
    wait_until("the log is compacted", || {
        ctl!(a, "renew {last} --agent z").ok().is_object() && a.status()["space"]["compacted"].as_u64() > Some(10)
    });

    let b = Node::started("b").join(&a, "");
    wait_until("b has the whole log", || ctl!(b, "receipts list").ok()["incomplete"] == false);
    for node in [&a, &b] {
        let held = list(node, &repo, "--path src/app.rs");
        assert_eq!(column(&held, "kind"), json!(["claim", "expire", "claim", "steal", "claim"]));
        assert_eq!(column(&held, "fence"), json!([last, stolen, stolen, first, first]));
        assert_eq!(column(&list(node, &repo, "--path src --by x@a --kind claim --since 1h"), "holder"), json!(["x@a"]));
        assert_eq!(column(&list(node, &repo, "--kind join"), "node"), json!(["b", "a"]));
        assert_eq!(list(node, &repo, "--path docs"), json!([]));
        ctl!(node, "receipts verify").ok();
    }
    assert_eq!(list(&a, &repo, "--limit 1000"), list(&b, &repo, "--limit 1000"));
    wait_until("they have aged", || list(&b, &repo, "--since 100ms") == json!([]));
}

#[test]
fn peers_cosign_and_a_node_that_rewrites_its_history_is_caught() {
    let (mut cluster, repo) = (Cluster::of_three(), Repo::enrolled("[profiles.test]\ncommand = ['true']"));
    let mut liar = Node::started("liar").join(&cluster[0], "--role guest");
    ctl!(liar, "run -- true").ok();
    liar.stop();
    liar.sh(liar.dir(), "cp -Rp home earlier").finish().printed();
    liar.start();
    let failure = ctl!(liar, "run -- false").finish().json()["receipt"].clone();
    wait_until("all have signed it", || {
        ctl!(liar, "receipts show {failure}").ok()["witnesses"] == json!(Cluster::NAMES)
    });
    cluster[2].stop();

    liar.stop();
    liar.sh(liar.dir(), "rm -r home; mv earlier home").finish().printed();
    liar.start();
    ctl!(liar, "run --profile test").at(&repo).ok();
    wait_until("it is caught", || cluster[0].status()["space"]["forks"][0]["node"] == "liar");
    liar.kill();
    cluster[2].start();
    for node in cluster.iter() {
        wait_until("the evidence is here", || node.status()["space"]["forks"][0]["size"] == 2);
        ctl!(node, "receipts show {failure}").ok();
        ctl!(node, "gate").at(&repo).refused(1, "gate-failed");
        ctl!(node, "receipts verify").refused(1, "verification-failed");
    }
    assert!(ctl!(cluster[0], "status").for_people().finish().printed().contains("liar has rewritten"));
}

#[test]
fn a_mistyped_filter_is_an_error_and_not_an_empty_list() {
    let node = Node::started("a");
    assert_eq!(ctl!(node, "receipts list --kind rnu").refused(2, "invalid-request")["suggestions"], json!(["run"]));
    node.add(&["one", "idle"]);
    ctl!(node, "run --claim one --agent builder -- true").ok();
    for command in ["list", "export --out file"] {
        let refused = |filter, code| ctl!(node, "receipts {command} {filter}").refused(2, code)["suggestions"].take();
        assert_eq!(refused("--kind denials", "invalid-request"), json!(["denial"]));
        assert_eq!(refused("--by biulder", "not-found"), json!(["builder"]));
        refused("--item onw", "not-found");
    }
    let (status, reply) = Api::connect(&node).post("x", "receipts/list", r#"{"filter": {"kind": "Claim"}}"#);
    assert_eq!((status, &reply["error"]["suggestions"]), (400, &json!(["claim"])));
    for filter in ["--kind denial", "--item idle", "--by builder --kind steal"] {
        assert_eq!(ctl!(node, "receipts list {filter}").ok()["receipts"], json!([]));
    }
}

#[test]
fn show_gives_what_was_denied_and_the_fields_of_a_kind_that_it_does_not_know() {
    let node = Node::started("a");
    let (mut peer, _) = Peer::member(&node, 1, "peer");
    let words = peer.receipt("one").text.replace(r#""item""#, r#""invented":"far future","item""#);
    let unknown = SignedReceipt {
        signature: peer.key.sign(Domain::Receipt, words.as_bytes()),
        text: words,
        ..peer.receipt("one")
    };
    peer.ask(&peer.page(&[unknown], 0)).unwrap();
    node.adopt_policy(r#"@id("no-deploys") forbid (principal, action, resource) when { context.resource == "prod" };"#);
    ctl!(node, "lock --resource prod --agent bot").refused(6, "denied");

    for (kind, details) in
        [("denial", &["bot@a", "lock", "prod", "socket", "no-deploys"][..]), ("note", &["far future"])]
    {
        let id = ctl!(node, "receipts list --kind {kind}").ok()["receipts"][0]["id"].take();
        let shown = ctl!(node, "receipts show {id}").for_people().finish().printed();
        assert!(details.iter().all(|detail| shown.contains(detail)), "{shown}");
    }
}
