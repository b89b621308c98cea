//! Product actions and RuView observations.

use harness_proto::{Digest, Domain, SecretKey, Span, canonical};
use serde_json::{Value, json};

use crate::support::ruflo::{now, write};
use crate::support::{Api, Ctl, Node, length, text};

fn key() -> SecretKey {
    SecretKey::from_seed([9; 32])
}

fn desk() -> Node {
    let config = format!(
        "[ruflo.product]
        audience = 'comms'
        tenant = {{ namespace = 'ruview-space', id = 'home' }}
        keys = [{{ issuer = 'ruview.edge', key_id = 'k', public_key = '{}' }}]
        allow = {{ 'ruview.edge' = ['ruview.semantic.publish', 'ruview.space.read'] }}
        [[ruflo.product.capabilities]]
        id = 'hall'
        issuer = 'ruview.edge'
        actions = ['ruview.semantic.publish']
        subject = {{ namespace = 'workload', id = 'sensor' }}
        resources = ['room/hall/*']
        [[ruflo.product.capabilities]]
        id = 'lapsed'
        issuer = 'ruview.edge'
        actions = ['ruview.semantic.publish']
        expires_at = '2020-01-01T00:00:00Z'",
        key().public()
    );
    Node::new("a").with_config(&config)
}

fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

fn signed(changes: Value) -> String {
    let (tenant, digest) = (json!({"namespace": "ruview-space", "id": "home"}), Digest::of("x"));
    let envelope = json!({
        "schemaVersion": "cognitum.action.v1", "eventId": "e", "issuer": "ruview.edge", "audience": "comms",
        "subject": {"namespace": "workload", "id": "sensor"}, "tenantRef": tenant, "action": "ruview.semantic.publish",
        "resourceRefs": ["room/hall/1"], "requestDigest": digest, "idempotencyKey": "once", "correlationId": "c",
        "authoritativeSource": {
            "authority": "ruview.edge", "tenantRef": tenant, "sourceType": "ruview.edge/room", "sourceId": "1",
            "sourceVersion": "1", "sourceDigest": digest,
        },
        "policyReceiptId": "p", "capabilityId": "hall", "privacyClass": "P2",
        "occurredAt": now(), "expiresAt": now() + Span::seconds(200),
    });
    let envelope = with(envelope, changes);
    // This domain adds no prefix, and a key that never rotated signs in plain base64url, as an issuer does.
    let signature = key().sign(Domain::Dsse, canonical::to_string(&envelope).unwrap().as_bytes());
    json!({"envelope": envelope, "algorithm": "Ed25519", "keyId": "k", "signature": signature}).to_string()
}

fn submit(node: &Node, wire: &str, flags: &str) -> Ctl {
    ctl!(node, "ruflo submit - {flags}").input(wire)
}

fn receipt(node: &Node, holder: &Value) -> Value {
    ctl!(node, "receipts show {}", text(&holder["receipt"])).ok()["receipt"].clone()
}

#[test]
fn verify_gives_the_formats_reason_and_the_fields_at_fault() {
    let node = Node::new("a");
    let flags = format!("--key ruview.edge,k,{} --audience comms --tenant ruview-space,home", key().public());
    let verify = |wire: &str| ctl!(node, "envelope verify - --format product {flags}").input(wire);
    let wire = signed(json!({}));
    let pretty = format!("\u{feff}{:#}", wire.parse::<Value>().unwrap()).replace('\n', "\r\n");
    assert_eq!(verify(&pretty).ok(), verify(&wire).ok());
    verify(&wire.replace("hall/1", "hall/2")).refused(1, "signature_invalid");
    verify(&wire.replace("sensor", "\\ud800")).refused(1, "invalid_envelope");
    verify(&wire[1..]).refused(1, "malformed_signed_envelope");
    verify(&signed(json!({"audience": "agentbbs"}))).refused(1, "audience_mismatch");
    let issues =
        &verify(&signed(json!({"action": "cog.deploy", "actor": null}))).refused(1, "invalid_envelope")["issues"];
    let source = json!({"path": "$.authoritativeSource.authority", "code": "invalid_authority"});
    assert_eq!(*issues, json!([{"path": "$.actor", "code": "invalid_type"}, source]));
}

#[test]
fn of_many_racers_one_is_accepted_and_a_crash_forgets_nothing() {
    let (mut a, wire) = (desk().running(), signed(json!({})));
    let racers: Vec<_> = (0..12).map(|n| submit(&a, &wire, &format!("--request-id r{n}")).spawn()).collect();
    let results: Vec<_> = racers.into_iter().map(|racer| racer.finish()).collect();
    let winner = results.iter().position(|result| result.status == 0).unwrap();
    for (_, loser) in results.iter().enumerate().filter(|(n, _)| *n != winner) {
        loser.refused(1, "replay_detected");
    }
    a.kill();
    a.start();
    let accepted = results[winner].ok();
    assert_eq!(submit(&a, &wire, &format!("--request-id r{winner}")).ok(), accepted);
    let replayed = submit(&a, &wire, "").refused(1, "replay_detected");
    submit(&a, &signed(json!({"eventId": "other"})), "").refused(1, "idempotency_conflict");

    let (yes, no) = (receipt(&a, &accepted), receipt(&a, &replayed));
    assert_eq!([&yes["refusal"], &yes["envelopeDigest"]], [&Value::Null, &accepted["canonicalDigest"]]);
    assert_eq!([&no["refusal"], &no["productAction"]], ["replay_detected", "ruview.semantic.publish"]);
    ctl!(a, "receipts verify").ok();
}

#[test]
fn policy_and_capability_must_both_allow_and_a_denial_reserves_nothing() {
    let a = desk().running();
    submit(&a, &signed(json!({"action": "ruview.device.command"})), "").refused(1, "policy_denied");
    for changes in [
        json!({"action": "ruview.space.read"}),
        json!({"capabilityId": "unknown"}),
        json!({"capabilityId": "lapsed"}),
        json!({"resourceRefs": ["room/hall/1", "room/bed/1"]}),
        json!({"subject": {"namespace": "ruflo-agent", "id": "sensor"}}),
    ] {
        submit(&a, &signed(changes), "").refused(1, "capability_denied");
    }
    submit(&a, &signed(json!({})), "").ok();
}

#[test]
fn an_observation_must_be_registered_and_be_the_one_that_was_signed_for() {
    let a = desk().running();
    let seen = json!({
        "schemaVersion": "ruview.semantic-observation.v1", "spaceRef": {"namespace": "ruview-space", "id": "home"},
        "observationType": "motion.state", "value": {"active": true}, "confidence": 0.5, "abstained": false,
        "modelDigest": Digest::of("m"), "privacyClass": "P2", "sequence": "0",
        "observedAt": now(), "expiresAt": now() + Span::seconds(200),
    });
    let publish = |signed_for: &Value, sent: &Value| {
        write(&a, "seen", sent.to_string());
        let digest = Digest::of(canonical::to_string(signed_for).unwrap());
        submit(&a, &signed(json!({"contentDigest": digest})), "--observation seen")
    };
    for changes in [
        json!({"observationType": "pose.frame"}),
        json!({"value": {"active": true, "csi": [1]}}),
        json!({"spaceRef": {"namespace": "ruview-space", "id": "next-door"}}),
    ] {
        let wrong = with(seen.clone(), changes);
        publish(&wrong, &wrong).refused(1, "invalid_observation");
    }
    publish(&seen, &with(seen.clone(), json!({"confidence": 1}))).refused(1, "invalid_observation");
    let accepted = publish(&seen, &seen).ok();
    let checked = ctl!(a, "envelope verify seen --format observation").ok();
    assert_eq!(receipt(&a, &accepted)["observationDigest"], checked["canonicalDigest"]);
}

#[test]
fn a_flood_of_refusals_leaves_few_receipts_and_acceptance_still_leaves_one() {
    let a = desk().running();
    let mut api = Api::connect(&a);
    for n in 0..70 {
        let (status, reply) = api.post("ann", "ruflo/submit", &json!({"signed": n.to_string()}).to_string());
        assert_eq!((status, reply["error"]["receipt"].is_string()), (422, n < 60), "{reply}");
    }
    api.ok("ann", "ruflo/submit", &json!({"signed": signed(json!({}))}));
    assert_eq!(length(&ctl!(a, "receipts list --kind action --limit 100").ok()["receipts"]), 61);
}
