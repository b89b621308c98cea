//! The TCP API: TLS under the key that a token pins, and plain HTTP only on loopback.

use std::io::Read;
use std::net::TcpListener;

use crate::support::{Ctl, Node, text};

fn serving(name: &str) -> (Node, String, String) {
    let node = Node::new(name).with_flags("--api-listen 127.0.0.1:0").running();
    let token = text(&ctl!(node, "token create --agent ci").ok()["token"]);
    let address = text(&node.status()["node"]["apiListen"]);
    (node, address, token)
}

fn leases(node: &Node, address: &str, token: &str) -> Ctl {
    ctl!(node, "leases --home none").env("HARNESS_API", address).env("HARNESS_TOKEN", token)
}

#[test]
fn a_token_goes_only_to_the_node_that_made_it_even_after_its_key_has_rotated() {
    let (node, address, early) = serving("a");
    let mut copy = Node::new("a").with_flags("--api-listen 127.0.0.1:0");
    ctl!(node, "backup '{}/file'", copy.dir().display()).ok();
    ctl!(node, "key rotate").ok();
    let late = text(&ctl!(node, "token create --agent ci").ok()["token"]);
    ctl!(node, "key rotate").ok();
    for token in [&early, &late] {
        leases(&node, &address, token).ok();
    }

    ctl!(copy, "restore file --yes").ok();
    copy.start();
    ctl!(copy, "key rotate").ok();
    let (_stranger, elsewhere, _) = serving("b");
    for impostor in [elsewhere, text(&copy.status()["node"]["apiListen"])] {
        assert!(text(&leases(&node, &impostor, &late).refused(6, "denied")["message"]).contains("was not sent"));
    }

    let eavesdropper = TcpListener::bind("127.0.0.1:0").unwrap();
    let _call = leases(&node, &eavesdropper.local_addr().unwrap().to_string(), &late).spawn();
    let mut heard = [0; 3];
    eavesdropper.accept().unwrap().0.read_exact(&mut heard).unwrap();
    assert_eq!(heard, [0x16, 3, 1], "a TLS handshake");
}

#[test]
fn curl_reaches_the_api_by_its_pin_by_its_certificate_and_on_loopback_in_the_clear() {
    let (node, address, token) = serving("a");
    let status = node.status()["node"].take();
    std::fs::write(node.dir().join("node.pem"), text(&status["apiCertificate"])).unwrap();
    let curl = |how: String| {
        let line = format!("curl -sS --noproxy '*' -H 'Authorization: Bearer {token}' -d '{{}}' {how}/v1/node/status");
        node.sh(node.dir(), &line).finish()
    };
    for how in [
        format!("--insecure --pinnedpubkey {} https://{address}", status["apiPin"]),
        format!("--cacert node.pem --connect-to ::{address} https://harnessd"),
        format!("http://{address}"),
    ] {
        assert_eq!(curl(how).ok()["agent"], "ci");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn beyond_loopback_nothing_is_served_or_sent_in_the_clear() {
    let node = Node::new("a");
    // The address exists only in a network namespace of the test's own, which has no way out.
    let script = r#"
        ip link set lo up; ip address add 192.0.2.1/32 dev lo
        harnessctl up --listen 127.0.0.1:0 --api-listen 192.0.2.1:7421 > /dev/null
        trap 'harnessctl down > /dev/null' EXIT
        token=$(harnessctl token create --agent ci)
        remote() { HARNESS_API=192.0.2.1:7421 HARNESS_TOKEN=$1 harnessctl --json lock --resource r --home none || true; }
        remote "$token"
        remote "$(echo "$token" | cut -c1-72).ci"
        curl -sS --noproxy '*' -H "Authorization: Bearer $token" -d '{}' http://192.0.2.1:7421/v1/node/status
    "#;
    let replies = node.sh(node.dir(), "unshare --user --map-root-user --net sh -e").input(script).finish();
    assert_eq!(replies.status, 0, "{replies:?}");
    let replies = replies.lines();
    assert!(text(&replies[0]["holder"]).starts_with("ci@"), "{replies}");
    assert!(text(&replies[1]["error"]["message"]).contains("was not sent"), "{replies}");
    assert!(text(&replies[2]["error"]["message"]).contains("only TLS"), "{replies}");
}
