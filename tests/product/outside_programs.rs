//! Other people's programs check our output and drive our server. `.ci/run` installs them.

use serde_json::json;

use crate::export::two_signers;
use crate::support::{Node, Repo, python};

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn securesystemslib_verifies_the_dsse_export_and_rfc8785_gives_each_receipts_id() {
    let repo = Repo::new();
    let ([a, _b], ids) = two_signers(&repo);
    ctl!(a, "receipts export --format dsse --out all").ok();
    let tree = repo.git("rev-parse HEAD^{tree}");
    assert_eq!(
        python(&a, "verify_dsse.py", &format!("all {}", ids.join(" "))).finish().printed(),
        format!("8 verified, on {tree}")
    );
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn the_official_python_client_drives_two_agents_on_two_nodes() {
    let (a, repo) = (Node::started("a"), Repo::enrolled(crate::gate::PROJECT));
    let (b, clone) = (Node::started("b").join(&a, ""), repo.clone_as("clone", ""));
    let places = [&a.home, &repo.root, &b.home, &clone].map(|path| path.display().to_string());
    python(&a, "two_agents.py", &shell_words::join(places)).finish().printed();
    assert_eq!([&b.item("fix")["state"], &b.item("fix")["history"][0]["holder"]], [&json!("done"), &json!("ann@a")]);
}
