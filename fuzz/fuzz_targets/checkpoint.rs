//! A note opens only as what was signed.
#![no_main]

use std::sync::LazyLock;

use harness_proto::ledger::checkpoint::{Checkpoint, Note};

static GENUINE: LazyLock<Checkpoint> = LazyLock::new(harness_fuzz::checkpoint);

libfuzzer_sys::fuzz_target!(|text: &str| {
    let note: Note = serde_json::from_value(text.into()).unwrap();
    match note.open(GENUINE.space) {
        Ok(opened) => assert_eq!(opened, *GENUINE),
        Err(_) => assert_ne!(note, GENUINE.note()),
    }
});
