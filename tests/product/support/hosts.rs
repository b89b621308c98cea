//! Real agent hosts, run against a scripted model.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::outside;

/// Runs `script` with the host `claude`, `codex`, `gemini` or `opencode`, and returns the transcript.
///
/// tests/outside/run_host.py has the script's format. This fails if the transcript is not as the script's `expect` says.
#[track_caller]
pub fn run_host(host: &str, script: &Value) -> String {
    let out = tempfile::tempdir().unwrap();
    let mut input = tempfile::tempfile().unwrap();
    write!(input, "{script}").and_then(|()| input.rewind()).unwrap();
    let mut runner = Command::new(outside("HARNESS_TEST_TOOLS", "bin/python"));
    runner.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/run_host.py"), host]);
    runner.arg(outside("HARNESS_TEST_TOOLS", "hosts"));
    runner.arg(Path::new(env!("CARGO_BIN_EXE_harnessctl")).parent().unwrap()).arg(out.path());
    runner.envs((script["nests"] == true).then_some(("NESTED_SANDBOX", "1")));
    // The runner bounds each of its waits.
    let output = runner.stdin(input).output().unwrap();
    let transcript = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{host}:\n{transcript}{}", String::from_utf8_lossy(&output.stderr));
    transcript
}
