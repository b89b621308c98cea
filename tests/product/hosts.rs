//! The guards and the MCP server in real agent hosts, which a scripted model drives.

use serde_json::{Value, json};

use crate::support::hosts::run_host;

/// Enrols the repository for `host`, with an item on a.txt and bob's lock on b.txt.
fn set_up(host: &str) -> String {
    format!(
        "harnessctl setup --host {host} --host git && git add --all && git commit --quiet --message Setup
         harnessctl work add 'Fix a' --id fix --path a.txt && harnessctl --agent bob lock --path b.txt"
    )
}

fn a_days_work(host: &str) {
    let steps = json!([
        {"mcp": "work_claim"},
        {"mcp": "files_lock", "args": {"paths": ["c.txt"]}},
        {"read": "a.txt", "meanwhile": "harnessctl --agent bob send item:fix Hurry"},
        {"edit": "a.txt", "old": "one", "new": "uno"},
        {"write": "c.txt", "text": "three"},
        {"read": "b.txt"},
        {"edit": "b.txt", "old": "two", "new": "dos"},
        {"write": "b.txt", "text": "dos"},
        {"shell": "harnessctl guard commit && git add a.txt && harnessctl guard commit && echo its own$?", "only": ["claude", "gemini", "opencode"]},
        {"mcp": "work_finish"},
        {"say": "All done."},
    ]);
    let expect = [
        "heard: .harnessd coordinates",
        "heard: .## Working with other agents",
        "heard: .You have mail.*Hurry",
        "(?s)told: [^\n]*b.txt is held by bob@desk.*told: [^\n]*b.txt is held by bob@desk",
        "!a.txt is held",
        "M +a.txt",
        "!M +(b.txt|opencode.json)",
        "fix +done",
        "seen working",
    ];
    // Claude Code reads no AGENTS.md beside a CLAUDE.md.
    let before = format!("echo '# Notes' > CLAUDE.md; {}", set_up(host));
    let after = "git status --short; harnessctl work list --state done; harnessctl doctor";
    run_host(host, &json!({"daemon": true, "before": before, "steps": steps, "after": after, "expect": expect}));
}

#[test]
#[ignore = "needs the agent hosts"]
fn claude_code_does_a_days_work_and_keeps_out_of_a_held_file() {
    a_days_work("claude");
}

#[test]
#[ignore = "needs the agent hosts"]
fn codex_does_a_days_work_and_keeps_out_of_a_held_file() {
    a_days_work("codex");
}

#[test]
#[ignore = "needs the agent hosts"]
fn gemini_cli_does_a_days_work_and_keeps_out_of_a_held_file() {
    a_days_work("gemini");
}

#[test]
#[ignore = "needs the agent hosts"]
fn opencode_does_a_days_work_and_keeps_out_of_a_held_file() {
    a_days_work("opencode");
}

#[test]
#[ignore = "needs the agent hosts"]
fn claude_code_is_guarded_when_it_starts_in_a_subfolder() {
    let before = format!("mkdir sub; echo s > sub/s.txt; {}; harnessctl --agent bob lock --path sub", set_up("claude"));
    let script = json!({
        "daemon": true, "before": before, "cwd": "/home/repo/sub", "after": "git status --short; git ls-files",
        "steps": [{"read": "s.txt"}, {"edit": "s.txt", "old": "s", "new": "t"}, {"say": "All done."}],
        "expect": ["sub/s.txt is held by bob", "!M sub/s.txt", "!(?s)after: .*settings.local"],
    });
    run_host("claude", &script);
}

#[test]
#[ignore = "needs the agent hosts"]
fn claude_codes_server_follows_it_into_a_worktree_and_a_subagent_there_is_another_agent() {
    let subagent = json!({"description": "Help", "prompt": "Go", "isolation": "worktree", "run_in_background": false});
    let steps = json!([
        {"mcp": "work_claim"},
        {"tool": "Agent", "args": subagent},
        {"mcp": "files_lock", "args": {"paths": ["a.txt"]}},
        {"mcp": "files_lock", "args": {"paths": ["c.txt"]}},
        {"shell": "harnessctl leases --mine"},
        {"say": "Helped."},
        {"write": "c.txt", "text": "three"},
        {"tool": "EnterWorktree", "args": {"name": "other"}},
        {"shell": "echo dos > b.txt"},
        {"mcp": "work_finish"},
        {"shell": "echo two > b.txt"},
        {"mcp": "work_finish"},
        {"say": "All done."},
    ]);
    let expect = [
        "told: .*a.txt.* repo-\\w+@desk.*\n.*files_lock",
        "told: .*agent-\\S+@desk.*c.txt.*\n.*Helped",
        "c.txt is held by agent-",
        "the work has changed files: b.txt is held by bob",
        "fix +done",
    ];
    let after = "harnessctl work list --state done";
    let script = json!({"daemon": true, "before": set_up("claude"), "steps": steps, "after": after, "expect": expect});
    run_host("claude", &script);
}

#[test]
#[ignore = "needs the agent hosts"]
fn two_codex_terminals_are_two_agents() {
    let edit = json!({"edit": "a.txt", "old": "one", "new": "uno"});
    let script = json!({
        "daemon": true, "before": set_up("codex"), "command": "sh $SCRIPTS/two_codex_terminals.sh",
        "steps": [
            {"mcp": "work_claim"}, {"say": "Turn one done."},
            edit, {"mcp": "files_lock", "args": {"paths": ["c.txt"]}}, {"say": "Turn two done."},
        ],
        "after": "git status --short; harnessctl leases",
        "expect": ["exit 0", "a.txt is held by repo-\\w+@desk", "!M a.txt", "(?s)after: .*repo-\\w+-2@desk[^\n]*c.txt"],
    });
    run_host("codex", &script);
}

#[test]
#[ignore = "needs the agent hosts"]
fn in_codexs_sandbox_a_strict_project_refuses_only_the_commit_of_a_held_file() {
    let commit = |file: &str| -> Value {
        json!({"shell": format!("git checkout --quiet HEAD .; echo x >> {file}; git commit --all --message 'Change {file}'")})
    };
    let script = json!({
        "daemon": true,
        "before": format!("mkdir .harness; echo 'strict = true' > .harness/project.toml; {}", set_up("codex")),
        "command": "exec harnessctl run --claim fix -- {host} --add-dir /home/repo/.git Go",
        "steps": [{"shell": "harnessctl status"}, commit("a.txt"), commit("b.txt"), {"shell": "git checkout HEAD b.txt"}, {"mcp": "work_finish"}, {"say": "All done."}],
        "after": "git log --format=%s; harnessctl work list --state done",
        "expect": ["not allowed to connect", "b.txt is held by bob", "after: Change a.txt\nSetup", "fix +done"],
    });
    run_host("codex", &script);
}
