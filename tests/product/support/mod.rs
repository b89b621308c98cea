//! Nodes, clusters and commands for tests and benchmarks.

/// `ctl!(node, "claim {id}")`: a `harnessctl --json` command line, split as a shell would.
macro_rules! ctl {
    ($node:expr, $($line:tt)+) => {
        $node.ctl(&format!($($line)+))
    };
}

mod api;
mod clocks;
mod command;
mod git;
pub mod github;
#[cfg(target_os = "linux")]
pub mod hosts;
pub mod http;
mod mcp;
mod node;
pub mod peer;
mod proxy;
pub mod ruflo;
pub mod team;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use api::Api;
pub use clocks::Clocks;
pub use command::{Ctl, Process, is_running};
#[cfg(feature = "brain")]
pub use command::{Finished, isolated};
pub use git::Repo;
pub use mcp::Mcp;
pub use node::{Cluster, Node};
pub use proxy::Network;
use serde_json::Value;

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(45);

/// Waits until `probe` has something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// One field of each object in an array.
#[track_caller]
pub fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().expect("an array").iter().map(|row| row[field].clone()).collect()
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}")).to_owned()
}

#[track_caller]
pub fn length(value: &Value) -> usize {
    value.as_array().unwrap_or_else(|| panic!("not an array: {value}")).len()
}

pub fn bytes_in(dir: &Path) -> u64 {
    let size = |entry: fs::DirEntry| {
        if entry.path().is_dir() { bytes_in(&entry.path()) } else { entry.metadata().map_or(0, |file| file.len()) }
    };
    dir.read_dir().unwrap().map(|entry| size(entry.unwrap())).sum()
}

/// A file of other people's, in the folder that `variable` names. `.ci/run` sets these.
pub fn outside(variable: &str, path: &str) -> PathBuf {
    let folder = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
    let found = std::path::absolute(Path::new(&folder).join(path)).unwrap();
    assert!(found.exists(), "{} is missing", found.display());
    found
}

/// A script of tests/outside, under the Python that `.ci/run` installs.
pub fn python(node: &Node, script: &str, arguments: &str) -> Ctl {
    let python = outside("HARNESS_TEST_TOOLS", "bin/python");
    let line = format!("'{}' '{}/tests/outside/{script}' {arguments}", python.display(), env!("CARGO_MANIFEST_DIR"));
    node.sh(node.dir(), &line)
}
