//! Roles, the user's own rules, and the proof that nothing is served without asking them.

use std::collections::BTreeSet;

use harness_proto::wire::ruflo::{MessageType, Signing};
use harness_proto::{Digest, SpaceId};
use serde_json::{Value, json};

use crate::support::peer::{Peer, refusal};
use crate::support::ruflo::{self, BRIDGE, Remote};
use crate::support::{Api, Mcp, Node, Process, Repo, length, text, wait_for};

const NO_DEPLOYS: &str = r#"
@id("no-deploys")
forbid (principal in Role::"guest", action in [Action::"lock", Action::"claim"], resource)
when { context.path like "deploy*" };
"#;

fn denials(node: &Node) -> Vec<Value> {
    let listed = ctl!(node, "receipts list --kind denial").ok()["receipts"].clone();
    let shown = |row: &Value| ctl!(node, "receipts show {}", row["id"]).ok()["receipt"].clone();
    listed.as_array().unwrap().iter().map(shown).collect()
}

#[test]
fn a_guest_works_an_observer_reads_and_neither_governs() {
    let a = Node::started("a");
    a.add(&["one", "two"]);
    let guest = Node::started("guest").join(&a, "--role guest");
    let observer = Node::started("observer").join(&a, "--role observer");
    let fence = ctl!(a, "claim one").fence();
    ctl!(guest, "claim two").ok();
    for line in ["invite", "peer evict a", "peer suspend a", &format!("steal {fence} --reason x"), "grant add promote"]
    {
        [&guest, &observer].iter().for_each(|node| drop(node.ctl(line).refused(6, "denied")));
    }
    for line in ["work add x", "lock --resource r", "send all hello"] {
        assert_eq!(observer.ctl(line).refused(6, "denied")["rules"], json!(["observers-only-read"]));
    }
    assert_eq!(length(&observer.leases()), 2);

    // No rule of the user's goes beyond a role.
    guest.adopt_policy("permit (principal, action, resource);");
    ctl!(guest, "invite").refused(6, "denied");
    assert_eq!(ctl!(a, "grant add promote --to tuner").ok()["action"], "promote");
}

#[test]
fn a_rule_holds_for_every_spelling_of_a_path_and_of_itself() {
    let (node, repo) = (Node::started("a"), Repo::new());
    node.adopt_policy(
        r#"forbid (principal, action == Action::"lock", resource)
           when { context.path like "secrets/*" || context.path like "Caf\u{e9}/*" || ["STRASSE.md"].contains(context.path) }
           unless { context.path like "*.txt" };
           forbid (principal == Agent::"confined@a", action == Action::"lock", resource)
           unless { context.path like "docs/*" || context.path == "web" };
           forbid (principal == Agent::"other@a", action == Action::"lock", resource) when { context.path like "web/keys*" };"#,
    );
    let lock = |agent: &str, path: &str| ctl!(node, "lock --shared --agent {agent} --path '{path}'").at(&repo);
    let spellings =
        ["\u{17f}ecrets/x", "SECRETS/x", "./a/../secrets//x", "cafe\u{301}/x", "CAF\u{c9}/x", "stra\u{df}e.md"];
    for path in spellings.into_iter().chain(["secrets", "secret?/x", "*/x", "**/*.rs", "."]) {
        lock("x", path).refused(6, "denied");
    }
    for path in ["secrets-old/x", "cafe/x", "src/**", "*.rs", "**/*.txt"] {
        lock("x", path).ok();
    }
    lock("confined", "docs\u{ff0f}x").refused(6, "denied");
    ["DOCS/**", "web"].iter().for_each(|path| drop(lock("confined", path).ok()));
}

#[test]
fn a_wildcard_in_the_middle_of_a_rule_spans_folders() {
    let (node, repo) = (Node::started("a"), Repo::new());
    node.adopt_policy(
        r#"forbid (principal, action == Action::"lock", resource)
           when { context.path like "cfg/*.key" || context.path like "apps/*/private/*" }
           unless { context.path like "cfg/public/*" };"#,
    );
    let lock = |path: &str| ctl!(node, "lock --shared --path '{path}'").at(&repo);
    for path in ["cfg", "cfg/sub", "cfg/conf.d", "cfg/sub/a.ke?", "c*/a/b/*", "apps/a/b", "apps/a/b/priv*/x"] {
        lock(path).refused(6, "denied");
    }
    for path in ["cfg/app.toml", "cfg/sub/*.toml", "cfg/public", "cfg-old/sub", "apps/a/b/*.rs"] {
        lock(path).ok();
    }
}

#[test]
fn cancel_never_ends_another_agents_lease_without_the_right_to_steal() {
    let node = Node::started("a");
    node.adopt_policy(r#"forbid (principal == Agent::"canceller@a", action == Action::"steal", resource);"#);
    let (holder, canceller) = (&mut Api::connect(&node), &mut Api::connect(&node));
    for id in (0..40).map(|round| format!("item{round}")) {
        holder.ok("holder", "work/add", &json!({"id": id, "title": "t"}));
        let (claim, cancel) = (json!({"target": {"item": {"id": id}}}).to_string(), json!({"id": id}).to_string());
        let statuses = std::thread::scope(|threads| {
            let cancelled = threads.spawn(|| canceller.post("canceller", "work/cancel", &cancel).0);
            [holder.post("holder", "leases/acquire", &claim).0, cancelled.join().unwrap()]
        });
        assert!(statuses == [200, 403] || statuses == [409, 200], "{id}: {statuses:?}");
    }

    // The board decides, so no node's check that came too early can get round it.
    ctl!(node, "claim taken --create --agent holder").ok();
    let (mut peer, roster) = Peer::member(&node, 1, "peer");
    assert_eq!(peer.order(&roster, &json!({"cancelItem": {"id": "taken"}})).as_deref(), Some("held"));
    for _ in 0..2 {
        assert_eq!(ctl!(node, "work cancel taken --agent boss --request-id once").ok()["state"], "cancelled");
    }
}

#[test]
fn a_rule_is_tried_explained_and_enforced_on_what_other_nodes_propose() {
    let (a, repo) = (Node::started("a"), Repo::new());
    let guest = Node::started("guest").join(&a, "--role guest");
    let lock = |path: &str| ctl!(guest, "lock --path {path} --agent bot").at(&repo);
    let explain = || ctl!(a, "policy explain lock --path deploy/x --as bot@guest").ok();

    a.adopt_policy(&format!("@mode(\"observe\"){NO_DEPLOYS}"));
    assert_eq!([&explain()["allowed"], &explain()["observed"]["allowed"]], [true, false]);
    lock("deploy/one").ok();
    let tried = wait_for("the trial has a receipt", || denials(&a).pop());
    assert_eq!([&tried["observed"], &tried["principal"]], [&json!(true), &json!("bot@guest")]);

    a.adopt_policy(&format!("\u{feff}{}", NO_DEPLOYS.replace('\n', "\r\n")));
    assert_eq!([&explain()["allowed"], &explain()["rules"]], [&json!(false), &json!(["no-deploys"])]);
    assert_eq!(lock("src --path Deploy/two").refused(6, "denied")["rules"], json!(["no-deploys"]));
    lock("src").ok();
    ctl!(a, "lock --path deploy/two").at(&repo).ok();
}

#[test]
fn a_file_that_does_not_load_widens_nothing() {
    let mut node = Node::started("a");
    node.adopt_policy(r#"forbid (principal, action == Action::"work.add", resource);"#);
    for broken in [
        "\nforbid (principal, action, resource)",
        "\nforbid (principal, action == Action::\"work.ad\", resource);",
        "\nforbid (principal, action, resource) when { context.pth == \"x\" };",
    ] {
        node.write_policy(broken);
        assert_eq!(ctl!(node, "policy check").refused(2, "invalid-config")["line"], 2);
        ctl!(node, "policy reload").refused(2, "invalid-config");
        ctl!(node, "work add x").refused(6, "denied");
    }
    node.stop();
    Process::start(node.daemon()).finish().failed_saying("policy.cedar");

    // Cedar itself would pass over a rule that fails.
    node.write_policy("forbid (principal, action, resource) when { 9223372036854775807 + 1 < 0 };");
    node.start();
    ctl!(node, "work list").refused(6, "denied");
    node.adopt_policy("");
    ctl!(node, "work add x").ok();
}

#[test]
fn denials_are_receipts_at_a_bounded_rate() {
    let node = Node::started("a");
    node.add(&["one"]);
    node.adopt_policy(r#"forbid (principal, action == Action::"claim", resource);"#);
    let mut api = Api::connect(&node);
    (0..300).for_each(|_| assert_eq!(api.post("x", "leases/acquire", r#"{"target": {"next": {}}}"#).0, 403));
    let recorded = denials(&node);
    assert!((20..40).contains(&recorded.len()), "{}", recorded.len());
    assert_eq!([&recorded[0]["action"], &recorded[0]["principal"]], ["claim", "x@a"]);
    ctl!(node, "receipts verify").ok();
}

#[test]
fn every_route_asks_the_policy() {
    let node = Node::started("a");
    let receipt = ctl!(node, "run -- true").ok()["receipt"].clone();
    let run = ctl!(node, "receipts show {receipt}").ok()["receipt"].clone();
    let (files, logs) = (json!({"tree": "abcdef12"}), json!({"stdout": "", "stderr": "", "truncated": false}));
    let intake = json!({"anyRepo": true, "lands": false, "jobs": 1});
    let body = |call: &str| match call {
        "peers/govern" => json!({"node": "x", "measure": "evict"}),
        "peers/invite" => json!({"role": "peer", "ttlMs": 1000, "uses": 1}),
        "peers/join" => json!({"ticket": "x"}),
        "node/dashboard" => json!({"ttlMs": 1000}),
        "spaces/create" => json!({"name": "x"}),
        "work/add" => json!({"title": "x"}),
        "work/approve" => json!({"id": "x"}),
        "work/reject" => json!({"id": "x", "note": "x"}),
        "work/report" | "leases/timeline" => json!({"since": "2026-01-01T00:00:00Z"}),
        "landing/queue" => json!({"queue": {"repo": "x"}, "clone": receipt}),
        "landing/step" => json!({"fence": 1, "queue": {"repo": "x"}, "step": {"confirm": {"commit": "abcd"}}}),
        "work/find" => json!({"ids": []}),
        "work/note" | "work/answer" => json!({"id": "x", "text": "x"}),
        "work/import" | "work/import-step" => json!({"items": []}),
        "work/edit" | "work/cancel" | "work/reopen" | "work/close" | "work/show" | "work/diff" => json!({"id": "x"}),
        "work/excuse" => json!({"item": "x", "fence": 1}),
        "workers/pause" => json!({"paused": true}),
        "workers/await" => json!({"intake": intake}),
        "workers/prospects" => json!({"intake": intake, "horizon": "2026-01-01T00:00:00Z"}),
        "workers/report" => {
            json!({"id": "x", "status": {"state": "running", "intake": intake, "limits": {}, "runs": 0}})
        }
        "output/append" => json!({"fence": 1, "offset": 0, "text": "x"}),
        "output/read" => json!({"node": "a", "fence": 1, "from": 0}),
        "receipts/show" | "receipts/logs" | "tokens/revoke" => json!({"id": "x"}),
        "leases/await" | "leases/withdraw" => json!({"waiter": 1}),
        "leases/renew" => json!({"lease": 1}),
        "leases/keep" | "leases/take-over" | "leases/check" => json!({"fence": 1}),
        "leases/extend" => json!({"fence": 1, "hold": {}}),
        "leases/handoff" => json!({"fence": 1, "to": "x"}),
        "leases/finish" => json!({"lease": 1, "verdict": "done"}),
        "guards/inspect" => json!({"landing": "edit", "paths": []}),
        "receipts/record" => json!({"run": run, "logs": logs}),
        "receipts/gate" => json!({"files": files, "checks": {}}),
        "receipts/find-pass" => json!({"files": files, "command": []}),
        "grants/add" => json!({"action": "publish", "to": "x", "ttlMs": 1000}),
        "grants/revoke" => json!({"id": 1}),
        "policy/explain" => json!({"need": {"action": "claim"}}),
        "policy/tool" => json!({"tool": "x"}),
        "ruflo/join" => json!({"endpoint": "x"}),
        "ruflo/set-state" => json!({"peer": "x", "state": "evicted"}),
        "ruflo/remove" => json!({"peer": "x"}),
        "ruflo/send" => json!({"peer": "x", "type": "heartbeat"}),
        "ruflo/submit" => json!({"signed": "x"}),
        "mail/send" => json!({"to": "all", "body": "x"}),
        "mail/ack" => json!({"ids": []}),
        _ => json!({}),
    };
    expect_refused(&node, |folder| !SERVICES.contains(&folder), body);
}

const SERVICES: [&str; 3] = ["audit", "evolve", "route"];

/// Tries each call that the node serves in the chosen folders of `/v1/`.
fn expect_refused(node: &Node, is_chosen: fn(&str) -> bool, body: impl Fn(&str) -> Value) {
    let served: Value = serde_json::from_str(&crate::support::http::get_on_socket(node, "/openapi.json").body).unwrap();
    let calls = served["paths"].as_object().unwrap().keys().map(|path| path.trim_start_matches("/v1/"));
    let calls: Vec<_> = calls.filter(|call| is_chosen(call.split('/').next().unwrap())).collect();
    assert!(calls.len() > 15, "{calls:?}");
    let for_nothing = Api::connect(node).ok("x", "tokens/create", &json!({"actions": []}));
    let mut api = Api::connect(node).showing(&text(&for_nothing["token"]));
    for call in calls {
        let (status, reply) = api.post("x", call, &body(call).to_string());
        assert!(status == 403 && reply["error"]["rules"].to_string().contains("a-token-does-only"), "{call}: {reply}");
    }
}

#[test]
#[cfg(all(feature = "audit", feature = "evolve", feature = "router"))]
fn every_route_of_the_services_asks_the_policy() {
    let node = Node::new("a").with_config(crate::dashboard::MODELS).running();
    crate::dashboard::use_services(&node);
    let read = |call: &str, body| Api::connect(&node).ok("x", call, &body);
    let audit = read("audit/show", json!({"key": read("audit/list", json!({}))["records"][0]["key"]}));
    let run = read("evolve/runs", json!({}))["runs"][0].clone();
    let (decision, digest) = (read("route/pick", json!({"prompt": "x"})), &run["receipt"]);
    let body = |call: &str| match call {
        "audit/record" => json!({"audit": audit["audit"]}),
        "audit/show" => json!({"key": "x"}),
        "evolve/record" => json!({"run": run}),
        "evolve/score" => json!({"scores": {"job": digest, "outcomes": []}}),
        "evolve/apply" => json!({"run": digest, "change": digest}),
        "evolve/rollback" => json!({"run": digest}),
        "route/predict" | "route/eval" => json!({"jsonl": ""}),
        "route/outcome" => json!({"decision": decision["decision"], "quality": 1}),
        "route/trial" => json!({"share": 0}),
        _ => json!({}),
    };
    expect_refused(&node, |folder| SERVICES.contains(&folder), body);
}

#[test]
fn every_mcp_tool_asks_the_policy() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    node.adopt_policy(r#"@id("no-tools") forbid (principal, action == Action::"mcp.call", resource);"#);
    let mut agent = Mcp::open(ctl!(node, "mcp --tools all").at(&repo));
    let tools = agent.request("tools/list", json!({}))["tools"].clone();
    assert!(length(&tools) > 12);
    for tool in tools.as_array().unwrap() {
        let required = tool["inputSchema"]["required"].as_array().into_iter().flatten();
        let refused = agent.refused(&text(&tool["name"]), required.map(|name| (text(name), "1")).collect(), "denied");
        assert_eq!(refused["rules"], json!(["no-tools"]));
    }

    node.adopt_policy(r#"forbid (principal, action == Action::"work.add", resource) when { context.via == "mcp" };"#);
    agent.refused("work_add", json!({"title": "x"}), "denied");
    ctl!(node, "work add x").ok();
}

#[test]
fn every_type_of_message_asks_the_policy() {
    let node = Node::started("a");
    let (mut peer, roster) = Peer::member(&node, 1, "peer");
    let (to, digest, id) = (json!({"incarnation": roster["incarnation"], "raftId": 1}), Digest::of(""), peer.node);
    let vote = json!({"term": 0, "leader": 2, "won": false});
    let ballot = json!({"to": to, "request": {"vote": vote}});
    let position = json!({"membership": {"voters": [], "replicas": []}});
    let messages = json!({
        "space.join": {"secret": SpaceId::default(), "applicant": peer.applicant()},
        "space.apply": {"applicant": peer.applicant()},
        "space.rejoin": {}, "space.roster": {}, "space.reach": {}, "space.clock": {}, "space.progress": {},
        "space.incarnation": {"side": {"incarnation": roster["incarnation"], "stays": true}},
        "board.propose": {"to": to, "batch": peer.batch(&roster, "x")},
        "board.barrier": {"to": to},
        "raft.append": {"to": to, "leader": 2},
        "raft.prevote": ballot, "raft.vote": ballot,
        "raft.transfer": {"to": to, "request": {"vote": vote, "successor": 1}},
        "raft.snapshot": {"to": to, "request": {"vote": vote, "position": position, "archive": {"bytes": 0, "digest": digest}}},
        "ledger.sizes": {},
        "ledger.page": peer.page(&[peer.receipt("x")], 0)["ledger.page"],
        "ledger.heads": {"checkpoints": [], "forks": []},
        "ledger.leaves": {"log": peer.log(), "from": 0, "size": 1},
        "ledger.output": {"node": id, "receipt": digest},
        "output.live": {"node": id, "fence": 1, "from": 0},
        "mail.deliver": {"node": id, "parcel": ""},
        "mail.dead": {},
        "agents.swap": {"versions": {}, "rolls": []},
    });
    // The daemon names the types that it knows, so none can be missing here.
    let unknown = peer.seal(&json!({"?": {}}));
    let complaint = text(&peer.exchange(unknown.len() as u32, &unknown).unwrap()["body"]["message"]);
    let known: BTreeSet<_> = complaint.split('`').skip(3).step_by(2).collect();
    assert_eq!(known, messages.as_object().unwrap().keys().map(String::as_str).collect());

    node.adopt_policy("forbid (principal is Node, action, resource);");
    let answers = messages.as_object().unwrap().iter().map(|(kind, body)| (kind, peer.ask(&json!({kind: body}))));
    assert_eq!(answers.filter(|(_, answer)| *answer != refusal("denied")).collect::<Vec<_>>(), []);
}

#[test]
fn a_ruflo_node_is_held_to_the_policy_too() {
    let (node, far) = (Node::new("a").with_config(BRIDGE).running(), Remote::new("far", 1));
    far.join(&node, "").ok();
    node.adopt_policy(r#"forbid (principal is Outsider, action, resource) when { context.target == "heartbeat" };"#);
    let refusal = |kind| ruflo::refusal(&node, &far.frame("a", kind, json!({}), Signing::Jcs));
    assert_eq!(refusal(MessageType::Heartbeat).as_deref(), Some("AUTHORIZATION_DENIED"));
    assert_eq!(refusal(MessageType::StatusBroadcast), None);
}
