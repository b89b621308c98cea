//! Coincidences that can stall a space or lose its writes, staged because random faults seldom bring them about.

use std::time::Duration;

use harness_robustness::{Api, Fault, Machines, Nemesis, Plan, Report, join, wait_for};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::node::TICK;
use crate::world::World;

const INSTALLED: &str = "installed a snapshot";
/// Enough for the leader to purge its log several times.
const MANY_GRANTS: u64 = 100;

/// The leader would purge its log several times while one snapshot travels.
pub async fn slow_member(world: World, plan: Plan) -> Report {
    let mut nemesis = Nemesis::begin(world.clone(), 3, plan).await;
    nemesis.kill(2).await;
    nemesis.trial.await_grants(MANY_GRANTS).await;
    world.move_far_away("n2", 60);
    nemesis.revive(2).await;
    await_snapshot(&world, "n2").await;
    sleep(Duration::from_secs(10)).await;
    let count = world.count_logged("n2", INSTALLED);
    assert!(count == 1, "stall: a slow member was sent {count} snapshots");
    nemesis.end().await
}

/// No disk finishes a sync for a while, and then the power goes. Whatever was acknowledged meanwhile is lost.
pub async fn hung_disks(world: World, plan: Plan) -> Report {
    let mut nemesis = Nemesis::begin(world.clone(), 3, plan).await;
    for node in ["n0", "n1", "n2"] {
        world.hang_store(node);
        world.hang_logs(node);
    }
    sleep(Duration::from_millis(500)).await;
    nemesis.inject(Fault::KillAll).await;
    nemesis.end().await
}

/// Two members each skip a part of the board's log, by snapshot, and the only one that has all of it dies.
pub async fn different_gaps(mut world: World, plan: Plan) -> Report {
    let mut nemesis = Nemesis::begin(world.clone(), 3, plan).await;
    nemesis.kill(1).await;
    nemesis.trial.await_grants(MANY_GRANTS).await;
    nemesis.revive(1).await;
    await_snapshot(&world, "n1").await;
    // It finishes installing, and from then on follows the Raft log but can't keep what it fetches for its gap.
    ["n0", "n2"].into_iter().for_each(|from| world.cut_one_way(from, "n1"));
    sleep(Duration::from_millis(100)).await;
    world.hang_store("n1");
    world.heal();
    nemesis.trial.await_grants(10).await;

    nemesis.kill(2).await;
    nemesis.trial.await_grants(MANY_GRANTS).await;
    nemesis.revive(2).await;
    await_snapshot(&world, "n2").await;
    nemesis.kill(2).await;
    let whole = wait_for("n0 has its log", async || board_log_size(&nemesis, 0).await).await;
    nemesis.kill(0).await;
    nemesis.kill(1).await;
    // Each fails to fetch for so long that, once they meet, they apply the rest of the Raft log before they try again.
    [("n1", "n2"), ("n2", "n1")].into_iter().for_each(|(from, to)| world.cut_one_way(from, to));
    nemesis.revive(1).await;
    nemesis.revive(2).await;
    sleep(Duration::from_secs(9)).await;
    world.heal();
    nemesis.trial.await_grants(1).await;
    for node in [1, 2] {
        let is_whole = async || board_log_size(&nemesis, node).await.filter(|size| *size >= whole);
        wait_for("the two have filled each other's gaps", is_whole).await;
    }
    nemesis.end().await
}

/// The others drop a node as soon as it has left, so the answer that says so may never reach it.
pub async fn unanswered_leave(mut world: World, plan: Plan) -> Report {
    const CHANGED: &str = "the Raft membership changed";
    let nemesis = Nemesis::begin(world.clone(), 3, plan).await;
    let visitor = world.start("v", false).await;
    join(&visitor, &nemesis.ports[0]).await;
    nemesis.trial.await_grants(20).await;

    world.move_far_away("v", 100);
    let earlier = world.count_logged("n0", CHANGED);
    let leaving = tokio::spawn(async move {
        Api::new(visitor, "operator").post("spaces/leave", &json!({}), None, Duration::from_secs(15)).await
    });
    wait_for("the others drop it", async || (world.count_logged("n0", CHANGED) > earlier).then_some(())).await;
    // Until its connections have ended, and the answer with them.
    ["n0", "n1", "n2"].into_iter().for_each(|other| world.cut_one_way(other, "v"));
    sleep(Duration::from_secs(5)).await;
    world.heal();
    let left = leaving.await.unwrap();
    assert!(left.is_ok(), "stall: a node that the others have dropped can't leave: {left:?}");
    world.kill("v").await;
    nemesis.end().await
}

/// A peer that has not heard of a resume tells the resumed node that it is still suspended.
pub async fn stale_suspension(mut world: World, plan: Plan) -> Report {
    const BARRED: &str = "says that this node is barred";
    let mut nemesis = Nemesis::begin(world.clone(), 5, plan).await;
    nemesis.govern(0, "suspend", 4).await;
    nemesis.trial.await_grants(20).await;
    for other in ["n0", "n1", "n2"] {
        world.cut_one_way(other, "n3");
    }
    nemesis.govern(0, "resume", 4).await;
    nemesis.await_quorum(4).await;
    let earlier = world.count_logged("n4", BARRED);
    for other in ["n0", "n1", "n2"] {
        world.cut_one_way(other, "n4");
    }
    wait_for("n3 refuses n4", async || (world.count_logged("n4", BARRED) > earlier).then_some(())).await;
    // With no leader, the others ask everyone for the roster.
    world.heal();
    nemesis.kill(0).await;
    sleep(Duration::from_secs(3)).await;
    nemesis.heal().await;
    nemesis.await_quorum(4).await;
    nemesis.end().await
}

/// A sole voter gains two others, and dies as soon as it says that one voter can fail.
pub async fn early_death(world: World, plan: Plan) -> Report {
    let mut nemesis = Nemesis::begin(world, 3, plan).await;
    for _ in 0..5 {
        let sole = wait_for("there is a leader", async || nemesis.leader().await).await;
        let mut api = nemesis.api(sole);
        let mut space = async || api.insist("node/status", &json!({})).await["space"].take();
        nemesis.govern(sole, "suspend", (sole + 1) % 3).await;
        wait_for("one voter is left", async || (space().await["voters"][1].is_null()).then_some(())).await;
        nemesis.govern(sole, "resume", (sole + 1) % 3).await;
        let promise = async { while space().await["tolerates"] == 0 {} };
        timeout(Duration::from_secs(45), promise).await.expect("there are three voters again");
        nemesis.kill(sole).await;
        wait_for("the other two elect a leader", async || nemesis.leader().await.filter(|node| *node != sole)).await;
        nemesis.heal().await;
    }
    nemesis.end().await
}

/// Returns within a tick, before the node can have fetched anything more.
async fn await_snapshot(world: &World, node: &str) {
    let installed = async {
        while world.count_logged(node, INSTALLED) == 0 {
            sleep(TICK).await;
        }
    };
    timeout(Duration::from_secs(45), installed).await.expect("the node is sent a snapshot");
}

/// As far as the node has it without a gap.
async fn board_log_size(nemesis: &Nemesis<World>, node: usize) -> Option<u64> {
    let verified = nemesis.api(node).call("receipts/verify", &json!({})).await.ok()?;
    verified["logs"].as_array()?.iter().find(|log| log["node"].is_null())?["size"].as_u64()
}
