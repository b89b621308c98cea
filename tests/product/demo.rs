use std::path::Path;
use std::process::Command;

use crate::support::Process;

#[test]
fn the_demo_plays_to_its_end_and_leaves_nothing_behind() {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/demo.sh"));
    demo.env("HARNESS_BIN", Path::new(env!("CARGO_BIN_EXE_harnessd")).parent().unwrap()).env("TMPDIR", scratch.path());
    let finished = Process::start(demo).finish();
    assert!(finished.status == 0 && finished.stdout.contains("verified"), "{finished:?}");
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
