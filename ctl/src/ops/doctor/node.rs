//! The daemon, its space, its peers, their clocks and its disk.

use harness_proto::api::{Examine, Examined, GetStatus, ListPeers, Peers, SpaceStatus};
use harness_proto::{MemberState, Name, Span};

use super::Finding;
use crate::client::Client;
use crate::text::{brief, count};

const LOW_DISK_BYTES: u64 = 1 << 30;
/// A few of the store's segments, and a snapshot.
const FULL_DISK_BYTES: u64 = 100 << 20;
/// Leases don't go by wall clocks, but tickets, grants, mail and the order of receipts do.
const MAX_CLOCK_OFFSET: Span = Span::seconds(5);

/// Returns the findings, and whether the node can grant a lease.
pub async fn examine(client: &Client) -> (Vec<Finding>, bool) {
    let status = match client.read(&GetStatus {}).await {
        Ok(status) => status,
        Err(error) => return (vec![Finding::of("daemon", &error)], false),
    };
    let node = &status.node;
    let own_version = env!("CARGO_PKG_VERSION");
    let mut findings = vec![if node.version == own_version {
        Finding::ok("daemon", format!("{} is up on {}", node.name, node.listen))
    } else {
        let message = format!("harnessd is {}, and harnessctl is {own_version}", node.version);
        Finding::warning("daemon", message, "Restart it with `harnessctl down` and `harnessctl up`.")
    }];
    findings.extend(node.problems.iter().map(|problem| Finding::of("daemon", problem)));
    match (&status.problem, &status.space) {
        (Some(problem), _) => return (findings.into_iter().chain([Finding::of("space", problem)]).collect(), false),
        (None, None) => findings.push(Finding::ok("space", "in none yet, so the first lease starts one")),
        (None, Some(found)) => {
            findings.push(space(found, node.roaming));
            findings.extend(found.mismatches.iter().map(|mismatch| Finding::of("mismatch", mismatch)));
            findings.push(client.read(&ListPeers {}).await.map_or_else(|error| Finding::of("peers", &error), peers));
        }
    }
    match client.read(&Examine {}).await {
        Ok(examined) => findings.extend([clocks(&examined), disk(examined.free_bytes, client)]),
        Err(error) => findings.push(Finding::of("disk", &error)),
    }
    (findings, status.space.is_none_or(|space| space.quorum))
}

fn space(space: &SpaceStatus, is_roaming: bool) -> Finding {
    let name = &space.name;
    match (&space.problem, space.forks.first()) {
        (Some(problem), _) => Finding::of("space", problem),
        (_, Some(fork)) => Finding::failed(
            "space",
            format!("{} has rewritten its receipts", fork.node),
            "Have that node leave the space. `harnessctl status --json` has the evidence.",
        ),
        _ if !space.quorum && is_roaming => Finding::failed(
            "space",
            format!("this node reaches no quorum of {name}"),
            "It is roaming, so it is probably cut off. Reconnect it.",
        ),
        _ if !space.quorum => Finding::failed(
            "space",
            format!("{name} has no quorum"),
            "Bring its voters back. If they are gone for good, use `harnessctl space recover`.",
        ),
        _ if !space.unavailable.is_empty() => {
            let voters = space.unavailable.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
            let message = format!("{name} tolerates {} without {voters}", count(space.tolerates, "more failure"));
            Finding::warning("space", message, "Start harnessd there, or see what `harnessctl doctor` says there.")
        }
        _ if space.tolerates == 0 && space.members > 1 => Finding::warning(
            "space",
            format!("work in {name} stops if one voter does"),
            "Three peers that stay on, without --roaming, survive the loss of one.",
        ),
        _ => Finding::ok("space", format!("{name} has a quorum")),
    }
}

fn peers(Peers { peers }: Peers) -> Finding {
    let away: Vec<_> = peers
        .iter()
        .filter(|peer| peer.state == MemberState::Member && !peer.connected && !peer.roaming)
        .map(|peer| peer.name.as_str())
        .collect();
    if away.is_empty() {
        return Finding::ok(
            "peers",
            format!("{}, all reachable, not counting those that roam", count(peers.len(), "member")),
        );
    }
    let fix = "Start harnessd there, and let UDP through to the address that `harnessctl peer list` shows.";
    Finding::warning("peers", format!("no link to {}", away.join(", ")), fix)
}

fn clocks(examined: &Examined) -> Finding {
    match examined.clocks.iter().max_by_key(|clock| clock.ahead_ms.abs()) {
        Some(clock) if Span(clock.ahead_ms.unsigned_abs()) > MAX_CLOCK_OFFSET => {
            let by = brief(Span(clock.ahead_ms.unsigned_abs()));
            let way = if clock.ahead_ms > 0 { "ahead of" } else { "behind" };
            let fix = "Turn on network time on both. Leases are safe, but tickets, grants and mail may expire early.";
            Finding::warning("clocks", format!("the clock of {} is {by} {way} this one", clock.node), fix)
        }
        Some(clock) => Finding::ok("clocks", format!("the others are within {} ms", clock.ahead_ms.abs())),
        None => Finding::ok("clocks", "there is no other to compare with"),
    }
}

fn disk(free_bytes: u64, client: &Client) -> Finding {
    let message = format!("{} MiB free for {}", free_bytes >> 20, client.home.dir().display());
    let fix = "Free some space. On a full disk the node acknowledges nothing.";
    match free_bytes {
        ..FULL_DISK_BYTES => Finding::failed("disk", message, fix),
        FULL_DISK_BYTES..LOW_DISK_BYTES => Finding::warning("disk", message, fix),
        LOW_DISK_BYTES.. => Finding::ok("disk", message),
    }
}
