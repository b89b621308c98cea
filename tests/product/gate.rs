//! Required checks, `gate` and `run --cached`.

use serde_json::json;

use crate::support::{Api, Node, Repo, column, text, wait_until};

/// The check passes while the first line of `state` says so.
pub const PROJECT: &str =
    "[profiles.test]\ncommand = ['sh', '-c', 'echo ran >> ../runs; echo checking; grep -q good state']\n";

fn project() -> Repo {
    let repo = Repo::enrolled(PROJECT);
    repo.write("state", "good");
    repo
}

#[test]
fn only_a_fresh_pass_of_the_required_command_completes_an_item() {
    let (a, repo) = (Node::started("a"), project());
    ctl!(a, "work add t --require nope").at(&repo).refused(2, "not-found");
    ctl!(a, "work add task --id task --require test").at(&repo).ok();
    let b = Node::started("b").join(&a, "");
    let fence = ctl!(a, "claim task --agent x").at(&repo).fence();
    let refuse = |why: &str| {
        let error = ctl!(a, "done {fence} --agent x").at(&repo).refused(1, "evidence-missing");
        assert!(text(&error["message"]).contains(why) && error["missing"] == json!(["test"]), "{error}");
    };
    let run = |more: &str| ctl!(a, "run --profile test {more}").at(&repo).finish().json()["receipt"].clone();

    let earlier = run("");
    repo.write("receipt.json", &ctl!(a, "receipts show {earlier}").ok().to_string());
    refuse("has not been run on these files");
    repo.write("state", "bad");
    run("");
    refuse("exited with 1");
    run("-- true");
    refuse("another command");
    repo.write(".harness/project.toml", "[profiles.test]\ncommand = ['true']");
    run("");
    refuse("another command");
    ctl!(a, "done {fence} --agent x").refused(1, "evidence-missing");

    // The board takes no caller's word, and no earlier pass, for other files.
    let shown = ctl!(a, "receipts show {earlier}").ok();
    let files = json!({"tree": ctl!(a, "source").at(&repo).ok()["tree"]});
    let evidence = json!([{"text": shown["receipt"].to_string(), "signature": shown["signature"]}]);
    let finish = json!({"lease": fence, "verdict": "done", "files": files, "evidence": evidence});
    assert_eq!(Api::connect(&a).post("x", "leases/finish", &finish.to_string()).0, 422);

    repo.write(".harness/project.toml", PROJECT);
    repo.write("state", "good now");
    let pass = run("");
    assert_eq!(ctl!(a, "done {fence} --agent x").at(&repo).ok()["state"], "done");
    let done = ctl!(b, "receipts list --kind done --item task").ok()["receipts"][0]["id"].clone();
    assert_eq!(ctl!(b, "receipts show {done}").ok()["receipt"]["evidence"], json!([pass]));
    ctl!(b, "receipts show {pass}").ok();
    ctl!(b, "receipts verify").ok();
}

#[test]
fn a_run_that_exits_0_without_its_items_check_fails_the_attempt() {
    let (node, repo) = (Node::started("a"), project());
    ctl!(node, "work add task --id task --require test").at(&repo).ok();
    ctl!(node, "run --claim task -- true").at(&repo).refused(121, "evidence-missing");
    assert_eq!((&node.item("task")["state"], &node.item("task")["failures"]), (&json!("ready"), &json!(1)));
    let worked = ctl!(node, "run --claim task -- sh -c 'echo work > new; $CTL run --profile test'").at(&repo).ok();
    assert_eq!(worked["state"], "done");
}

#[test]
fn a_pass_on_dirty_files_counts_for_their_commit_anywhere_and_one_changed_byte_fails() {
    let (a, repo) = (Node::started("a"), project());
    assert_eq!(ctl!(a, "gate").at(&repo).refused(1, "gate-failed")["missing"], json!(["test"]));
    let receipt = ctl!(a, "run --profile test").at(repo.root.join("src")).ok()["receipt"].clone();
    ctl!(a, "gate --rev HEAD").at(&repo).refused(1, "gate-failed");
    repo.commit();
    let (b, clone) = (Node::started("b").join(&a, ""), repo.clone_as("clone", ""));
    wait_until("the run is known", || ctl!(b, "gate").at(&clone).finish().json()["checks"][0]["receipt"] == receipt);
    assert_eq!(column(&ctl!(b, "receipts list --tree HEAD").at(&clone).ok()["receipts"], "id"), json!([receipt]));

    // The same size and the same time, which is all that git looks at by default.
    b.sh(&clone, "cp -p state ../was; printf gooD > state; touch -r ../was state").finish().printed();
    ctl!(b, "gate --require test").at(&clone).refused(1, "gate-failed");
    ctl!(b, "gate --rev HEAD").at(&clone).ok();
    ctl!(b, "gate --rev nowhere").at(&clone).refused(2, "not-found");
}

#[test]
fn a_check_that_changes_the_files_or_runs_elsewhere_proves_nothing() {
    let (node, repo) = (Node::started("a"), Repo::enrolled("[profiles.test]\ncommand = ['touch', 'made']"));
    ctl!(node, "run --profile test").at(&repo).ok();
    assert!(
        text(&ctl!(node, "gate --rev HEAD").at(&repo).refused(1, "gate-failed")["message"])
            .contains("changed the files")
    );
    repo.write("src/made", "");
    ctl!(node, "run -- touch made").at(repo.root.join("src")).ok();
    assert!(text(&ctl!(node, "gate").at(&repo).refused(1, "gate-failed")["message"]).contains("root"));
}

#[test]
fn publishing_needs_a_pass_a_clean_tree_and_a_grant_and_each_decision_is_a_receipt() {
    let (a, repo) = (Node::started("a"), project());
    ctl!(a, "run --profile test").at(&repo).ok();
    let guest = Node::started("guest").join(&a, "--role guest");
    let publish = |agent| ctl!(a, "gate --publish --agent {agent}").at(&repo);
    ctl!(guest, "grant add publish").refused(6, "denied");
    let grant = ctl!(a, "grant add publish --to releaser").ok()["id"].clone();
    assert_eq!(publish("releaser").refused(1, "gate-failed")["decision"], "refused");
    repo.commit();
    assert_eq!(publish("other").refused(6, "denied")["decision"], "dry-run");
    let decision = publish("releaser").ok()["receipt"].clone();
    let receipt = ctl!(a, "receipts show {decision}").ok()["receipt"].clone();
    assert_eq!([&receipt["decision"], &receipt["grant"]], [&json!("publish"), &grant]);

    ctl!(a, "grant revoke {grant}").ok();
    publish("releaser").refused(6, "denied");
    ctl!(a, "grant add publish --to releaser --ttl 200ms").ok();
    wait_until("it expires", || ctl!(guest, "grant list").ok()["grants"] == json!([]));
    publish("releaser").refused(6, "denied");
    assert_eq!(ctl!(a, "receipts list --kind gate").ok()["receipts"].as_array().unwrap().len(), 5);
}

#[test]
fn cached_skips_only_what_a_trusted_node_passed_with_the_same_files_and_inputs() {
    let (a, repo) = (Node::started("a"), project());
    let (peer, guest) = (Node::started("peer").join(&a, ""), Node::started("guest").join(&a, "--role guest"));
    let run = |node: &Node, more: &str| ctl!(node, "run --profile test --cached {more}").at(&repo).ok();
    let await_known =
        |id: &serde_json::Value| wait_until("it is here", || ctl!(a, "receipts show {id}").finish().status == 0);
    await_known(&run(&guest, "")["receipt"]);
    let first = run(&peer, "");
    await_known(&first["receipt"]);
    let again = run(&a, "");
    assert_eq!(
        [&first["cached"], &again["cached"], &again["receipt"]],
        [&json!(false), &json!(true), &first["receipt"]]
    );
    assert_eq!(repo.read("../runs").lines().count(), 2);
    assert_eq!(run(&a, "--input README.md")["cached"], false);
    repo.write("state", "good too");
    assert_eq!(run(&a, "")["cached"], false);
}

#[test]
fn an_item_goes_only_to_a_node_that_has_what_it_needs() {
    let a = Node::new("a").with_config("detect_capabilities = false").running();
    let b = Node::new("b").with_config("capabilities = ['big-gpu']").running().join(&a, "");
    ctl!(a, "work add train --id train --needs big-gpu --needs git").ok();
    ctl!(a, "claim").refused(3, "nothing-ready");
    ctl!(a, "claim train").refused(3, "capability-missing");
    if cfg!(feature = "brain") {
        let advice = ctl!(a, "brain recommend 'train a model on the big-gpu'").ok();
        assert_eq!([&advice["federation"]["needs"], &advice["topology"]["node"]], [&json!(["big-gpu"]), &json!("b")]);
    }
    let fence = ctl!(b, "claim").fence();
    ctl!(a, "steal {fence} --reason mine").refused(3, "capability-missing");
}

#[test]
fn a_pass_counts_only_for_the_bytes_that_it_ran_on_and_the_checks_that_a_commit_has() {
    let (node, repo) = (Node::started("a"), project());
    repo.write("state", "good\n");
    repo.commit();
    let gate = |more: &str| ctl!(node, "gate {more}").at(&repo);
    repo.git("sparse-checkout set .harness");
    ctl!(node, "run --profile test").at(&repo).ok();
    gate("").ok();
    repo.git("sparse-checkout disable");
    gate("").refused(1, "gate-failed");
    gate("--rev HEAD").refused(1, "gate-failed");

    ctl!(node, "run -- true").at(&repo).ok();
    repo.write(".harness/project.toml", "[profiles.test]\ncommand = ['true']");
    gate("--rev HEAD").refused(1, "gate-failed");
    repo.git("checkout .");

    ctl!(node, "run --profile test").at(&repo).ok();
    repo.write("../ignored", ".idea\n");
    repo.git(&format!("config core.excludesFile '{}'", repo.beside("ignored").display()));
    [".idea/a", ".idea/A"].iter().for_each(|path| repo.write(path, "the user's own"));
    gate("").ok();
    repo.git("config core.autocrlf input");
    repo.write("state", "good\r\n");
    gate("").refused(1, "gate-failed");
}

#[test]
fn an_items_bundle_has_the_run_that_proved_it() {
    let (node, repo) = (Node::started("a"), project());
    ctl!(node, "work add task --id task --require test").at(&repo).ok();
    let pass = text(&ctl!(node, "run --profile test").at(&repo).ok()["receipt"]);
    ctl!(node, "done {}", ctl!(node, "claim task").at(&repo).fence()).at(&repo).ok();
    let bundle = ctl!(node, "receipts export --item task --out -").for_people().finish().printed() + "\n";
    assert!(bundle.contains(&format!(r#""id":"{pass}""#)), "{bundle}");
    let trusted = text(&node.status()["node"]["id"]);
    assert_eq!(ctl!(node, "receipts verify - --trust {trusted}").input(&bundle).ok()["receipts"], 3);
}

#[test]
fn the_latest_verdict_stands_and_mixed_ones_are_flaky() {
    let (node, repo) = (Node::started("a"), Repo::enrolled("[profiles.test]\ncommand = ['test', '-e', '../lucky']"));
    ctl!(node, "work add task --id task --require test").at(&repo).ok();
    ctl!(node, "claim task").at(&repo).ok();
    let run = |lucky: bool, more: &str| {
        node.sh(&repo, if lucky { "touch ../lucky" } else { "rm -f ../lucky" }).finish().printed();
        ctl!(node, "run --profile test {more}").at(&repo).finish().json()
    };
    run(true, "");
    assert_eq!(ctl!(node, "gate").at(&repo).ok()["checks"][0]["flaky"], false);
    run(false, "");
    for (line, code) in
        [("gate", "gate-failed"), ("gate --rev HEAD", "gate-failed"), ("done --item task", "evidence-missing")]
    {
        let error = node.ctl(line).at(&repo).refused(1, code);
        assert!(error["checks"][0]["flaky"] == true && text(&error["message"]).contains("flaky"), "{error}");
    }
    assert_eq!(run(true, "--cached")["cached"], false);
    assert!(ctl!(node, "gate").at(&repo).for_people().finish().printed().contains("flaky"));
    assert_eq!(ctl!(node, "done --item task").at(&repo).ok()["flaky"], json!(["test"]));
}

#[test]
fn a_change_is_judged_by_the_default_branchs_checks() {
    let (node, repo) = (Node::started("a"), project());
    repo.write("state", "bad");
    repo.commit();
    let clone = repo.clone_as("clone", "");
    let weaken = |dir: &std::path::Path, project: &str| {
        std::fs::write(dir.join(".harness/project.toml"), project).unwrap();
        ctl!(node, "run -- true").at(dir).ok();
        ctl!(node, "gate").at(dir).refused(1, "gate-failed");
        node.sh(dir, "git commit --quiet --all --message weaker").finish().printed();
        for more in ["", "--rev HEAD", "--require test --rev HEAD"] {
            let error = ctl!(node, "gate {more}").at(dir).refused(1, "gate-failed");
            assert!(error["missing"] == json!(["test"]) && text(&error["hint"]).contains("grep -q good"), "{error}");
        }
    };
    // On a clone's own main, which has not been pushed.
    weaken(&clone, "[profiles.test]\ncommand = ['true']");
    repo.git("switch --create change");
    weaken(&repo.root, "[profiles.other]\ncommand = ['true']");

    let lone = repo.clone_as("lone", "--depth 1 --branch change");
    node.sh(&lone, "git remote set-head origin --delete").finish().printed();
    ctl!(node, "gate").at(&lone).refused(2, "not-found");
    repo.git("branch --move main trunk");
    ctl!(node, "gate").at(&repo).refused(2, "not-found");
    repo.git("branch master trunk~2");
    ctl!(node, "gate").at(&repo).refused(2, "not-found");
    repo.git("branch --delete master");
    repo.git("config init.defaultBranch trunk");
    ctl!(node, "gate").at(&repo).refused(1, "gate-failed");
    // Once the change is on the default branch, its definitions are the project's.
    repo.git("branch --force trunk change");
    ctl!(node, "gate --rev HEAD").at(&repo).ok();
}

#[test]
fn a_guests_or_a_tokens_run_counts_only_for_its_own_item() {
    let (a, repo) = (Node::started("a"), project());
    let guest = Node::started("guest").join(&a, "--role guest");
    let token = text(&ctl!(a, "token create --agent ci --can read,work").ok()["token"]);
    ctl!(a, "work add ours --id ours --require test").at(&repo).ok();
    ctl!(a, "claim ours").at(&repo).ok();
    for (node, token, why) in [(&guest, "", "not a peer"), (&a, &token, "with a token")] {
        let caller = |line: &str| node.ctl(line).at(&repo).env("HARNESS_TOKEN", token);
        let id = text(&ctl!(a, "work add theirs --require test").at(&repo).ok()["id"]);
        let receipt = caller("run --profile test").ok()["receipt"].clone();
        wait_until("it is here", || ctl!(a, "receipts show {receipt}").finish().status == 0);
        assert!(text(&ctl!(a, "gate").at(&repo).refused(1, "gate-failed")["message"]).contains(why));
        caller("gate").refused(1, "gate-failed");
        ctl!(a, "done --item ours").at(&repo).refused(1, "evidence-missing");
        assert_eq!(caller(&format!("run --claim {id} -- true")).ok()["state"], "done");
    }
    assert_eq!(ctl!(a, "run --profile test --cached").at(&repo).ok()["cached"], false);
    ctl!(a, "gate").at(&repo).ok();
}
