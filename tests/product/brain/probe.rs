//! `brain probe`, against the server in `server.sh`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{MODES, named, tools_of};
use crate::support::{Ctl, Node, Repo, column, is_running, text, wait_until};

pub struct Project {
    pub node: Node,
    pub repo: Repo,
}

pub fn entry(behaviour: &str) -> Value {
    json!({"command": "sh", "args": ["server.sh", behaviour]})
}

impl Project {
    pub fn with(servers: Value) -> Self {
        let project = Self { node: Node::new("a"), repo: Repo::new() };
        project.repo.write("server.sh", include_str!("server.sh"));
        project.configure(servers);
        project
    }

    pub fn configure(&self, servers: Value) {
        self.repo.write(".mcp.json", &json!({"mcpServers": servers}).to_string());
    }

    pub fn brain(&self, line: &str) -> Ctl {
        ctl!(self.node, "brain {line}").at(&self.repo)
    }

    pub fn probe(&self, flags: &str) -> Value {
        self.brain(&format!("probe {flags}")).ok()["servers"].clone()
    }

    /// Two for each time that the server was started.
    fn pids(&self) -> Vec<String> {
        std::fs::read_to_string(self.repo.root.join("pids")).unwrap_or_default().lines().map(Into::into).collect()
    }

    fn await_no_processes(&self) {
        wait_until("every server and its child has ended", || !self.pids().iter().any(|pid| is_running(pid)));
    }
}

#[test]
fn nothing_starts_until_the_user_approves_that_very_entry() {
    let project = Project::with(json!({"files": entry("well")}));
    project.repo.write(".claude/settings.json", r#"{"enableAllProjectMcpServers": true}"#);
    for mode in MODES {
        project.brain(mode).ok();
    }
    assert!(text(&project.brain("probe files").refused(6, "denied")["hint"]).contains("--approve files"));
    project.brain("probe --approve files --approve other").refused(2, "not-found");
    assert_eq!(project.brain("recommend x").ok()["unprobedServers"], json!(["files"]));
    assert_eq!((project.probe("")[0]["standing"].clone(), project.pids().len()), (json!("not-approved"), 0));

    project.repo.commit();
    assert_eq!(project.probe("--approve files")[0]["tools"], json!(["read_file", "delete_file"]));
    assert_eq!(project.repo.git("status --porcelain"), "?? pids", "nothing is kept in the repository");
    project.probe("");
    assert_eq!(project.pids().len(), 4, "the approval is remembered");

    let elsewhere = project.repo.clone_as("other", "");
    assert_eq!(project.brain("probe").at(elsewhere).ok()["servers"][0]["standing"], "not-approved");
    for (key, changed) in
        [("command", json!("dash")), ("args", json!([])), ("env", json!({"A": "1"})), ("cwd", json!("src"))]
    {
        let mut entry = entry("well");
        entry[key] = changed;
        project.configure(json!({"files": entry}));
        let server = &project.probe("")[0];
        assert_eq!((&server["standing"], &server["tools"]), (&json!("not-approved"), &json!([])), "{key}");
    }
    project.configure(json!({"files": entry("well")}));
    project.probe("--revoke files");
    assert_eq!((project.probe("")[0]["tools"].clone(), project.pids().len()), (json!([]), 4));
    project.await_no_processes();
}

#[test]
fn later_modes_use_a_probe_and_keep_the_five_facts_apart() {
    let project = Project::with(json!({"files": entry("modern")}));
    let facts = |name| named(&tools_of(&project.brain("capabilities").ok()), name)["facts"].clone();
    let offered = |verb: &str| {
        let ranked = project.brain(&format!("recommend '{verb} a document'")).ok()["tools"].clone();
        ranked.as_array().unwrap().iter().filter(|tool| tool["server"] == "files").cloned().collect::<Value>()
    };
    project.probe("--approve files");
    let started = project.pids();
    let mut expected =
        json!({"registered": true, "configured": true, "reachable": true, "healthy": true, "authorized": "unknown"});
    assert_eq!(facts("read_file"), expected);
    assert_eq!(column(&offered("erase"), "name"), json!(["delete_file", "read_file"]));

    let rules = json!({"permissions": {"allow": ["mcp__files"], "deny": ["mcp__files__delete_*"]}});
    project.repo.write(".claude/settings.json", &rules.to_string());
    expected["authorized"] = json!(false);
    assert_eq!((facts("delete_file"), &facts("read_file")["authorized"]), (expected, &json!(true)));
    assert_eq!((offered("erase"), column(&offered("read"), "name")), (json!([]), json!(["read_file"])));

    project.repo.write(".claude/settings.local.json", r#"{"disabledMcpjsonServers": ["files"]}"#);
    assert_eq!([&facts("read_file")["configured"], &facts("read_file")["reachable"]], [false, true]);
    assert_eq!((offered("read"), project.probe("")[0]["standing"].clone()), (json!([]), json!("disabled")));
    assert_eq!(project.pids(), started);
}

#[test]
fn each_hosts_file_is_read_and_namesakes_are_approved_apart() {
    let own = json!({"command": "/opt/bin/harnessctl", "args": ["mcp"]});
    let project = Project::with(json!({"files": entry("well"), "harness": own}));
    let cursor = json!({"mcpServers": {"files": entry("well"), "web": {"url": "http://127.0.0.1:9/mcp"}}});
    project.repo.write(".cursor/mcp.json", &cursor.to_string());
    let vscode =
        r#"{"servers": {"code": {"command": "sh", "args": ["${workspaceFolder}/server.sh", "${MODE:-well}"],},}}"#;
    project.repo.write(".vscode/mcp.json", &format!("// For the editor\n{vscode}"));
    let codex = "[mcp_servers.files]\ncommand = 'sh'\nargs = ['server.sh']\nenabled_tools = ['read_file']\n\
        [mcp_servers.off]\ncommand = 'sh'\nenabled = false";
    project.repo.write(".codex/config.toml", codex);

    assert!(
        text(&project.brain("probe --approve files").refused(2, "invalid-request")["hint"]).contains("files@codex")
    );
    for unstartable in ["off", "harness"] {
        project.brain(&format!("probe --approve {unstartable}")).refused(2, "invalid-request");
    }
    let servers = project.probe("--approve files@codex --approve code");
    assert_eq!(column(&servers, "name"), json!(["code", "files@claude", "files@codex", "harness", "off", "web"]));
    assert_eq!(
        column(&servers, "standing"),
        json!(["approved", "not-approved", "approved", "own", "disabled", "not-approved"])
    );
    assert_eq!(column(&servers[1]["sources"], "host"), json!(["claude", "cursor"]));
    assert_eq!(servers[0]["facts"]["healthy"], true);
    let tools = tools_of(&project.brain("capabilities --domain files-code").ok());
    let of_codex = tools.as_array().unwrap().iter().filter(|tool| tool["server"] == "files@codex");
    assert_eq!(of_codex.map(|tool| tool["facts"]["authorized"].clone()).collect::<Value>(), json!(["unknown", false]));
}

#[test]
fn a_server_that_fails_is_described_and_leaves_no_process() {
    let unknown = || json!("unknown");
    let cases = [
        ("crash", entry("crash"), json!(false), unknown(), "it ended"),
        ("flood", entry("flood"), json!(false), unknown(), "MiB"),
        ("sick", entry("sick"), json!(true), json!(false), "bad token"),
        ("endless", entry("endless"), json!(true), json!(false), "pages"),
        ("absent", json!({"command": "./absent"}), json!(false), unknown(), "can't start"),
        ("unset", json!({"command": "sh", "args": ["${input:key}"]}), unknown(), unknown(), "input:key"),
        ("silent", entry("silent"), json!(false), unknown(), "within 300ms"),
    ];
    let project = Project::with(cases.iter().map(|(name, entry, ..)| (*name, entry.clone())).collect());
    for (name, _, reachable, healthy, fault) in cases {
        let timeout = if name == "silent" { "300ms" } else { "40s" };
        let servers = project.probe(&format!("{name} --approve {name} --timeout {timeout}"));
        let server = named(&servers, name);
        assert_eq!([&server["facts"]["reachable"], &server["facts"]["healthy"]], [&reachable, &healthy], "{server}");
        assert!(text(&server["error"]["message"]).contains(fault), "{server}");
    }
    assert!(project.pids().len() >= 8);
    project.await_no_processes();
}

#[test]
fn killing_a_probe_ends_its_server() {
    let project = Project::with(json!({"slow": entry("silent")}));
    let probe = project.brain("probe --approve slow --timeout 10m").spawn();
    wait_until("the server has started", || project.pids().len() == 2);
    probe.signal(Signal::SIGKILL);
    project.await_no_processes();
}

#[test]
fn secrets_reach_neither_the_output_nor_the_home() {
    let server = |behaviour| {
        let args = ["server.sh", behaviour, "postgres://app:hunter2@db/main"];
        json!({"command": "sh", "args": args, "env": {"API_TOKEN": "hunter3-${SUFFIX}"}})
    };
    let remote = json!({"url": "http://127.0.0.1:9/hunter4", "headers": {"Authorization": "hunter5"}});
    let project = Project::with(json!({"well": server("well"), "sick": server("sick"), "remote": remote}));
    let mut printed = String::new();
    for mode in ["probe --approve well --approve sick"].into_iter().chain(MODES) {
        for command in [project.brain(mode), project.brain(mode).for_people()] {
            let shown = command.env("SUFFIX", "hunter6").finish();
            printed += &(shown.stdout + &shown.stderr);
        }
    }
    for file in project.node.home.join("brain").read_dir().unwrap() {
        printed += &std::fs::read_to_string(file.unwrap().path()).unwrap();
    }
    assert!(printed.contains("Reads a file with [redacted] [redacted]") && printed.contains("bad token [redacted]"));
    assert!(!printed.contains("hunter"), "{printed}");
}
