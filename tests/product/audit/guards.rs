//! Guards that don't guard.

use serde_json::json;

use super::SETTINGS;
use super::cases::{expect, expect_of_files};

const INEFFECTIVE: &str = "ineffective-guard";

fn before_tool(command: &str) -> (&'static str, String) {
    (SETTINGS, json!({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"command": command}]}]}}).to_string())
}

#[test]
fn a_refusal_that_the_host_does_not_take_for_one_is_reported() {
    let lines = [
        ("grep -q 'rm -rf' && { echo blocked >&2; exit 1; }", INEFFECTIVE),
        ("grep -q 'rm -rf' && exit 1 || exit 0", INEFFECTIVE),
        ("grep -q 'rm -rf' && { echo blocked >&2; exit 2; }", ""),
    ];
    let scripts = [
        ("sh a.sh", "a.sh", "if grep -q push; then\n  echo 'BLOCKED: no pushes' >&2\n  exit 1\nfi", INEFFECTIVE),
        ("sh a.sh", "a.sh", "if grep -q rm; then\n  echo 'Dangerous command'\n  exit 1\nfi", INEFFECTIVE),
        ("sh a.sh", "a.sh", "if grep -q push; then\n  echo 'Blocked'\n  exit 0\nfi", INEFFECTIVE),
        ("sh a.sh", "a.sh", "block() { echo \"$1\" >&2; exit 1; }\ngrep -q rm && block \"Blocked: rm\"", INEFFECTIVE),
        ("sh a.sh", "a.sh", "if grep -q rm; then\n  echo Blocked | tee -a log\n  exit 1\nfi", INEFFECTIVE),
        (r"python hooks\a.py", "hooks/a.py", "print('Blocked')\nsys.exit(1)", INEFFECTIVE),
        ("python3 -m hooks.a", "hooks/a.py", "print('Blocked')\nsys.exit(1)", INEFFECTIVE),
        ("cd \"$CLAUDE_PROJECT_DIR\" && python3 hooks/b.py", "hooks/a.py", "", "missing-script"),
        ("sh a.sh || true", "a.sh", "grep -q push && exit 2", INEFFECTIVE),
        ("python3 a.py", "a.py", "if bad:\n    print('Blocked', file=sys.stderr)\n    sys.exit(1)", INEFFECTIVE),
        ("node a.js", "a.js", "if (bad) { console.error(`Denied: ${why}`); process.exit(1) }", INEFFECTIVE),
        ("sh a.sh || exit 2", "a.sh", "grep -q push && { echo blocked; exit 1; }", ""),
        ("sh a.sh", "a.sh", "command -v jq || { echo 'jq is not installed'; exit 1; }\necho blocked; exit 2", ""),
        (
            "python3 a.py",
            "a.py",
            "print('Blocked')\nprint(json.dumps({'permissionDecision': 'deny'}))\nsys.exit(0)",
            "",
        ),
    ];
    let lines = lines.map(|(line, ids)| (vec![before_tool(line)], ids));
    let scripts = scripts.map(|(line, file, code, ids)| (vec![before_tool(line), (file, code.into())], ids));
    expect_of_files(lines.into_iter().chain(scripts));

    let at = |event: &str| json!({"hooks": {event: [{"command": "echo blocked; exit 1"}]}}).to_string();
    expect([
        (".codex/hooks.json", at("PreToolUse"), INEFFECTIVE),
        (".gemini/settings.json", at("BeforeTool"), INEFFECTIVE),
        (".cursor/hooks.json", at("beforeShellExecution"), INEFFECTIVE),
        (".github/hooks/a.json", at("preToolUse"), ""),
        (SETTINGS, at("SessionStart"), ""),
    ]);
}

#[test]
fn a_script_is_missing_only_if_the_hook_is_sure_to_run_it_from_the_repository() {
    let cases = [
        ("\"$CLAUDE_PROJECT_DIR\"/.claude/hooks/gone.sh", "missing-script"),
        ("python3 .claude/hooks/gone.py", "missing-script"),
        ("node \"$(git rev-parse --show-toplevel)/gone.js\"", "missing-script"),
        ("[ -x ./gone.sh ] && ./gone.sh", ""),
        ("~/bin/guard.sh; $TOOLS/guard.sh; node_modules/.bin/guard; guard", ""),
    ];
    expect_of_files(cases.map(|(line, ids)| (vec![before_tool(line)], ids)));
}

#[test]
fn a_safeguard_under_a_name_that_the_host_does_not_read_is_reported() {
    let misspelt = "misspelt-setting";
    let cases = [
        (SETTINGS, r#"{"permisions": {"deny": ["Read(.env)"]}}"#, misspelt),
        (SETTINGS, r#"{"permissions": {"denny": ["Read(.env)"]}}"#, misspelt),
        (SETTINGS, r#"{"permissions": {"deny": ["bash(rm:*)"]}}"#, misspelt),
        (SETTINGS, r#"{"hooks": {"PreTooluse": []}}"#, misspelt),
        (SETTINGS, r#"{"deny": ["Read(.env)"]}"#, INEFFECTIVE),
        (SETTINGS, r#"{"hooks": {"PreToolUse": [{"matcher": "Bash(git push:*)", "hooks": []}]}}"#, INEFFECTIVE),
        (".codex/config.toml", "sandbox_mod = 'read-only'", misspelt),
        (".gemini/settings.json", r#"{"tools": {"exlude": ["run_shell_command"]}}"#, misspelt),
        ("opencode.json", r#"{"permision": {"bash": "deny"}}"#, misspelt),
        (".github/copilot/settings.json", r#"{"disableAllHooks": true}"#, INEFFECTIVE),
        (SETTINGS, r#"{"_hooks": {}, "model": "opus", "aNewSetting": 1, "hooks": {"PreCompact": []}}"#, ""),
    ];
    expect(cases.map(|(file, content, ids)| (file, content.into(), ids)));
}
