//! Stands in for the crate of this name, whose first histogram builds 26 MB of tables.
//!
//! `raft-log` always times its syncs with it, and nothing here reads those figures. This has only what that crate and
//! openraft name, so if they come to need more, the build fails.

#[derive(Debug, Default)]
pub struct Histogram;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

impl Histogram {
    pub fn record(&mut self, _value: u64) {}

    pub fn percentile_stats(&self) -> PercentileStats {
        PercentileStats::default()
    }
}

impl std::fmt::Display for PercentileStats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("not recorded")
    }
}
