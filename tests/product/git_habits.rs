//! The guards in repositories as people keep them: sparse, with other remotes and hooks, and changed by more than commits.

use crate::guards::contested;
use crate::hook::{denial, edit};
use crate::support::{Node, Repo};

const HELD: &str = "src/app.rs is held by ann@a";

#[test]
fn a_pick_a_patch_a_merge_and_a_rebase_of_a_held_file_are_refused() {
    let (node, repo) = contested("");
    let bob = |script: &str| node.sh(&repo, script).env("HARNESS_AGENT", "bob").finish();
    for (branch, file) in [("held", "src/app.rs"), ("free", "free.rs"), ("main", "README.md")] {
        bob(&format!("git checkout -B {branch} origin/main; echo x >> {file}; git add --all; git commit -n -m x"))
            .printed();
    }
    for command in [
        "git cherry-pick BRANCH",
        "git format-patch -1 --stdout BRANCH | git am",
        "git merge --no-edit BRANCH",
        "git merge --no-commit BRANCH; git commit --no-edit",
        "git rebase main BRANCH",
        "git rebase --apply main BRANCH",
        "git checkout BRANCH; git revert --no-edit HEAD",
    ] {
        let attempt = |branch: &str| {
            let start = format!(
                "git am --abort || true; git reset --hard; git branch -f copy {branch}; git checkout -B work main"
            );
            let finished = bob(&format!("git checkout -f --detach; {start}; {}", command.replace("BRANCH", "copy")));
            (finished, repo.git("rev-parse HEAD"))
        };
        let (refused, head) = attempt("held");
        refused.failed_saying(HELD);
        assert!([repo.git("rev-parse main"), repo.git("rev-parse held")].contains(&head), "{command}");
        attempt("free").0.printed();
    }

    let pick = "GIT_SEQUENCE_EDITOR=\"echo pick $(git rev-parse held) >>\" git rebase --interactive HEAD~";
    bob(&format!("git checkout -B work main; {pick}")).failed_saying(HELD);
    bob("git rebase --abort").printed();

    // What ann has landed is not bob's change, however it comes in.
    node.sh(repo.beside("anns"), "echo hers >> src/app.rs; git commit -am x; git push ../server main")
        .finish()
        .printed();
    bob("git fetch; git checkout -B work free; git merge --no-edit origin/main; git checkout free; git rebase origin/main").printed();
    // Nor does a conflict's resolution slip a held file in.
    let conflict = "git checkout -B work origin/main; echo y >> README.md; git commit -am y; git rebase main || true";
    bob(&format!("git checkout main; git rebase origin/main; {conflict}; echo z | tee README.md src/app.rs; git add --all; GIT_EDITOR=true git rebase --continue"))
        .failed_saying(HELD);
}

#[test]
fn a_push_is_read_whatever_its_source_and_whatever_the_remote_and_its_default_branch_are_called() {
    let (node, repo) = contested("");
    let bob = |script: &str| node.sh(&repo, script).env("HARNESS_AGENT", "bob").finish();
    bob("echo x >> README.md; git commit -am 'some free words'; git push origin 'HEAD^{/some free words}:refs/heads/main'").printed();
    bob("echo x >> src/app.rs; git commit -nam 'a b c'; git push origin 'HEAD^{/a b c}:refs/heads/main'")
        .failed_saying(HELD);
    let renamed =
        "git remote rename origin upstream; git push --no-verify upstream main:backup main~1:refs/heads/trunk";
    bob(&format!("{renamed}; git remote set-head upstream trunk; git push upstream main:another")).printed();
    bob("git push upstream main:trunk").failed_saying(HELD);
}

#[test]
fn a_bare_repository_is_set_up_though_git_may_not_look_for_one() {
    let (node, repo) = contested("");
    repo.write("../gitconfig", "[safe]\nbareRepository = explicit\n");
    let on_server =
        |line| node.ctl(line).at(repo.beside("server/refs")).env("GIT_CONFIG_GLOBAL", repo.beside("gitconfig"));
    assert!(on_server("doctor").finish().stdout.contains("pushes to it are not guarded"));
    on_server("setup").ok();
    assert!(on_server("doctor").finish().stdout.contains("its guard of pushes is set up"));
    let push = "echo x >> src/app.rs; git commit -nam x; git push --no-verify -o harness-agent=bob@a origin main";
    node.sh(&repo, push).finish().failed_saying(HELD);
}

#[test]
fn a_sparse_checkout_keeps_the_projects_settings_and_setup_brings_in_what_hosts_need() {
    for pattern in ["src", "--sparse-index src", "--no-cone /src"] {
        let (node, repo) = contested("strict = true");
        ctl!(node, "setup --host claude").at(&repo).ok();
        repo.git("add --all");
        repo.git("commit --no-verify --message claude");
        let project = repo.read(".harness/project.toml");
        repo.git(&format!("sparse-checkout set {pattern}"));
        assert!(!repo.root.join(".harness").exists());
        for _ in ["read from the index", "remembered"] {
            assert!(denial(&node, "bob", &edit(&repo.root, "src/new.rs")).contains("this project is strict"));
        }
        node.sh(&repo, "echo x >> src/app.rs; git commit -am x")
            .env("HARNESS_AGENT", "bob")
            .finish()
            .failed_saying(HELD);
        assert!(ctl!(node, "doctor").at(&repo).finish().stdout.contains("sparse checkout leaves out"));

        ctl!(node, "setup --host claude").at(&repo).ok();
        assert_eq!(repo.read(".harness/project.toml"), project);
        assert!(repo.read(".claude/settings.json").contains("harnessctl hook"));
        assert_eq!(repo.git("status --short"), "M src/app.rs");
    }
}

#[test]
fn a_hook_that_is_not_shell_keeps_its_name_and_its_neighbours() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    let by_own_name = "#!/usr/bin/env python3\nimport os, sys\nhere, name = os.path.split(sys.argv[0])\n\
                       print(name, open(here + '/greeting').read(), os.path.exists(here + '/../../README.md'))\n";
    repo.write(".git/hooks/greeting", "hello");
    repo.write(".git/hooks/runner", by_own_name);
    repo.write(".git/hooks/pre-commit", by_own_name);
    let listing = || node.sh(&repo, "cd .git; ls -F . hooks; cat hooks/pre-commit").finish().printed();
    node.sh(&repo, "cd .git/hooks; chmod +x runner pre-commit; ln -s runner pre-push").finish().printed();
    repo.clone_as("server", "--bare");
    let before = listing();

    ctl!(node, "setup --host git").at(&repo).ok();
    let said = node.sh(&repo, "(git commit --allow-empty -m x; git push ../server main) 2>&1").finish().printed();
    assert!(said.contains("pre-commit hello True") && said.contains("pre-push hello True"), "{said}");
    ctl!(node, "setup --remove").at(&repo).ok();
    assert_eq!(listing(), before);
}

#[test]
fn a_hook_that_the_last_release_renamed_gets_its_name_back() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    let wrapper = "#!/bin/sh\n# harnessd:begin\nharnessctl guard commit || exit 1\n# harnessd:end\n\
                   [ ! -x \"$0.before-harnessd\" ] || exec \"$0.before-harnessd\" \"$@\"\n";
    repo.write(".git/hooks/pre-commit", wrapper);
    repo.write(
        ".git/hooks/pre-commit.before-harnessd",
        "#!/usr/bin/env python3\nimport sys\nprint(sys.argv[0] + '!')\n",
    );
    let script = "chmod +x .git/hooks/pre-commit*; harnessctl setup --host git; git commit --allow-empty -m x 2>&1";
    assert!(node.sh(&repo, script).finish().printed().contains("/pre-commit!"));
}
