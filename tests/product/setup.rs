use serde_json::{Value, json};

use crate::support::{Mcp, Node, Repo, column, length, text};

pub const ALL_HOSTS: &str =
    "--host claude --host codex --host cursor --host vscode --host gemini --host opencode --host copilot --host git";

/// Each file of the checkout and of its hooks, with its mode and its content.
fn everything(node: &Node, repo: &Repo) -> String {
    let files = "find . .git/hooks -path ./.git -prune -o ! -type d -print | sort";
    node.sh(repo, &format!("for f in $({files}); do echo $f; ls -l $f | cut -c1-10; cat $f; done")).finish().printed()
}

fn lived_in() -> Repo {
    let repo = Repo::enrolled("# ours\nstrict = true\n\n[profiles.test]\ncommand = ['true']\n");
    let settings = r#"{
    // keep me
    "permissions": { "allow": ["Bash(ls)"] },
    "hooks": {
        "PreToolUse": [
            { "matcher": "Bash", "hooks": [{ "type": "command", "command": "./audit.sh" }] }
        ]
    }
}
"#;
    repo.write(".claude/settings.json", settings);
    repo.write(".mcp.json", "\u{feff}{\r\n  \"mcpServers\": {\r\n    \"other\": {\"command\": \"x\"}\r\n  }\r\n}\r\n");
    repo.write(".vscode/mcp.json", "{\n  /* mine */\n  \"inputs\": [],\n}\n");
    repo.write(
        ".codex/config.toml",
        "# my model\nmodel = 'x'\n\n[mcp_servers.other] # theirs\ncommand = 'x'\n# the end\n",
    );
    repo.write("CLAUDE.md", "# Rules\r\n\r\nBe kind.");
    std::os::unix::fs::symlink("CLAUDE.md", repo.root.join("AGENTS.md")).unwrap();
    repo.write(".git/hooks/pre-push", "#!/usr/bin/env bash\necho $(basename $0) $1 $(wc -l) >> ../ran\n");
    repo.write(".git/hooks/pre-commit", "#!/usr/bin/awk -f\nBEGIN { print \"awk\" >> \"../ran\" }\n");
    repo
}

#[test]
fn setup_keeps_what_is_there_and_remove_puts_every_byte_back() {
    let (node, repo) = (Node::started("a"), lived_in());
    node.sh(&repo, "chmod +x .git/hooks/pre-push .git/hooks/pre-commit; chmod 600 .mcp.json").finish().printed();
    let before = everything(&node, &repo);
    let shown = ctl!(node, "setup {ALL_HOSTS} --dry-run").at(&repo).for_people().finish().printed();
    assert!(shown.contains("edit .claude/settings.json") && shown.contains("harnessctl hook"), "{shown}");
    assert_eq!(everything(&node, &repo), before);

    ctl!(node, "setup {ALL_HOSTS}").at(&repo).ok();
    let installed = everything(&node, &repo);
    assert_eq!(ctl!(node, "setup {ALL_HOSTS}").at(repo.root.join("src")).ok()["changes"], json!([]));
    assert_eq!(everything(&node, &repo), installed);

    let settings: Value = serde_json::from_str(&repo.read(".claude/settings.json").replace("// keep me", "")).unwrap();
    let groups = &settings["hooks"]["PreToolUse"];
    assert_eq!((length(groups), &groups[0]["hooks"][0]["command"]), (2, &json!("./audit.sh")));
    assert_eq!(
        groups[1]["hooks"],
        json!([{"type": "command", "command": "harnessctl hook", "timeout": 5, "onFailure": "block"}])
    );
    assert!(
        repo.read(".vscode/mcp.json").contains("\"servers\"")
            && repo.read(".codex/config.toml").contains("[mcp_servers.harness]")
    );
    assert!(repo.root.join("AGENTS.md").is_symlink() && repo.read("CLAUDE.md").contains("work_claim"));
    assert!(repo.read(".harness/project.toml").contains(&repo.git("rev-list --max-parents=0 HEAD")));

    repo.clone_as("server", "--bare");
    node.sh(&repo, "git commit --allow-empty -m x; git push ../server main main:other").finish().printed();
    assert_eq!(repo.read("../ran"), "awk\npre-push ../server 2\n");

    ctl!(node, "setup --remove").at(&repo).ok();
    assert_eq!(everything(&node, &repo), before);
}

#[test]
fn a_file_that_cannot_be_read_stops_every_write() {
    let node = Node::new("no-daemon");
    for (file, content) in [
        (".claude/settings.json", "{\"hooks\": {,}"),
        (".claude/settings.json", "{\"hooks\": {\"Stop\": 1}}"),
        (".mcp.json", "[]"),
        (".cursor/mcp.json", "{'a': 1}"),
        (".codex/config.toml", "model ="),
        ("AGENTS.md", "<!-- harnessd:begin -->\nmy own words"),
    ] {
        let repo = Repo::new();
        repo.write(file, content);
        let before = everything(&node, &repo);
        assert!(
            text(&ctl!(node, "setup {ALL_HOSTS}").at(&repo).refused(2, "invalid-config")["message"]).contains(file)
        );
        assert_eq!(everything(&node, &repo), before);
    }
    ctl!(node, "setup").refused(2, "invalid-request");
    ctl!(node, "setup").at(Repo::init("").root.as_path()).refused(2, "invalid-request");
}

#[test]
fn a_fresh_repository_is_enrolled_and_one_host_can_be_taken_out_alone() {
    let (node, repo) = (Node::new("no-daemon"), Repo::new());
    repo.git("config core.hooksPath .githooks");
    let before = everything(&node, &repo);
    ctl!(node, "setup {ALL_HOSTS}").at(&repo).ok();
    assert!(repo.read(".githooks/pre-commit").contains("guard commit"));
    let removed = ctl!(node, "setup --remove --host codex").at(&repo).ok();
    assert_eq!(column(&removed["changes"], "file"), json!([".codex/hooks.json", ".codex/config.toml"]));
    ctl!(node, "setup --remove").at(&repo).ok();
    assert_eq!((everything(&node, &repo), repo.root.join(".harness").exists()), (before, false));
    assert!(ctl!(node, "setup").at(&repo).ok()["hosts"].as_array().unwrap().contains(&json!("git")));
}

#[test]
fn hooks_that_others_share_hold_no_path_of_ours_and_are_removed_only_when_named() {
    let (node, repo) = (Node::new("a"), Repo::new());
    repo.write(".husky/pre-commit", "npm test\n");
    repo.git("config core.hooksPath .husky/_");
    ctl!(node, "setup --host git").at(&repo).ok();
    let script = repo.read(".husky/pre-commit");
    assert!(script.contains("guard commit") && script.ends_with("npm test\n"), "{script}");
    assert!(!script.contains(env!("CARGO_BIN_EXE_harnessctl")), "{script}");
    ctl!(node, "setup --remove").at(&repo).ok();
    assert_eq!(repo.read(".husky/pre-commit"), "npm test\n");

    repo.git(&format!("config core.hooksPath '{}'", repo.beside("everyones").display()));
    ctl!(node, "setup --host git").at(&repo).ok();
    ctl!(node, "setup --remove").at(&repo).ok();
    assert!(repo.beside("everyones/pre-commit").exists());
    ctl!(node, "setup --remove --host git").at(&repo).ok();
    assert!(!repo.beside("everyones/pre-commit").exists());
}

#[test]
#[ignore = "needs git-lfs"]
fn git_lfs_sends_its_content_though_our_hook_was_there_first() {
    let node = Node::started("a");
    let no_harnessctl = "PATH=${PATH#*:}";
    for (before, committing, pushing) in [
        ("true", "", "git push"),
        ("true", "--no-verify", "git push"),
        ("true", "--no-verify", "harnessctl setup --remove && git push"),
        ("git config core.hooksPath .githooks", "--no-verify", &format!("{no_harnessctl} && git push")),
        // As pre-commit does when it installs its own.
        (
            "true",
            "",
            r#"cd .git/hooks; mv pre-push pre-push.legacy; printf '#!/bin/sh\nexec "$0.legacy" "$@"' > pre-push; chmod +x pre-push; cd ../..; git push"#,
        ),
        ("git lfs install --local", "", "git push"),
    ] {
        let repo = Repo::new();
        repo.clone_as("server", "--bare");
        let script = format!(
            "git remote add origin file://$PWD/../server; git lfs install --local --skip-repo; {before}
             harnessctl setup --host git; git lfs track '*.bin'; echo content > big.bin; git add --all
             git commit {committing} --message big; {pushing} origin main; cat ../server/lfs/objects/*/*/*"
        );
        let sent = node.sh(&repo, &script).finish().printed();
        assert!(sent.ends_with("content"), "{before}; {committing}; {pushing}: {sent}");
        assert!(before.contains("hooksPath") || repo.read(".git/hooks/post-checkout").contains("git lfs"));
    }
}

#[test]
fn setup_shows_a_line_for_each_file_and_what_each_host_must_still_be_told() {
    let (node, repo) = (Node::new("no-daemon"), Repo::new());
    let files = length(&ctl!(node, "setup --host claude --host codex --dry-run").at(&repo).ok()["changes"]);
    let shown = ctl!(node, "setup --host claude --host codex").at(&repo).for_people().finish().printed();
    assert_eq!(shown.lines().count(), files + 5, "{shown}");
    assert!(shown.contains("create .codex/hooks.json") && shown.contains("trust the new hooks in /hooks"), "{shown}");
}

#[test]
fn setup_brings_the_last_releases_entries_up_to_date_and_a_missing_harnessctl_blocks_no_tool() {
    let (node, repo) = (Node::new("no-daemon"), Repo::new());
    let guard = json!({"matcher": "Edit|MultiEdit|Write|NotebookEdit", "hooks": [{"type": "command", "command": "harnessctl hook"}]});
    repo.write(".claude/settings.json", &json!({"hooks": {"PreToolUse": [guard]}}).to_string());
    repo.write(
        ".codex/config.toml",
        "[mcp_servers.harness]\ncommand = 'harnessctl'\nenv_vars = ['MINE', 'HARNESS_HOME']\n",
    );
    ctl!(node, "setup {ALL_HOSTS}").at(&repo).ok();
    let codex = repo.read(".codex/config.toml");
    assert!(
        ["MINE", "HARNESS_HOME", "_FENCE", "_ITEM", "_API", "_TOKEN"]
            .iter()
            .all(|name| codex.matches(name).count() == 1),
        "{codex}"
    );
    assert!(repo.read(".claude/settings.json").contains("NotebookEdit|mcp__harness__"));
    for (file, pointer) in [
        (".claude/settings.json", "/hooks/PreToolUse/0/hooks/0/command"),
        (".github/hooks/harness.json", "/hooks/PreToolUse/0/command"),
        (".github/hooks/harness-copilot.json", "/hooks/preToolUse/0/bash"),
    ] {
        let settings: Value = serde_json::from_str(&repo.read(file)).unwrap();
        let command = text(settings.pointer(pointer).unwrap());
        node.sh(&repo, &format!("PATH=/nowhere; {command}")).finish().printed();
        node.sh(&repo, &command).finish().failed_saying("can't read the hook event");
    }
}

#[test]
fn a_hosts_own_instructions_get_our_section_unless_they_import_the_roots_agents_file() {
    let node = Node::new("a");
    for (file, text, imports) in [
        ("CLAUDE.md", "\u{feff}@./AGENTS.md\r\n", true),
        (".claude/CLAUDE.md", "@../AGENTS.md\n", true),
        (".claude/CLAUDE.md", "@AGENTS.md\n", false),
        ("CLAUDE.md", "@src/AGENTS.md\n", false),
        ("CLAUDE.md", "```\n@AGENTS.md\n```\n", false),
    ] {
        let repo = Repo::new();
        repo.write(file, text);
        repo.write("CLAUDE.local.md", "@AGENTS.md\n");
        ctl!(node, "setup --host claude").at(&repo).ok();
        assert_eq!(repo.read(file) == text, imports, "{file}: {text}");
    }
}

#[test]
fn a_server_that_starts_in_a_subfolder_of_a_new_clone_gives_claude_code_its_hooks() {
    let (node, repo) = (Node::new("a"), Repo::new());
    ctl!(node, "setup --host claude").at(&repo).ok();
    repo.commit();
    let clone = repo.clone_as("clone", "");
    let local = clone.join(".claude/settings.local.json");
    Mcp::open(ctl!(node, "mcp").at(&clone)).close();
    assert!(!local.exists());
    Mcp::open(ctl!(node, "mcp").at(clone.join("src"))).close();
    assert_eq!(std::fs::read_to_string(local).unwrap(), repo.read(".claude/settings.local.json"));
    assert_eq!(repo.git("-C ../clone status --short"), "");
}
