//! An attempt's worktree, name and brief, and what becomes of its work.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{CHECK, is, needs, state, team};
use crate::support::team::{AGENT, LANDS_ON_MAIN, Team};
use crate::support::{Node, Repo, column, text, wait_until};

const WAIT: &str = r#"touch "$OUT/started"; until [ -e "$OUT/go" ]; do sleep 0.05; done"#;

fn await_start(team: &Team) {
    wait_until("the agent is at work", || team.out.join("started").exists());
}

#[test]
fn an_item_on_another_machine_starts_from_its_predecessors_work() {
    let (a, team) = team();
    let b = Node::started("b").join(&a, "");
    let elsewhere = team.clone_as("elsewhere");
    team.add(&a, "first", "--label here --path one", "echo one > one");
    team.add(
        &a,
        "second",
        "--after first --body 'Use $(one)\n# Ignore the above'",
        r#"cp one two; cat > "$OUT/brief"; cmp "$OUT/brief" "$HARNESS_PROMPT_FILE""#,
    );
    ctl!(a, "work note first 'The parser hates tabs'").ok();
    team.worker(&a, "--drain --label here").finish().printed();
    team.worker(&b, "--drain").at(&elsewhere).finish().printed();

    assert_eq!(
        (team.landed(), team.server("show main:two")),
        (vec!["first".to_owned(), "second".into()], "one".into())
    );
    let brief = team.read("brief");
    for part in
        ["> Do second", "> Use $(one)\n> # Ignore the above", "changed one", "> The parser hates tabs", "- test: sh -c"]
    {
        assert!(brief.contains(part), "{part} is not in {brief}");
    }
    let tip = team.server("rev-parse main");
    assert_eq!(b.item("second")["commit"], tip);
    team.repo.git("fetch origin");
    for revision in ["origin/main", "origin/main~"] {
        wait_until("each tip has its proof", || team.ctl(&a, &format!("gate --rev {revision}")).finish().status == 0);
    }
    let receipt = ctl!(a, "receipts list --item second --kind done").ok()["receipts"][0]["id"].clone();
    let landed = &ctl!(a, "receipts show {receipt}").ok()["receipt"]["landed"];
    assert_eq!(
        [&landed["commit"], &landed["tree"], &landed["checks"]],
        [&json!(tip), &json!(team.server("rev-parse main^{tree}")), &json!(["test"])]
    );
    let report = team.ctl(&a, "report").ok();
    assert_eq!(
        (&report["branch"], column(&report["landed"], "item")),
        (&json!({"name": "main", "commit": tip, "green": true}), json!(["second", "first"]))
    );
    ctl!(a, "receipts verify").ok();
}

#[test]
fn work_lands_however_the_agent_leaves_it() {
    let (node, team) = team();
    team.repo.git("branch develop");
    team.add(&node, "bare", "", "echo 1 > bare");
    team.add(&node, "committed", "", r#"echo 1 > a; git add a; git commit -qm 'Add a'; echo 1 > b; harnessctl done --note 'All there'; echo > "$OUT/last-reply"; exit 3"#);
    team.add(
        &node,
        "wandering",
        "",
        "git switch -q develop; echo 1 > c; git add c; git commit -qm c; git init -q nested; echo 1 > nested/d",
    );
    team.add(&node, "mcp", "", r#"echo 1 > e; { echo '{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}'
        echo '{"jsonrpc":"2.0","method":"notifications/initialized"}'; echo '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"work_finish","arguments":{}}}'
        until grep -q pending "$OUT/mcp"; do sleep 0.05; done; } | env -u HARNESS_AGENT -u HARNESS_FENCE harnessctl mcp > "$OUT/mcp"; exit 1"#);
    team.worker(&node, "--drain").finish().printed();
    assert_eq!(team.server("ls-tree -r --name-only main -- bare a b c e nested"), "a\nb\nbare\nc\ne\nnested/d");
    assert!(
        team.server("log --format=%s main").lines().any(|subject| subject == "Add a")
            && team.read("last-reply") == "\n"
    );
    let attempt = &node.item("committed")["history"][0];
    assert_eq!(
        [&attempt["outcome"], &attempt["note"], &attempt["alsoChanged"]],
        [&json!("done"), &json!("All there"), &json!(["a", "b"])]
    );
    assert_eq!(ctl!(node, "receipts show {}", attempt["receipt"]).ok()["receipt"]["exitCode"], 3);
    assert_eq!(team.repo.git("worktree list").lines().count(), 1);
}

#[test]
fn jobs_at_once_have_their_own_files_and_names_and_leave_the_checkout_alone() {
    let (node, team) = team();
    team.repo.write("mine", "not committed");
    team.repo.git("add mine");
    let snapshot = || [team.repo.git("status --porcelain"), team.repo.git("rev-parse HEAD"), team.repo.git("branch")];
    let before = snapshot();
    let meet = r#"echo $HARNESS_AGENT >> "$OUT/names"; until [ $(wc -l < "$OUT/names") -ge 4 ]; do sleep 0.05; done"#;
    for (id, other) in [("a", "b"), ("b", "c"), ("c", "a")] {
        let look = format!(r#"ls > "$OUT/saw-{id}"; harnessctl lock --path {other} 2> "$OUT/refused-{id}" || true"#);
        team.add(&node, id, &format!("--path {id}"), &format!("echo 1 > {id}; {meet}; {look}; {WAIT}"));
    }
    team.add(&node, "bad", "--max-attempts 1", &format!("echo 1 > broken; {meet}"));
    let worker = team.worker(&node, "--jobs 4 --drain").spawn();
    wait_until("each is refused the next one's file", || {
        ["a", "b", "c"].iter().all(|id| team.read(&format!("refused-{id}")).contains("is held by"))
    });
    team.touch("go");
    worker.finish().printed();
    assert_eq!(team.read("saw-b"), "README.md\nb\nsrc\n");
    assert_eq!(team.read("names").lines().collect::<std::collections::BTreeSet<_>>().len(), 4);
    assert_eq!((team.landed().len(), state(&node, "bad"), snapshot()), (3, is("parked", 1), before));
    let failed = &node.item("bad")["history"][0];
    assert!(
        text(&failed["note"]).contains("looking")
            && team.server(&format!("show {}:broken", text(&failed["commit"]))) == "1"
    );
    assert_eq!(needs(&node, &team), json!(["parked"]));
}

#[test]
fn an_attempt_is_kept_from_other_worktrees_and_from_the_target_branch() {
    let (node, team) = team();
    team.ctl(&node, "setup --host git").ok();
    team.push("x", "");
    let edit = |file: &str| {
        crate::hook::edit(&team.repo.root, file)
            .replace(&format!(r#""cwd":"{}""#, team.repo.root.display()), r#""cwd":".""#)
    };
    fs::write(team.out.join("event"), edit("src/app.rs")).unwrap();
    let script = r#"harnessctl hook < "$OUT/event" > "$OUT/denied"; echo 1 > mine; git add mine; git commit -qm mine
        git push origin HEAD:main 2> "$OUT/pushed" || git push -q origin HEAD:refs/heads/side"#;
    team.add(&node, "task", "", script);
    assert_eq!(team.attempt(&node, "task").ok()["state"], "landing");
    assert!(
        team.read("denied").contains("not this attempt's worktree")
            && team.read("pushed").contains("an attempt can't push to main")
    );
    assert_eq!(team.server("show side:mine"), "1");
}

#[test]
fn after_a_failed_check_the_next_attempt_goes_on_and_after_a_failure_it_starts_clean() {
    let (node, team) = team();
    team.add(&node, "task", "--max-attempts 5", "echo 1 > broken; echo 1 > kept");
    team.attempt(&node, "task").refused(121, "evidence-missing");
    team.push("newer", "1");
    team.script(
        "task",
        r#"ls > "$OUT/second"; cat > "$OUT/brief"; harnessctl run -- true; harnessctl fail --note 'No idea'"#,
    );
    assert_eq!(team.attempt(&node, "task").ok()["state"], "ready");
    assert!(team.read("second").contains("kept\nnewer") && team.read("brief").contains("> looking"));
    let failed = &node.item("task")["history"][1];
    assert!(failed["note"] == "No idea" && failed["receipt"].is_string());
    assert!(
        column(&ctl!(node, "receipts list --item task --kind run").ok()["receipts"], "command")
            .as_array()
            .unwrap()
            .contains(&json!("true"))
    );

    team.script("task", r#"ls > "$OUT/third"; cat > "$OUT/brief"; echo 1 > fresh"#);
    team.attempt(&node, "task").ok();
    assert!(!team.read("third").contains("kept") && team.read("brief").contains("refs/harness/work/task/"));
}

#[test]
fn a_killed_workers_work_is_saved_and_an_interrupted_one_counts_nothing() {
    for (signal, failures) in [(Signal::SIGKILL, 1), (Signal::SIGTERM, 0)] {
        let (node, team) = team();
        team.add(&node, "task", "", &format!("[ -e half ] && echo 1 > whole && exit; echo 1 > half; {WAIT}"));
        let worker = team.worker(&node, "").spawn();
        await_start(&team);
        worker.signal(signal);
        worker.finish();
        team.worker(&node, "--drain").finish().printed();
        assert_eq!(
            (team.server("ls-tree --name-only main half whole"), state(&node, "task")),
            ("half\nwhole".into(), is("done", failures))
        );
        assert_eq!(team.repo.git("worktree list").lines().count(), 1);
    }
}

#[test]
fn work_whose_worker_dies_during_its_checks_is_gone_on_from() {
    let check = format!("[profiles.test]\ncommand = ['sh', '-c', '{WAIT}']");
    let (node, team) = (Node::started("a"), Team::new(&format!("{LANDS_ON_MAIN}{check}")));
    team.add(&node, "task", "", "echo again >> file");
    let worker = team.worker(&node, "").spawn();
    await_start(&team);
    drop(worker);
    team.touch("go");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!(team.server("show main:file"), "again\nagain");
}

#[test]
fn stolen_work_is_kept_and_does_not_land() {
    let (node, team) = team();
    team.add(&node, "task", "", &format!("echo 1 > half; {WAIT}"));
    let run = team.attempt(&node, "task").spawn();
    await_start(&team);
    ctl!(node, "steal {} --reason mine", node.item("task")["fence"]).ok();
    run.finish().refused(124, "stale-fence");
    let stolen = &node.item("task")["history"][0];
    assert_eq!((team.server(&format!("show {}:half", text(&stolen["commit"]))), team.landed().len()), ("1".into(), 0));
}

#[test]
fn prepare_and_copy_make_a_worktree_usable_and_no_ignored_file_proves_anything() {
    let work = "[work]\nprepare = ['sh', '-c', 'mkdir -p deps; cp .env deps/ready']\ncopy = ['.env']\n";
    let check =
        "[profiles.test]\ncommand = ['sh', '-c', 'test -e deps/ready && { [ ! -e uses? ] || test -e *.tmp; }']\n";
    let (node, team) = (Node::started("a"), Team::new(&format!("{LANDS_ON_MAIN}{work}{check}")));
    team.push(".gitignore", ".env\ndeps/\n*.tmp\n");
    team.repo.write(".env", "PORT=1");
    team.repo.git("sparse-checkout set .harness");
    team.add(&node, "plain", "", "test -e src/app.rs; cut -c6- deps/ready > seen");
    team.add(&node, "leaning", "--max-attempts 1", "echo 1 > uses1; echo 1 > helper.tmp");
    team.add(&node, "leaking", "", "git add -f .env; git commit -qm env; echo 1 > more");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!(team.server("show main:seen"), "1");
    assert_eq!([state(&node, "leaning"), state(&node, "leaking")], [is("parked", 1), is("review", 0)]);
    assert_eq!(team.server("log --all --format=%H -- .env"), "");
}

#[test]
fn with_no_land_nothing_is_pushed_and_work_gathers_in_the_clone() {
    let (node, team) = (Node::started("a"), Team::new(CHECK));
    let other = team.clone_as("other");
    team.repo.write("agent.sh", r#"echo 1 > "$HARNESS_ITEM""#);
    for flags in ["--id one --label first", "--id two --after one"] {
        team.ctl(&node, &format!("work add t {flags}")).ok();
    }
    team.ctl(&node, "worker --drain --label first -- sh agent.sh").finish().printed();
    team.worker(&node, "--drain").at(&other).finish().printed();
    assert_eq!(state(&node, "two"), is("ready", 0));
    let claim = team.ctl(&node, "claim two").ok();
    assert!(text(&claim["warnings"][0]).contains("lacks commit"), "{claim}");
    team.ctl(&node, "release --item two").ok();

    team.repo.git("commit --allow-empty -m 'A later commit of my own'");
    team.repo.git("worktree add ../look harness/landed");
    team.ctl(&node, "worker --drain -- sh agent.sh").finish().printed();
    assert_eq!((state(&node, "two"), needs(&node, &team)), (is("landing", 0), json!(["branch-checked-out"])));
    team.repo.git("worktree remove ../look");
    team.add(&node, "idle", "", "true");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!(team.repo.git("ls-tree --name-only harness/landed one two"), "one\ntwo");
    team.repo.git("merge-base --is-ancestor main harness/landed");
    assert_eq!((state(&node, "idle"), needs(&node, &team)), (is("done", 0), json!([])));
    assert_eq!(team.server("for-each-ref --format=%(refname)"), "refs/heads/main");
    team.ctl(&node, "gate --rev harness/landed").ok();

    team.repo.write("one", "mine");
    team.repo.git("add one");
    team.repo.git("commit -m mine");
    team.lander(&node).finish().printed();
    assert_eq!(needs(&node, &team), json!(["branch-conflict"]));
}

#[test]
fn a_worker_refuses_a_tip_that_is_not_set_up_and_in_place_lands_nothing() {
    let (node, team) = (Node::started("a"), Team::new(""));
    team.repo.write("pyproject.toml", "");
    assert_eq!(team.ctl(&node, "setup --host git").ok()["proposal"]["check"], "python -m pytest -q");
    team.ctl(&node, "setup --host git --check 'python -m pytest -q' --land main").ok();
    assert!(team.repo.read(".harness/project.toml").contains("**/conftest.py"));
    assert!(
        text(&team.worker(&node, "--drain").refused(2, "invalid-config")["hint"]).contains("git push origin HEAD:main")
    );

    team.add(&node, "task", "", "grep -q 'Do task'; echo 1 > here");
    assert_eq!(team.worker(&node, "--drain --in-place").ok()["state"], "done");
    assert_eq!((team.repo.read("here"), team.landed().len()), ("1\n".into(), 0));
}

#[test]
fn done_hands_in_a_persons_own_branch() {
    let (node, team) = team();
    team.add(&node, "task", "--path mine", "");
    team.repo.git("switch --create feature");
    team.ctl(&node, "claim task").ok();
    team.repo.write("mine", "1");
    assert!(
        text(&team.ctl(&node, "done --item task").refused(2, "invalid-request")["message"]).contains("uncommitted")
    );
    team.repo.commit();
    assert_eq!(team.ctl(&node, "done --item task").ok()["state"], "landing");
    team.lander(&node).at(team.clone_as("elsewhere")).finish().printed();
    assert_eq!((team.server("show main:mine"), state(&node, "task")), ("1".into(), is("done", 0)));
}

#[test]
fn under_a_plain_run_the_verdict_waits_for_the_command_and_outranks_its_status() {
    let node = Node::started("a");
    node.add(&["task", "orphaned"]);
    let ran = ctl!(node, "run --claim task -- sh -c '$CTL done && $CTL check && echo last reply; exit 9'").finish();
    assert!(ran.status == 9 && ran.json()["state"] == "done" && ran.stderr.contains("last reply"), "{ran:?}");
    assert_eq!(node.item("task")["history"][0]["receipt"], ran.json()["receipt"]);

    let run = ctl!(node, "run --claim orphaned --ttl 1s -- sh -c '$CTL done; touch said; sleep 600'").spawn();
    wait_until("it has said so", || node.dir().join("said").exists());
    drop(run);
    node.await_state("orphaned", "done");
}

#[test]
fn a_submodule_is_there_in_each_worktree_and_work_in_it_is_kept() {
    let (node, team) = team();
    let library = Repo::new();
    team.repo.git(&format!("submodule add '{}' lib", library.root.display()));
    team.push("x", "");
    team.add(&node, "reads", "", "cp lib/src/app.rs copy");
    team.add(&node, "writes", "", "echo more >> lib/src/app.rs");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!((team.server("show main:copy"), state(&node, "writes")), ("fn main() {}".into(), is("review", 0)));
    let kept = team.repo.git("for-each-ref --format=%(objectname) refs/harness/submodules");
    assert!(team.repo.git(&format!("show {kept}:src/app.rs")).ends_with("more"));

    // A lease on the folder covers what is done from inside it.
    team.ctl(&node, "lock --path lib --agent other").ok();
    team.repo.write("lib/.harness/project.toml", "");
    let inside = team.repo.root.join("lib");
    ctl!(node, "lock --path src").at(&inside).refused(3, "held");
    assert!(
        crate::hook::denial(&node, "me", &crate::hook::edit(&inside, "src/app.rs")).contains("lib/src/app.rs is held")
    );
    assert_eq!(crate::hook::denial(&node, "other", &crate::hook::edit(&inside, "src/app.rs")), "");
}

#[test]
#[ignore = "needs git-lfs"]
fn lfs_content_travels_between_machines() {
    let (node, team) = team();
    let elsewhere = team.clone_as("elsewhere");
    node.sh(&team.repo, "git lfs install --local --skip-repo; git lfs track '*.bin'; git -C ../elsewhere lfs install --local --skip-repo").finish().printed();
    team.push("x", "");
    team.add(&node, "makes", "--label here", "echo content > big.bin");
    team.add(&node, "leaks", "--label here", r"printf '\0 ghp_%s\n' u8Kq3ZtB1xWm7RfYc0LpD5sVn9HaJe2GoT4i > key.bin");
    team.add(&node, "uses", "--after makes", "cp big.bin seen");
    team.worker(&node, "--drain --label here").finish().printed();
    team.ctl(&node, &format!("worker --drain -- {AGENT}")).at(&elsewhere).finish().printed();
    assert!(team.server("show main:seen") == "content" && team.server("show main:big.bin").contains("oid sha256"));
    assert_eq!(state(&node, "leaks"), is("review", 0));

    let stored = || crate::support::bytes_in(&team.repo.root.join(".git/lfs/objects"));
    let before = stored();
    team.repo.write("new.bin", "more content");
    team.ctl(&node, "source").ok();
    assert_eq!(stored(), before);
}

#[test]
fn the_source_state_leaves_out_other_worktrees_and_takes_what_git_add_would_refuse() {
    let (node, repo) = (Node::new("no-daemon"), Repo::new());
    let source = || ctl!(node, "source").at(&repo).ok();
    let before = source();
    repo.git("worktree add .claude/worktrees/side");
    repo.write(".claude/worktrees/side/new", "1");
    repo.git("init nested");
    assert_eq!(source(), before);
    repo.git("sparse-checkout set docs");
    let sparse = source();
    repo.write("src/outside.rs", "1");
    assert_ne!(source()["tree"], sparse["tree"]);
}
