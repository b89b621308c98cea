//! `backup`, `restore` and `space recover`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Cluster, Node, Repo, column, length, text, wait_until};

fn back_up(node: &Node) -> String {
    ctl!(node, "backup file").ok();
    node.dir().join("file").display().to_string()
}

#[test]
fn a_lone_node_is_restored_whole_and_never_repeats_a_fence() {
    let mut old = Node::started("a");
    old.add(&["done", "held"]);
    let receipt = ctl!(old, "run --claim done -- true").ok()["receipt"].clone();
    let (held, ticket, id) = (ctl!(old, "claim held").fence(), old.ticket(""), old.status()["node"]["id"].clone());
    let file = back_up(&old);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let mut highest = ctl!(old, "lock --resource after-the-backup").fence();
    ctl!(old, "restore {file} --yes").refused(3, "already-running");
    old.kill();
    ctl!(old, "restore {file} --yes").refused(3, "already-exists");

    // One backup, restored twice.
    for (mut node, flags) in [(Node::new("a"), ""), (old, "--force")].into_iter() {
        ctl!(node, "restore {file} {flags}").refused(2, "confirmation-needed");
        assert_eq!(ctl!(node, "restore {file} --yes {flags}").ok()["recovered"], json!(["a"]));
        node.start();
        assert_eq!((&node.status()["node"]["id"], &node.item("done")["state"]), (&id, &json!("done")));
        ctl!(node, "check {held}").refused(4, "stale-fence");
        let fence = ctl!(node, "claim held").fence();
        assert!(fence > std::mem::replace(&mut highest, fence));
        ctl!(node, "run -- true").ok();
        ctl!(node, "receipts show {receipt}").ok();
        ctl!(node, "receipts verify").ok();
        ctl!(node, "watch --cursor 1").refused(2, "cursor-expired");
        ctl!(Node::started("late"), "join {ticket}").refused(6, "invalid-ticket");
    }
}

#[test]
fn a_restored_node_denies_what_it_denied_and_the_files_that_it_replaces_are_kept() {
    let config = "capabilities = ['gpu-farm']\n";
    let source = Node::new("a");
    fs::write(source.dir().join("other.toml"), config).unwrap();
    let flags = format!("--config '{}/other.toml'", source.dir().display());
    let source = source.with_flags(&flags).running();
    source.adopt_policy(r#"forbid (principal, action, resource) when { context.resource == "production" };"#);
    source.add(&["task"]);
    let file = back_up(&source);

    let mut target = Node::new("a").with_config("# mine\n");
    fs::write(target.dir().join("damaged"), fs::read_to_string(&file).unwrap().replace("production", "productiom"))
        .unwrap();
    ctl!(target, "restore damaged --yes").refused(2, "invalid-request");
    ctl!(target, "restore {file}").refused(2, "confirmation-needed");
    assert!(!target.home.join("policy.cedar").exists());

    let restored = ctl!(target, "restore {file} --yes").ok();
    assert_eq!((length(&restored["files"]), length(&restored["setAside"])), (2, 1));
    assert_eq!(fs::read_to_string(text(&restored["setAside"][0])).unwrap(), "# mine\n");
    assert_eq!(fs::read_to_string(target.home.join("config.toml")).unwrap(), config);
    target.start();
    ctl!(target, "lock --resource production").refused(6, "denied");
}

#[test]
fn a_backup_of_the_first_release_is_restored_with_word_that_it_has_no_policy() {
    let node = Node::new("a").with_config("# mine\n");
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/backup");
    let said = ctl!(node, "restore '{file}' --yes").for_people().finish().printed();
    assert!(said.contains("neither policy.cedar nor config.toml"), "{said}");
    assert_eq!(fs::read_to_string(node.home.join("config.toml")).unwrap(), "# mine\n");
}

#[test]
fn a_backup_is_refused_wherever_git_would_add_it() {
    let (node, repo) = (Node::started("a"), Repo::new());
    let (root, outside) = (repo.root.display(), node.dir().display());
    let prepare = format!(
        "printf '*.backup\\nprivate/\\n' > .gitignore; mkdir private; touch tracked.backup; git add -f .; git commit -qm more
         git worktree add -q '{outside}/linked'; ln -s '{root}/src' '{outside}/folder'; ln -s '{root}/new' '{outside}/link'
         ln -s '{outside}/elsewhere' leads-out"
    );
    node.sh(&repo, &prepare).finish().printed();
    for file in ["file", "src/../file", ":file", "tracked.backup", "leads-out"] {
        assert!(text(&ctl!(node, "backup {file}").at(&repo).refused(2, "invalid-request")["hint"]).contains("outside"));
    }
    for file in [&format!("{root}/file"), "linked/file", "folder/file", "link"] {
        ctl!(node, "backup '{file}'").refused(2, "invalid-request");
    }
    #[cfg(target_os = "linux")]
    node.sh(&repo, "harnessctl backup - > redirected").finish().failed_saying("git would add");

    for file in ["new.backup", "private/file", ".git/file", &format!("{outside}/file")] {
        ctl!(node, "backup '{file}'").at(&repo).ok();
    }
    ctl!(node, "restore new.backup --home in-the-repo").at(&repo).ok();
    assert!(repo.root.join("in-the-repo/node.key").exists());
    let added = node.sh(&repo, "git add -A; git grep --cached -l 'PRIVATE KEY' || git ls-files in-the-repo/store");
    assert_eq!(added.finish().printed(), "");
}

#[test]
#[cfg(target_os = "linux")]
fn writes_go_on_while_a_backup_is_being_written() {
    let node = Node::started("a");
    let mut api = crate::support::Api::connect(&node);
    for n in 0..150 {
        api.ok("x", "work/add", &json!({"title": format!("item {n}"), "body": "some words ".repeat(5000)}));
    }
    // The archive has no name, so only the daemon's descriptors show how much of it is written.
    let written = || {
        let open = fs::read_dir(format!("/proc/{}/fd", node.process().pid())).unwrap().flatten().map(|fd| fd.path());
        let mut archives =
            open.filter(|fd| fd.read_link().is_ok_and(|file| file.starts_with(node.home.join("scratch"))));
        archives.find_map(|fd| fd.metadata().ok()).map(|file| file.len())
    };
    wait_until("a commit begins and ends within one backup", || {
        let (mut backup, mut overlapped) = (ctl!(node, "backup file").spawn(), false);
        while !backup.has_ended() && !overlapped {
            if written().is_some_and(|bytes| bytes > 0) {
                api.ok("x", "spaces/use", &json!({}));
                overlapped = written().is_some_and(|bytes| bytes < 8_000_000);
            }
        }
        backup.finish().ok();
        overlapped
    });
    let mut restored = Node::new("a");
    ctl!(restored, "restore '{}/file' --yes", node.dir().display()).ok();
    restored.start();
    assert_eq!(length(&ctl!(restored, "work list --limit 1000").ok()["items"]), 150);
}

#[test]
fn a_damaged_backup_is_refused_and_leaves_the_home_usable() {
    let (source, target) = (Node::started("a"), Node::new("a"));
    source.add(&["task"]);
    let file = back_up(&source);
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;
    for damaged in [&whole[..whole.len() - 1], &flipped, b"hello\n", b""] {
        fs::write(target.dir().join("damaged"), damaged).unwrap();
        ctl!(target, "restore damaged --yes").refused(2, "invalid-request");
    }
    ctl!(target, "restore {file} --yes").ok();
}

#[test]
fn a_restored_voter_does_not_vote_until_a_quorum_has_taught_it() {
    let mut cluster = Cluster::of_three();
    let file = back_up(&cluster[2]);
    // Only a and c know of this, and then c forgets.
    cluster[1].kill();
    let fence = ctl!(cluster[2], "lock --resource forgotten").fence();
    let receipt = ctl!(cluster[2], "run -- true").ok()["receipt"].clone();
    cluster[0].kill();
    cluster[2].kill();
    assert_eq!(ctl!(cluster[2], "restore {file} --force").ok()["rejoining"], json!(["a"]));

    cluster[1..].iter_mut().for_each(Node::start);
    wait_until("b and c are connected", || {
        ctl!(cluster[1], "peer list --timeout 200ms").ok()["peers"][2]["connected"] == true
    });
    for node in &cluster[1..] {
        ctl!(node, "lock --resource forgotten --timeout 2s").refused(5, "no-quorum");
    }

    cluster[0].start();
    cluster[2].await_voters(&Cluster::NAMES);
    assert_eq!(ctl!(cluster[2], "lock --resource forgotten").refused(3, "held")["fence"], fence);
    ctl!(cluster[2], "run -- true").ok();
    wait_until("its forgotten receipt is back", || ctl!(cluster[2], "receipts show {receipt}").finish().status == 0);
    assert_eq!(length(&ctl!(cluster[0], "receipts list --kind run --node c").ok()["receipts"]), 2);
    cluster.iter().for_each(|node| drop(ctl!(node, "receipts verify").ok()));
}

#[test]
fn a_voter_that_lost_its_raft_log_comes_back_as_a_learner() {
    let mut cluster = Cluster::of_three();
    let fence = ctl!(cluster[1], "lock --resource r").fence();
    cluster[1].kill();
    fs::remove_dir_all(cluster[1].home.join("raft")).unwrap();
    cluster[1].start();
    cluster[1].await_voters(&Cluster::NAMES);
    ctl!(cluster[1], "release {fence}").ok();
    assert!(cluster[1].stop().contains("rejoining as a learner"));
}

#[test]
fn recover_starts_an_incarnation_that_the_old_voters_cannot_enter() {
    let mut cluster = Cluster::of_three();
    let mut laptop = Node::new("laptop").with_flags("--roaming").running().join(&cluster[0], "");
    cluster[0].add(&["task"]);
    let held = ctl!(cluster[0], "claim task").fence();
    ctl!(cluster[2], "space recover --yes").refused(3, "blocked");
    laptop.kill();
    cluster[2].kill();
    let unseen = ctl!(cluster[0], "lock --resource unseen").fence();
    cluster[..2].iter_mut().for_each(Node::kill);
    cluster[2].start();

    assert!(
        text(&ctl!(cluster[2], "space recover --timeout 1s").refused(2, "confirmation-needed")["message"])
            .contains("removes a, b")
    );
    let recovered = ctl!(cluster[2], "space recover --yes --timeout 1s").ok();
    assert_eq!((&recovered["members"], &recovered["removed"]), (&json!(["c", "laptop"]), &json!(["a", "b"])));
    ctl!(cluster[2], "check {held}").refused(4, "stale-fence");
    let fence = ctl!(cluster[2], "claim task").fence();
    assert!(fence > unseen + (1 << 31));
    laptop.start();
    laptop.await_quorum();
    ctl!(laptop, "check {fence}").ok();

    // The operator was wrong, and the old voters return with a quorum of their own.
    cluster[..2].iter_mut().for_each(Node::start);
    cluster[0].add(&["from-the-past"]);
    for node in [&cluster[2], &laptop] {
        assert_eq!(column(&ctl!(node, "work list").ok()["items"], "id"), json!(["task"]));
    }
}

#[test]
fn a_backup_that_its_space_has_outgrown_takes_nobody_with_it() {
    let a = Node::started("a");
    let b = Node::started("b").join(&a, "");
    let file = back_up(&a);
    let c = Node::started("c").join(&a, "");
    let mut cluster = Cluster(vec![a, b, c]);
    cluster.iter().for_each(|node| drop(node.await_voters(&Cluster::NAMES)));
    cluster[1].add(&["newer"]);
    ctl!(cluster[1], "space recover --yes --timeout 1ms").refused(3, "blocked");
    cluster[0].kill();
    ctl!(cluster[0], "restore {file} --yes --force").ok();
    cluster[0].start();

    cluster[2].kill();
    for node in &cluster[..2] {
        wait_until("it says so", || node.status()["space"]["problem"]["code"] == "wrong-audience");
    }
    ctl!(cluster[1], "lock --resource r --timeout 3s").finish();
    cluster[2].start();
    cluster[1].await_quorum();
    assert_eq!(
        [&cluster[1].item("newer")["state"], &cluster[1].status()["space"]["incarnation"]],
        [&json!("ready"), &json!(1)]
    );
}

#[test]
fn members_follow_a_sole_voter_that_is_restored_twice() {
    let mut a = Node::started("a");
    let b = Node::started("b").join(&a, "");
    let file = back_up(&a);
    for round in ["first", "second"] {
        a.kill();
        ctl!(a, "restore {file} --yes --force").ok();
        a.start();
        a.add(&[round]);
        wait_until("b has followed", || ctl!(b, "work show {round}").finish().status == 0);
    }
}
