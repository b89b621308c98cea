use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use harness_proto::Timestamp;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Ctl, Node, text};

/// The clocks of the processes that are started under it, which tests/clock-shim moves.
pub struct Clocks(NamedTempFile<File>);

impl Clocks {
    pub fn new() -> Self {
        Self(NamedTempFile::new().unwrap())
    }

    /// With the wall clock at the time that a fixture was written, since mail, tokens, grants and tickets expire by it.
    pub fn at(time: &Value) -> Self {
        let clocks = Self::new();
        let [then, now] = [text(time).parse().unwrap(), Timestamp::from(SystemTime::now())];
        clocks.shift(then.millis() as i64 - now.millis() as i64, 0);
        clocks
    }

    pub fn shim() -> PathBuf {
        let built =
            std::env::current_exe().unwrap().parent().unwrap().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let is_shim = |path: &PathBuf| {
            path.file_name().unwrap().to_string_lossy().starts_with("libharness_clock_shim")
                && path.extension().is_some_and(|kind| kind == "so")
        };
        built
            .filter(is_shim)
            .max_by_key(|path| path.metadata().unwrap().modified().unwrap())
            .expect("the shim is built with the tests")
    }

    pub fn govern(&self, node: &mut Node) {
        node.env = vec![("LD_PRELOAD", Self::shim().into()), ("CLOCK_SHIM_FILE", self.0.path().into())];
    }

    pub fn of_node(&self, mut node: Node) -> Node {
        self.govern(&mut node);
        node.running()
    }

    pub fn of_command(&self, ctl: Ctl) -> Ctl {
        ctl.env("LD_PRELOAD", Self::shim()).env("CLOCK_SHIM_FILE", self.0.path())
    }

    pub fn shift(&self, wall_ms: i64, monotonic_ms: i64) {
        self.0.as_file().write_all_at(&[wall_ms.to_ne_bytes(), monotonic_ms.to_ne_bytes()].concat(), 0).unwrap();
    }
}
