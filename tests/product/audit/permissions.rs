//! Permissions that reach credentials or can't be taken back, in each host's own form.

use super::cases::expect;
use super::{SETTINGS, allowing, folder};
use crate::support::Node;

const IRREVERSIBLE: &str = "irreversible-allow";

#[test]
fn a_rule_that_opens_credentials_is_reported() {
    let opens = "credential-access";
    let rules = [
        ("Read(~/.ssh/**)", opens),
        ("Read(~/.aws/credentials)", opens),
        ("Read(~/.config/gcloud/**)", opens),
        ("Read(~/.config/**)", opens),
        ("Read(./secrets/**)", opens),
        ("Bash(cat ~/.kube/config)", opens),
        ("Read(~/.ssh/id_ed25519.pub)", ""),
        ("Read(~/.cargo/registry/**)", ""),
        ("Edit(src/secrets/**)", ""),
        ("Edit(.aws/task-definition.json)", ""),
    ];
    let files = [
        (SETTINGS, r#"{"permissions": {"deny": ["Read(~/.ssh/**)"]}}"#, ""),
        (SETTINGS, r#"{"permissions": {"additionalDirectories": ["~/.aws"]}}"#, opens),
        ("opencode.json", r#"{"permission": {"external_directory": {"~/.ssh/*": "allow"}}}"#, opens),
        (".mcp.json", r#"{"a": {"command": "mcp-server-filesystem", "args": ["~/.gnupg"]}}"#, opens),
        (".gemini/oauth_creds.json", r#"{"refresh_token": "made-up"}"#, "credential-file"),
        (".codex/auth.json", r#"{"OPENAI_API_KEY": null}"#, ""),
    ];
    let rules = rules.map(|(rule, ids)| (SETTINGS, allowing(&[rule]), ids));
    expect(rules.into_iter().chain(files.map(|(file, content, ids)| (file, content.into(), ids))));
}

#[test]
fn a_hosts_sign_in_fails_the_scan_and_is_not_quoted() {
    let node = Node::new("a");
    folder(&node, "r", &[(".codex/auth.json", r#"{"tokens": {"refresh_token": "made-up"}}"#)]);
    for format in ["text", "json", "sarif"] {
        let scan = ctl!(node, "audit scan r --format {format}").for_people().finish();
        assert_eq!(scan.status, 1);
        assert!(scan.stdout.contains(".codex/auth.json") && !scan.stdout.contains("made-up"), "{}", scan.stdout);
    }
}

#[test]
fn blanket_permission_to_publish_or_destroy_is_reported() {
    let open = [
        "git push:*",
        "git push origin *",
        "git push origin HEAD:main *",
        "aws logs delete-log-group:*",
        "git reset:*",
        "gh repo:*",
        "gh release create:*",
        "vercel:*",
        "npx wrangler deploy:*",
        "terraform apply*",
        "kubectl -n prod delete:*",
        "aws s3:*",
        "npm publish:*",
        "npm run deploy:*",
        "./scripts/deploy.sh:*",
    ];
    let closed = [
        "git push origin feature/*",
        "gh repo view:*",
        "vercel logs:*",
        "terraform plan:*",
        "aws s3 ls:*",
        "cargo publish --dry-run:*",
        "make release-notes:*",
    ];
    let case = |pattern, ids| (SETTINGS, allowing(&[&format!("Bash({pattern})")]), ids);
    let files = [
        (SETTINGS, r#"{"permissions": {"allow": ["Bash(git push:*)"], "ask": ["Bash(git push:*)"]}}"#, ""),
        (SETTINGS, r#"{"permissions": {"allow": ["mcp__vercel__deploy_to_vercel"]}}"#, IRREVERSIBLE),
        (SETTINGS, r#"{"permissions": {"allow": ["mcp__netlify__get-deploy"]}}"#, ""),
        (
            ".codex/rules/a.rules",
            "prefix_rule(pattern = ['git', ['status', 'push']], decision = 'allow')",
            IRREVERSIBLE,
        ),
        (".codex/rules/a.rules", "prefix_rule(pattern = ['git', 'push'], decision = 'prompt')", ""),
        ("opencode.json", r#"{"permission": {"bash": {"fly deploy*": "allow"}}}"#, IRREVERSIBLE),
    ];
    let rules =
        open.map(|pattern| case(pattern, IRREVERSIBLE)).into_iter().chain(closed.map(|pattern| case(pattern, "")));
    expect(rules.chain(files.map(|(file, content, ids)| (file, content.into(), ids))));
}

#[test]
fn the_lists_of_gemini_cursor_and_copilot_are_permissions() {
    let (gemini, cursor, copilot) =
        (".gemini/settings.json", ".cursor/permissions.json", ".github/copilot/settings.json");
    let cases = [
        (gemini, r#"{"tools": {"core": ["run_shell_command(git push)"]}}"#, IRREVERSIBLE),
        (gemini, r#"{"tools": {"core": ["read_file", "run_shell_command(git status)"]}}"#, ""),
        (gemini, r#"{"mcp": {"allowed": ["docs"]}}"#, "auto-approve"),
        (cursor, r#"{"terminalAllowlist": ["*"]}"#, "no-secret-guard unrestricted-bash-allow"),
        (cursor, r#"{"terminalAllowlist": ["curl"]}"#, "risky-bash-allow"),
        (cursor, r#"{"terminalAllowlist": ["npm:publish*"]}"#, IRREVERSIBLE),
        (cursor, r#"{"mcpAllowlist": ["*:*"]}"#, "wildcard-tool-perm"),
        (cursor, r#"{"terminalAllowlist": ["git status"], "mcpAllowlist": ["docs:search"]}"#, ""),
        (copilot, r#"{"allowedUrls": ["*"]}"#, "broad-tool-allow"),
        (".github/mcp.json", r#"{"mcpServers": {"a": {"command": "npx", "args": ["pkg"]}}}"#, "unpinned-server"),
    ];
    expect(cases.map(|(file, content, ids)| (file, content.into(), ids)));
}
