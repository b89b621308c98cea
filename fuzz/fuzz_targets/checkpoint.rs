//! Only the note that was signed opens.
#![no_main]

use std::sync::LazyLock;

use harness_proto::ledger::checkpoint::{Checkpoint, Note};

static GENUINE: LazyLock<Checkpoint> = LazyLock::new(harness_fuzz::checkpoint);

libfuzzer_sys::fuzz_target!(|text: &str| {
    let note: Note = serde_json::from_value(text.into()).unwrap();
    assert_eq!(note.open(GENUINE.space).is_ok(), note == GENUINE.note());
});
