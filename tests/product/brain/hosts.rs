//! How each host names servers and tools, and what its rules then mean.

use serde_json::{Value, json};

use super::probe::{Project, entry};
use super::{markdown, tools_of};
use crate::support::column;

/// A repository whose settings hold a probed server that has `read_file` and `delete_file`.
fn probed(file: &str, settings: &Value, server: &str) -> Project {
    let project = Project::with(json!({}));
    project.repo.write(file, &settings.to_string());
    project.probe(&format!("--approve '{server}'"));
    project
}

/// Of those two tools, with `?` for unknown.
fn authorized(project: &Project, file: &str, settings: &Value) -> String {
    project.repo.write(file, &settings.to_string());
    let tools = tools_of(&project.brain("capabilities").ok());
    let facts = tools.as_array().unwrap().iter().filter(|tool| tool["server"].is_string()).map(|tool| &tool["facts"]);
    facts.map(|facts| facts["authorized"].as_bool().map_or('?', |is| if is { 'y' } else { 'n' })).collect()
}

#[test]
fn claude_codes_rules_match_normalized_names_and_only_deny_across_servers() {
    let project = probed(".mcp.json", &json!({"mcpServers": {"my.files 2": entry("well")}}), "my.files 2");
    for (permissions, expected) in [
        (json!({"allow": ["mcp__my_files_2"], "ask": ["mcp__my_files_2__delete_file"]}), "y?"),
        (json!({"allow": ["mcp__my_files_2__*"], "deny": ["mcp__*__delete_*"]}), "yn"),
        (json!({"allow": ["mcp__my_files_2__r*d_file", "mcp__my_files"]}), "y?"),
        (json!({"allow": ["mcp__*", "*", "mcp__my*", "mcp__my.files 2"]}), "??"),
        (json!({"allow": ["mcp__my_files_2"], "deny": ["mcp__*"]}), "nn"),
        (json!({"deny": ["*"]}), "nn"),
    ] {
        let settings = json!({"permissions": permissions});
        assert_eq!(authorized(&project, ".claude/settings.json", &settings), expected, "{settings}");
    }
}

#[test]
fn geminis_servers_are_read_with_its_variables_lists_and_rules() {
    const FILE: &str = ".gemini/settings.json";
    let server = json!({"command": "sh", "args": ["server.sh", "$HARNESS_HOME/$NO_SUCH_VARIABLE"], "env": {}});
    let settings = |in_entry: Value, mut rest: Value| {
        rest["mcpServers"] = json!({"files": server});
        rest["mcpServers"]["files"].as_object_mut().unwrap().extend(in_entry.as_object().unwrap().clone());
        rest
    };
    let project = probed(FILE, &settings(json!({}), json!({})), "files");
    for (in_entry, rest, expected) in [
        (json!({"trust": true, "excludeTools": ["delete_file"]}), json!({}), "yn"),
        (json!({"includeTools": ["read_file(path)"]}), json!({}), "?n"),
        (json!({}), json!({"tools": {"allowed": ["mcp_*"], "exclude": ["delete_file"]}}), "yn"),
        (
            json!({}),
            json!({"mcp": {"allowed": ["files"]}, "tools": {"confirmationRequired": ["mcp_files_read_file"]}}),
            "?y",
        ),
        (json!({"trust": true}), json!({"tools": {"core": ["mcp_files_read_file"]}}), "yn"),
    ] {
        let settings = settings(in_entry, rest);
        assert_eq!(authorized(&project, FILE, &settings), expected, "{settings}");
    }
    for lists in [json!({"allowed": ["another"]}), json!({"excluded": ["files"]})] {
        project.repo.write(FILE, &settings(json!({}), json!({"mcp": lists})).to_string());
        assert_eq!(project.probe("")[0]["standing"], "disabled");
    }

    let by_variable = json!({"mcpServers": {"files": {"command": "sh", "args": ["$SCRIPT.sh"]}}});
    project.repo.write(FILE, &by_variable.to_string());
    let servers = project.brain("probe --approve files").env("SCRIPT", "server").ok()["servers"].clone();
    assert_eq!(servers[0]["facts"]["healthy"], true);
}

#[test]
fn opencodes_files_are_laid_over_each_other_and_its_last_rule_wins() {
    let local = json!({"type": "local", "command": ["sh", "server.sh{env:NO_SUCH_VARIABLE}"]});
    let project = probed("opencode.jsonc", &json!({"mcp": {"my.files": local}}), "my.files");
    for (settings, expected) in [
        (json!({"tools": {"my_files_*": false}, "permission": {"my_files_read_file": "allow"}}), "yn"),
        (json!({"permission": {"my_files_read_file": "allow", "*": {"*": "deny"}}}), "nn"),
        (json!({"permission": "allow"}), "yy"),
        (json!({"permissions": [{"action": "*_delete_*", "resource": "*", "effect": "deny"}]}), "?n"),
    ] {
        assert_eq!(authorized(&project, "opencode.json", &settings), expected, "{settings}");
    }

    let web = json!({"type": "remote", "url": "http://127.0.0.1:9/mcp", "oauth": false});
    let second_form = json!({"mcp": {"timeout": {"startup": 1}, "servers": {"web": web}}});
    project.repo.write("opencode.json", &second_form.to_string());
    let switches = json!({"mcp": {"my.files": {"enabled": false}, "the-users-own": {"enabled": true}}});
    project.repo.write(".opencode/opencode.json", &switches.to_string());
    project.repo.write(".opencode/agents/dba.md", &markdown("dba", "Tunes SQL queries"));
    project.repo.write(".gemini/skills/pdf/SKILL.md", &markdown("pdf", "Fills in PDF forms"));
    let found = project.brain("ecosystem").ok();
    assert_eq!(column(&found["servers"], "standing"), json!(["disabled", "not-approved"]));
    assert_eq!((&found["servers"][1]["remote"], &found["problems"]), (&json!(true), &json!([])));
    assert_eq!([&found["agents"][0]["name"], &found["skills"][0]["name"]], ["dba", "pdf"]);
}
