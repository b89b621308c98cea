use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::json;

use super::lab::{Lab, READ_N, SCORE_N, SMALL, essence};
use crate::support::{Cluster, Node, length, text, wait_for, wait_until};

#[test]
fn three_nodes_survive_a_killed_worker_and_find_the_local_champion() {
    // Each node's evaluator waits while its own gate is shut.
    let lab = Lab::new(&["while [ -e gate/shut ]; do sleep 0.05; done\n", READ_N, SCORE_N].concat());
    lab.configure("retryPolicy = 'retry.json'", "cost_usd = 0.01\n[sandbox]\nread = ['gate']");
    lab.tasks([13, 1, 7]);
    lab.repo.write("gate/open", "");
    lab.repo.commit();
    let local = lab.data(SMALL);

    let cluster = Cluster::of_three();
    let clones = Cluster::NAMES.map(|name| lab.repo.clone_as(name, ""));
    let gates = clones.each_ref().map(|clone| clone.join("gate/shut"));
    gates.iter().for_each(|gate| std::fs::write(gate, "").unwrap());
    let start = |index: usize, line: &str| {
        ctl!(cluster[index], "{line} --concurrency 1 --agent w")
            .at(&clones[index])
            .env("TMPDIR", lab.node.dir())
            .spawn()
    };
    let (survivor, doomed) = (start(1, "evolve worker"), start(2, "evolve worker --ttl 2s"));
    let run = start(0, &format!("{SMALL} --distribute"));
    let item = wait_for("each node holds one of the baseline's three items", || {
        let leases = cluster[0].leases().as_array().cloned().filter(|leases| leases.len() == 3)?;
        leases.iter().find(|lease| lease["holder"] == "w@c").map(|lease| text(&lease["item"]))
    });
    drop(doomed);
    gates.iter().for_each(|gate| std::fs::remove_file(gate).unwrap());

    let data = &run.finish().ok()["data"];
    assert_eq!((essence(data), &data["improved"]), (essence(&local), &json!(true)));
    let history = &cluster[0].item(&item)["history"];
    assert_eq!((&history[0]["outcome"], &history[length(history) - 1]["outcome"]), (&json!("expired"), &json!("done")));

    let (mut scores, mut nodes) = (0, BTreeSet::new());
    for item in ctl!(cluster[0], "work list --state done").ok()["items"].as_array().unwrap() {
        let history = cluster[0].item(&text(&item["id"]))["history"].clone();
        let shown = ctl!(cluster[0], "receipts show {}", text(&history[length(&history) - 1]["receipt"])).ok();
        scores += length(&shown["receipt"]["report"]["data"]["outcomes"]);
        nodes.insert(text(&shown["receipt"]["node"]));
    }
    assert_eq!((json!(scores), json!(nodes)), (data["spent"]["evaluations"].clone(), json!(["a", "b"])));
    wait_until("another member lists the run", || {
        ctl!(cluster[2], "evolve list").ok()["runs"][0]["receipt"] == data["receipt"]
    });
    survivor.signal(Signal::SIGTERM);
    assert_eq!(survivor.finish().status, 0);
}

#[test]
fn a_worker_runs_only_safe_variants_of_its_own_project() {
    let lab = Lab { node: Node::started("a"), ..Lab::climbing() };
    let worker = lab.ctl("evolve worker --concurrency 3").env("TMPDIR", lab.node.dir()).spawn();
    let label =
        wait_for("it says what it waits for", || Some(worker.stderr().split_once("posted as ")?.1.trim().to_owned()));
    let job = |surfaces| json!({"surfaces": surfaces, "tasks": ["train0"], "timeoutMs": 9000}).to_string();
    let jobs = [
        ("hook", job(json!({"retryPolicy": "{\"hook\": \"sh -c true\"}"})), "disqualified"),
        ("stray", job(json!({"planner": "x"})), "has no planner"),
        ("command", json!({"command": ["true"]}).to_string(), "not an evaluation"),
    ];
    for (id, body, _) in &jobs {
        ctl!(lab.node, "work add x --id {id} --label {label} --body '{body}'").ok();
    }
    for (id, _, why) in jobs {
        let note = wait_for("it gives up", || lab.node.item(id)["history"][0]["note"].as_str().map(String::from));
        assert!(note.contains(why), "{note}");
    }
    assert_eq!(ctl!(lab.node, "receipts list --kind evolve-score").ok()["receipts"], json!([]));
}

#[test]
fn a_run_does_a_cancelled_item_itself_and_leaves_none_behind_when_stopped() {
    let lab = Lab::new(&["while [ -e gate/shut ]; do sleep 0.05; done\n", READ_N, SCORE_N].concat()).with_daemon();
    lab.configure("retryPolicy = 'retry.json'", "cost_usd = 0.01\n[sandbox]\nread = ['gate']");
    lab.tasks([7, 1, 7]);
    lab.repo.write("gate/shut", "");
    let line = "evolve --confirm --generations 1 --children 2 --distribute --concurrency 1";
    let count = |state| length(&ctl!(lab.node, "work list --state {state}").ok()["items"]);
    let run = lab.ctl(line).spawn();
    wait_until("one item is claimed and one waits", || [count("claimed"), count("ready")] == [1, 1]);
    lab.ctl("claim --agent other").refused(3, "nothing-ready");
    run.signal(Signal::SIGINT);
    run.finish().refused(3, "interrupted");
    assert_eq!(count("cancelled"), 2);

    std::fs::remove_file(lab.repo.root.join("gate/shut")).unwrap();
    let resumed = lab.ctl(line).finish();
    assert!(resumed.ok()["data"]["improved"] == true && resumed.stderr.contains("so it runs here"), "{resumed:?}");
}
