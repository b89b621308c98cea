//! Any message that a member might sign. It comes out as it went in, and reading it as a batch never panics.
#![no_main]

use std::sync::LazyLock;

use harness_fuzz::{LIMIT_BYTES, channel, key, sealed};
use harness_proto::board::command::Signed;
use harness_proto::policy::Guarded;
use harness_proto::wire::ingress::Inbound;
use harness_proto::{ReplayWindow, SecretKey, canonical};
use serde_json::Value;

static KEY: LazyLock<SecretKey> = LazyLock::new(key);

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(value) = canonical::parse(text) {
        assert_eq!(canonical::to_string(&value).unwrap(), text);
    }
    let Ok(message) = serde_json::from_str::<Value>(text) else { return };
    let Ok(envelope) = sealed(&KEY, &message) else { return };
    let Ok(parsed) = Inbound::<Value, _>::parse(envelope.as_bytes(), LIMIT_BYTES) else { return };
    let admitted = parsed.verify().and_then(|signed| signed.live_on(&channel(&KEY))?.admit(|_, _| Ok(()))).unwrap();
    let received = admitted.authorize(|_, _| Ok(())).unwrap().mark(&mut ReplayWindow::default()).unwrap().message;
    assert_eq!(canonical::to_string(&received).unwrap(), canonical::to_string(&message).unwrap());
    if let Ok(Signed::Batch { requests, .. }) = serde_json::from_value(received) {
        requests.iter().for_each(|request| drop((request.command.need(), canonical::to_string(request))));
    }
});
