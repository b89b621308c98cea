//! What we offer, against what the real `bd ready` lists.
//!
//! Beads keeps its issues in Dolt, which no registry of ours has. MySQL speaks the same SQL, but for Dolt's history.
//! `FAULT_SEED` draws other issues.

use std::collections::BTreeSet;
use std::io::copy;
use std::iter::successors;
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use serde_json::{Value, json};

use super::listed;
use crate::support::{Node, Process, Repo, column, outside, text, wait_until};

const NO_HISTORY: &str = "CREATE DATABASE g;
CREATE TABLE g.dolt_ignore (pattern VARCHAR(255) PRIMARY KEY, ignored BOOL);
CREATE TABLE g.dolt_status (table_name TEXT, staged BOOL, status TEXT);
CREATE DEFINER = root@localhost PROCEDURE g.dolt_add(a TEXT) DO 0;
CREATE DEFINER = root@localhost PROCEDURE g.dolt_commit(a TEXT, b TEXT) DO 0;
";
const FAMILIES: usize = 250;
const FAMILY: usize = 8;

#[test]
#[ignore = "needs beads and MySQL"]
fn what_is_offered_is_what_the_real_bd_calls_ready_less_parents() {
    let (node, repo) = (Node::started("a"), Repo::new());
    let programs = outside("HARNESS_TEST_TOOLS", "beads/bin");
    let (_database, port) = start_database(&node, &programs);
    let bd = |arguments: &str| {
        node.sh(&repo, &format!("exec '{}/bd' {arguments}", programs.display()))
            .env("HOME", node.dir())
            .env("TMPDIR", node.dir())
            .env("BEADS_DOLT_SERVER_PORT", port.to_string())
            .env("BEADS_DOLT_AUTO_START", "0")
            .finish()
    };
    bd(&format!("init --prefix g --server-port {port} --skip-agents --skip-hooks")).printed();
    bd("config set types.custom gate,message").printed();
    let issues = random_issues();
    repo.write("issues.jsonl", &issues.iter().map(|issue| format!("{issue}\n")).collect::<String>());
    // Its last step, once the issues are stored, is a commit to the history that MySQL has no procedure for.
    let imported = bd("import issues.jsonl");
    let export = bd("export --all").printed();
    assert_eq!(export.lines().count(), issues.len(), "{imported:?}");

    let ids = |ids: Value| ids.as_array().unwrap().iter().map(text).collect::<BTreeSet<_>>();
    let links = issues.iter().flat_map(|issue| issue["dependencies"].as_array().unwrap());
    let parents = ids(links
        .clone()
        .filter(|link| link["type"] == "parent-child")
        .map(|link| link["depends_on_id"].clone())
        .collect());
    let listed_by_bd = &ids(column(&bd("ready --json --limit 0").ok(), "id")) - &parents;

    // This release passes a block down one level. Later ones pass it on until it meets a closed or pinned issue.
    let blocked = ids(column(&bd("blocked --json").ok(), "id"));
    let open_parent_of = |id: &String| {
        let link = links.clone().find(|link| link["issue_id"] == *id && link["type"] == "parent-child")?;
        let parent = issues.iter().find(|issue| issue["id"] == link["depends_on_id"])?;
        (parent["status"] != "closed" && parent["status"] != "pinned").then(|| text(&parent["id"]))
    };
    let is_free = |id: &String| successors(open_parent_of(id), open_parent_of).all(|above| !blocked.contains(&above));
    let ready: BTreeSet<_> = listed_by_bd.into_iter().filter(is_free).collect();
    assert!(ready.len() > FAMILIES);

    ctl!(node, "work import -").input(&export).ok();
    let differing = &ids(listed(&node, "--state ready --limit 1000")) ^ &ready;
    let families = issues.chunks(FAMILY).filter(|all| all.iter().any(|issue| differing.contains(&text(&issue["id"]))));
    assert!(
        differing.is_empty(),
        "{differing:?} of which bd has {:?}, in {}",
        &differing & &ready,
        json!(Vec::from_iter(families))
    );
}

/// Leaves out what the docs give another meaning: `conditional-blocks`, a closed message, and a date that has passed.
fn random_issues() -> Vec<Value> {
    let mut dice = fastrand::Rng::with_seed(std::env::var("FAULT_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let mut issues = Vec::new();
    for number in 0..FAMILIES * FAMILY {
        let id = format!("g-{number}");
        let mut has_parent = false;
        let mut links = Vec::new();
        for earlier in number - number % FAMILY..number {
            let kind = match dice.u8(..40) {
                0..4 if !std::mem::replace(&mut has_parent, true) => "parent-child",
                4..8 => "blocks",
                8..10 => "waits-for",
                10 => "related",
                _ => continue,
            };
            links.push(json!({"issue_id": id, "depends_on_id": format!("g-{earlier}"), "type": kind}));
        }
        let status =
            *["closed", "closed", "in_progress", "deferred", "pinned"].get(dice.usize(..15)).unwrap_or(&"open");
        let kind = ["epic", "gate", "message"].get(dice.usize(..15)).filter(|_| status == "open");
        issues.push(json!({
            "id": id, "title": id, "priority": 2, "status": status, "issue_type": kind.unwrap_or(&"task"), "dependencies": links,
            "closed_at": (status == "closed").then_some("2026-01-01T00:00:00Z"),
            "defer_until": (dice.u8(..20) == 0).then_some("2999-01-01T00:00:00Z"),
        }));
    }
    issues
}

fn start_database(node: &Node, programs: &Path) -> (Process, u16) {
    fs::write(node.dir().join("init.sql"), NO_HISTORY).unwrap();
    let mysqld = |arguments: &str| {
        let line = format!(
            r#"exec '{}/mysqld' --no-defaults --user="$(id -un)" --datadir="$PWD/data" --tmpdir="$PWD" --sql-mode= \
            --skip-networking --mysqlx=OFF --skip-log-bin --performance-schema=OFF --auto-generate-certs=OFF \
            --innodb-flush-method=nosync --innodb-doublewrite=OFF --innodb-use-native-aio=OFF {arguments}"#,
            programs.display()
        );
        node.sh(node.dir(), &line)
    };
    mysqld(r#"--initialize-insecure --init-file="$PWD/init.sql""#).finish().printed();
    let mut server = mysqld(r#"--socket="$PWD/mysql.sock""#).spawn();
    wait_until("MySQL is ready", || {
        assert!(!server.has_ended());
        server.stderr().contains("ready for connections")
    });
    (server, relay_to(node.dir().join("mysql.sock")))
}

/// `bd` needs a port, and MySQL can't be asked to take a free one.
fn relay_to(socket: PathBuf) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for front in listener.incoming().flatten() {
            let Ok(back) = UnixStream::connect(&socket) else { return };
            front.set_nodelay(true).unwrap();
            thread::spawn(move || {
                thread::scope(|scope| {
                    scope.spawn(|| (copy(&mut &front, &mut &back), back.shutdown(Shutdown::Write)));
                    _ = (copy(&mut &back, &mut &front), front.shutdown(Shutdown::Write));
                });
            });
        }
    });
    port
}
