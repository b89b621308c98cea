//! Tests on data that isn't in this repository. `.ci/run` runs them.

use std::fs;
use std::path::PathBuf;

use harness_proto::canonical;
use serde_json::Value;

use crate::support::{Node, Repo, outside, text, wait_until};

fn data(path: &str) -> PathBuf {
    outside("HARNESS_TEST_DATA", path)
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn the_rfc_8785_files_canonicalize_byte_for_byte() {
    let names: Vec<_> = data("jcs/input").read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert!(!names.is_empty());
    for name in names {
        let [input, expected] =
            ["jcs/input", "jcs/output"].map(|folder| fs::read_to_string(data(folder).join(&name)).unwrap());
        assert_eq!(
            canonical::to_string(&serde_json::from_str::<serde_json::Value>(&input).unwrap()).unwrap(),
            expected,
            "{name:?}"
        );
        canonical::parse(&expected).unwrap();
    }
}

/// The cases in which Ruflo grants every request or refuses one as a conflict. Its other cases are
/// about lease versions, which we don't have, or refuse spellings that we accept on purpose.
#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn ruflos_conflict_cases_get_the_same_verdicts() {
    let file: Value = serde_json::from_slice(&fs::read(data("ruflo/leases.json")).unwrap()).unwrap();
    let decides_conflict = |step: &Value| {
        step["op"] == "acquire" && (step["upstream"]["ok"] == true || step["upstream"]["reason"] == "scope-conflict")
    };
    let cases: Vec<_> = file["cases"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|case| case["steps"].as_array().unwrap().iter().all(decides_conflict))
        .collect();
    assert!(cases.len() >= 12);

    for case in cases {
        let (node, repo, steps) = (Node::started("a"), Repo::new(), case["steps"].as_array().unwrap());
        let waits_for_expiry = steps.iter().any(|step| step["atMs"] != 0);
        for step in steps {
            if step["atMs"] != 0 {
                wait_until("the earlier lease expires", || node.leases() == serde_json::json!([]));
            }
            repo.write(".harness/project.toml", &format!("repo = {}", step["repositoryId"]));
            let scopes = step["scopes"]
                .as_array()
                .unwrap()
                .iter()
                .map(|scope| format!("--{}={}", text(&step["kind"]), text(scope)));
            let ttl = if waits_for_expiry { format!("{}ms", step["ttlMs"]) } else { "1h".into() };
            let lock =
                ctl!(node, "lock --agent {} --ttl {ttl} {}", step["sessionId"], shell_words::join(scopes)).at(&repo);
            if step["upstream"]["ok"] == true {
                assert_eq!(
                    lock.ok()[format!("{}s", text(&step["kind"]))],
                    step["upstream"]["scopes"],
                    "{}",
                    case["name"]
                );
            } else {
                lock.refused(3, "held");
            }
        }
    }
}
