//! The queue: what it holds, what it sends back, and that it lands each item once.

use std::fs;

use serde_json::json;

use super::{is, needs, state, team};
use crate::support::{Node, text, wait_until};

#[test]
fn queued_work_keeps_its_files_until_it_lands_past_the_servers_guard() {
    let (node, team) = team();
    ctl!(node, "setup").at(team.repo.beside("server")).ok();
    team.add(&node, "first", "--path src", "echo 1 > src/new; echo 1 > beyond");
    team.add(&node, "second", "--path src/app.rs", "");
    assert_eq!(team.attempt(&node, "first").ok()["state"], "landing");
    assert_eq!(team.ctl(&node, "claim second").refused(3, "held")["item"], "first");
    team.ctl(&node, "lock --path beyond").refused(3, "held");
    team.ctl(&node, "claim first").refused(3, "held");

    // While it is blocked it can't land, and holds nothing.
    ctl!(node, "work edit first --after second").ok();
    team.lander(&node).finish().printed();
    team.ctl(&node, "run --path beyond -- true").ok();
    assert_eq!(state(&node, "first"), is("blocked", 0));
    ctl!(node, "work edit first --remove-after second").ok();
    team.lander(&node).finish().printed();
    assert_eq!(team.landed(), ["first"]);
    team.ctl(&node, "claim second").ok();
    // The attempt's own run proved that very tree.
    assert_eq!(team.read("checks").lines().count(), 1);
    let references = team.server("for-each-ref --format=%(refname) refs/harness");
    assert!(references.starts_with("refs/harness/landed/") && references.lines().count() == 1, "{references}");
}

#[test]
fn work_on_a_held_file_waits_behind_its_holder_uncounted() {
    let (node, team) = team();
    let fence = team.ctl(&node, "lock --path README.md --agent other").fence();
    team.add(&node, "task", "--path src", "echo more >> README.md");
    team.worker(&node, "--max-runs 1").finish().printed();
    assert_eq!((state(&node, "task"), team.landed().len()), (is("waiting", 0), 0));
    team.ctl(&node, "run --path src -- true").ok();
    team.server("update-ref refs/harness/landed/1/old/work main");
    ctl!(node, "release {fence} --agent other").ok();
    team.lander(&node).finish().printed();
    assert_eq!(
        (team.landed(), team.server("for-each-ref refs/harness/landed/1")),
        (vec!["task".to_owned()], String::new())
    );
}

#[test]
fn of_two_greens_that_make_a_red_one_lands_and_one_goes_back_with_the_log() {
    let (node, team) = team();
    for id in ["a", "left", "b", "right", "c"] {
        team.add(&node, id, "", &format!(r#"echo {id} >> "$OUT/runs"; echo 1 > {id}"#));
        team.attempt(&node, id).ok();
    }
    team.server_hook("post-receive", r#"grep refs/heads/main | cut -d' ' -f2 >> "$OUT/tips""#);
    team.lander(&node).finish().printed();
    assert_eq!(
        (team.landed(), state(&node, "right")),
        (["a", "left", "b", "c"].map(String::from).into(), is("ready", 0))
    );
    let note = text(&node.item("right")["history"][0]["note"]);
    assert!(note.contains("looking") && note.contains("Do left"), "{note}");
    assert_eq!(team.read("runs").lines().count(), 5);
    team.repo.git("fetch origin");
    team.read("tips").lines().for_each(|tip| drop(team.ctl(&node, &format!("gate --rev {tip}")).ok()));
}

#[test]
fn a_conflict_goes_back_marked_and_counts_only_the_third_time() {
    let (node, team) = team();
    team.add(
        &node,
        "task",
        "",
        r#"cp README.md "$OUT/seen"; cat > "$OUT/brief"; echo "mine $HARNESS_FENCE" > README.md"#,
    );
    for (round, failures) in [0, 0, 1].into_iter().enumerate() {
        team.attempt(&node, "task").ok();
        team.push("README.md", &format!("theirs {round}\n"));
        team.lander(&node).finish().printed();
        assert_eq!(state(&node, "task"), is("ready", failures));
    }
    assert!(team.read("seen").contains("<<<<<<<") && team.read("brief").contains("marked in: README.md"));
    team.script("task", "true");
    assert!(text(&team.attempt(&node, "task").refused(121, "evidence-missing")["message"]).contains("still marked"));
    team.script("task", r#"grep "marked in: README.md" "$HARNESS_PROMPT_FILE"; echo both > README.md"#);
    team.worker(&node, "--drain").finish().printed();
    assert_eq!(team.server("show main:README.md"), "both");
}

#[test]
fn an_item_that_conflicted_holds_the_file_until_it_lands_so_that_no_rival_overtakes_it() {
    let (node, team) = team();
    team.add(&node, "loser", "", "echo loser > README.md; echo 1 > other");
    team.attempt(&node, "loser").ok();
    team.push("README.md", "theirs\n");
    team.lander(&node).finish().printed();
    assert_eq!(node.item("loser")["paths"], json!(["README.md"]));

    team.script("loser", r#"echo mended > README.md; touch "$OUT/began"; until [ -e "$OUT/go" ]; do sleep 0.05; done"#);
    let retry = team.attempt(&node, "loser").spawn();
    wait_until("the second attempt has begun", || team.out.join("began").exists());
    team.add(&node, "rival", "", "echo rival > README.md");
    team.attempt(&node, "rival").ok();
    assert_eq!(state(&node, "rival"), is("waiting", 0));
    team.touch("go");
    retry.finish().printed();
    team.lander(&node).finish().printed();
    assert_eq!(team.server("show main:README.md"), "mended");
    assert_eq!([state(&node, "loser"), state(&node, "rival")], [is("done", 0), is("ready", 0)]);
}

#[test]
fn a_red_tip_blames_no_item_and_pauses_all_but_the_urgent() {
    let (node, team) = team();
    team.push("broken", "");
    team.add(&node, "early", "", "echo 1 > early");
    team.worker(&node, "--drain").finish().printed();
    team.add(&node, "late", "", "echo 1 > late");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!([state(&node, "early"), state(&node, "late")], [is("landing", 0), is("ready", 0)]);
    assert_eq!(
        (needs(&node, &team), &team.ctl(&node, "report").ok()["branch"]["green"]),
        (json!(["red-branch"]), &json!(false))
    );
    team.ctl(&node, "run --path early -- true").ok();

    team.add(&node, "mend", "--priority 0", "rm broken");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!((team.landed(), needs(&node, &team)), (["mend", "early", "late"].map(String::from).into(), json!([])));
}

#[test]
fn a_tip_that_was_red_by_a_flake_is_tested_again() {
    let (node, team) = team();
    team.touch("red");
    team.add(&node, "task", "", "echo 1 > task");
    let _worker = team.worker(&node, "").spawn();
    wait_until("the tip is red", || needs(&node, &team) == json!(["red-branch"]));
    fs::remove_file(team.out.join("red")).unwrap();
    assert_eq!(node.await_state("task", "done")["attempts"], 1);
}

#[test]
fn a_rewrite_of_the_branch_stays_and_the_report_names_what_it_dropped() {
    let (node, team) = team();
    team.add(&node, "dropped", "", "echo 1 > dropped");
    team.worker(&node, "--drain").finish().printed();
    team.add(&node, "later", "", "echo 1 > later");
    team.attempt(&node, "later").ok();
    team.server("update-ref refs/heads/main main~");
    team.lander(&node).finish().printed();
    assert_eq!(team.server("ls-tree --name-only main dropped later"), "later");
    let need = &team.ctl(&node, "report").ok()["needsYou"][0];
    assert_eq!([&need["kind"], &need["item"], &need["hint"]], ["dropped", "dropped", "harnessctl work reopen dropped"]);
}

#[test]
fn a_refused_push_loses_nothing_and_a_machine_that_may_push_lands_it() {
    let (node, team) = team();
    team.server_hook(
        "pre-receive",
        r#"[ -n "$MAY_PUSH" ] || ! grep -q refs/heads/main || { echo protected; exit 1; }"#,
    );
    team.add(&node, "task", "", "echo 1 > task");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!((state(&node, "task"), needs(&node, &team)), (is("landing", 0), json!(["push-refused"])));
    assert!(team.ctl(&node, "doctor").finish().stdout.contains("was refused"));
    team.lander(&node).at(team.clone_as("elsewhere")).env("MAY_PUSH", "yes").finish().printed();
    assert_eq!((team.landed(), needs(&node, &team)), (vec!["task".to_owned()], json!([])));

    team.server_hook("pre-receive", "echo no credential; exit 1");
    assert!(team.ctl(&node, "doctor").finish().stdout.contains("refused a push"));
    team.add(&node, "stranded", "", "echo 1 > stranded");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!(needs(&node, &team), json!(["push-refused", "push-refused"]));
    team.server_hook("pre-receive", "");
    team.lander(&node).finish().printed();
    assert_eq!(team.landed(), ["task", "stranded"]);
}

#[test]
fn an_item_lands_once_whichever_step_its_lander_dies_at() {
    let steps = [
        ("post-receive", "candidates", false),
        ("pre-receive", "refs/heads/main", true),
        ("post-receive", "refs/heads/main", true),
    ];
    for (hook, reference, is_recorded) in steps {
        let (a, team) = team();
        let b = Node::started("b").join(&a, "");
        team.add(&a, "task", "", "echo 1 > task");
        team.attempt(&a, "task").ok();
        let kill = r#"until [ -s "$OUT/pid" ]; do sleep 0.02; done; kill -9 $(cat "$OUT/pid"); exit 1"#;
        team.server_hook(hook, &format!("grep -q {reference} || exit 0; {kill}"));
        let lander = team.ctl(&a, "worker --land-only --ttl 2s").spawn();
        fs::write(team.out.join("pid"), lander.pid().to_string()).unwrap();
        lander.finish();
        team.server_hook(hook, "");
        if is_recorded {
            ctl!(a, "work cancel task").refused(3, "held");
            ctl!(a, "work reject task --note no").refused(3, "held");
        }
        team.lander(&b).at(team.clone_as("elsewhere")).finish().printed();
        assert_eq!(
            (team.landed(), &a.item("task")["commit"]),
            (vec!["task".to_owned()], &json!(team.server("rev-parse main"))),
            "{hook}"
        );
    }
}

#[test]
fn a_push_by_a_person_during_the_checks_is_built_on() {
    let (node, team) = team();
    team.add(&node, "task", "", "echo 1 > task");
    team.attempt(&node, "task").ok();
    team.repo.git("commit --allow-empty -m theirs");
    team.repo.git("push origin main:later");
    team.server_hook(
        "post-receive",
        "! grep -q candidates || git merge-base --is-ancestor later main || git update-ref refs/heads/main later",
    );
    team.lander(&node).finish().printed();
    assert_eq!(team.server("log -2 --format=%s main"), "Do task\ntheirs");
}

#[test]
fn a_claimed_item_that_becomes_blocked_is_not_done() {
    let node = Node::started("a");
    node.add(&["task", "earlier"]);
    ctl!(node, "claim task").ok();
    ctl!(node, "work edit task --after earlier").ok();
    ctl!(node, "done --item task").refused(3, "blocked");
}
