//! Verdicts recorded from Ruflo itself. Daemons run with their clocks set back to the vectors' time.

use harness_proto::{Error, Timestamp};
use harness_ruflo::JCS_PROTOCOL;
use harness_ruflo::product::{Action, Authority, IdentityNamespace, IssuerKey, TenantNamespace, Verifier};
use serde_json::{Value, json};

use crate::support::ruflo::{BRIDGE, Remote, now, refusal, write};
use crate::support::{Clocks, Node, length, outside, text};

fn vectors(name: &str) -> Value {
    std::fs::read_to_string(outside("HARNESS_TEST_DATA", &format!("ruflo/{name}.json"))).unwrap().parse().unwrap()
}

fn each(list: &Value) -> &[Value] {
    assert!(length(list) > 0);
    list.as_array().unwrap()
}

fn time(value: &Value) -> Timestamp {
    text(value).parse().unwrap()
}

fn clocks_at(at: &Value) -> Clocks {
    let clocks = Clocks::new();
    clocks.shift(time(at).millis() as i64 - now().millis() as i64, 0);
    clocks
}

/// The error code of a command that must exit 0 or 1.
fn code(ctl: crate::support::Ctl) -> Option<String> {
    let finished = ctl.finish();
    let code = finished.json()["error"]["code"].as_str().map(String::from);
    assert_eq!(finished.status, i32::from(code.is_some()), "{finished:?}");
    code
}

/// An advised verdict names no reason.
#[track_caller]
fn judge(name: &Value, wanted: &Value, refusal: Option<String>) {
    assert_eq!(wanted["accepted"], refusal.is_none(), "{name}: {refusal:?}");
    assert!(wanted["reason"].is_null() || wanted["reason"].as_str() == refusal.as_deref(), "{name}: {refusal:?}");
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn every_federation_envelope_gets_its_verdict_from_the_bridge_and_from_verify() {
    let all = vectors("federation-envelopes");
    let (manifest, at) = (&all["senderManifest"], text(&all["now"]));
    for case in each(&all["cases"]) {
        let (name, receiver, wire) = (&case["name"], &case["receiver"], text(&case["wire"]));
        let Value::Object(config) = &receiver["config"] else { panic!("{name}") };
        let enforces = config["authorizationMode"] == "enforce";
        let config = format!(
            "{BRIDGE}signature_mode = {}\nclaims = {}\nauthorization = '{}'",
            config["signatureMode"],
            config["federationClaims"],
            if enforces { "enforce" } else { "observe" }
        );
        let clocks = clocks_at(&all["now"]);
        let node = clocks.of_node(Node::new("node-b").with_config(&config));
        write(&node, "manifest", manifest.to_string());
        let trust = harness_proto::wire::ruflo::Trust::ALL[receiver["peerTrustLevel"].as_u64().unwrap() as usize];
        ctl!(node, "ruflo join {} --manifest manifest --trust {trust} --to ann", manifest["endpoint"]).ok();
        match text(&receiver["peerState"]).as_str() {
            "SUSPENDED" => drop(ctl!(node, "ruflo suspend node-a").ok()),
            "EVICTED" => drop(ctl!(node, "ruflo evict node-a").ok()),
            state => assert_eq!(state, "ACTIVE"),
        }
        let mut wanted = each(&case["upstream"]).to_vec();
        if let Some(advised) = case.get("advised") {
            *wanted.last_mut().unwrap() = advised.clone();
        }
        wanted.iter().for_each(|wanted| judge(name, wanted, refusal(&node, &wire)));
        assert_eq!(length(&node.unread("ann")), wanted.iter().filter(|wanted| wanted["accepted"] == true).count());

        // `verify` knows nothing of a receiver's settings or memory.
        if receiver["peerState"] == "ACTIVE" && !enforces && receiver["config"]["signatureMode"] != "require-jcs" {
            let verify = ctl!(node, "envelope verify - --format ruflo --manifest manifest --audience node-b --at {at}");
            judge(name, &wanted[0], code(verify.input(&wire)));
        }
    }
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn every_manifest_gets_its_verdict() {
    let node = Node::new("a").with_config(BRIDGE).running();
    // The order of keys matters to some, and `Value` may not keep it.
    let file = std::fs::read_to_string(outside("HARNESS_TEST_DATA", "ruflo/manifests.json")).unwrap();
    type Members<'a> = std::collections::BTreeMap<String, &'a serde_json::value::RawValue>;
    let cases = serde_json::from_str::<Members>(&file).unwrap()["cases"];
    let written: Vec<Members> = serde_json::from_str(cases.get()).unwrap();
    for (case, written) in each(&vectors("manifests")["cases"]).iter().zip(written) {
        let (name, wanted) = (&case["name"], case.get("advised").unwrap_or(&case["upstream"]));
        let flag = if case["manifest"].is_null() { "" } else { "--manifest -" };
        let join = ctl!(node, "ruflo join {} --name it {flag}", case["joinEndpoint"]);
        judge(name, wanted, code(join.input(written["manifest"].get())));
        if wanted["accepted"] == true {
            let peer = ctl!(node, "ruflo remove it").ok();
            assert_eq!(peer["trust"], ["untrusted", "verified"][wanted["trustLevel"].as_u64().unwrap() as usize]);
            assert_eq!(peer["signing"] == "jcs-v1", wanted["negotiated"] == json!([JCS_PROTOCOL]), "{name}");
            assert!(case["manifest"].is_null() || peer["nodeId"] == wanted["peerId"], "{name}");
        }
    }
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn every_negotiation_gets_its_outcome_on_the_wire() {
    for case in each(&vectors("negotiation")["cases"]) {
        let node = Node::new("a").with_config(&format!("{BRIDGE}signature_mode = {}", case["mode"])).running();
        let far = Remote::new("far", 1).listing_jcs(each(&case["peerProtocols"]).contains(&JCS_PROTOCOL.into()));
        far.join(&node, "").ok();
        let sending = ctl!(node, "ruflo send far {}", case["messageType"]).spawn();
        if let Some(error) = case["upstream"]["error"].as_str() {
            sending.finish().refused(1, error);
        } else {
            let frame: Value = far.receive().parse().unwrap();
            let label = frame["metadata"]["signatureVersion"].as_str().unwrap_or("legacy-v1");
            assert_eq!(case["upstream"]["version"], label, "{case}");
            assert_eq!(sending.finish().ok()["signing"], label);
        }
    }
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn frames_captured_from_a_real_node_verify() {
    let (node, capture) = (Node::new("a"), vectors("live-capture"));
    write(&node, "manifest", capture["manifest"].to_string());
    let flags = format!("--manifest manifest --audience mock-legacy --at {}", capture["manifest"]["timestamp"]);
    for frame in each(&capture["framesSeen"]) {
        let found = ctl!(node, "envelope verify - --format ruflo {flags}").input(&text(&frame["text"])).ok();
        assert_eq!(found["bodySigned"], false);
    }
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn the_vocabulary_is_upstreams() {
    let all = vectors("product-actions");
    assert_eq!(all["authorities"], json!(Authority::ALL));
    assert_eq!(all["identityNamespaces"], json!(IdentityNamespace::ALL));
    assert_eq!(all["tenantNamespaces"], json!(TenantNamespace::ALL));
    let row = |action: &Action| {
        let needs = |field| action.obligations().contains(&field);
        json!({"action": action, "sourceAuthorities": action.owners(), "requires": {
            "requestDigest": needs("requestDigest"), "contentDigest": needs("contentDigest"),
            "idempotencyKey": needs("idempotencyKey"), "expiry": needs("expiresAt"),
            "capability": needs("capabilityId"), "validationReceipt": needs("validationReceiptId"),
        }})
    };
    assert_eq!(all["actions"], Action::ALL.iter().map(row).collect::<Value>());
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn every_product_envelope_gets_its_verdict() {
    let all = vectors("product-envelopes");
    let [issuer, id, hex] = ["issuer", "keyId", "publicKeyHex"].map(|field| text(&all["trustedKeys"][0][field]));
    let key = IssuerKey { issuer: issuer.parse().unwrap(), key_id: id.clone(), public_key: hex.parse().unwrap() };
    let later = ["policy_denied", "capability_denied", "verification_error", "replay_detected", "idempotency_conflict"];
    for case in each(&all["cases"]) {
        let (name, steps, mut node) = (&case["name"], each(&case["steps"]), Node::new("a"));
        for step in steps {
            let (verifier, wire, wanted) = (&step["verifier"], text(&step["wire"]), &step["upstream"]);
            let (audience, tenant) = (&verifier["expectedAudience"], &verifier["expectedTenantRef"]);
            let (namespace, tenant_id) = (&tenant["namespace"], &tenant["id"]);
            let flags = format!("--audience {audience} --tenant {namespace},{tenant_id} --at {}", verifier["now"]);
            let verify =
                ctl!(node, "envelope verify - --format product --key {issuer},{id},{hex} {flags}").input(&wire);
            if let Some(code) = wanted["code"].as_str().filter(|code| !later.contains(code)) {
                assert_eq!(verify.refused(1, code)["issues"], wanted["issues"], "{name}");
                continue;
            }
            let found = verify.ok();
            for field in ["canonicalDigest", "replayKey"].into_iter().filter(|_| wanted["ok"] == true) {
                assert_eq!(found[field], wanted[field], "{name}");
            }
            if verifier["policy"] == "error" {
                // No configuration makes the daemon's policy fail.
                let (tenant, now) = (&serde_json::from_value(tenant.clone()).unwrap(), time(&verifier["now"]));
                let keys = std::slice::from_ref(&key);
                let verified = Verifier { audience: text(audience).parse().unwrap(), tenant, keys }.verify(&wire, now);
                let failed = verified.unwrap().authorize(|_| Err(Error::internal("no policy")), &[], now);
                assert_eq!(json!(failed.err().unwrap().code), wanted["code"]);
                continue;
            }
            // The daemon starts at the envelope's own time, as a running clock can't hold to a millisecond.
            let envelope = &wire.parse::<Value>().unwrap()["envelope"];
            let actions = |hook: &str| if verifier[hook] == "allow" { json!([envelope["action"]]) } else { json!([]) };
            let config = format!(
                "[ruflo.product]\naudience = {audience}\ntenant = {{ namespace = {namespace}, id = {tenant_id} }}
                keys = [{{ issuer = '{issuer}', key_id = '{id}', public_key = '{hex}' }}]\nallow = {{ '{issuer}' = {} }}
                capabilities = [{{ id = '{}', issuer = '{issuer}', actions = {} }}]",
                actions("policy"),
                envelope["capabilityId"].as_str().unwrap_or("none"),
                actions("capability")
            );
            let clocks = clocks_at(&envelope["occurredAt"]);
            node = clocks.of_node(node.with_config(&config));
            assert_eq!(code(ctl!(node, "ruflo submit -").input(&wire)).as_deref(), wanted["code"].as_str(), "{name}");
            node.kill();
        }
    }
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn every_observation_gets_its_verdict() {
    let node = Node::new("a");
    for case in each(&vectors("ruview-observations")["cases"]) {
        let verify = ctl!(node, "envelope verify - --format observation").input(&case["observation"].to_string());
        if case["upstream"]["ok"] == true {
            verify.ok();
        } else {
            let error = verify.refused(1, "invalid_observation");
            assert!(case["upstream"].get("issues").is_none_or(|issues| *issues == error["issues"]), "{case}: {error}");
        }
    }
}
