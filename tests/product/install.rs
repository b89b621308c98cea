//! The packages and the files in deploy/.

use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::support::{Cluster, Node, Process, column};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

#[test]
#[ignore = "needs dpkg-dev, man and systemd-analyze"]
fn the_tarball_and_the_deb_each_run_the_demo_and_hold_working_pages_completions_and_units() {
    let node = Node::new("a");
    let sh = |script: &str| node.sh(node.dir(), script).env("DEPLOY", DEPLOY).env("COLUMNS", "200");
    let built = Path::new(env!("CARGO_BIN_EXE_harnessd")).parent().unwrap();
    // Compressing binaries that are not optimized takes longer than `finish` waits.
    let packed = sh("\"$DEPLOY/package.sh\" dist").env("HARNESS_BIN", built).into_command().output().unwrap();
    assert!(packed.status.success(), "{packed:?}");
    sh("mkdir -p tar/usr && tar -xf dist/*.tar.gz -C tar/usr --strip-components 1 && dpkg-deb --extract dist/*.deb deb").finish().printed();
    assert!(sh("dpkg-deb --field dist/*.deb Depends").finish().printed().contains("libc6 (>="));

    for root in ["tar", "deb"] {
        let usr = node.dir().join(root).join("usr");
        let run = |script: &str| sh(script).at(&usr).finish().printed();
        assert!(run("HARNESS_BIN=$PWD/bin share/doc/harnessd/deploy/demo.sh").contains("verified"));
        assert!(run("man -M share/man harnessctl-work-add").contains("--require"));
        assert!(run("man -M share/man harnessd").contains("--roaming"));
        let complete =
            "COMP_WORDS=(harnessctl work add --pri); COMP_CWORD=3; _harnessctl harnessctl --pri add; echo $COMPREPLY";
        assert_eq!(run(&format!("bash -c '. share/bash-completion/completions/harnessctl; {complete}'")), "--priority");
    }

    // The exposure is out of 100, and a unit with no hardening has 96.
    for (folder, most) in [("system", 20), ("user", 65)] {
        let unit = format!("deb/usr/lib/systemd/{folder}/harnessd.service");
        let placed =
            format!("sed \"s|^ExecStart=harnessd|ExecStart=$PWD/deb/usr/bin/harnessd|\" {unit} > harnessd.service");
        let verify = "XDG_RUNTIME_DIR=$PWD MANPATH=$PWD/deb/usr/share/man systemd-analyze verify";
        assert_eq!(sh(&format!("{placed}; {verify} --{folder} ./harnessd.service 2>&1")).finish().printed(), "");
        sh(&format!("systemd-analyze security --offline=true --threshold={most} ./harnessd.service"))
            .finish()
            .printed();
    }
}

#[test]
fn the_compose_files_script_joins_three_nodes_and_may_run_again() {
    let nodes = Cluster::NAMES.map(Node::started);
    for _ in 0..2 {
        let mut join = nodes[0].sh(nodes[0].dir(), "\"$0\" \"$@\"").into_command();
        join.arg(format!("{DEPLOY}/docker/join.sh")).args(nodes.iter().map(|node| &node.home));
        Process::start(join).finish().printed();
    }
    nodes[2].await_voters(&Cluster::NAMES);
    assert_eq!(column(&ctl!(nodes[2], "space list").ok()["spaces"], "members"), serde_json::json!([3]));
}

#[test]
#[cfg(target_os = "linux")]
fn both_programs_are_placed_at_a_random_address() {
    const POSITION_INDEPENDENT: u16 = 3;
    for program in [env!("CARGO_BIN_EXE_harnessctl"), env!("CARGO_BIN_EXE_harnessd")] {
        let mut elf_type = [0; 2];
        std::fs::File::open(program).unwrap().read_exact_at(&mut elf_type, 16).unwrap();
        assert_eq!(u16::from_ne_bytes(elf_type), POSITION_INDEPENDENT, "{program}");
    }
}

#[test]
fn the_user_unit_finds_a_daemon_in_the_users_home_without_a_recent_systemd() {
    let unit = std::fs::read_to_string(format!("{DEPLOY}/systemd/user/harnessd.service")).unwrap();
    let setting = |name: &str| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap().replace("%h", "$PWD");
    let node = Node::new("a");
    let install = "mkdir -p .cargo/bin; ln -s \"$(command -v harnessd)\" .cargo/bin";
    let start = format!("{install}; {} {} --version", setting("Environment="), setting("ExecStart="));
    assert!(node.sh(node.dir(), &start).finish().printed().starts_with("harnessd "));
}
