//! The guards of commit, push, a server's receive and `done`, through real git.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::hook::{denial, edit};
use crate::support::{Api, Cluster, Node, Repo, text, wait_until};

/// A guarded checkout of bob's in which ann, working elsewhere, holds src/app.rs.
pub fn contested(project: &str) -> (Node, Repo) {
    let (node, repo) = (Node::started("a"), Repo::enrolled(project));
    ctl!(node, "setup --host git").at(&repo).ok();
    repo.git("add --all");
    repo.git("commit --no-verify --message set-up");
    repo.clone_as("server", "--bare");
    repo.git("remote add origin ../server");
    repo.git("fetch origin");
    ctl!(node, "claim fix --create --path src/app.rs --agent ann").at(repo.clone_as("anns", "")).ok();
    (node, repo)
}

#[test]
fn a_change_by_the_shell_fails_the_commit_the_push_and_the_completion() {
    let (node, repo) = contested("");
    let bob = |script: &str| node.sh(&repo, script).env("HARNESS_AGENT", "bob").finish();
    let fence = ctl!(node, "claim other --create --agent bob").at(&repo).fence();
    let refuse_done = || {
        let error = ctl!(node, "done {fence} --agent bob").at(&repo).refused(3, "held");
        assert_eq!([&error["paths"], &error["holder"]], [&json!(["src/app.rs"]), &json!("ann@a")]);
    };
    for change in ["echo more >> src/app.rs", "rm src/app.rs", "git mv src/app.rs moved.rs"] {
        bob(&format!("{change}; git commit --all --message x")).failed_saying("src/app.rs is held by ann@a");
        refuse_done();
        repo.git("reset --hard");
    }
    bob("echo more >> src/app.rs; git commit -a --no-verify -m x; git commit --allow-empty -m y; git push origin main")
        .failed_saying("src/app.rs");
    refuse_done();

    bob("git reset --hard origin/main; echo mine > README.md; git commit -a -m x; git push origin main").printed();
    // What comes in from ann by a merge is not bob's change.
    let anns = "echo hers >> src/app.rs; git commit -a -m x; git push ../server main:anns";
    node.sh(repo.beside("anns"), anns).finish().printed();
    bob("git fetch; git merge --no-commit origin/anns; git commit -m merged; git push origin main:bobs").printed();
    assert_eq!(ctl!(node, "done {fence} --agent bob").at(&repo).ok()["state"], "done");

    node.add(&["third"]);
    ctl!(node, "run --claim third --agent bob -- sh -c 'echo x >> src/app.rs'").at(&repo).refused(123, "held");
    assert_eq!(node.item("third")["failures"], 1);
}

#[test]
fn in_a_shared_worktree_a_neighbours_own_edits_do_not_stop_done() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    ctl!(node, "lock --path src --agent ann").at(&repo).ok();
    let fence = ctl!(node, "claim task --create --agent bob").at(&repo).fence();
    assert_eq!(denial(&node, "ann", &edit(&repo.root, "src/app.rs")), "");
    repo.write("src/app.rs", "ann's");
    repo.write("src/new.rs", "whose?");
    assert_eq!(ctl!(node, "done {fence} --agent bob").at(&repo).refused(3, "held")["paths"], json!(["src/new.rs"]));
    repo.git("clean --force");
    ctl!(node, "done {fence} --agent bob").at(&repo).ok();
}

#[test]
fn a_commit_is_stopped_by_a_lost_lease_and_in_a_strict_project_by_a_missing_daemon() {
    for strict in [false, true] {
        let (mut node, repo) = contested(&format!("strict = {strict}"));
        let commit = |node: &Node| {
            node.sh(&repo, "echo x >> README.md; git commit -a -m x").env("HARNESS_AGENT", "bob").finish()
        };
        ctl!(node, "claim task --create --ttl 100ms --agent bob").at(&repo).ok();
        node.await_state("task", "ready");
        commit(&node).failed_saying("was lost");
        node.stop();
        commit(&node).failed_saying(if strict { "not running" } else { "was lost" });
    }
}

#[test]
fn with_no_daemon_the_guards_go_by_the_last_leases_that_it_knew() {
    let (mut node, repo) = contested("");
    let commit = |node: &Node, agent: &str, file: &str| {
        let script = format!("git reset -q --hard; echo x >> {file}; git add {file}; git commit -m x");
        node.sh(&repo, &script).env("HARNESS_AGENT", agent).finish()
    };
    let released = ctl!(node, "lock --path released --agent ann").at(&repo).fence();
    ctl!(node, "release {released} --agent ann").ok();
    node.process().signal(Signal::SIGSTOP);
    assert!(denial(&node, "bob", &edit(&repo.root, "src/app.rs")).contains("held by ann@a"));
    node.process().signal(Signal::SIGCONT);
    ctl!(node, "lock --path brief --ttl 1s --agent cat").at(&repo).ok();
    ctl!(node, "lock --path '*.MD' --agent ann").at(&repo).ok();
    node.kill();

    commit(&node, "bob", "README.md").failed_saying("README.md is held by ann@a");
    commit(&node, "bob", "released").printed();
    commit(&node, "ann", "src/app.rs").printed();
    node.sh(&repo, "git push origin main").env("HARNESS_AGENT", "bob").finish().failed_saying("held by ann@a");
    assert_eq!(denial(&node, "ann", &edit(&repo.root, "README.md")), "");
    wait_until("its holder is stopped", || denial(&node, "cat", &edit(&repo.root, "brief")).contains("was lost"));
    commit(&node, "bob", "brief").failed_saying("brief is held by cat@a");
}

#[test]
fn a_node_that_is_killed_just_after_a_grant_still_guards_it_among_many() {
    let (mut server, repo) = (Node::started("server"), Repo::enrolled("repo = 'shop'"));
    let mut laptop = Node::new("laptop").with_flags("--roaming").running().join(&server, "");
    let mut api = Api::connect(&laptop);
    let mut lock =
        |paths: Vec<String>| api.ok("ann", "leases/acquire", &json!({"hold": {"repo": "shop", "paths": paths}}));
    lock(vec!["first".into()]);
    for round in 0..15 {
        lock((0..100).map(|n| format!("{round}/{n}/{}", "x".repeat(250))).collect());
    }
    let file = laptop.home.join("leases").join(text(&laptop.status()["space"]["id"]));
    wait_until("the copy is compacted", || std::fs::read_to_string(&file).unwrap().lines().count() < 15);
    lock(vec!["last".into()]);
    laptop.kill();
    for file in ["first", "last"] {
        assert!(denial(&laptop, "bob", &edit(&repo.root, file)).contains("ann@laptop"), "{file}");
    }

    // With no leader, it can't replay what its store had not yet taken.
    server.kill();
    laptop.start();
    assert!(denial(&laptop, "bob", &edit(&repo.root, "last")).contains("ann@laptop"));
}

#[test]
fn a_server_refuses_a_stale_fence_and_files_that_another_holds() {
    let (a, repo) = contested("");
    let mut server = Node::started("server").join(&a, "");
    ctl!(server, "setup").at(repo.beside("server")).ok();
    let push = |file: &str, options: &str| {
        let script = format!(
            "git reset -q --hard origin/main; echo x >> {file}; git commit -qa -n -m x; git push --no-verify {options} origin main"
        );
        a.sh(&repo, &script).finish()
    };
    let anns = a.item("fix")["fence"].clone();
    let bobs = ctl!(a, "claim other --create --agent bob").at(&repo).fence();
    push("src/app.rs", "").failed_saying(&format!("-o harness-fence={anns}"));
    push("src/app.rs", &format!("-o harness-fence={bobs}")).failed_saying("src/app.rs is held by ann@a");
    push("src/app.rs", "-o harness-agent=bob@a").failed_saying("ann@a");
    push("README.md", "-o harness-fence=soon").failed_saying("not a fence");
    push("README.md", "").printed();
    push("src/app.rs", &format!("-o harness-fence={anns}")).printed();
    push("src/app.rs", "-o harness-agent=ann@a").printed();
    // A push can't give the repository another id to get round the leases.
    let renamed = "echo \"repo = 'other'\" > .harness/project.toml; echo x >> src/app.rs; git commit -qa -n -m x; git push --no-verify origin HEAD:new";
    a.sh(&repo, renamed).finish().failed_saying("ann@a");

    ctl!(a, "steal {bobs} --reason late").ok();
    push("README.md", &format!("-o harness-fence={bobs}")).failed_saying("stolen");
    server.stop();
    push("README.md", "").failed_saying("not running");
}

#[test]
fn a_laptop_that_is_cut_off_stops_at_its_leases_own_deadline() {
    let (mut server, repo) = (Node::started("server"), Repo::enrolled(""));
    let laptop = Node::new("laptop").with_flags("--roaming").running().join(&server, "");
    ctl!(laptop, "lock --path README.md --agent ann").at(&repo).ok();
    let lease = ctl!(laptop, "lock --path src --ttl 3s --agent ann").at(&repo).ok();
    wait_until("the laptop's copy has it", || laptop.leases()[1]["fence"] == lease["fence"]);
    server.kill();
    wait_until("it is stopped", || denial(&laptop, "ann", &edit(&repo.root, "src/app.rs")).contains("was lost"));
    assert_eq!(denial(&laptop, "ann", &edit(&repo.root, "README.md")), "");
    assert!(denial(&laptop, "bob", &edit(&repo.root, "README.md")).contains(&text(&lease["holder"])));
}

#[test]
fn a_change_that_another_branch_has_too_still_stops_done_and_a_push_to_main() {
    let (node, repo) = contested("");
    let bob = |script: &str| node.sh(&repo, script).env("HARNESS_AGENT", "bob").finish();
    let fence = ctl!(node, "claim other --create --agent bob").at(&repo).fence();
    bob("echo more >> src/app.rs; git commit -a --no-verify -m x; git branch backup; git push --no-verify origin backup")
        .printed();
    ctl!(node, "done {fence} --agent bob").at(&repo).refused(3, "held");
    bob("git push origin main").failed_saying("src/app.rs is held by ann@a");
    ctl!(node, "setup").at(repo.beside("server")).ok();
    bob("git push --no-verify origin main").failed_saying("src/app.rs is held by ann@a");
}

#[test]
fn with_no_daemon_a_lease_counts_for_as_long_as_its_process_lives() {
    let (mut node, repo) = (Node::started("a"), Repo::enrolled(""));
    let holder = node.sh(&repo, "exec sleep 600").spawn();
    ctl!(node, "lock --path src --ttl 2s --pid {} --agent ann", holder.pid()).at(&repo).ok();
    node.kill();
    let denial_of = |agent| denial(&node, agent, &edit(&repo.root, "src/app.rs"));
    wait_until("its term is over by the wall clock", || denial_of("ann").contains("was lost"));
    assert!(denial_of("bob").contains("held by ann@a"));
    holder.signal(Signal::SIGKILL);
    wait_until("it ends with its process", || denial_of("bob").is_empty());
}

#[test]
fn with_no_daemon_what_the_policy_might_forbid_is_refused() {
    let (mut node, repo) = contested("");
    let commit = |node: &Node, file: &str| {
        let script =
            format!("git reset -q --hard; mkdir -p secrets; echo x >> {file}; git add {file}; git commit -m x");
        node.sh(&repo, &script).env("HARNESS_AGENT", "bob").finish()
    };
    node.adopt_policy(
        r#"@id("no-secrets") forbid (principal, action == Action::"edit", resource) when { context.path like "Secrets/*" };
           @mode("observe") forbid (principal, action, resource);
           forbid (principal, action == Action::"steal", resource);"#,
    );
    node.kill();
    commit(&node, "secrets/key").failed_saying("no-secrets may forbid editing secrets/key");
    assert!(denial(&node, "bob", &edit(&repo.root, "SECRETS/key")).contains("no-secrets"));
    commit(&node, "README.md").printed();

    node.write_policy(r#"forbid (principal, action in Action::"read", resource) when { context.path like "*.md" };"#);
    node.start();
    node.status();
    node.kill();
    commit(&node, "README.md").failed_saying("rule-1 may forbid");
    node.start();
    node.adopt_policy("");
    node.kill();
    commit(&node, "secrets/key").printed();
}

#[test]
#[cfg(target_os = "linux")]
fn behind_a_sandbox_a_strict_project_goes_by_the_nodes_copy_while_that_is_current() {
    let (mut server, repo) = contested("strict = true");
    let mut laptop = Node::new("laptop").with_flags("--roaming").running().join(&server, "");
    laptop.leases();
    let commit = |node: &Node, file: &str| {
        let script = format!("git reset -q --hard; echo x >> {file}; git commit -am x");
        let sandboxed = node.sh(&repo, &script).env("LD_PRELOAD", crate::support::Clocks::shim());
        sandboxed.env("DENY_CONNECT", "1").env("HARNESS_AGENT", "bob").finish()
    };
    wait_until("a free file passes", || commit(&laptop, "README.md").status == 0);
    wait_until("a held file is refused", || commit(&laptop, "src/app.rs").stderr.contains("is held by ann@a"));
    server.kill();
    wait_until("the cut-off node's copy doesn't count", || commit(&laptop, "README.md").status != 0);
    laptop.stop();
    for stopped in [server, laptop] {
        commit(&stopped, "README.md").failed_saying("not allowed to connect");
    }
}

#[test]
fn a_follower_that_was_stalled_while_a_file_was_locked_refuses_its_edit() {
    let cluster = Cluster::of_three().led_by_first();
    let (mut leader, mut follower) = (Api::connect(&cluster[0]), Api::connect(&cluster[2]));
    for file in ["a", "b", "c", "d"] {
        let edit = json!({"landing": "edit", "repo": "r", "paths": [file]}).to_string();
        wait_until("the follower is current", || follower.post("bob", "guards/inspect", &edit).1["stale"] == false);
        cluster[2].process().signal(Signal::SIGSTOP);
        leader.ok("ann", "leases/acquire", &json!({"hold": {"repo": "r", "paths": [file]}}));
        cluster[2].process().signal(Signal::SIGCONT);
        // On a busy machine it may not reach its leader in time, and must then say so.
        let (_, answer) = follower.post("bob", "guards/inspect", &edit);
        assert!(answer["error"]["code"] == "held" || answer["stale"] == true, "{answer}");
    }
}
