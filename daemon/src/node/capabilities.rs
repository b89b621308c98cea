//! What this machine can do, which it tells its spaces so that an item with `--needs` finds it.

use std::collections::BTreeSet;
use std::env::consts::{ARCH, OS};

use harness_config::Settings;
use harness_proto::Label;

/// A program on the daemon's PATH, and the capabilities that it stands for.
const PROGRAMS: &[(&str, &[&str])] = &[
    ("cargo", &["cargo", "rust"]),
    ("claude", &["claude"]),
    ("codex", &["codex"]),
    ("docker", &["docker"]),
    ("git", &["git"]),
    ("go", &["go"]),
    ("java", &["java"]),
    ("node", &["node"]),
    ("nvidia-smi", &["gpu"]),
    ("python3", &["python"]),
    ("xcodebuild", &["xcode"]),
];

pub fn of_this_machine(settings: &Settings) -> BTreeSet<Label> {
    let found = PROGRAMS.iter().filter(|(program, _)| which::which(program).is_ok()).flat_map(|(_, names)| *names);
    let detected =
        found.chain(&[OS, ARCH]).filter(|_| settings.detect_capabilities).filter_map(|name| name.parse().ok());
    detected.chain(settings.capabilities.iter().cloned()).collect()
}
