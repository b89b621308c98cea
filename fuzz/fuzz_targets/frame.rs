//! Bytes off a stream. Only the frame that was signed gets in.
#![no_main]

use std::sync::LazyLock;

use harness_fuzz::{LIMIT_BYTES, batch, channel, key, sealed};
use harness_proto::board::command::Signed;
use harness_proto::wire::frame;
use harness_proto::wire::ingress::{Channel, Inbound};

static GENUINE: LazyLock<(String, Channel)> = LazyLock::new(|| (sealed(&key(), &batch()).unwrap(), channel(&key())));

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let Some((prefix, rest)) = stream.split_first_chunk() else { return };
    let Ok(length) = frame::length(*prefix, LIMIT_BYTES) else { return };
    let (bytes, (genuine, channel)) = (&rest[..length.min(rest.len())], &*GENUINE);
    let inbound = Inbound::<Signed, _>::parse(bytes, LIMIT_BYTES).and_then(|parsed| parsed.verify()?.live_on(channel));
    assert_eq!(inbound.is_ok(), bytes == genuine.as_bytes());
});
