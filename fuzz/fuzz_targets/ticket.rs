//! Text as it is, and bytes under a good checksum. A ticket that is read can be written and read again.
#![no_main]

use data_encoding::BASE32_NOPAD;
use harness_proto::Digest;
use harness_proto::wire::ticket::Ticket;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let summed = format!("harness1{}", BASE32_NOPAD.encode(&[bytes, &Digest::of(bytes).0[..4]].concat()));
    for ticket in [&*String::from_utf8_lossy(bytes), &summed].into_iter().filter_map(|text| text.parse::<Ticket>().ok())
    {
        assert_eq!(ticket.to_string().parse::<Ticket>().unwrap().to_string(), ticket.to_string());
    }
});
