//! `--wait`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Cluster, Node, Process, column, wait_until};

/// Starts a command, and returns once it has its place in the queue.
fn queue(node: &Node, line: &str) -> Process {
    let waiter = ctl!(node, "{line}").for_people().spawn();
    wait_until("it is queued", || waiter.stderr().contains("waiting:"));
    waiter
}

/// The holder and the fence of the one live lease, once `waiter` has been granted it.
fn granted(node: &Node, waiter: Process) -> (String, u64) {
    assert_eq!(waiter.finish().status, 0);
    let leases = node.leases();
    let [lease] = &leases.as_array().unwrap()[..] else { panic!("{leases}") };
    (lease["holder"].as_str().unwrap().into(), lease["fence"].as_u64().unwrap())
}

#[test]
fn waiters_are_served_in_order_across_nodes_and_a_change_of_leader() {
    let mut cluster = Cluster::of_three().led_by_first();
    let mut holder = (1, 0, ctl!(cluster[1], "lock --resource r --agent w0").fence());
    let waiters: Vec<_> = (1..=4)
        .map(|n| (1 + n % 2, n, queue(&cluster[1 + n % 2], &format!("lock --resource r --wait 60s --agent w{n}"))))
        .collect();
    cluster[0].kill();
    for (index, n, waiter) in waiters {
        ctl!(cluster[holder.0], "release {} --agent w{}", holder.2, holder.1).ok();
        let (name, fence) = granted(&cluster[1], waiter);
        assert!(name.starts_with(&format!("w{n}@")) && fence > holder.2, "{name}");
        holder = (index, n, fence);
    }
}

#[test]
fn nobody_jumps_the_queue_but_a_holder_can_extend() {
    let node = Node::started("a");
    let reader = ctl!(node, "lock --resource db --shared --agent reader").fence();
    let writer = queue(&node, "lock --resource db --resource cache --wait 60s --agent writer");
    for late in ["db --shared", "cache"] {
        assert_eq!(ctl!(node, "lock --resource {late}").refused(3, "held")["holder"], "writer@a");
    }
    ctl!(node, "extend {reader} --resource cache --agent reader").ok();
    ctl!(node, "release {reader} --agent reader").ok();
    assert_eq!(granted(&node, writer).0, "writer@a");
}

#[test]
fn a_waiter_that_has_gone_never_wins_and_holds_up_nobody() {
    let node = Node::started("a");
    let first = ctl!(node, "claim task --create --agent first").fence();
    let frozen = queue(&node, "claim task --wait 6s --agent frozen");
    let killed = queue(&node, "claim task --wait 60s --agent killed");
    let patient = queue(&node, "claim task --wait 60s --agent patient");
    frozen.signal(Signal::SIGSTOP);
    drop(killed);
    ctl!(node, "release {first} --agent first").ok();
    ctl!(node, "check {}", first + 1).refused(4, "stale-fence");

    let (holder, fence) = granted(&node, patient);
    frozen.signal(Signal::SIGCONT);
    assert_eq!((frozen.finish().status, holder.as_str()), (3, "patient@a"));
    assert_eq!(ctl!(node, "check {fence}").ok()["attempt"], 2);
    assert_eq!(column(&node.item("task")["history"], "holder"), json!(["first@a"]));
}

#[test]
fn a_wait_ends_with_new_work_with_the_items_end_or_with_its_time() {
    let node = Node::started("a");
    let idle = queue(&node, "claim --wait 60s --agent idle");
    node.add(&["first"]);
    let (_, fence) = granted(&node, idle);

    ctl!(node, "work add second --id second --after first").ok();
    let (rival, follower) =
        (queue(&node, "claim first --wait 60s"), queue(&node, "claim second --wait 60s --agent follower"));
    assert_eq!(ctl!(node, "claim first --resource spare --wait 200ms").refused(3, "wait-timeout")["holder"], "idle@a");
    ctl!(node, "release {}", ctl!(node, "lock --resource spare").fence()).ok();
    ctl!(node, "done {fence} --agent idle").ok();
    assert!(rival.finish().stderr.contains("first is done"));
    assert_eq!(granted(&node, follower).0, "follower@a");
}

#[test]
fn repeating_a_request_that_waited_finds_its_grant() {
    let node = Node::started("a");
    let first = ctl!(node, "lock --resource r --agent first").fence();
    let line = "lock --resource r --wait 60s --agent x --request-id mine";
    let waiter = queue(&node, line);
    ctl!(node, "release {first} --agent first").ok();
    assert_eq!(granted(&node, waiter).1, node.ctl(line).fence());
}
