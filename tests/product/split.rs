//! A recovery or a restore while the space still has a quorum elsewhere.

use serde_json::json;

use crate::support::{Cluster, Network, Node, column, text, wait_until};

fn roaming(network: &Network, name: &str) -> Node {
    let mut node = Node::new(name).with_flags("--roaming");
    network.start(&mut node);
    node
}

#[track_caller]
fn await_split(node: &Node, incarnation: u64) {
    wait_until(&format!("{} reports the split", node.name), || {
        let space = ctl!(node, "status --timeout 1s").ok()["space"].take();
        assert_eq!(space["incarnation"], incarnation, "{}", node.name);
        space["split"] != json!([]) && space["problem"]["code"] == "wrong-audience"
    });
}

#[test]
fn a_recovery_on_a_cut_off_laptop_draws_nobody_away_and_both_sides_say_how_to_end_it() {
    let network = Network::new();
    let a = network.node("a");
    let mut observer = network.node("observer").join(&a, "--role observer");
    let [laptop, other] = ["laptop", "other"].map(|name| roaming(&network, name).join(&a, ""));
    observer.await_quorum();
    laptop.await_quorum();
    network.isolate(&["laptop"]);
    laptop.await_unreachable("a");
    let refusal = ctl!(laptop, "lock --resource r --timeout 300ms").refused(5, "no-quorum");
    let advice = format!("{refusal} {}", ctl!(laptop, "doctor --timeout 500ms").finish().stdout);
    assert!(!advice.contains("recover"), "{advice}");
    assert_eq!(ctl!(laptop, "space recover --yes").ok()["removed"], json!(["a"]));
    laptop.add(&["astray"]);
    other.add(&["acknowledged"]);

    observer.kill();
    network.isolate(&[]);
    network.start(&mut observer);
    for (node, incarnation) in [(&laptop, 2), (&a, 1), (&other, 1), (&observer, 1)] {
        await_split(node, incarnation);
        for (command, status) in [("status", 0), ("doctor", 1)] {
            let said = node.ctl(command).for_people().finish();
            assert!(said.status == status && said.stdout.contains("space leave a --force"), "{said:?}");
        }
    }
    ctl!(laptop, "peer evict other").ok();
    ctl!(laptop, "join {}", a.ticket("")).refused(3, "blocked");

    ctl!(laptop, "space leave a --force").ok();
    let laptop = laptop.join(&a, "");
    for node in [&laptop, &a, &other, &observer] {
        wait_until("the split is over", || node.ctl("doctor").finish().status == 0);
        assert_eq!(column(&ctl!(node, "work list").ok()["items"], "id"), json!(["acknowledged"]));
        ctl!(node, "receipts verify").ok();
    }
}

#[test]
fn a_voter_that_restarts_alone_does_not_follow_a_recovery_that_kept_its_quorum() {
    let mut cluster = Cluster::of_three();
    let mut laptop = Node::new("laptop").with_flags("--roaming").running().join(&cluster[0], "");
    laptop.await_voters(&Cluster::NAMES);
    laptop.stop();
    cluster[0].add(&["acknowledged"]);
    cluster.iter_mut().for_each(Node::kill);
    laptop.start();
    ctl!(laptop, "space recover --yes --keep a --keep b --keep c").ok();

    cluster[0].start();
    // The laptop reports it only once the voter has decided to stay.
    await_split(&laptop, 2);
    await_split(&cluster[0], 1);
    assert!(
        text(&ctl!(cluster[0], "lock --resource r --timeout 300ms").refused(5, "no-quorum")["hint"])
            .contains("recover")
    );
    cluster[1].start();
    cluster[0].await_quorum();
    assert_eq!(cluster[0].item("acknowledged")["state"], "ready");
}

#[test]
fn a_member_that_has_seen_its_quorum_outlive_a_recovery_stays_through_a_later_outage() {
    let mut a = Node::started("a");
    let [mut laptop, mut other] =
        ["laptop", "other"].map(|name| Node::new(name).with_flags("--roaming").running().join(&a, ""));
    laptop.await_quorum();
    other.stop();
    a.stop();
    ctl!(laptop, "space recover --yes").ok();
    laptop.stop();
    a.start();
    other.start();
    other.add(&["acknowledged"]);
    laptop.start();
    wait_until("it has decided", || other.process().stderr().contains("the space has split"));

    a.kill();
    other.kill();
    laptop.kill();
    laptop.start();
    other.start();
    await_split(&laptop, 2);
    await_split(&other, 1);
    // A killed replica learns again from its leader which of its last entries were committed.
    a.start();
    other.await_quorum();
    assert_eq!(other.item("acknowledged")["state"], "ready");
}

#[test]
fn a_restore_of_a_former_sole_voter_draws_nobody_from_the_voter_that_took_over() {
    let mut a = Node::started("a");
    let mut b = Node::started("b").join(&a, "");
    let guest = Node::started("guest").join(&a, "--role guest");
    ctl!(a, "backup file").ok();
    a.stop();
    let mut a = a.with_flags("--roaming").running();
    b.await_voters(&["b"]);
    guest.add(&["acknowledged"]);
    a.kill();
    ctl!(a, "restore file --yes --force").ok();
    b.kill();
    b.start();
    a.start();
    for (node, incarnation) in [(&a, 2), (&b, 1), (&guest, 1)] {
        await_split(node, incarnation);
    }
    ctl!(guest, "claim acknowledged").ok();
}
