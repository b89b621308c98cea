//! Canonical JSON and product actions against Ruflo's, on the same inputs.

use std::hint::black_box;

use harness_proto::{Digest, canonical};
use harness_ruflo::product::{Capability, IssuerKey, Verifier};
use serde_json::{from_value, json};

use crate::Samples;
use crate::baseline::Baseline;

pub fn against_ruflo() {
    let ruflo = Baseline::run();
    let (jcs, product) = (&ruflo.inputs["jcs"], &ruflo.inputs["product"]);
    let canonicalize = || canonical::to_string(black_box(&jcs["message"])).unwrap();
    assert_eq!(jcs["canonicalDigest"], Digest::of(canonicalize()).to_string());
    ruflo.compare("canonicalize", Samples::repeat(60_000, || drop(black_box(canonicalize()))), "jcsCanonicalize");

    // Ruflo starts from a parsed object and has no policy to ask. We start from the text, and check the capability.
    let (wire, envelope) = (product["signed"].to_string(), &product["signed"]["envelope"]);
    let key = json!({"issuer": envelope["issuer"], "key_id": product["signed"]["keyId"], "public_key": product["publicKeyHex"]});
    let capability =
        json!({"id": envelope["capabilityId"], "issuer": envelope["issuer"], "actions": [envelope["action"]]});
    let (keys, capabilities): ([IssuerKey; 1], [Capability; 1]) =
        ([from_value(key).unwrap()], [from_value(capability).unwrap()]);
    let (tenant, now) =
        (from_value(envelope["tenantRef"].clone()).unwrap(), from_value(product["now"].clone()).unwrap());
    let verifier =
        Verifier { audience: from_value(envelope["audience"].clone()).unwrap(), tenant: &tenant, keys: &keys };
    let verify =
        || verifier.verify(black_box(&wire), now).unwrap().authorize(|_| Ok(true), &capabilities, now).unwrap();
    assert_eq!(product["canonicalDigest"], verify().digest.to_string());
    ruflo.compare("verify an action", Samples::repeat(15_000, || drop(black_box(verify()))), "productVerify");
}
