//! The capability brain: what it finds, what it says that it knows, and what it advises.

mod advice;
mod hosts;
mod login;
mod outside;
mod probe;
mod remote;

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{Node, Repo, column, length, text};

const MODES: [&str; 7] =
    ["overview", "capabilities", "coverage", "ecosystem", "implementation-loop", "probe", "recommend 'read a file'"];

/// A `tools/list` result.
fn saved(tools: &[(&str, &str)]) -> String {
    let entries = tools.iter().map(|(name, description)| json!({"name": name, "description": description}));
    json!({"tools": entries.collect::<Value>()}).to_string()
}

fn markdown(name: &str, description: &str) -> String {
    format!("---\nname: {name}\ndescription: {description}\n---\nThe instructions.\n")
}

#[track_caller]
fn named<'a>(rows: &'a Value, name: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {rows}"))
}

/// The tools of every domain in a `capabilities` answer.
fn tools_of(answer: &Value) -> Value {
    answer["capabilities"].as_array().unwrap().iter().flat_map(|one| one["tools"].as_array().unwrap().clone()).collect()
}

#[test]
fn every_mode_answers_with_no_daemon_and_no_repository() {
    let node = Node::new("a");
    for mode in MODES {
        assert_eq!(ctl!(node, "brain {mode}").ok()["problems"], json!([]), "{mode}");
        let shown = ctl!(node, "brain {mode}").for_people().finish();
        assert!(shown.status == 0 && !shown.stdout.is_empty(), "{shown:?}");
    }
    let advice = ctl!(node, "brain recommend give back my lease").ok();
    assert_eq!(advice["commands"][0]["name"], "release");
    assert_eq!(advice["commands"][0]["facts"]["healthy"], "unknown");
    for part in ["recall", "federation"] {
        assert_eq!(advice[part]["state"], "unknown");
        assert!(text(&advice[part]["reason"]).contains("not running"));
    }
    assert_eq!(node.home.read_dir().unwrap().count(), 0, "looking writes nothing");
}

#[test]
fn every_command_on_the_map_is_one_that_runs() {
    let node = Node::new("a");
    let overview = ctl!(node, "brain overview").ok();
    let commands = overview["cliCommands"].as_array().unwrap();
    assert_eq!(overview["cliCommandCount"], commands.len());
    assert!(commands.contains(&json!("work add")) && !commands.contains(&json!("supervise-group")));
    for command in commands {
        assert_eq!(ctl!(node, "{} --help", text(command)).for_people().finish().status, 0, "{command}");
    }
}

#[test]
fn each_tool_has_one_domain_and_the_fallback_counts_as_uncovered() {
    let node = Node::new("a");
    let tools = saved(&[
        ("readFile", "Read a file."),
        ("write_file", "Write a file."),
        ("merge_pull_request", ""),
        ("list_issues", ""),
        ("frobnicate", "Frobnicates the quux."),
        ("list_issues", ""),
    ]);
    let answer = ctl!(node, "brain coverage --tools -").input(&tools).ok();
    let coverage = json!({
        "registeredToolCount": 6, "classifiedToolCount": 5, "coveragePercent": 83.3,
        "fallbackClassifiedTools": ["frobnicate"], "duplicateToolNames": ["list_issues"],
    });
    assert_eq!(answer["coverage"], coverage);
    assert_eq!(column(&answer["assignments"], "domain"), json!(["github-delivery", "files-code", "runtime-services"]));

    let all = tools_of(&ctl!(node, "brain capabilities --tools -").input(&tools).ok());
    assert_eq!(length(&all), 6);
    for (name, authority, risk) in [
        ("readFile", "capability-plane", "read-only"),
        ("write_file", "capability-plane", "reversible"),
        ("merge_pull_request", "control-plane", "privileged"),
        ("frobnicate", "capability-plane", "privileged"),
    ] {
        let tool = named(&all, name);
        assert_eq!([&tool["authority"], &tool["risk"]], [authority, risk], "{name}");
        let facts = ["configured", "reachable", "healthy", "authorized"].map(|fact| &tool["facts"][fact]);
        assert_eq!((&tool["facts"]["registered"], facts), (&json!(true), [&json!("unknown"); 4]));
    }

    let absent = ctl!(node, "brain capabilities --domain browser-web --tools -").input(&tools).ok();
    assert_eq!(column(&absent["capabilities"], "id"), json!(["browser-web"]));
    assert_eq!(absent["capabilities"][0]["health"]["registered"], false);
    assert_eq!(ctl!(node, "brain coverage --tools -").input("[]").ok()["coverage"]["coveragePercent"], Value::Null);
    let error = ctl!(node, "brain capabilities --domain cooking").refused(2, "not-found");
    assert!(text(&error["hint"]).contains("browser-web"));
}

#[test]
fn a_saved_list_is_taken_in_each_of_its_forms_and_a_bad_one_is_explained() {
    let node = Node::new("a");
    let list = r#"[{"name": "send_mail", "description": null}, {"name": "read_file"}]"#;
    for form in [
        list.to_owned(),
        format!("\u{feff}{{\r\n\"tools\": {list}\r\n}}\r\n"),
        format!(r#"{{"jsonrpc": "2.0", "id": 1, "result": {{"tools": {list}}}}}"#),
    ] {
        std::fs::write(node.dir().join("tools.json"), form).unwrap();
        let advice = ctl!(node, "brain recommend 'email the team' --tools tools.json").ok();
        assert_eq!(column(&advice["tools"], "name"), json!(["send_mail"]));
    }
    for (bad, fault) in [
        ("", "not JSON"),
        ("{}", "no array"),
        (r#"{"error": {"code": -32601}}"#, "error response"),
        (r#"[{"name": "a"}, 7]"#, "tool 2"),
    ] {
        let error = ctl!(node, "brain recommend x --tools -").input(bad).refused(2, "invalid-request");
        assert!(text(&error["message"]).contains(fault), "{error}");
    }
    ctl!(node, "brain recommend x --tools missing.json").refused(2, "invalid-request");
    ctl!(node, "brain recommend x --tools /dev/zero").refused(2, "too-large");
    ctl!(node, "brain recommend ' '").refused(2, "invalid-request");
}

#[test]
fn agents_skills_and_plugins_are_found_under_every_root() {
    let (node, repo) = (Node::new("a"), Repo::new());
    repo.write(".claude/agents/team/reviewer.md", &markdown("reviewer", "Reviews a diff for bugs"));
    repo.write(".claude/agents/README.md", "About these agents");
    repo.write(".agents/skills/pdf/SKILL.md", &markdown("pdf", "Fills in PDF forms"));
    repo.write(".claude/skills/notes/SKILL.md", "\u{feff}# Notes\r\n\r\nWrites release notes.\r\n");
    symlink("../../.agents/skills/pdf", repo.root.join(".claude/skills/pdf")).unwrap();
    repo.write("node_modules/@acme/kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    repo.write("node_modules/@acme/kit/agents/dba.md", &markdown("dba", "Tunes SQL queries"));
    repo.write("node_modules/outer/node_modules/inner/skills/pdf/SKILL.md", &markdown("pdf", "PDF forms"));
    repo.write("node_modules/plain/agents/http.md", "Not an agent, since this package is no plugin");
    repo.write(".venv/lib/python3.13/site-packages/plots/.agents/skills/chart/SKILL.md", &markdown("chart", "Draws"));

    let found = ctl!(node, "brain ecosystem").at(repo.root.join("src")).ok();
    assert_eq!(column(&found["agents"], "name"), json!(["reviewer", "dba"]));
    assert_eq!(column(&found["skills"], "name"), json!(["notes", "pdf", "pdf", "chart"]));
    assert_eq!(found["skills"][0]["description"], "Writes release notes.");
    assert_eq!(column(&found["plugins"], "package"), json!(["@acme/kit"]));
    assert_eq!((&found["packages"], &found["problems"]), (&json!(["@acme/kit", "inner", "plots"]), &json!([])));

    let advice = ctl!(node, "brain recommend 'complete a PDF form from the database'").at(&repo).ok();
    assert_eq!(column(&advice["skills"], "path"), json!([".claude/skills/pdf/SKILL.md"]));
    assert_eq!(column(&advice["agents"], "name"), json!(["dba"]));
}

#[test]
fn a_file_that_cannot_be_understood_is_reported_and_hides_nothing_else() {
    let (node, repo) = (Node::new("a"), Repo::new());
    repo.write(
        ".mcp.json",
        r#"{"mcpServers": {"good": {"command": "x"}, "bad": {"command": "x", "args": "hunter2"}}}"#,
    );
    repo.write(".cursor/mcp.json", "{\n\"mcpServers\": hunter2");
    repo.write(".vscode/mcp.json", r#"{"mcpServers": {}}"#);
    repo.write(".codex/config.toml", "\n\nkey = hunter2");
    repo.write(".claude/settings.json", &"[".repeat(100_000));
    repo.write(".claude/settings.local.json", &" ".repeat(2 << 20));
    repo.write(".claude/agents/loose.md", &markdown("loose", "Use when: it rains"));
    repo.write(".claude/agents/prose.md", "Only prose");
    repo.write(".claude/skills/a/b/c/d/e/f/g/SKILL.md", &markdown("deep", "Too deep"));
    std::fs::write(repo.root.join(".claude/agents/binary.md"), [0xff, 0xfe, 0]).unwrap();
    let pipe = std::process::Command::new("mkfifo").arg(repo.root.join(".claude/agents/pipe.md")).status();
    assert!(pipe.unwrap().success());
    symlink(".", repo.root.join(".claude/skills/circle")).unwrap();

    let found = ctl!(node, "brain ecosystem").at(&repo).ok();
    assert_eq!(column(&found["servers"], "name"), json!(["good"]));
    assert_eq!(column(&found["agents"], "description"), json!(["Use when: it rains"]));
    let expected = [
        (".claude/settings.json", "not valid JSON"),
        (".claude/settings.local.json", "over"),
        (".mcp.json", "server bad: `args`"),
        (".cursor/mcp.json", "line 2"),
        (".vscode/mcp.json", "`servers`"),
        (".codex/config.toml", "line 3"),
        (".claude/agents/binary.md", "UTF-8"),
        (".claude/agents/loose.md", "line 3"),
        (".claude/agents/pipe.md", "regular file"),
        (".claude/agents/prose.md", "no front matter"),
        (".claude/skills/a/b/c/d/e/f", "not searched"),
        (".claude/skills/circle", "links"),
    ];
    assert_eq!(column(&found["problems"], "file"), json!(expected.map(|(file, _)| file)));
    for (problem, (_, fault)) in found["problems"].as_array().unwrap().iter().zip(expected) {
        assert!(text(&problem["message"]).contains(fault), "{problem}");
    }
    assert!(!found.to_string().contains("hunter2"));
    assert!(ctl!(node, "brain overview").at(&repo).for_people().finish().stderr.contains(".cursor/mcp.json"));
}

#[test]
fn names_and_descriptions_never_drive_the_terminal() {
    let (node, repo) = (Node::new("a"), Repo::new());
    let hostile = "read file\u{1b}]0;owned\u{7}\u{1b}[2J\u{9b}\u{202e}";
    repo.write(".mcp.json", &json!({"mcpServers": {hostile: {"command": hostile}}}).to_string());
    repo.write(&format!(".claude/skills/{hostile}/SKILL.md"), hostile);
    repo.write("tools.json", &saved(&[(hostile, hostile)]));
    for mode in MODES {
        let tools = if ["probe", "ecosystem"].contains(&mode) { "" } else { "--tools tools.json" };
        let shown = ctl!(node, "brain {mode} {tools}").at(&repo).for_people().env("CLICOLOR_FORCE", "1").finish();
        let printed = shown.stdout + &shown.stderr;
        assert!(shown.status == 0 && !printed.contains(['\u{7}', '\u{9b}', '\u{202e}']) && !printed.contains("[2J"));
    }
}
