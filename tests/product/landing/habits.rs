//! What agents and people really do with git, none of which may lose work or leak any.

use super::{CHECK, is, needs, state, team};
use crate::support::team::{LANDS_ON_MAIN, Team};
use crate::support::{Node, text};

fn is_on_server(team: &Team, path: &str) -> bool {
    !team.server(&format!("log --all --format=%H -- {path}")).is_empty()
}

#[test]
fn a_new_board_that_reuses_an_id_and_a_fence_still_lands_its_work() {
    let (first, team) = team();
    for (node, file) in [(first, "one"), (Node::started("a"), "two")] {
        team.add(&node, "task", "", &format!("echo 1 > {file}"));
        team.worker(&node, "--drain").finish().printed();
    }
    assert_eq!(team.server("ls-tree --name-only main -- one two"), "one\ntwo");
}

#[test]
fn a_persons_unpushed_branch_and_stash_stay_in_their_clone() {
    let (node, team) = team();
    team.repo.git("switch -c private");
    team.repo.write("diary", "mine");
    team.repo.commit();
    team.repo.git("switch main");
    team.repo.write("draft", "mine");
    team.repo.git("stash push --include-untracked --message 'My draft'");
    team.add(&node, "on-top", "", "git switch -q --detach private; echo 1 > a");
    team.add(&node, "merged", "", "echo 1 > b; git add b; git commit -qm b; git merge -q --no-commit private");
    team.add(&node, "popped", "", "git stash pop -q; echo 1 > c");
    team.worker(&node, "--drain").finish().printed();

    assert_eq!(team.landed(), ["on-top"]);
    assert!(["merged", "popped"].iter().all(|id| state(&node, id) == is("review", 0)));
    assert!(!is_on_server(&team, "diary") && !is_on_server(&team, "draft"));
    assert!(team.repo.git("stash list").contains("My draft"));
}

#[test]
fn an_attempt_that_goes_on_from_its_predecessors_branch_lands_both_parts() {
    let (node, team) = team();
    let script = "if git switch -q feature; then echo 1 > b; else git switch -qc feature; echo 1 > a; git add a; git commit -qm a; exit 1; fi";
    team.add(&node, "task", "", script);
    team.worker(&node, "--drain").finish().printed();
    assert_eq!(team.server("ls-tree --name-only main -- a b"), "a\nb");
}

#[test]
fn an_amended_start_and_an_added_repository_land_as_the_agent_saw_them() {
    let (node, team) = team();
    team.push("shared", "theirs\n");
    team.add(&node, "amend", "", "echo ours > shared; git commit -qa --amend -m Mine");
    team.add(&node, "nested", "", "git init -q lib; echo 1 > lib/a; git -C lib add a; git -C lib -c user.name=a -c user.email=a@example.com commit -qm a; git add lib; git commit -qm lib");
    team.add(&node, "reset", "", "git reset -q --hard HEAD~; echo 1 > other");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!([team.server("show main:shared"), team.server("show main:lib/a")], ["ours", "1"]);
    assert_eq!([state(&node, "amend"), state(&node, "reset")], [is("done", 0), is("review", 0)]);
}

#[test]
fn an_unfinished_rebase_or_merge_never_lands() {
    let (node, team) = team();
    let fork = |file: &str| {
        format!("base=$(git rev-parse HEAD); echo 1 > {file}; git add .; git commit -qm one; one=$(git rev-parse HEAD)
            git switch -q --detach $base; echo 2 > {file}; git add .; git commit -qm two; echo 3 > {file}-late; git add .; git commit -qm late")
    };
    team.add(&node, "rebase", "", &format!("{}; git rebase $one || true", fork("a")));
    team.add(&node, "merge", "", &format!("{}; git tag side $one; git merge side || true", fork("b")));
    team.attempt(&node, "rebase").finish();
    team.attempt(&node, "merge").ok();
    assert_eq!([state(&node, "rebase"), state(&node, "merge")], [is("ready", 1), is("review", 0)]);
    team.script("rebase", "true");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!([team.server("show main:a"), team.server("show main:a-late")], ["2", "3"]);
}

#[test]
fn a_check_is_guarded_in_a_subfolder_and_behind_a_link() {
    let project =
        format!("{LANDS_ON_MAIN}[profiles.test]\ncommand = ['sh', '-c', 'sh link.sh && cd web && sh check.sh']");
    let (node, team) = (Node::started("a"), Team::new(&project));
    std::os::unix::fs::symlink("real.sh", team.repo.root.join("link.sh")).unwrap();
    team.push("real.sh", "true\n");
    team.push("web/check.sh", ": web\n");
    team.add(&node, "folder", "", "echo exit > web/check.sh");
    team.add(&node, "link", "", "echo exit > real.sh");
    team.worker(&node, "--drain").finish().printed();
    assert!(["folder", "link"].iter().all(|id| state(&node, id) == is("review", 0)));
}

#[test]
fn a_secret_that_was_taken_out_or_copied_reaches_no_remote() {
    let (node, team) = (Node::started("a"), Team::new(&format!("{LANDS_ON_MAIN}[work]\ncopy = ['.env']\n{CHECK}")));
    team.push(".gitignore", ".env\n");
    team.repo.write(".env", "PLACE=here\n");
    let token = ["ghp", "u8Kq3ZtB1xWm7RfYc0LpD5sVn9HaJe2GoT4i"].join("_");
    let script = format!("echo {token} > key; git add key; git commit -qm key; git rm -q key; echo 1 > fine");
    team.add(&node, "removed", "", &script);
    team.add(&node, "copied", "", "cp .env backup");
    team.worker(&node, "--drain").finish().printed();
    ctl!(node, "work approve removed").ok();
    team.lander(&node).finish().printed();
    assert_eq!([state(&node, "removed"), state(&node, "copied")], [is("done", 0), is("review", 0)]);
    assert!(is_on_server(&team, "fine") && !is_on_server(&team, "key") && !is_on_server(&team, "backup"));
}

#[test]
fn a_tip_that_cannot_be_prepared_is_red_and_an_urgent_item_mends_it() {
    let project = format!("{LANDS_ON_MAIN}[work]\nprepare = ['sh', '-c', '! ls bad*']\n{CHECK}");
    let (node, team) = (Node::started("a"), Team::new(&project));
    team.push("bad-lock", "");
    team.add(&node, "task", "", "echo 1 > a");
    team.worker(&node, "--drain").finish();
    assert_eq!((needs(&node, &team), state(&node, "task").1), (serde_json::json!(["red-branch"]), 0));
    team.add(&node, "mend", "--priority 0", r#"cat > "$OUT/brief"; rm bad-lock"#);
    team.worker(&node, "--drain").finish().printed();
    assert!(team.landed() == ["mend", "task"] && team.read("brief").contains("`prepare`"));
}

#[test]
fn a_worker_outlives_a_broken_project_file_on_the_tip() {
    let (node, team) = team();
    let elsewhere = team.clone_as("elsewhere");
    let _worker = team.worker(&node, "").at(&elsewhere).spawn();
    team.add(&node, "first", "", "echo 1 > a");
    crate::support::wait_until("the worker is at work", || state(&node, "first") == is("done", 0));
    team.script("second", "echo 1 > b");
    team.push(".harness/project.toml", "[land");
    ctl!(node, "work add Second --id second").at(&elsewhere).ok();
    let report = || ctl!(node, "report").at(&elsewhere).ok();
    crate::support::wait_until("the tip is red", || report()["needsYou"][0]["kind"] == "red-branch");
    assert!(text(&report()["needsYou"][0]["message"]).contains("project.toml"));
    team.repo.git("revert --no-edit HEAD");
    team.repo.git("push origin main");
    crate::support::wait_until("the work goes on", || state(&node, "second") == is("done", 0));
}

#[test]
fn a_python_project_imports_from_the_worktree() {
    let (node, team) = team();
    team.push("pyproject.toml", "");
    team.add(&node, "task", "", r#"[ "$PYTHONPATH" = "$PWD/src:$PWD:/installed" ]; echo 1 > a"#);
    team.worker(&node, "--drain").env("PYTHONPATH", "/installed").finish().printed();
    assert_eq!(state(&node, "task"), is("done", 0));
}
