//! Minting, ejecting and signing a harness.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::{SETTINGS, folder};
use crate::support::{Ctl, Mcp, Node, Repo, text};

pub const HOSTS: &str = "--host claude-code,codex,cursor,vscode,gemini,opencode";

#[test]
fn every_template_scans_clean_and_a_minted_harness_works() {
    let node = Node::started("a");
    for template in ["minimal", "vertical:coding", "devops", "research"] {
        let name = template.replace(':', "-");
        ctl!(node, "mint --name {name} --template {template} {HOSTS} --confirm").ok();
        assert_eq!(ctl!(node, "audit scan {name} --fail-on low").ok()["findings"], json!([]));
    }
    let root = node.dir().join("vertical-coding");
    node.sh(&root, "git init --quiet && git add --all && git commit --quiet --message first").finish().printed();
    let changes =
        ctl!(node, "setup --host claude --host codex --host cursor --host vscode").at(&root).ok()["changes"].clone();
    assert_eq!(
        crate::support::column(&changes, "file"),
        json!([".harness/project.toml", ".claude/settings.local.json", ".git/info/exclude"])
    );
    let server = &serde_json::from_slice::<serde_json::Value>(&fs::read(root.join("opencode.json")).unwrap()).unwrap()
        ["mcp"]["harness"]["command"];
    let mut mcp = Mcp::open(node.sh(&root, &format!("exec {} {}", text(&server[0]), text(&server[1]))));
    assert_eq!(mcp.ok("check_run", json!({"profile": "audit"}))["passed"], true);
}

#[test]
fn nothing_is_written_until_confirmed_nor_over_anything_nor_inside_the_repository() {
    let (node, repo) = (Node::new("a"), Repo::new());
    repo.write("AGENTS.md", "Be brief.");
    symlink(&repo.root, repo.beside("link")).unwrap();
    symlink("nowhere", repo.beside("dangling")).unwrap();
    fs::create_dir(repo.beside("empty")).unwrap();
    for command in ["mint", "eject"] {
        let plan = ctl!(node, "{command} --name {command}").at(&repo).ok();
        assert!(
            plan["dryRun"] == true && plan["target"] == json!(repo.beside(command)) && !repo.beside(command).exists()
        );
        for target in ["inside", "../link/a/b", "../new/../repo/a", "../empty", "../dangling", "..", "README.md/a"] {
            ctl!(node, "{command} --name x --target {target} --confirm").at(&repo).refused(2, "invalid-request");
        }
        ctl!(node, "{command} --name ../x --confirm").at(&repo).refused(2, "invalid-request");
        let done = ctl!(node, "{command} --name {command} --confirm").at(&repo).ok();
        assert!(
            done["files"] == plan["files"]
                && plan["files"].as_array().unwrap().iter().all(|file| repo.beside(command).join(text(file)).is_file())
        );
    }
    assert_eq!(
        node.sh(repo.beside(""), "ls -A | sort | xargs").finish().printed(),
        "dangling eject empty link mint repo"
    );
    assert_eq!(repo.git("status --short"), "?? AGENTS.md");
    ctl!(node, "mint --name x --template nope").refused(2, "invalid-request");
}

#[test]
fn eject_renames_prose_and_keeps_credit_commands_and_modes_but_no_local_state() {
    let node = Node::new("a");
    let kept = "Run `npx ruflo init`, or npx ruflo, from https://example.com/ruflo.\n<!-- ruflo-attribution-block -->\nBuilt on Ruflo.\n<!-- /ruflo-attribution-block -->\n";
    let servers = r#"{"mcpServers": {"ruflo": {"command": "npx", "args": ["ruflo@1.0.0"]}}}"#;
    let source = folder(
        &node,
        "old",
        &[
            ("CLAUDE.md", &format!("# Ruflo\n{kept}Ask ruflo.\n")),
            (".mcp.json", servers),
            ("LICENSE", "Ruflo's licence"),
            ("agents/coder.md", "You work for Ruflo."),
            (".claude/hooks/stop.sh", "true"),
            (".claude/settings.local.json", "{}"),
            (".claude/memory.db", "x"),
            (".harness/project.toml", "repo = 'old'\nstrict = true\n"),
            ("src/main.rs", ""),
        ],
    );
    fs::set_permissions(source.join(".claude/hooks/stop.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    let plan = ctl!(node, "eject old --name acme --confirm").ok();
    let read = |path: &str| fs::read_to_string(node.dir().join("acme").join(path)).unwrap();
    assert_eq!(read("CLAUDE.md"), format!("# acme\n{kept}Ask acme.\n"));
    assert_eq!(
        ["agents/coder.md", ".mcp.json", "LICENSE", ".harness/project.toml"].map(read),
        ["You work for acme.", servers, "Ruflo's licence", "strict = true\n"]
    );
    assert!(read("ATTRIBUTION.md").contains("ejected from old") && !node.dir().join("acme/src").exists());
    assert_eq!(plan["leftOut"], json!([".claude/memory.db", ".claude/settings.local.json"]));
    node.sh(node.dir(), "test -x acme/.claude/hooks/stop.sh && test ! -e acme/.claude/memory.db").finish().printed();

    symlink(node.dir().join("acme/LICENSE"), source.join(".claude/outside")).unwrap();
    ctl!(node, "eject old --name other --confirm").refused(2, "invalid-request");
    assert!(!node.dir().join("other").exists());
}

#[test]
fn one_changed_byte_in_any_file_fails_the_witness_and_so_does_a_file_added_or_removed() {
    let node = Node::new("a");
    let files = ctl!(node, "mint --name h --template coding {HOSTS} --confirm").ok()["files"].clone();
    let (root, verify) = (node.dir().join("h"), || ctl!(node, "witness verify h"));
    verify().refused(1, "verification-failed");
    assert_eq!(ctl!(node, "witness sign h").ok()["files"], files.as_array().unwrap().len());
    assert_eq!(ctl!(node, "audit score h").ok()["witnessSigned"], true);
    for file in files.as_array().unwrap().iter().map(text).chain([".harness/witness.json".into()]) {
        let whole = fs::read(root.join(&file)).unwrap();
        let mut changed = whole.clone();
        changed[whole.len() / 2] ^= 1;
        fs::write(root.join(&file), changed).unwrap();
        assert!(text(&verify().refused(1, "verification-failed")["message"]).contains(&file), "{file}");
        fs::write(root.join(&file), whole).unwrap();
    }
    for (change, undo) in [
        ("echo {} > .claude/settings.local.json", "rm .claude/settings.local.json"),
        ("mv README.md ..", "mv ../README.md ."),
        ("chmod +x AGENTS.md", "chmod -x AGENTS.md"),
    ] {
        assert_eq!(verify().ok()["verified"], true);
        node.sh(&root, change).finish().printed();
        verify().refused(1, "verification-failed");
        node.sh(&root, undo).finish().printed();
    }
}

#[test]
fn a_witness_counts_only_under_a_trusted_key() {
    let (author, reader) = (Node::new("author"), Node::new("reader"));
    let root = folder(
        &author,
        "h",
        &[(SETTINGS, r#"{"statusLine": {"command": "python3 tools/line.py"}}"#), ("tools/line.py", "")],
    );
    let at = |ctl: Ctl| ctl.at(&root);
    // The first test vector of RFC 8032.
    let seed = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";
    let signed = at(ctl!(author, "witness sign")).env("WITNESS_SIGNING_KEY", seed).ok();
    let key = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
    assert_eq!(json!([signed["publicKey"], signed["files"]]), json!([key, 2]));
    at(ctl!(reader, "witness verify")).refused(1, "verification-failed");
    fs::write(root.join("keys.txt"), format!("\u{feff}# ours\r\n\r\n{}\r\n", key.to_uppercase())).unwrap();
    at(ctl!(reader, "witness verify --trust keys.txt")).ok();

    fs::write(root.join("tools/line.py"), "changed").unwrap();
    at(ctl!(reader, "witness sign")).ok();
    at(ctl!(reader, "witness verify --trust {key}")).refused(1, "verification-failed");
    at(ctl!(reader, "witness verify --trust nonsense")).refused(2, "invalid-request");
    at(ctl!(author, "witness sign")).env("WITNESS_SIGNING_KEY", "abc").refused(2, "invalid-request");
}
