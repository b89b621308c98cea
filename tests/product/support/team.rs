use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::{Ctl, Node, Repo};

/// Runs the script that was given with its item.
pub const AGENT: &str = r#"sh -ec '. "$OUT/$HARNESS_ITEM.sh"'"#;
pub const LANDS_ON_MAIN: &str = "[land]\nremote = 'origin'\nbranch = 'main'\n";

/// A bare server, and a person's clone of it. Scripts find a folder of the test's in `$OUT`.
pub struct Team {
    pub repo: Repo,
    pub out: PathBuf,
}

impl Team {
    pub fn new(project: &str) -> Self {
        let repo = Repo::enrolled(project);
        let server = repo.clone_as("server", "--bare");
        repo.git(&format!("remote add origin 'file://{}'", server.display()));
        repo.git("fetch origin");
        let out = repo.beside("out");
        fs::create_dir(&out).unwrap();
        Self { repo, out }
    }

    pub fn ctl(&self, node: &Node, line: &str) -> Ctl {
        node.ctl(line).at(&self.repo).env("OUT", &self.out)
    }

    /// Adds an item whose agent runs `script`.
    pub fn add(&self, node: &Node, id: &str, flags: &str, script: &str) {
        self.script(id, script);
        self.ctl(node, &format!("work add 'Do {id}' --id {id} {flags}")).ok();
    }

    pub fn script(&self, id: &str, script: &str) {
        fs::write(self.out.join(format!("{id}.sh")), script).unwrap();
    }

    pub fn worker(&self, node: &Node, flags: &str) -> Ctl {
        self.ctl(node, &format!("worker {flags} -- {AGENT}"))
    }

    /// One attempt, whose work is left in the queue.
    pub fn attempt(&self, node: &Node, id: &str) -> Ctl {
        self.ctl(node, &format!("run --claim {id} --worktree -- {AGENT}"))
    }

    pub fn lander(&self, node: &Node) -> Ctl {
        self.ctl(node, "worker --land-only --drain")
    }

    /// Another machine's clone.
    pub fn clone_as(&self, name: &str) -> PathBuf {
        self.repo.git(&format!("clone 'file://{}' ../{name}", self.repo.beside("server").display()));
        self.repo.beside(name)
    }

    pub fn server(&self, git: &str) -> String {
        self.repo.git(&format!("--git-dir ../server {git}"))
    }

    /// The ids in the trailers on the server's main, oldest first.
    pub fn landed(&self) -> Vec<String> {
        let trailers = self.server("log --reverse --format=%(trailers:key=Harness-Item,valueonly) main");
        trailers.lines().filter_map(|line| Some(line.split_once(' ')?.0.into())).collect()
    }

    /// A person's commit, straight to main.
    pub fn push(&self, path: &str, content: &str) {
        self.repo.git("pull --ff-only origin main");
        self.repo.write(path, content);
        self.repo.commit();
        self.repo.git("push origin main");
    }

    pub fn server_hook(&self, name: &str, script: &str) {
        let hook = self.repo.beside("server/hooks").join(name);
        fs::create_dir_all(hook.parent().unwrap()).unwrap();
        fs::write(&hook, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(hook, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// What a script wrote to `$OUT/name`, or nothing.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.out.join(name)).unwrap_or_default()
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.out.join(name), "").unwrap();
    }
}
