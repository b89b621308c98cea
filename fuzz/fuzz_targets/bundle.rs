//! Only the bundle that was sealed verifies.
#![no_main]

use std::sync::LazyLock;

use harness_proto::NodeId;
use harness_proto::ledger::bundle::Verifier;

static GENUINE: LazyLock<(String, NodeId)> = LazyLock::new(|| (harness_fuzz::bundle(), harness_fuzz::key().id()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut verifier, (genuine, signer)) = (Verifier::default(), &*GENUINE);
    let read = bytes.split_inclusive(|byte| *byte == b'\n').try_for_each(|line| verifier.read(line));
    assert_eq!(read.and_then(|()| verifier.finish(&[signer.prefix()])).is_ok(), bytes == genuine.as_bytes());
});
