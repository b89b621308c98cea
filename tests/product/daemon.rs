//! One node: starting, stopping, configuration, and the rules that every command follows.

use std::collections::BTreeSet;
use std::fs;
use std::net::UdpSocket;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::{Api, Ctl, Node, Process, column, is_running, text, wait_until};

const UP: &str = "up --listen 127.0.0.1:0";

/// Stops a daemon that `up` started.
struct Down<'a>(&'a Path);

impl Drop for Down<'_> {
    fn drop(&mut self) {
        Ctl::new(self.0, Path::new("/"), "down").finish();
    }
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_node_keeps_its_key_private_and_stops_cleanly() {
    let mut node = Node::started("a");
    let status = node.status();
    assert_eq!((&status["node"]["name"], &status["space"]), (&json!("a"), &Value::Null));
    assert_eq!(
        (mode(node.home.join("node.key")), mode(node.socket()), mode(node.home.join("store"))),
        (0o600, 0o600, 0o700)
    );
    node.add(&["one"]);

    let log = node.stop();
    assert!(log.contains("ready") && log.contains("stopped") && !node.socket().exists(), "{log}");
    node.start();
    assert_eq!((&node.status()["node"]["id"], &node.item("one")["state"]), (&status["node"]["id"], &json!("ready")));
}

#[test]
fn with_no_home_given_it_uses_the_platforms_directories() {
    let node = Node::new("unused");
    let plain = |line| {
        let mut ctl = node.ctl(line).env("HOME", node.dir());
        ctl.command.env_remove("HARNESS_HOME").env_remove("XDG_STATE_HOME").env_remove("XDG_CONFIG_HOME");
        ctl.finish()
    };
    let (up, added, down) = (plain(UP), plain("work add first"), plain("down"));
    assert!(up.ok()["node"]["name"].is_string() && added.ok()["id"] == "w-1" && down.ok()["stopped"] == true);
    assert_eq!(node.home.read_dir().unwrap().count(), 0);
    assert_eq!(plain("down").ok()["stopped"], false);
}

#[test]
fn with_no_daemon_every_command_says_so_and_makes_nothing() {
    let node = Node::new("a");
    for line in [
        "status",
        "work add x",
        "claim",
        "leases",
        "check 1",
        "invite",
        "receipts list",
        "watch",
        "worker -- true",
        "backup b",
    ] {
        assert!(text(&ctl!(node, "{line}").refused(5, "no-daemon")["hint"]).contains("harnessctl up"));
    }
    ctl!(node, "run -- touch ran").refused(125, "no-daemon");
    assert_eq!((node.home.read_dir().unwrap().count(), node.dir().read_dir().unwrap().count()), (0, 1));
}

#[test]
fn a_hung_daemon_leaves_a_write_unknown_and_its_request_id_settles_it() {
    let node = Node::started("a");
    node.add(&["first"]);
    node.process().signal(Signal::SIGSTOP);
    let id = text(&ctl!(node, "work add second --timeout 200ms").refused(5, "outcome-unknown")["requestId"]);
    ctl!(node, "leases --timeout 200ms").refused(5, "no-daemon");
    node.process().signal(Signal::SIGCONT);
    ctl!(node, "work add second --request-id {id}").ok();
    assert_eq!(column(&ctl!(node, "work list").ok()["items"], "title"), json!(["first", "second"]));
}

#[test]
fn a_taken_port_or_home_is_refused_and_harms_nothing() {
    let node = Node::started("a");
    let second = Process::start(node.daemon()).finish();
    assert!(second.status == 3 && second.stderr.contains("already running"), "{second:?}");
    assert_eq!(node.status()["node"]["pid"], node.process().pid());

    let (other, taken) = (Node::new("b"), UdpSocket::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    assert!(text(&ctl!(other, "up --listen {address}").refused(2, "address-in-use")["message"]).contains(&address));
    ctl!(other, "status").refused(5, "no-daemon");
}

#[test]
fn a_bare_restart_listens_where_it_did_and_a_new_address_drops_what_it_advertised() {
    let mut node = Node::new("a").with_flags("--advertise 127.0.0.1:9").running();
    node.add(&["task"]);
    let listen = node.status()["node"]["listen"].clone();
    node.kill();
    ctl!(node, "up").ok();
    let (status, peers) = (ctl!(node, "status").finish(), ctl!(node, "peer list").finish());
    ctl!(node, "down").ok();
    assert_eq!(
        (&status.json()["node"]["listen"], &peers.json()["peers"][0]["addresses"][0]),
        (&listen, &"127.0.0.1:9".into())
    );

    let node = node.with_flags("").running();
    crate::support::wait_until("it is known by where it listens", || node.peer("a")["addresses"][0] != "127.0.0.1:9");
}

#[test]
fn a_newer_format_a_lost_key_and_a_new_name_are_refused() {
    let mut node = Node::started("a");
    node.add(&["one"]);
    node.stop();
    ctl!(node, "{UP} --name other").refused(2, "invalid-config");
    fs::rename(node.home.join("node.key"), node.dir().join("key")).unwrap();
    ctl!(node, "{UP}").refused(2, "invalid-config");
    fs::rename(node.dir().join("key"), node.home.join("node.key")).unwrap();

    fs::write(node.home.join("format"), "3\n").unwrap();
    let before = fs::read(node.home.join("store/db")).unwrap();
    ctl!(node, "{UP}").refused(2, "unsupported-format");
    assert!(before == fs::read(node.home.join("store/db")).unwrap());
    fs::write(node.home.join("format"), "2\n").unwrap();
    node.start();
    assert_eq!(node.item("one")["state"], "ready");
}

#[test]
fn the_config_file_is_read_as_people_save_it_and_faults_name_their_line() {
    let node = Node::new("unused")
        .with_config("\u{feff}# mine\r\nname = \"filed\"\r\n\r\nlisten = \"127.0.0.1:0\"\r\nroaming = true\r\n");
    let down = Down(&node.home);
    let status = ctl!(node, "up").ok();
    assert_eq!((&status["node"]["name"], &status["node"]["roaming"]), (&json!("filed"), &json!(true)));
    drop(down);

    for (toml, line, word) in [
        ("name = \"a\"\n\nlisen = \"x\"", 3, "lisen"),
        ("[raft]\nheartbeat = \"soon\"", 2, "soon"),
        ("name = \"a b\"", 1, "a b"),
    ] {
        fs::write(node.dir().join("other.toml"), toml).unwrap();
        let error = ctl!(node, "{UP} --config other.toml").refused(2, "invalid-config");
        assert!(
            error["line"] == line
                && text(&error["message"]).contains(word)
                && text(&error["message"]).contains("other.toml"),
            "{error}"
        );
    }
    ctl!(node, "{UP} --config missing.toml").refused(2, "invalid-config");
}

#[test]
fn racing_starts_share_one_daemon_and_a_stale_pid_harms_nobody() {
    let node = Node::new("a");
    let _down = Down(&node.home);
    let starts: Vec<_> = (0..20).map(|_| node.ctl(UP).spawn()).collect();
    let pids: Vec<_> = starts.into_iter().map(|start| start.finish().ok()["node"]["pid"].as_i64().unwrap()).collect();
    assert!(pids.iter().all(|pid| *pid == pids[0]), "{pids:?}");

    kill(Pid::from_raw(pids[0] as i32), Signal::SIGKILL).unwrap();
    wait_until("the daemon is gone", || !is_running(&pids[0].to_string()));
    let mut sleep = Command::new("sleep");
    sleep.arg("600");
    let mut bystander = Process::start(sleep);
    fs::write(node.home.join("harnessd.pid"), bystander.pid().to_string()).unwrap();
    assert_eq!(ctl!(node, "down").ok()["stopped"], false);
    assert_ne!(node.ctl(UP).ok()["node"]["pid"], pids[0]);
    assert_eq!(ctl!(node, "down").ok()["stopped"], true);
    assert!(!bystander.has_ended());
}

#[test]
fn long_homes_that_differ_in_one_byte_each_get_a_daemon() {
    let dir = tempfile::tempdir().unwrap();
    let stem = format!("{}/{}", dir.path().display(), "a long name ".repeat(20));
    let homes = ["1", "2"].map(|last| format!("{}{last}", &stem[..199]));
    let _down = homes.each_ref().map(|home| Down(Path::new(home)));
    for (index, home) in homes.iter().enumerate() {
        Ctl::new(home.as_ref(), dir.path(), UP).ok();
        Ctl::new(home.as_ref(), dir.path(), &format!("work add item-{index}")).ok();
    }
    for (index, home) in homes.iter().enumerate() {
        let relative = Path::new(home).strip_prefix(dir.path()).unwrap();
        assert_eq!(
            column(&Ctl::new(relative, dir.path(), "work list").ok()["items"], "title"),
            json!([format!("item-{index}")])
        );
    }
}

#[test]
fn bad_usage_has_the_error_shape_and_every_command_has_examples() {
    let node = Node::new("a");
    for line in [
        "frobnicate",
        "claim --ttl soon",
        "work add",
        "check seven",
        "work add x --priority 9",
        "claim --agent 'a b'",
        "done",
    ] {
        ctl!(node, "{line}").refused(2, "invalid-request");
    }
    ctl!(node, "run --claim x --next -- true").refused(122, "invalid-request");

    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        let line = if command.is_empty() { "help --all".into() } else { format!("{command} --help") };
        let help = node.ctl(&line).for_people().finish().stdout;
        assert!(help.contains("Examples:\n  "), "{command}: {help}");
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter(|line| !line.starts_with("   ")).map(|line| {
            let (name, description) =
                line.trim().split_once(' ').unwrap_or_else(|| panic!("{line} has no description"));
            assert!(name != "up" || description.contains("Start"), "{line}");
            name
        });
        commands.extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
    }
}

#[test]
fn a_newcomer_gets_one_short_overview_and_is_led_from_a_wrong_guess() {
    let node = Node::new("a");
    let print = |line: &str| node.ctl(line).for_people().finish();
    let overview = print("--help").printed();
    assert!(overview.lines().count() <= 50, "{overview}");
    for line in ["", "help", "-h", "--agent ann"] {
        assert_eq!(print(line).printed(), overview, "{line}");
    }
    ctl!(node, "").refused(2, "invalid-request");

    let first_column = |text: &str| -> BTreeSet<String> {
        let rows = text.lines().filter_map(|line| line.strip_prefix("  ")?.split("  ").next());
        rows.flat_map(|names| names.split(", ")).filter(|name| !name.is_empty()).map(String::from).collect()
    };
    let all = print("help --all").printed();
    let all = first_column(all.split("\n\n").find(|part| part.starts_with("Commands:")).unwrap());
    let machinery = "completions eject envelope guard hook man mcp mint ruflo schema source witness";
    assert_eq!(Vec::from_iter(&all ^ &first_column(&overview)).join(" "), machinery);

    for (guess, meant) in [("init", "'setup'"), ("start", "'up'"), ("import plan.md", "'work import'")] {
        print(guess).failed_saying(meant);
    }
    assert!(!print("work init").stderr.contains("setup"));
}

#[test]
fn text_from_others_never_drives_the_terminal() {
    let node = Node::started("a");
    let hostile = "a\u{1b}]0;owned\u{7}b\u{1b}[2Jc\u{9b}d\re\u{202e}f";
    ctl!(node, "work add '{hostile}' --id x --body '{hostile}'").ok();
    ctl!(node, "work note x '{hostile}'").ok();
    assert_eq!(node.item("x")["title"], hostile);
    for line in ["work list", "work show x", "claim x"] {
        let shown = node.ctl(line).for_people().env("CLICOLOR_FORCE", "1").finish().stdout;
        assert!(
            shown.contains("abc") && !shown.contains(['\u{7}', '\u{9b}', '\r', '\u{202e}']) && !shown.contains("[2J"),
            "{shown:?}"
        );
    }
}

#[test]
fn the_api_refuses_bad_requests_and_carries_on() {
    let node = Node::started("a");
    let huge = json!({"title": "x".repeat(2 << 20)}).to_string();
    let requests = [
        ("work/add", "{", 400),
        ("work/add", r#"{"title": "x", "colour": "red"}"#, 400),
        ("work/add", &"[".repeat(100_000), 400),
        ("work/add", &huge, 413),
        ("work/nonesuch", "{}", 404),
        ("leases/acquire", r#"{"hold": {"repo": "r", "paths": ["../x"]}}"#, 400),
        ("leases/acquire", r#"{"hold": {"resources": ["r"]}, "ttlMs": 18446744073709551615}"#, 400),
        ("peers/invite", r#"{"role": "peer", "ttlMs": 1, "uses": 0}"#, 400),
    ];
    for (call, body, expected) in requests {
        let (status, reply) = Api::connect(&node).post("script", call, body);
        assert!(status == expected && reply["error"]["hint"].is_string(), "{call}: {status} {reply}");
    }
    assert_eq!(Api::connect(&node).ok("script", "work/add", &json!({"title": "x"}))["id"], "w-1");
}
