//! What this machine can do, which it tells its spaces so that an item with `--needs` finds it.

use std::collections::BTreeSet;
use std::env::consts::{ARCH, OS};

use harness_config::Settings;
use harness_config::hosts::AgentHost;
use harness_proto::Label;

/// A program on the daemon's PATH, and the capabilities that it stands for.
const PROGRAMS: &[(&str, &[&str])] = &[
    ("cargo", &["cargo", "rust"]),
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
    let is_installed = |program: &str| which::which(program).is_ok();
    let tools = PROGRAMS.iter().filter(|(program, _)| is_installed(program)).flat_map(|(_, names)| *names).copied();
    let hosts =
        AgentHost::having(|host| &host.program).map(|(_, program)| program.name).filter(|name| is_installed(name));
    let found = tools.chain(hosts).chain([OS, ARCH]);
    let detected = found.filter(|_| settings.detect_capabilities).filter_map(|name| name.parse().ok());
    detected.chain(settings.capabilities.iter().cloned()).collect()
}
