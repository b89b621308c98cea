//! Real daemons under faults, judged by what their clients were told. docs/reliability.md has the method.
//!
//! `FAULT_SEED` and `FAULT_COUNT` set the ignored runs, which are long or need root.
#![cfg(target_os = "linux")]

#[macro_use]
#[path = "../product/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the other tests use the rest")]
mod support;

mod damage;
mod disk;
mod landing;
mod namespaces;
mod processes;

use std::sync::{Mutex, MutexGuard, PoisonError};

use harness_robustness::{Fault, SNAPSHOTS, Tally, rounds};
use processes::torment;
use support::Network;

/// A trial keeps two processors busy. Side by side, trials starve each other's nodes and see too few calls to judge.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn three_nodes_survive_each_kind_of_fault() {
    let _turn = take_turn();
    println!("{}", torment(Network::new(), 3, 1, Fault::ALL.into()));
}

#[test]
fn five_nodes_survive_each_kind_of_fault() {
    let _turn = take_turn();
    println!("{}", torment(Network::new(), 5, 2, Fault::ALL.into()));
}

#[test]
fn a_short_backlog_lands_once_through_kills() {
    let _turn = take_turn();
    println!("{}", landing::land_through_faults(12, 1));
}

#[test]
#[ignore = "takes minutes"]
fn two_hundred_items_land_once_through_kills() {
    rounds(1).for_each(|(seed, _)| println!("{}", landing::land_through_faults(200, seed)));
}

#[test]
#[ignore = "takes a quarter of an hour"]
fn a_thousand_faults_break_no_promise() {
    let size = |seed| if seed % 2 == 0 { 3 } else { 5 };
    let round = |(seed, count)| torment(Network::new(), size(seed), seed, Fault::draw(&Fault::ALL, seed, count));
    let tally = rounds(1000).map(round).sum::<Tally>();
    println!("{tally}");
    assert!(tally.count(SNAPSHOTS) > 0, "no node fell far enough behind");
}

#[test]
#[ignore = "needs a release build on a small machine"]
fn faults_on_25_nodes_break_no_promise() {
    let round = |(seed, count)| torment(Network::new(), 25, seed, Fault::draw(&Fault::ALL, seed, count));
    println!("{}", rounds(50).map(round).sum::<Tally>());
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn as_root_faults_across_network_namespaces_break_no_promise() {
    let faults = [Fault::Partition, Fault::OneWay, Fault::Bridge, Fault::Kill, Fault::Pause];
    let round = |(seed, count)| torment(namespaces::Hosts::new(), 5, seed, Fault::draw(&faults, seed, count));
    println!("{}", rounds(50).map(round).sum::<Tally>());
}
