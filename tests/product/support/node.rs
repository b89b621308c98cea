use std::ffi::OsString;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness_config::Home;
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::command::isolated;
use super::{Ctl, Process, column, length, text, wait_for, wait_until};

/// A home, and the `harnessd` that runs in it on loopback.
pub struct Node {
    pub name: String,
    pub home: PathBuf,
    pub program: PathBuf,
    pub flags: Vec<String>,
    pub env: Vec<(&'static str, OsString)>,
    /// The network namespace to run in.
    pub namespace: Option<String>,
    process: Option<Process>,
    dir: TempDir,
}

pub struct Cluster(pub Vec<Node>);

impl Node {
    /// Not started yet.
    pub fn new(name: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = dir.path().join("home");
        std::fs::create_dir(&home).unwrap();
        let program = env!("CARGO_BIN_EXE_harnessd").into();
        Self {
            name: name.into(),
            home,
            program,
            flags: Vec::new(),
            env: Vec::new(),
            namespace: None,
            process: None,
            dir,
        }
    }

    /// Not started yet, with the home that is in a tarball.
    pub fn unpacked(name: &str, tarball: &Path) -> Self {
        let node = Self::new(name);
        node.sh(&node.home, &format!("tar -xzf '{}' --no-same-owner", tarball.display())).finish().printed();
        node
    }

    pub fn started(name: &str) -> Self {
        Self::new(name).running()
    }

    pub fn with_flags(mut self, flags: &str) -> Self {
        self.flags = shell_words::split(flags).unwrap();
        self
    }

    pub fn with_config(self, toml: &str) -> Self {
        std::fs::write(self.home.join("config.toml"), toml).unwrap();
        self
    }

    pub fn write_policy(&self, rules: &str) {
        std::fs::write(self.home.join("policy.cedar"), rules).unwrap();
    }

    pub fn adopt_policy(&self, rules: &str) {
        self.write_policy(rules);
        ctl!(self, "policy reload").ok();
    }

    /// Its row for another node in `peer list`, or null.
    pub fn peer(&self, name: &str) -> Value {
        let peers = ctl!(self, "peer list").ok()["peers"].clone();
        peers.as_array().unwrap().iter().find(|peer| peer["name"] == name).cloned().unwrap_or_default()
    }

    pub fn running(mut self) -> Self {
        self.start();
        self
    }

    /// Starts it after these shell commands, such as a `ulimit`.
    pub fn running_after(mut self, commands: &str) -> Self {
        let script = self.dir().join("start");
        std::fs::write(&script, format!("#!/bin/sh\n{commands}\nexec '{}' \"$@\"\n", self.program.display())).unwrap();
        std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755)).unwrap();
        self.program = script;
        self.running()
    }

    /// A folder of the test's, in no repository, where commands run unless told otherwise.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn ctl(&self, line: &str) -> Ctl {
        Ctl::new(&self.home, self.dir(), line)
    }

    pub fn sh(&self, dir: impl AsRef<Path>, script: &str) -> Ctl {
        Ctl::script(&self.home, dir.as_ref(), script)
    }

    pub fn daemon(&self) -> Command {
        let entering = self.namespace.iter().flat_map(|namespace| ["ip", "netns", "exec", namespace]);
        let words: Vec<_> = entering.chain(self.program.to_str()).collect();
        let mut daemon = isolated(words[0]);
        daemon
            .args(&words[1..])
            .arg("--home")
            .arg(&self.home)
            .args(["--name", &self.name])
            .args(&self.flags)
            .envs(self.env.iter().cloned());
        if !self.flags.iter().any(|flag| flag == "--listen") {
            daemon.args(["--listen", "127.0.0.1:0"]);
        }
        daemon
    }

    pub fn socket(&self) -> PathBuf {
        Home::locate(Some(&self.home)).unwrap().socket().unwrap()
    }

    pub fn start(&mut self) {
        let mut process = Process::start(self.daemon());
        wait_until("the daemon listens", || {
            assert!(!process.has_ended(), "{} did not start", self.name);
            UnixStream::connect(self.socket()).is_ok()
        });
        self.process = Some(process);
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("a running node")
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Returns the daemon's log.
    pub fn stop(&mut self) -> String {
        self.process().signal(Signal::SIGTERM);
        let finished = self.process.take().unwrap().finish();
        assert_eq!(finished.status, 0, "{finished:?}");
        finished.stderr
    }

    pub fn status(&self) -> Value {
        ctl!(self, "status").ok()
    }

    pub fn ticket(&self, flags: &str) -> String {
        text(&ctl!(self, "invite {flags}").ok()["ticket"])
    }

    pub fn join(self, inviter: &Node, invite_flags: &str) -> Self {
        assert_eq!(ctl!(self, "join {}", inviter.ticket(invite_flags)).ok()["state"], "member");
        self
    }

    /// Waits for a quorum under exactly these voters, and returns the leader's name.
    #[track_caller]
    pub fn await_voters(&self, names: &[&str]) -> String {
        wait_for(&format!("{} has a quorum of {names:?}", self.name), || {
            let space = self.status()["space"].clone();
            let same = length(&space["voters"]) == names.len()
                && names.iter().all(|name| space["voters"].as_array().unwrap().contains(&(*name).into()));
            space["leader"].as_str().filter(|leader| same && names.contains(leader)).map(String::from)
        })
    }

    pub fn await_quorum(&self) {
        wait_until(&format!("{} has a quorum", self.name), || self.status()["space"]["quorum"] == true);
    }

    pub fn await_unreachable(&self, name: &str) {
        wait_until(&format!("{} has no link to {name}", self.name), || {
            let peers = ctl!(self, "peer list --timeout 200ms").ok()["peers"].clone();
            peers.as_array().unwrap().iter().any(|peer| peer["name"] == name && peer["connected"] == false)
        });
    }

    /// The bodies of an agent's unread messages. Asking makes the agent known.
    pub fn unread(&self, agent: &str) -> Value {
        column(&ctl!(self, "inbox --agent {agent} --limit 1000").ok()["messages"], "body")
    }

    pub fn item(&self, id: &str) -> Value {
        ctl!(self, "work show {id}").ok()
    }

    pub fn leases(&self) -> Value {
        ctl!(self, "leases").ok()["leases"].clone()
    }

    #[track_caller]
    pub fn await_state(&self, id: &str, state: &str) -> Value {
        wait_for(&format!("{id} is {state}"), || Some(self.item(id)).filter(|item| item["state"] == state))
    }

    /// Adds an item under each id, titled the same.
    pub fn add(&self, ids: &[&str]) {
        for id in ids {
            ctl!(self, "work add {id} --id {id}").ok();
        }
    }
}

impl Cluster {
    pub const NAMES: [&str; 3] = ["a", "b", "c"];

    /// Three voters named a, b and c.
    pub fn of_three() -> Self {
        Self::joining(Self::NAMES.map(Node::started))
    }

    pub fn joining(nodes: [Node; 3]) -> Self {
        let [a, b, c] = nodes;
        let b = b.join(&a, "");
        let c = c.join(&b, "");
        let cluster = Self(vec![a, b, c]);
        for node in cluster.iter() {
            node.await_voters(&Self::NAMES);
        }
        cluster
    }

    /// Moves the leader to index 0.
    pub fn led_by_first(mut self) -> Self {
        let leader = self[0].await_voters(&Self::NAMES);
        self.0.sort_by_key(|node| node.name != leader);
        self
    }
}

impl Deref for Cluster {
    type Target = [Node];

    fn deref(&self) -> &[Node] {
        &self.0
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut [Node] {
        &mut self.0
    }
}
