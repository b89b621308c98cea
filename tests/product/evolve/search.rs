use std::collections::BTreeSet;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::json;

use super::lab::{Lab, READ_N, RETRY, SCORE_N, SMALL, essence};
use crate::support::{Mcp, Node, column, length, text, wait_until};

#[test]
fn the_example_improves_on_holdout_and_the_same_seed_gives_the_same_result() {
    let node = Node::new("a");
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/helpdesk");
    node.sh(node.dir(), &format!("cp -R '{}' helpdesk; rm -rf helpdesk/.metaharness", example.display()))
        .finish()
        .printed();
    let [first, second] = [2, 5].map(|jobs| ctl!(node, "evolve --repo helpdesk --confirm --concurrency {jobs}").ok());
    let (data, holdout) = (&first["data"], &first["data"]["holdout"]);
    assert!(first["success"] == true && data["improved"] == true && data["durationMs"].is_u64(), "{first}");
    assert!(holdout["parent"]["interval"][0].as_f64() > Some(0.0) && holdout["vanilla"]["score"].is_f64(), "{holdout}");
    assert_eq!((essence(data), &second["data"]["resumed"]), (essence(&second["data"]), &json!(0)));
}

#[test]
fn a_plan_runs_and_writes_nothing_and_bounds_the_run() {
    let lab = Lab::climbing();
    lab.configure("retryPolicy = 'retry.json'", "cost_usd = 0.5");
    let plan = lab.data("evolve --generations 2 --children 2")["plan"].clone();
    assert_eq!((&plan["evaluations"], &plan["costUsd"], &plan["priced"]), (&json!(35), &json!(12.0), &json!(true)));
    assert!(text(&plan["warnings"][0]).contains("$13.50"), "{plan}");
    assert_eq!(lab.data("evolve --generations 2 --children 2 --max-cost 20")["plan"]["costUsd"], 17.5);
    lab.ctl("evolve --max-cost 13").refused(2, "invalid-request");
    lab.ctl(SMALL).refused(2, "invalid-request");
    assert!(lab.ctl("evolve").for_people().finish().printed().contains("Add --confirm"));

    let mut agent = Mcp::open(lab.ctl("mcp --tools all"));
    let advised = agent.ok("metaharness_evolve", json!({"generations": 2, "children": 2, "timeoutMs": 120_000}));
    assert_eq!((&advised["data"]["plan"], &advised["data"]["last"]), (&plan, &json!(null)));
    assert_eq!(agent.ok("metaharness_learn", json!({"maxCost": 20}))["data"]["plan"]["maxCostUsd"], 20.0);
    agent.refused("metaharness_evolve", json!({"confirm": true}), "invalid-request");
    agent.refused("metaharness_learn", json!({"run": true}), "invalid-request");
    agent.refused("metaharness_evolve", json!({"selection": "score --confirm"}), "invalid-request");
    assert!(!lab.repo.root.join(".metaharness").exists());

    let spent = lab.data(&format!("{SMALL} --max-cost 20"))["spent"].clone();
    let evaluations = spent["evaluations"].as_f64().unwrap();
    assert!(evaluations <= 35.0 && spent["costUsd"].as_f64() < Some(evaluations * 0.5), "{spent}");
    assert_eq!(agent.ok("metaharness_evolve", json!({}))["data"]["last"]["verdict"], "better");
}

#[test]
fn a_run_leaves_upstreams_files_and_changes_none_of_the_users() {
    let lab = Lab::climbing();
    lab.repo.commit();
    let data = lab.data(SMALL);
    let champion = text(&data["champion"]["id"]);
    assert_eq!((lab.repo.git("status --porcelain"), lab.file("reports/winner.json")), (String::new(), data.clone()));
    assert_eq!(lab.data("evolve show"), data);
    assert!(data["holdout"]["vanilla"].is_null() && text(&data["holdout"]["vanillaUnavailable"]).contains("status: 1"));

    let archive = lab.file("archive.json");
    assert_eq!((length(&archive), &archive[0]["children"][0]), (5, &json!("g1_v1")));
    assert_eq!(archive[1]["variant"]["mutationSurface"], "retryPolicy");
    assert_eq!(length(&lab.file("lineage.json")["edges"]), 4);
    let trace = &lab.file(&format!("runs/{champion}.json"))["traces"][0];
    assert_eq!(
        (&trace["variantId"], &trace["exitCode"], &trace["timedOut"]),
        (&json!(champion), &json!(0), &json!(false))
    );
    assert_ne!(lab.repo.read(&format!("{}/retry.json", text(&data["champion"]["dir"]))), RETRY);
    assert!(lab.repo.read(".metaharness/lineage.svg").contains(&format!("champion {champion}")));
    assert_eq!(ctl!(lab, "evolve show {champion}").ok()["diff"], data["diff"]);

    lab.repo.write("plain.json", "{\"attempts\": 0}\n");
    lab.configure("retryPolicy = 'retry.json'", "[vanilla]\nretryPolicy = 'plain.json'");
    assert_eq!(lab.data(SMALL)["holdout"]["vanilla"]["verdict"], "better");
    assert_eq!(lab.file("previous/reports/winner.json"), data);
}

#[test]
fn a_gain_that_does_not_hold_is_not_claimed() {
    for (on_holdout, verdict, regressions) in [("n=5", "inconclusive", 0), ("n=$((n == 1))", "worse", 7)] {
        let lab = Lab::new(&format!("{READ_N}read -r task; case $task in *holdout*) {on_holdout};; esac\n{SCORE_N}"));
        let run = ctl!(lab, "{SMALL} --alert-on-no-improvement --diagnose").finish();
        let data = &run.json()["data"];
        assert_eq!((run.status, &data["improved"], &data["verdict"]), (1, &json!(false), &json!(verdict)));
        assert_eq!(
            (length(&data["holdout"]["parent"]["regressions"]), &data["diagnosis"][0]["class"]),
            (regressions, &json!("low-score"))
        );
    }
}

#[test]
fn diagnose_names_the_failures_in_transcripts() {
    let lab = Lab::new("read -r task; task=${task#*answer\\\":}; printf '%s\\n' \"${task%%,\\\"files*}\"");
    let step =
        |tool: &str, obs: &str| json!({"actionRaw": json!({"tool": tool, "path": "a.py"}).to_string(), "obs": obs});
    let (edit, failing) = (step("edit", "ok"), step("run_tests", "1 failed"));
    let cases = [
        ("exploration-loop", json!([step("grep", "")]), "a.py"),
        ("edit-mechanics", json!([step("edit", "no match")]), "a.py"),
        ("localization-failure", json!([edit]), "b.py"),
        ("test-thrash", json!([edit, failing, failing, failing]), "a.py"),
        ("budget-exhaustion", json!(vec![&edit; 12]), "a.py"),
        ("wrong-fix", json!([edit, step("submit", "")]), "a.py"),
        ("low-score", json!([7, {"actionRaw": "{"}]), "a.py"),
    ];
    let task = |(id, transcript, file): &(_, _, _)| {
        format!(
            r#"{{"answer":{},"files":["{file}"],"id":"{id}","split":"train"}}"#,
            json!({"score": 0, "transcript": transcript})
        )
    };
    lab.repo.write("tasks.jsonl", &cases.each_ref().map(task).join("\n"));
    let diagnosis = lab.data("evolve --confirm --generations 1 --children 1 --diagnose")["diagnosis"].clone();
    assert_eq!(length(&diagnosis), cases.len(), "{diagnosis}");
    for found in diagnosis.as_array().unwrap() {
        assert!(text(&found["example"]).contains(&text(&found["class"])), "{found}");
    }
}

#[test]
fn each_way_of_searching_takes_its_own_course_and_changes_one_surface_at_a_time() {
    let lab = Lab::new("exit 1");
    let surfaces = [
        ("planner", "AGENTS.md", "## A\nx\n## B\ny\n## C\nzz\n"),
        ("contextBuilder", "c.toml", "window = 10\nrank = true\n"),
        ("reviewer", "r.md", "# Style\nx\n# Tests\ny\n"),
        ("retryPolicy", "retry.json", RETRY),
        ("toolPolicy", "t.json", "{\"allowShell\": false, \"allow\": [\"a\", \"b\"]}"),
        ("memoryPolicy", "m.yaml", "keep: 5\nkinds:\n  - a\n  - b\n"),
        ("scorePolicy", "s.json", "{\"bar\": 0.5}"),
    ];
    surfaces.iter().for_each(|(_, path, text)| lab.repo.write(path, text));
    lab.configure(&surfaces.map(|(surface, path, _)| format!("{surface} = '{path}'\n")).concat(), "");
    lab.tasks([4, 1, 7]);
    let (mut courses, mut changed) = (BTreeSet::new(), BTreeSet::new());
    for way in ["", "--selection clade", "--crossover", "--epistasis", "--curriculum", "--seed 1"] {
        let data = lab.data(&format!("evolve --confirm --sandbox mock --generations 20 --children 3 {way}"));
        assert!(data["simulated"] == true && data["improved"] == false, "{data}");
        for node in &data["variants"].as_array().unwrap()[1..] {
            let read = |id, path| lab.repo.read(&format!(".metaharness/variants/{}/{path}", text(id)));
            let differing =
                surfaces.iter().filter(|(_, path, _)| read(&node["id"], path) != read(&node["parents"][0], path));
            assert_eq!(differing.map(|(surface, ..)| *surface).collect::<Vec<_>>(), [text(&node["surface"])]);
            changed.insert(text(&node["surface"]));
        }
        assert!(courses.insert(data["variants"].to_string()), "{way} made no difference");
    }
    assert_eq!(changed.len(), 7);
}

#[test]
fn when_no_child_gains_each_selection_mode_takes_its_own_parents() {
    // Each of the three edits loses: `a` least, the short file next, and `b` most, though it passes more tasks.
    let lab = Lab::new(
        r#"read -r task; read -r line < retry.json; set -- 1 1 0 0
[ $(wc -l < AGENTS.md) = 1 ] && set -- 0.8 1 0 0
case $line in *'"b": false'*) set -- 0.5 0.5 0.5 0;; *false*) set -- 0.9 1 0 0;; esac
task=${task#*'"id":"train'}; shift ${task%%'"'*}; echo "{\"score\": $1}""#,
    );
    lab.repo.write("retry.json", "{\"a\": true, \"b\": true}\n");
    lab.repo.write("AGENTS.md", "# Title\n## Long\nwords\n");
    lab.configure("retryPolicy = 'retry.json'\nplanner = 'AGENTS.md'", "");
    lab.tasks([4, 0, 0]);
    let parents = |mode: &str, seed: u32| {
        let data = lab.data(&format!("evolve --confirm --generations 2 --children 3 --selection {mode} --seed {seed}"));
        let all = data["variants"].as_array().unwrap();
        let score = |id| all.iter().find(|node| node["id"] == id).unwrap()["score"].as_f64().unwrap();
        [4, 5].map(|child| score(text(&all[child]["parents"][0])))
    };
    // The baseline has no edit left, so its turn goes to `a`.
    let (a, short, b) = (0.475, 0.45, 0.375);
    for (mode, expected) in
        [("score", [a, a]), ("pareto", [a, short]), ("behavioral-diversity", [a, b]), ("niche-steering", [b, a])]
    {
        assert_eq!(parents(mode, 0), expected, "{mode}");
    }
    assert_eq!((0..20).map(|seed| parents("quality-diversity", seed)).find(|drawn| *drawn != [a, a]), Some([a, short]));
}

#[test]
fn a_level_stretch_is_crossed_and_a_search_with_nothing_left_stops() {
    let lab = Lab::new(&format!("{READ_N}echo \"{{\\\"score\\\": $((n > 8))}}\""));
    assert_eq!(lab.data("evolve --confirm --generations 6")["improved"], true);
    lab.repo.write("retry.json", "{\"attempts\": true}");
    let data = lab.data("evolve --confirm --generations 6 --sandbox mock");
    assert_eq!((length(&data["variants"]), &data["stopped"]), (2, &json!("no safe edit is left to try")));
}

#[test]
fn a_budget_covers_the_verdict_too() {
    let lab = Lab::climbing();
    let data = lab.data("evolve --confirm --generations 9 --max-evaluations 33");
    assert!(data["spent"]["evaluations"].as_u64() <= Some(33) && text(&data["stopped"]).contains("33"), "{data}");
    let data = lab.data("evolve --confirm --generations 9 --max-cost 0.31");
    assert!(data["spent"]["costUsd"].as_f64() <= Some(0.31) && text(&data["stopped"]).contains("$0.31"), "{data}");
    assert_eq!(lab.data(&format!("{SMALL} --fdr 0.001"))["verdict"], "inconclusive");
}

#[test]
fn a_killed_run_resumes_to_the_same_result() {
    // It stalls on the holdout for as long as a file that it can see is there.
    let lab = Lab::new("");
    let gate = lab.repo.beside("gate");
    let stall = format!("read -r task; case $task in *holdout*) [ -e {}/shut ] && sleep 600;; esac\n", gate.display());
    lab.repo.write("eval.sh", &[READ_N, &stall, SCORE_N].concat());
    lab.configure("retryPolicy = 'retry.json'", &format!("[sandbox]\nread = ['{}']", gate.display()));
    lab.repo.write("../gate/open", "");
    let unbroken = lab.data(SMALL);

    lab.repo.write("../gate/shut", "");
    for (signal, status) in [(Signal::SIGKILL, -1), (Signal::SIGINT, 3)] {
        let run = lab.ctl(SMALL).spawn();
        wait_until("it gets to the holdout", || run.stderr().contains("judging"));
        lab.ctl(SMALL).refused(3, "already-running");
        run.signal(signal);
        assert_eq!(run.finish().status, status);
    }
    let journal = lab.repo.read(".metaharness/journal.jsonl");
    lab.repo.write(".metaharness/journal.jsonl", &format!("{journal}{{\"outcome\":{{\"vari"));
    std::fs::remove_file(gate.join("shut")).unwrap();
    ctl!(lab, "{SMALL} --seed 1 --resume").refused(2, "not-found");

    let resumed = lab.data(SMALL);
    assert_eq!((essence(&resumed), &resumed["resumed"]), (essence(&unbroken), &json!(journal.lines().count() - 1)));
    let lines = lab.repo.read(".metaharness/journal.jsonl").lines().count();
    assert!(resumed["resumed"].as_u64() >= Some(10) && resumed["spent"]["evaluations"] == lines - 1, "{resumed}");
    assert_eq!(column(&lab.file("archive.json"), "score"), column(&unbroken["variants"], "score"));
}

#[test]
fn a_run_that_another_set_aside_can_be_brought_back() {
    let lab = Lab::climbing();
    let first = lab.data(SMALL);
    let is_replayed = || {
        let back = lab.data(&format!("{SMALL} --resume"));
        assert_eq!((essence(&back), &back["resumed"]), (essence(&first), &first["spent"]["evaluations"]));
        assert_eq!(lab.data("evolve show"), back);
    };
    let second = lab.data(&format!("{SMALL} --seed 1"));
    is_replayed();
    assert_eq!(lab.file("previous/reports/winner.json"), second);

    // As a kill just before the end leaves it.
    std::fs::remove_file(lab.repo.root.join(".metaharness/reports/winner.json")).unwrap();
    lab.repo.write("notes.txt", "any new file may change a score");
    assert!(lab.ctl(SMALL).finish().stderr.contains("--resume brings it back"));
    std::fs::remove_file(lab.repo.root.join("notes.txt")).unwrap();
    is_replayed();
}
