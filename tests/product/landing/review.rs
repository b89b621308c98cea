//! What waits for a person, and who can let it through.

use serde_json::json;

use super::{CHECK, is, needs, state, team};
use crate::support::team::{LANDS_ON_MAIN, Team};
use crate::support::{Node, text};

#[test]
fn work_that_could_move_the_goalposts_waits_for_a_person_who_sees_the_diff() {
    let project = format!(
        "{LANDS_ON_MAIN}review = ['**/conftest.py', 'migrations']\n[profiles.test]\ncommand = ['sh', './check.sh']"
    );
    let (node, team) = (Node::started("a"), Team::new(&project));
    team.push("check.sh", "true\n");
    let cases = [
        ("script", "echo 'exit 0' > check.sh", "check.sh"),
        ("skip", "echo skip > src/conftest.py", "src/conftest.py"),
        ("folder", "mkdir Migrations; echo drop > Migrations/1.sql", "Migrations/1.sql"),
        ("ci", "mkdir -p .github/workflows; echo on > .github/workflows/x.yml", "CI's"),
        ("host", "echo {} > .mcp.json", "host's"),
        ("settings", "echo '#' >> .harness/project.toml", "project's"),
        ("nothing", "true", "changes nothing"),
    ];
    cases.iter().for_each(|(id, script, _)| team.add(&node, id, "", script));
    team.worker(&node, "--drain --jobs 2").finish().printed();
    let report = team.ctl(&node, "report").ok();
    for (need, (id, _, reason)) in report["needsYou"].as_array().unwrap().iter().zip(cases) {
        assert!(need["item"] == id && need["kind"] == "review" && text(&need["message"]).contains(reason), "{need}");
    }
    assert_eq!((crate::support::length(&report["needsYou"]), team.landed().len()), (cases.len(), 0));
    assert!(team.ctl(&node, "report").for_people().finish().printed().contains("harnessctl work diff script"));
    team.ctl(&node, "run --path check.sh -- true").ok();

    let diff = ctl!(node, "work diff script").at(team.clone_as("elsewhere")).ok();
    assert!(text(&diff["diff"]).contains("+exit 0"));
    ctl!(node, "work approve script --commit abcdef12").refused(1, "verification-failed");
    assert_eq!(ctl!(node, "work approve script --commit {}", diff["commit"]).ok()["state"], "landing");
    ctl!(node, "work approve nothing").ok();
    ctl!(node, "work reject skip --note 'Fix the test instead'").ok();
    team.script("skip", r#"cat > "$OUT/brief"; git rm -q src/conftest.py; echo 1 > fixed"#);
    team.worker(&node, "--drain").finish().printed();
    assert!(["script", "nothing", "skip"].iter().all(|id| state(&node, id) == is("done", 0)));
    assert!(team.read("brief").contains("> Fix the test instead"));
}

#[test]
fn an_approval_survives_a_clean_move_and_not_a_different_change() {
    let (node, team) = (Node::started("a"), Team::new(&format!("{LANDS_ON_MAIN}review = ['left']\n{CHECK}")));
    team.add(&node, "task", "", "echo 1 > left");
    team.attempt(&node, "task").ok();
    let send_back = || {
        team.push("right", "");
        team.lander(&node).finish().printed();
        team.repo.git("rm right");
        team.push("other", &team.server("rev-parse main"));
        assert_eq!(state(&node, "task"), is("ready", 0));
    };
    ctl!(node, "work approve task").ok();
    send_back();
    assert_eq!(team.attempt(&node, "task").ok()["state"], "landing");
    send_back();
    team.script("task", "echo 2 > left");
    assert_eq!(team.attempt(&node, "task").ok()["state"], "review");
}

#[test]
fn an_approved_change_to_the_checks_lands_under_its_own_and_the_tips_rules_bind_queued_work() {
    let (node, team) = team();
    team.add(&node, "queued", "--priority 3", "echo 1 > guarded");
    team.attempt(&node, "queued").ok();
    let new = format!("{LANDS_ON_MAIN}review = ['guarded']\n[profiles.test]\ncommand = ['test', '-e', 'broken']\n");
    std::fs::write(team.out.join("new"), new).unwrap();
    team.add(&node, "redefine", "", r#"cp "$OUT/new" .harness/project.toml; touch broken"#);
    team.attempt(&node, "redefine").ok();
    ctl!(node, "work approve redefine").ok();
    team.lander(&node).finish().printed();
    assert_eq!((team.landed(), state(&node, "queued")), (vec!["redefine".to_owned()], is("review", 0)));
    team.ctl(&node, "gate --rev origin/main").ok();
}

#[test]
fn a_secret_in_any_commit_stays_on_its_machine() {
    let (node, team) = team();
    let key = ["ghp_", "9fK2mQ7xLp4Zr8Tn", "1Vb6Wc3Yd5Hs0Ja2Ge7U"].join("''");
    team.add(
        &node,
        "task",
        "",
        &format!("echo '{key}' > key; git add key; git commit -qm oops; git rm -q key; echo 1 > task"),
    );
    team.worker(&node, "--drain").finish().printed();
    assert!(
        text(&team.ctl(&node, "report").ok()["needsYou"][0]["message"]).contains("key has what looks like a secret")
    );
    assert_eq!(team.server("for-each-ref refs/harness"), "");
    ctl!(node, "work reject task --note 'Leave the key out'").ok();
    team.script("task", "true");
    team.worker(&node, "--drain").finish().printed();
    assert_eq!(
        (team.server("show main:task"), team.server("log --all --format=%H -- key")),
        ("1".into(), String::new())
    );
}

#[test]
fn nothing_that_descends_from_an_attempt_or_a_check_can_approve_or_administer() {
    let try_all = r#"for line in 'work approve waits' 'work reject waits --note x' 'grant add publish' 'steal 1 --reason x' invite 'token create --can read' 'key rotate' "backup $OUT/b" down
        do status=0; env -i "$CTL" --home "$HARNESS_HOME" --agent person $line || status=$?; echo $status >> "$OUT/statuses"; done"#;
    let project = format!(
        "{LANDS_ON_MAIN}[work]\nprepare = ['sh', '-c', '. $OUT/all.sh']\n[profiles.test]\ncommand = ['sh', '-c', '. $OUT/all.sh']"
    );
    let (node, team) = (Node::started("a"), Team::new(&project));
    team.script("all", "");
    team.add(&node, "waits", "", "true");
    team.attempt(&node, "waits").ok();
    team.script("all", try_all);
    let orphaned =
        r#"(setsid sh -c '. $OUT/all.sh; touch $OUT/tried' &); until [ -e $OUT/tried ]; do sleep 0.05; done"#;
    team.add(
        &node,
        "task",
        "",
        &format!("echo 1 > task; {}", if cfg!(target_os = "linux") { orphaned } else { ". $OUT/all.sh" }),
    );
    team.attempt(&node, "task").ok();
    assert_eq!((team.read("statuses"), state(&node, "waits")), ("6\n".repeat(27), is("review", 0)));
}

#[test]
fn a_guests_or_a_tokens_work_waits_for_review_and_only_a_peer_lands_it() {
    let (a, team) = team();
    let guest = Node::started("guest").join(&a, "--role guest");
    let token = text(&ctl!(a, "token create --agent ci --can read,work").ok()["token"]);
    for (node, token, id) in [(&guest, "", "guests"), (&a, &token, "tokens")] {
        team.add(&a, id, "", &format!("echo 1 > {id}"));
        assert_eq!(team.worker(node, "--drain").env("HARNESS_TOKEN", token).ok()["state"], "review");
        team.ctl(node, &format!("work approve {id}")).env("HARNESS_TOKEN", token).refused(6, "denied");
        team.lander(node).env("HARNESS_TOKEN", token).refused(6, "denied");
    }
    assert_eq!(needs(&a, &team), json!(["review", "review"]));
    ctl!(a, "work approve guests").ok();
    ctl!(a, "work reject tokens --note no").ok();
    team.script("tokens", "test ! -e tokens; echo 2 > ours");
    team.worker(&a, "--drain").finish().printed();
    assert_eq!(team.server("ls-tree --name-only main guests tokens ours"), "guests\nours");
}
