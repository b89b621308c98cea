use serde_json::{Value, json};

use crate::hook::{answer, event};
use crate::setup::ALL_HOSTS;
use crate::support::{Ctl, Node, Repo, text};

/// The exit status, and each finding that is not good as "check: status".
#[track_caller]
fn complaints(doctor: Ctl) -> (i32, Vec<String>) {
    let finished = doctor.finish();
    let findings = finished.json()["checks"].as_array().unwrap().clone();
    let bad = findings.iter().filter(|finding| finding["status"] != "ok" && finding["check"] != "disk");
    let describe = |finding: &Value| {
        assert!(finding["fix"].is_string(), "{finding}");
        format!("{}: {}", text(&finding["check"]), text(&finding["status"]))
    };
    (finished.status, bad.map(describe).collect())
}

#[test]
fn doctor_proves_that_each_guard_blocks_and_notices_one_that_does_not() {
    let (mut node, repo) = (Node::started("a"), Repo::new());
    let doctor = |node: &Node| complaints(ctl!(node, "doctor").at(&repo));
    assert_eq!(doctor(&node), (0, vec!["repository: warning".into()]));
    ctl!(node, "setup --host claude --host codex --host git").at(&repo).ok();
    let status = repo.git("status --porcelain");
    assert_eq!(doctor(&node), (0, vec!["claude hook: warning".into(), "codex hook: warning".into()]));
    let call_hook = |more| answer(ctl!(node, "hook"), &event(&repo.root, "PostToolUse", more));
    call_hook(json!({"turn_id": "1"}));
    assert_eq!(doctor(&node), (0, vec!["claude hook: warning".into()]));
    call_hook(json!({}));
    assert_eq!(doctor(&node), (0, vec![]));
    assert_eq!(ctl!(node, "doctor").at(&repo).for_people().finish().printed().matches("it refused a file").count(), 3);
    assert_eq!((node.leases(), repo.git("status --porcelain")), (json!([]), status));

    let break_by = |file: &str, from: &str, to: &str| repo.write(file, &repo.read(file).replacen(from, to, 1));
    break_by(".git/hooks/pre-commit", "exit 1", "true");
    break_by(".claude/settings.json", "{", "{\"disableAllHooks\": true,");
    repo.write(
        ".codex/hooks.json",
        &repo.read(".codex/hooks.json").replace("harnessctl hook", "harnessctl --home /nowhere hook"),
    );
    call_hook(json!({"turn_id": "2"}));
    call_hook(json!({}));
    assert_eq!(
        doctor(&node),
        (
            1,
            ["claude guard: failed", "codex guard: failed", "git guard: failed", "audit: warning"]
                .map(String::from)
                .into()
        )
    );

    repo.write(".mcp.json", "{}");
    node.stop();
    assert_eq!(
        doctor(&node),
        (1, ["daemon: failed", "claude: failed", "guards: failed", "audit: warning"].map(String::from).into())
    );
}

#[test]
#[cfg(target_os = "linux")]
fn doctor_reports_clocks_peers_and_quorum() {
    let (mut a, clocks) = (Node::started("a"), crate::support::Clocks::new());
    let b = clocks.of_node(Node::new("b")).join(&a, "");
    clocks.shift(3_600_000, 0);
    assert!(ctl!(a, "doctor").for_people().finish().printed().contains("the clock of b is 1h ahead"));
    a.stop();
    b.await_unreachable("a");
    assert_eq!(complaints(ctl!(b, "doctor")), (1, vec!["space: failed".into(), "peers: warning".into()]));
}

#[test]
#[cfg(target_os = "linux")]
fn a_sandbox_that_denies_the_socket_is_named_and_starts_no_daemon() {
    for node in [Node::started("running"), Node::new("stopped")] {
        for command in ["claim", "up --listen 127.0.0.1:0"] {
            let sandboxed =
                node.ctl(command).env("LD_PRELOAD", crate::support::Clocks::shim()).env("DENY_CONNECT", "1");
            assert!(text(&sandboxed.refused(6, "denied")["hint"]).contains("MCP tools"));
        }
        assert!(!node.home.join("harnessd.log").exists());
    }
}

#[test]
fn a_hook_that_its_host_would_never_run_fails() {
    let (node, repo) = (Node::started("a"), Repo::new());
    ctl!(node, "setup --host claude").at(&repo).ok();
    let (doctor, settings) = (|| ctl!(node, "doctor").at(&repo).finish(), repo.read(".claude/settings.json"));
    doctor().ok();
    repo.write(".claude/settings.json", &settings.replace("Edit|MultiEdit|Write|NotebookEdit", "Bash"));
    assert!(doctor().status == 1 && doctor().stdout.contains("every tool that edits"));
    repo.write(".claude/settings.json", &settings);
    repo.write(".claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    assert!(doctor().status == 1 && doctor().stdout.contains("settings.local.json turns all hooks off"));
}

#[test]
fn doctor_tries_every_hosts_guard_and_fails_in_a_subfolder_where_a_host_would_run_none() {
    let (node, repo) = (Node::started("a"), Repo::new());
    ctl!(node, "setup {ALL_HOSTS}").at(&repo).ok();
    assert_eq!(ctl!(node, "doctor").at(&repo).finish().printed().matches("it refused a file").count(), 8);
    let failures = || {
        let (_, complaints) = complaints(ctl!(node, "doctor").at(repo.root.join("src")));
        complaints.into_iter().filter_map(|line| Some(line.strip_suffix(": failed")?.to_owned())).collect::<Vec<_>>()
    };
    assert_eq!(failures(), ["gemini in subfolders"]);
    node.sh(&repo, "git add --all; git commit -m set-up; git worktree add ../other").finish().printed();
    assert!(!ctl!(node, "doctor").at(repo.beside("other/src")).finish().stdout.contains("claude in subfolders"));
    // As in a teammate's new clone.
    std::fs::remove_file(repo.root.join(".claude/settings.local.json")).unwrap();
    assert_eq!(failures(), ["claude in subfolders", "gemini in subfolders"]);
}
