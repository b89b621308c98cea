//! Bundles, checked with no daemon.

use std::fs;

use crate::support::{Node, Repo, text, wait_until};

/// Two nodes that have each run a command under a claim, and their ids.
pub fn two_signers(repo: &Repo) -> ([Node; 2], [String; 2]) {
    let a = Node::started("a");
    let b = Node::started("b").join(&a, "");
    a.add(&["a", "b"]);
    for node in [&a, &b] {
        let id =
            ctl!(node, "run --claim {} -- echo 'caf\u{e9} \u{1f980} \"1e21\"'", node.name).at(repo).ok()["receipt"]
                .clone();
        wait_until("it is under a checkpoint", || {
            ctl!(a, "receipts show {id}").finish().json()["checkpoint"].is_string()
        });
    }
    let ids = [&a, &b].map(|node| text(&node.status()["node"]["id"]));
    ([a, b], ids)
}

#[test]
fn a_bundle_verifies_only_whole_in_order_and_from_trusted_signers() {
    let ([a, _b], ids) = two_signers(&Repo::new());
    ctl!(a, "receipts export --out all").ok();
    let (bundle, offline) = (fs::read_to_string(a.dir().join("all")).unwrap(), Node::new("no-daemon"));
    let verify =
        |bundle: &str, trust: &[String]| ctl!(offline, "receipts verify - --trust {}", trust.join(",")).input(bundle);
    assert_eq!(verify(&bundle, &ids).ok()["receipts"], 8);
    let listed = ctl!(a, "peer list").for_people().finish().printed();
    let printed = Vec::from_iter(listed.lines().skip(1).map(|row| row.split_whitespace().nth(1).unwrap().to_owned()));
    assert_eq!(verify(&bundle, &printed).ok()["receipts"], 8);
    verify(&bundle, &ids.clone().map(|id| id[..12].to_owned())).refused(2, "invalid-request");
    for (trusted, stranger) in [(0, 1), (1, 0)] {
        let error = verify(&bundle, &ids[trusted..=trusted]).refused(1, "verification-failed");
        assert!(text(&error["message"]).contains(&ids[stranger]));
    }

    let lines: Vec<_> = bundle.split_inclusive('\n').collect();
    let mut damaged =
        vec![String::new(), bundle.replace('\n', "\r\n"), bundle.clone() + "\n", bundle.trim_end().into()];
    for at in 0..lines.len() {
        damaged.push([&lines[..at], &lines[at + 1..]].concat().concat());
        damaged.push([&lines[..=at], &lines[at..]].concat().concat());
        let mut swapped = lines.clone();
        swapped.swap(at, (at + 1) % lines.len());
        damaged.push(swapped.concat());
    }
    for (at, c) in bundle.char_indices().step_by(97) {
        damaged.push(format!("{}{}{}", &bundle[..at], if c == '1' { '2' } else { '1' }, &bundle[at + c.len_utf8()..]));
    }
    for bundle in damaged {
        verify(&bundle, &ids).refused(1, "verification-failed");
    }

    let part = ctl!(a, "receipts export --item a --out -").for_people().finish().stdout;
    assert_eq!(verify(&part, &ids[..1]).ok()["receipts"], 3);
}
