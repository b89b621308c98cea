//! The manual against the product: the README's commands run, and the references are what the binaries say.
//!
//! `UPDATE_DOCS=1 cargo test --workspace --test product manual` writes the references again.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Node, Process, Repo, column};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn expect_file(path: &str, expected: &str) {
    let file = Path::new(ROOT).join(path);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&file, expected).unwrap();
    }
    assert!(fs::read_to_string(file).unwrap() == expected, "{path} is out of date; see the top of this test's file");
}

/// A daemon that `up` started, and no test owns.
struct Detached(Node);

impl Drop for Detached {
    fn drop(&mut self) {
        ctl!(self.0, "down").finish();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_quick_start_runs_as_written() {
    use std::os::unix::fs::PermissionsExt;

    let machines = ["first", "second"].map(|name| Detached(Node::new(name).with_config("listen = '127.0.0.1:0'")));
    let ([Detached(first), Detached(second)], repo) = (&machines, Repo::new());
    repo.git(&format!("remote add origin '{}'", repo.clone_as("server", "--bare").display()));
    let desktop = repo.beside("desktop");
    fs::create_dir(&desktop).unwrap();
    let browser =
        "cp \"$1\" \"$(dirname \"$0\")/opening\" && mv \"$(dirname \"$0\")/opening\" \"$(dirname \"$0\")/opened\"";
    for (path, script) in
        [(desktop.join("claude"), "echo > fixed"), (desktop.join("cargo"), "true"), (desktop.join("xdg-open"), browser)]
    {
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    let first_screen = include_str!("../../README.md").split("\n## ").next().unwrap();
    let (mut ticket, mut printed) = (String::new(), String::new());
    for line in first_screen.lines().filter(|line| line.starts_with("harnessctl ")) {
        let script = format!("PATH='{}':$PATH; {}", desktop.display(), line.replace("TICKET", &ticket));
        printed = if line.contains("on the second") || line.contains("on either") { second } else { first }
            .sh(&repo, &script)
            .finish()
            .printed();
        if line.contains(" invite") {
            ticket.clone_from(&printed);
        }
        if line.ends_with("then commit and push") {
            first.sh(&repo, "git add -A && git commit -qm 'Set up' && git push -q origin main").finish().printed();
        }
    }
    assert_eq!(column(&ctl!(first, "work list").ok()["items"], "state"), serde_json::json!(["done"]));
    let opened = crate::support::wait_for("a browser is started", || fs::read_to_string(desktop.join("opened")).ok());
    assert!(printed.contains("/#token=") && opened.contains(&printed), "{printed} {opened}");
    assert_eq!(second.home.join("dashboard.html").metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn the_first_night_of_getting_started_runs_as_written() {
    let Detached(node) = &Detached(Node::new("a").with_config("listen = '127.0.0.1:0'"));
    let page = include_str!("../../docs/getting-started.md");
    let night = &page[page.find("## Set up").unwrap()..page.find("## Use a real agent").unwrap()];
    let script: String = night.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect();
    let printed = node.sh(ROOT, &script).env("HOME", node.dir()).finish().printed();

    assert!(printed.contains("Which cake?"), "{printed}");
    assert_eq!(fs::read_to_string(node.dir().join("cafe/menu.txt")).unwrap(), "coffee\nlemon cake\nsoup\ntea\n");
    assert_eq!(column(&ctl!(node, "work list").ok()["items"], "state"), serde_json::json!(["done", "done", "done"]));
}

#[test]
fn the_command_reference_is_the_help() {
    fn describe(node: &Node, path: &str, page: &mut String) {
        let line = if path.is_empty() { "help --all".into() } else { format!("{path} --help") };
        let help = node.ctl(&line).for_people().env("COLUMNS", "110").finish().printed();
        let listed =
            help.split_once("\nCommands:\n").and_then(|(_, rest)| rest.split("\n\n").next()).unwrap_or_default();
        let mut shown = help.clone();
        // The flags that all commands take are shown once, with the first.
        if let Some((own, rest)) = help.split_once("\nEverywhere:\n").filter(|_| !path.is_empty()) {
            shown = [own, &rest[rest.find("\nExamples:").unwrap_or(rest.len())..]].concat();
        }
        let lines: Vec<_> = shown.trim_end().lines().map(str::trim_end).collect();
        *page += &format!("\n## {}\n\n```text\n{}\n```\n", format!("harnessctl {path}").trim(), lines.join("\n"));
        let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        for name in names.filter(|name| !["", "help"].contains(name)) {
            describe(node, format!("{path} {name}").trim(), page);
        }
    }

    let node = Node::new("a");
    let mut daemon = node.daemon();
    daemon.arg("--help").env("COLUMNS", "110");
    let daemon = Process::start(daemon).finish().printed().lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
    let mut page = "# Commands\n\nGenerated from `--help`.\n".to_owned();
    describe(&node, "", &mut page);
    expect_file("docs/commands.md", &format!("{page}\n## harnessd\n\n```text\n{daemon}\n```\n"));
}

#[test]
fn the_configuration_reference_is_the_schema() {
    fn rows(prefix: &str, schema: &Value) -> String {
        let row = |(key, schema): (&String, &Value)| {
            let key = format!("{prefix}{key}");
            let tables = [("", schema), (".NAME", &schema["additionalProperties"]), ("[]", &schema["items"])];
            if let Some((mark, table)) = tables.iter().find(|(_, table)| table["properties"].is_object()) {
                return rows(&format!("{key}{mark}."), table);
            }
            let meaning = schema["description"].as_str().unwrap_or_else(|| panic!("{key} has no doc comment"));
            let meaning = meaning.replace('\n', " ");
            let (meaning, default) = meaning.split_once(" Default: ").unwrap_or((&meaning, ""));
            format!("| `{key}` | {meaning} | {} |\n", default.trim_end_matches('.'))
        };
        schema["properties"].as_object().unwrap().iter().map(row).collect()
    }

    let (node, mut page) = (Node::new("a"), fs::read_to_string(format!("{ROOT}/docs/configuration.md")).unwrap());
    for file in ["node", "project"] {
        let mark = format!("<!-- Generated from `harnessctl schema {file}`. -->\n\n");
        let start = page.find(&mark).unwrap() + mark.len();
        let end = start + page[start..].find("\n\n").unwrap() + 1;
        let table =
            format!("| Key | Meaning | Default |\n|---|---|---|\n{}", rows("", &ctl!(node, "schema {file}").ok()));
        page.replace_range(start..end, &table);
    }
    expect_file("docs/configuration.md", &page);
}

#[test]
#[cfg(all(feature = "audit", feature = "evolve", feature = "router"))]
fn the_api_reference_is_what_the_daemon_serves() {
    let answer = crate::support::http::get_on_socket(&Node::started("a"), "/openapi.json");
    let served: Value = serde_json::from_str(&answer.body).unwrap();
    // Where two types share a name, one gets a number, and which one can change under a generated client.
    let names = served["components"]["schemas"].as_object().unwrap();
    let is_numbered = |name: &&String| name.strip_suffix(char::is_numeric).is_some_and(|stem| names.contains_key(stem));
    assert_eq!(names.keys().filter(is_numbered).collect::<Vec<_>>(), [""; 0]);
    // One call or one schema a line, so that a change shows in a diff and the file stays short.
    fn lines(value: &Value, depth: usize) -> String {
        let Some(fields) = value.as_object().filter(|_| depth > 0) else { return value.to_string() };
        let line = |(name, value): (&String, _)| {
            let depth = if name.starts_with('/') { 0 } else { depth - 1 };
            format!("{}: {}", Value::from(&**name), lines(value, depth))
        };
        format!("{{\n{}\n}}", fields.iter().map(line).collect::<Vec<_>>().join(",\n"))
    }
    expect_file("docs/openapi.json", &(lines(&served, 3) + "\n"));
}

#[test]
fn every_link_between_pages_leads_to_a_file_and_a_heading() {
    let docs = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| Path::new(ROOT).join(name)));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for page in pages.filter(|path| path.extension().is_some_and(|kind| kind == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let prose: String = text.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !target.exists() || !(heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
