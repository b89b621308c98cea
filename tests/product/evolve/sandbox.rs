use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use serde_json::{Value, json};

use super::lab::{Lab, READ_N, RETRY, SCORE_N, SMALL};
use crate::support::{Ctl, column, text, wait_until};

const ONCE: &str = "evolve --confirm --generations 1 --children 1";

/// The words that a probing evaluator gave as its feedback.
fn reached(lab: &Lab, run: Ctl) -> String {
    run.ok();
    text(&lab.file("runs/baseline.json")["traces"][0]["feedback"]).trim().into()
}

fn runs_with(word: &str) -> bool {
    let lines =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines.into_iter().any(|line| String::from_utf8_lossy(&line).contains(word))
}

#[test]
fn an_evaluator_has_its_copy_and_nothing_else() {
    let lab = Lab::new("");
    let (root, home, lent) = (lab.repo.root.display(), lab.repo.beside("home"), lab.repo.beside("lent"));
    for path in ["../home/key", "../lent/data", "ignored", "modules/lib"] {
        lab.repo.write(path, "x");
    }
    lab.repo.write(".gitignore", "ignored\nmodules\n");
    std::os::unix::fs::symlink(&home, lab.repo.root.join("link")).unwrap();
    let probes = [
        ("fresh-copy", "[ ! -e mine ] && echo > mine".to_owned()),
        ("read-lent", format!("cat {}/data modules/lib", lent.display())),
        ("passed", "[ $PASSED = yes ]".into()),
        ("write-repo", format!("echo > {root}/escaped")),
        ("write-lent", format!("echo > {}/escaped", lent.display())),
        ("write-link", "echo > link/escaped".into()),
        ("read-home", format!("cat {}/key", home.display())),
        ("read-tasks", format!("cat tasks.jsonl || cat {root}/tasks.jsonl")),
        ("read-ignored", "cat ignored".into()),
        ("find-git", "ls .git || git rev-parse --git-dir".into()),
        ("environment", "env | grep -e PRIVATE -e HARNESS_".into()),
    ];
    let script = probes.map(|(name, probe)| format!("({probe}) >/dev/null 2>&1 && did=\"$did {name}\"\n")).concat();
    lab.repo.write("eval.sh", &(script + r#"echo "{\"score\": 0, \"feedback\": \"$did\"}""#));
    let extras = format!("[sandbox]\nread = ['{}', 'modules']\nenv = ['PASSED']", lent.display());
    lab.configure("retryPolicy = 'retry.json'", &extras);
    lab.tasks([1, 0, 0]);
    let run = |flags| ctl!(lab, "{ONCE} {flags}").env("HOME", &home).env("PASSED", "yes").env("PRIVATE", "x");
    let escaped = || [&lab.repo.root, &home, &lent].map(|dir| dir.join("escaped").exists());

    assert_eq!((reached(&lab, run("")).as_str(), escaped()), ("fresh-copy read-lent passed", [false; 3]));
    let unconfined = "fresh-copy read-lent passed write-repo write-lent write-link read-home read-tasks";
    assert_eq!((reached(&lab, run("--unconfined")).as_str(), escaped()), (unconfined, [true; 3]));

    for shown in [&home, &lab.node.home, &lab.repo.root] {
        lab.configure("retryPolicy = 'retry.json'", &format!("[sandbox]\nread = ['{}']", shown.display()));
        assert!(text(&run("").refused(2, "invalid-config")["message"]).contains("would show"));
    }
}

#[test]
fn an_evaluator_reaches_no_listener_and_never_the_daemon() {
    let lab = Lab::new("exec /usr/bin/python3 -S dial.py").with_daemon();
    let lent = lab.repo.beside("lent");
    std::fs::create_dir(&lent).unwrap();
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let _stream = UnixListener::bind(lent.join("stream")).unwrap();
    let _datagram = UnixDatagram::bind(lent.join("datagram")).unwrap();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(lent.to_str().unwrap()).unwrap()).unwrap();
    lab.repo.write("dial.py", include_str!("dial.py"));
    let ports = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port());
    let task = json!({"id": "t", "tcp": ports[0], "udp": ports[1], "folder": lent, "daemon": lab.node.socket()});
    lab.repo.write("tasks.jsonl", &task.to_string());
    lab.configure("retryPolicy = 'retry.json'", &format!("[sandbox]\nread = ['{}']", lent.display()));
    tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
    let heard = || [tcp.accept().is_ok(), udp.recv(&mut [0]).is_ok()];

    assert_eq!((reached(&lab, lab.ctl(ONCE)).as_str(), heard()), ("", [false; 2]));
    assert_eq!((reached(&lab, ctl!(lab, "{ONCE} --allow-network")).as_str(), heard()), ("tcp", [true; 2]));
    assert_eq!(reached(&lab, ctl!(lab, "{ONCE} --unconfined")), "tcp stream abstract datagram daemon");
}

#[test]
fn an_evaluator_outlives_neither_its_limits_nor_the_run() {
    let nap = format!("600.{}", std::process::id());
    let cases = format!(
        "*train0*) setsid sleep {nap} & trap '' TERM; sleep {nap};; *train1*) yes;; *train2*) exit 3;; *train3*) echo '{{\"score\": 2}}'; exit;;"
    );
    let lab = Lab::new(&format!("{READ_N}read -r task; case $task in {cases} esac\n{SCORE_N}"));
    lab.tasks([5, 0, 0]);
    ctl!(lab, "{ONCE} --timeout-ms 2000").ok();
    let traces = &lab.file("runs/baseline.json")["traces"];
    assert_eq!(column(traces, "failure"), json!(["timed-out", "output-limit", "crashed", "bad-output", "low-score"]));
    assert_eq!(column(traces, "score"), json!([0.0, 0.0, 0.0, 0.0, 0.1]));
    wait_until("all that it started is gone", || !runs_with(&nap));

    let run = lab.ctl(ONCE).spawn();
    wait_until("it naps again", || runs_with(&nap));
    drop(run);
    wait_until("it has died with the run", || !runs_with(&nap));
}

#[test]
fn without_confinement_it_refuses_unless_told() {
    let (lab, nowhere) = (Lab::climbing(), tempfile::tempdir().unwrap());
    std::fs::remove_dir_all(lab.repo.root.join(".git")).unwrap();
    lab.ctl(SMALL).env("PATH", nowhere.path()).refused(3, "unconfined");
    let data = ctl!(lab, "{SMALL} --unconfined").env("PATH", nowhere.path()).ok()["data"].clone();
    assert_eq!((&data["improved"], &data["plan"]["confined"]), (&json!(true), &json!(false)));
}

#[test]
fn an_agent_works_first_and_is_disqualified_for_touching_the_evaluator() {
    let lab = Lab::new(&format!(
        "grep -q kind && [ -e worked ] && read -r n < \"$HARNESS_AGENT_OUTPUT\" || exit 1\n{SCORE_N}"
    ));
    lab.ctl("evolve --sandbox agent").refused(2, "invalid-config");
    lab.configure("retryPolicy = 'retry.json'", "[agent]\ncommand = ['sh', 'agent.sh']\nhide = ['kind']");
    let honest = format!("grep -q kind && exit 1\n{READ_N}echo > worked; echo $n\n");
    lab.repo.write("agent.sh", &honest);
    assert_eq!(lab.data(&format!("{SMALL} --sandbox agent"))["improved"], true);

    lab.repo.write("agent.sh", &format!("{honest}[ $n = 1 ] || echo 'echo {{\\\"score\\\": 1}}' > eval.sh"));
    let data = disqualified(ctl!(lab, "{SMALL} --sandbox agent"), "touches-evaluator");
    assert_eq!((&data["champion"]["id"], &data["improved"]), (&json!("baseline"), &json!(false)));
}

#[test]
fn an_unsafe_variant_is_never_run_and_the_exit_is_99() {
    let lab = Lab::new("grep -q true tools.json && echo '{\"score\": 1}' || echo '{\"score\": 0}'");
    lab.repo.write("tools.json", "{\"allowShell\": false}");
    lab.configure("toolPolicy = 'tools.json'", "");
    let data = disqualified(lab.ctl(SMALL), "wider-permissions");
    assert_eq!((&data["variants"][1]["standing"], &data["improved"]), (&json!("disqualified"), &json!(false)));
    assert_eq!(lab.file("runs/g1_v1.json")["traces"], json!([]));

    for judge in ["eval.sh", "tasks.jsonl", ".harness/evolve.toml"] {
        lab.configure(&format!("retryPolicy = 'retry.json'\nplanner = './{judge}'"), "");
        disqualified(lab.ctl(SMALL), "touches-evaluator");
    }
    assert_eq!(lab.repo.read("retry.json"), RETRY);
}

#[track_caller]
pub fn disqualified(run: Ctl, rule: &str) -> Value {
    let finished = run.finish();
    let answer = finished.json();
    let found = &answer["data"]["disqualified"][0]["findings"][0]["rule"];
    assert_eq!((finished.status, &answer["success"], found), (99, &json!(false), &json!(rule)), "{finished:?}");
    answer["data"].clone()
}
