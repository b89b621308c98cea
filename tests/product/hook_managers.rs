//! The guards beside husky, lefthook and pre-commit, each of which writes git's hooks afresh when it is installed.

use serde_json::json;

use crate::hook::{answer, event};
use crate::support::{Ctl, Node, Repo, outside};

const HELD: &str = "src/app.rs is held by ann@a";

/// A checkout of bob's with a server, in which ann holds src/app.rs.
struct Managed {
    node: Node,
    repo: Repo,
}

impl Managed {
    fn new(file: &str, settings: &str, install: &str) -> Self {
        let managed = Self { node: Node::started("a"), repo: Repo::enrolled("") };
        managed.repo.write(file, settings);
        managed.repo.commit();
        let set_up = "harnessctl setup --host git; git add --all; git commit -n -m set-up";
        managed.run(&format!(
            "{install}; {set_up}; git clone --bare . ../server; git remote add origin ../server; git fetch"
        ));
        ctl!(managed.node, "lock --path src/app.rs --agent ann").at(&managed.repo).ok();
        managed
    }

    fn sh(&self, script: &str) -> Ctl {
        let [npm, pip] = ["hook-managers/node_modules/.bin", "bin"].map(|folder| outside("HARNESS_TEST_TOOLS", folder));
        let script = format!("PATH=$PATH:'{}':'{}'; exec >&2; {script}", npm.display(), pip.display());
        self.node.sh(&self.repo, &script).env("HARNESS_AGENT", "bob").env("HOME", self.node.dir()).env("CI", "")
    }

    fn run(&self, script: &str) -> String {
        let finished = self.sh(script).finish();
        finished.printed();
        finished.stderr
    }

    /// The project's own hook still runs, and a held file can be neither committed nor pushed.
    fn assert_guarded(&self) {
        assert!(
            self.run("git reset --hard origin/main; echo x >> README.md; git commit -am x; git push origin main")
                .contains("their hook")
        );
        self.sh("git rm src/app.rs; git commit -m x").finish().failed_saying(HELD);
        self.sh("git commit -nm x; git push origin HEAD:refs/heads/other").finish().failed_saying(HELD);
        self.run("git reset --hard origin/main; harnessctl doctor");
        assert_eq!(ctl!(self.node, "setup --host git").at(&self.repo).ok()["changes"], json!([]));
    }

    fn assert_removed(&self) {
        self.run("harnessctl setup --remove; git rm src/app.rs; git commit -am x; git reset --hard origin/main");
        self.run("harnessctl setup --remove; git diff --exit-code $(git rev-parse ':/set-up')~ -- . ':!README.md'");
    }
}

#[test]
#[ignore = "needs husky"]
fn with_husky_every_worktree_is_guarded() {
    let husky = Managed::new(".husky/pre-commit", "echo their hook\n", "husky");
    husky.run("husky");
    husky.assert_guarded();
    let change = "echo x >> src/app.rs; git commit -am x";
    husky.sh(&format!("git worktree add ../second; cd ../second; {change}")).finish().failed_saying(HELD);
    husky.sh(&format!("cd ../second; git worktree add ../third; cd ../third; {change}")).finish().failed_saying(HELD);
    husky.sh(&format!("cd ../third; husky; {change}")).finish().failed_saying(HELD);

    // A host may make its worktrees with git's hooks turned off.
    husky.run("git -c core.hooksPath=/dev/null worktree add ../hosts");
    answer(ctl!(husky.node, "hook"), &event(&husky.repo.beside("hosts"), "PostToolUse", json!({})));
    husky.sh(&format!("cd ../hosts; test -z \"$(git status --short)\"; {change}")).finish().failed_saying(HELD);
    husky.assert_removed();
}

#[test]
#[ignore = "needs husky"]
fn the_guards_outlast_huskys_first_install_and_a_sparse_checkout_that_deletes_its_hooks() {
    let husky = Managed::new(".husky/pre-commit", "echo their hook\n", "true");
    husky.run("husky");
    husky.assert_guarded();
    husky.run("git sparse-checkout set src; test ! -e .husky/_; harnessctl mcp </dev/null");
    husky.sh("echo x >> src/app.rs; git commit -am x").finish().failed_saying(HELD);
}

#[test]
#[ignore = "needs husky"]
fn doctor_notices_guards_that_a_later_husky_has_bypassed() {
    let plain = Managed::new("notes", "", "true");
    plain.sh("husky; harnessctl doctor").finish().failed_saying("its guards have gone");
    plain.run("harnessctl setup --host git; harnessctl doctor");
}

#[test]
#[ignore = "needs lefthook"]
fn the_guards_outlast_lefthooks_installs() {
    let yaml =
        "pre-commit:\n  commands:\n    theirs:\n      run: echo their hook\npre-push:\n  jobs:\n    - run: 'true'\n";
    let toml = "extends = []\n[pre-commit.commands.theirs]\nrun = 'echo their hook'\n[[pre-push.jobs]]\nrun = 'true'\n";
    let json = r#"{"pre-commit": {"jobs": [{"run": "echo their hook"}]}, "pre-push": {"jobs": [{"run": "true"}]}}"#;
    let extended = format!("extends:\n  # Shared\n  - other.yml\n{yaml}");
    for (file, settings) in
        [("lefthook.yml", yaml), (".lefthook.yaml", &extended), ("lefthook.toml", toml), ("lefthook.json", json)]
    {
        let lefthook = Managed::new(file, settings, "lefthook install");
        lefthook.run("lefthook install --force; ! grep harnessd .git/hooks/pre-commit .git/hooks/pre-push");
        lefthook.assert_guarded();
        lefthook.assert_removed();
    }
    let lefthook = Managed::new("lefthook.yml", yaml, "true");
    lefthook.run("lefthook install");
    lefthook.assert_guarded();
    lefthook.sh("git checkout ':/set-up' -- .; git checkout \"$(git rev-parse ':/set-up')~\" -- lefthook.yml; harnessctl doctor").finish().failed_saying("lacks part");
}

#[test]
#[ignore = "needs pre-commit"]
fn the_guards_outlast_pre_commits_installs() {
    let settings = "repos:\n  - repo: local\n    hooks:\n      - {id: theirs, name: their hook, entry: 'true', language: system}\n";
    let install = "pre-commit install -t pre-commit -t pre-push";
    let pre_commit = Managed::new(".pre-commit-config.yaml", settings, install);
    for flags in ["", "--overwrite"] {
        pre_commit.run(&format!("{install} {flags}"));
        pre_commit.assert_guarded();
    }
    pre_commit.assert_removed();
    let empty = Managed::new(".pre-commit-config.yaml", "repos: []\n", "true");
    empty.sh(&format!("{install} --overwrite; git rm src/app.rs; git commit -m x")).finish().failed_saying(HELD);
    empty.run("git reset --hard");
    empty.assert_removed();
}
