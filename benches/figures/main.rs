//! The figures in docs/performance.md, measured on real daemons. Linux only.
//!
//! `cargo bench --bench figures` runs them all, and `-- NAME` runs one.

#[macro_use]
#[path = "../../tests/product/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

mod audit;
mod backlog;
mod baseline;
mod brain;
mod claims;
mod commands;
mod evolve;
mod formats;
mod idle;
mod landing;
mod ledger;
mod neighbours;
mod night;
mod router;
mod scale;
mod usage;
mod versus;

use std::time::{Duration, Instant};

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let benchmarks: [(&str, fn()); _] = [
        ("etcd", versus::against_etcd),
        ("steady", versus::under_a_long_load),
        ("formats", formats::against_ruflo),
        ("idle", idle::cost_of_leading),
        ("busy", idle::beside_a_compiler),
        ("scale", scale::ten_times_the_usual),
        ("full-board", claims::on_a_full_board),
        ("neighbours", neighbours::measure),
        ("landing", landing::measure),
        ("backlog", backlog::measure),
        ("night", night::measure),
        ("week", claims::after_a_week),
        ("ledger", ledger::with_a_million_receipts),
        ("source", commands::source_against_ruflo),
        ("hook", commands::hook_calls),
        ("brain", brain::against_ruflo),
        ("router", router::measure),
        ("audit", audit::measure),
        ("evolve", evolve::measure),
    ];
    for (name, run) in
        benchmarks.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("\n{name}");
        run();
    }
}

#[derive(Default)]
struct Samples(Vec<Duration>);

impl Samples {
    fn time<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = work();
        self.0.push(start.elapsed());
        result
    }

    /// As many calls, and as much warming up, as Ruflo's side gets.
    fn repeat(calls: usize, mut work: impl FnMut()) -> Self {
        let mut samples = Self::default();
        (0..calls / 5).for_each(|_| work());
        (0..calls).for_each(|_| samples.time(&mut work));
        samples
    }

    fn percentile_ms(&mut self, percent: usize) -> f64 {
        self.0.sort();
        self.0[(self.0.len() - 1) * percent / 100].as_secs_f64() * 1000.0
    }

    fn summary(&mut self) -> String {
        format!("p50 {:.3} ms, p99 {:.3} ms", self.percentile_ms(50), self.percentile_ms(99))
    }
}
