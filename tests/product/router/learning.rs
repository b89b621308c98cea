//! Training, retraining from outcomes, and evaluation.

use serde_json::json;

use super::rows::{EASY, HARD, PRICES, assert_near, number, predict, prompt, row, serve, train, write};
use crate::support::{Api, Node, column, text, wait_until};

#[test]
fn each_method_learns_quality_and_cost_though_some_rows_lack_a_model() {
    let gapped = |index: usize| {
        let mut row = row(index);
        match index % 5 {
            0 => drop(row["outcomes"].as_object_mut().unwrap().remove("large")),
            1 => row["outcomes"]["small"] = json!(null),
            _ => {}
        }
        row
    };
    for method in ["blend", "ridge", "knn", "fastgrnn", "bandit"] {
        let node = Node::started("a");
        let trained = train(&node, &format!("--method {method}"), (0..100).map(gapped));
        assert_eq!(json!([trained["role"], trained["models"]["large"]["rows"]]), json!(["incumbent", 80]));
        for (start, model, cost) in [(EASY, "small", 0.1), (HARD, "large", 0.3)] {
            let picked = ctl!(node, "route pick '{start} unit77x'").ok();
            assert_eq!(json!([picked["model"], picked["routedBy"]]), json!([model, method]));
            assert_near(&picked["predictions"]["large"]["costUsd"], cost, 0.04);
        }
    }
}

#[test]
fn a_caller_may_route_by_its_own_embeddings_and_give_scores_without_costs() {
    let node = Node::new("a").with_config(PRICES).running();
    let scored = |index: usize| json!({"embedding": [index % 2, 1 - index % 2, index % 3], "scores": {"small": index % 2, "large": 1}});
    assert_eq!(train(&node, "", (0..60).map(scored))["embeddingSize"], 3);
    for (embedding, model) in [("[1, 0, 1]", "small"), ("[0, 1, 1]", "large")] {
        assert_eq!(ctl!(node, "route pick --embedding -").input(embedding).ok()["model"], model);
    }
    ctl!(node, "route pick hello --embedding -").input("[1, 0]").refused(2, "invalid-request");
    let wrong = "{\"embedding\": [1, 0, 1]}\n{\"embedding\": [1]}";
    assert_eq!(ctl!(node, "route predict -").input(wrong).refused(2, "invalid-request")["line"], 2);
    write(&node, "rows", (0..60).map(scored));
    assert_near(&ctl!(node, "route eval rows --folds 2").ok()["models"]["large"]["costUsd"], 0.02, 1e-9);
}

#[test]
fn retraining_learns_from_outcomes_that_each_saw_one_model() {
    let node = Node::new("a").with_config(&format!("[router]\nexplore = 0.9\n{PRICES}")).running();
    ctl!(node, "route train").refused(2, "invalid-request");
    let mut api = Api::connect(&node);
    for index in 0..150 {
        let run = |model: &str| {
            [f64::from(index % 2 == 0 || model == "large"), if model == "large" { 0.5 } else { 0.1 }, 1.0]
        };
        let served = serve(&mut api, &json!({"prompt": prompt(index), "task": index.to_string()}), run);
        assert_near(&served["probability"], if served["model"] == "small" { 0.4 } else { 0.3 }, 1e-9);
    }
    let trained = ctl!(node, "route train").ok();
    assert_eq!(json!([trained["role"], trained["rows"], trained["loggedRows"]]), json!(["incumbent", 150, 150]));
    let [easy, hard] = [EASY, HARD].map(|start| predict(&node, "", &format!("{start} unit77x")));
    for (found, quality) in [(&easy["small"], 1.0), (&hard["small"], 0.0), (&hard["large"], 1.0)] {
        assert_near(&found["quality"], quality, 0.2);
    }
    assert_eq!(trained["picks"]["by"], "predictions", "{trained}");
    let picks = [EASY, HARD].map(|start| ctl!(node, "route pick '{start} unit77x'").ok()["goal"]["costWeight"].clone());
    assert_eq!(picks, [0, 1].map(|_| number(&trained["picks"]["costWeight"])));
    // A file's rows are kept for the next retraining, and no outcome counts twice.
    assert_eq!(train(&node, "--outcomes", (0..10).map(row))["rows"], 160);
    assert_eq!(ctl!(node, "route train").ok()["rows"], 160);
}

#[test]
fn a_router_that_has_seen_one_tier_still_escalates_to_the_others() {
    let node = Node::started("a");
    serve(&mut Api::connect(&node), &json!({"prompt": "Fix a typo", "bar": 0}), |_| [1.0, 0.25, 1.0]);
    ctl!(node, "route train").ok();
    assert_eq!(ctl!(node, "route pick 'Fix a typo' --checked").ok()["escalation"], json!(["sonnet", "opus"]));
}

#[test]
fn a_model_that_is_no_longer_configured_is_not_learnt() {
    let mut node = Node::started("a");
    assert_eq!(serve(&mut Api::connect(&node), &json!({"prompt": "Fix a typo"}), |_| [1.0; 3])["model"], "opus");
    node.kill();
    let node = node.with_config(PRICES).running();
    serve(&mut Api::connect(&node), &json!({"prompt": "Fix a typo"}), |_| [0.5, 2.0, 1.0]);
    assert_eq!(ctl!(node, "route train").ok()["rows"], 1);
    let picked = ctl!(node, "route pick 'Fix a typo' --checked").ok();
    assert_eq!(json!([picked["model"], picked["escalation"]]), json!(["small", ["medium", "large"]]));
}

#[test]
fn a_bandit_learns_as_it_serves_and_remembers_after_a_kill() {
    let mut node = Node::started("a");
    train(&node, "--method bandit", (0..24).map(row));
    let (mut api, easy) = (Api::connect(&node), prompt(0));
    let mut attempt = |task: usize| {
        let run = |model: &str| [f64::from(model == "large"), 0.1, 1.0];
        serve(&mut api, &json!({"prompt": easy, "task": task.to_string(), "bar": 0.7}), run)["model"] == "small"
    };
    let [early, _, late] = [0, 20, 40].map(|from| (from..from + 20).filter(|task| attempt(*task)).count());
    assert!(early > late && late <= 2, "{early} {late}");
    let learnt = predict(&node, "", &easy);
    assert!(number(&learnt["small"]["quality"]) < 0.65, "{learnt}");
    node.kill();
    node.start();
    assert_eq!(predict(&node, "", &easy), learnt);
}

#[test]
fn training_shows_progress_holds_nothing_up_and_leaves_no_trace_if_killed() {
    let mut node = Node::started("a");
    train(&node, "", (0..20).map(row));
    let before = ctl!(node, "route status").ok();
    write(&node, "many", (0..20_000).map(row));
    let training = ctl!(node, "route train many").spawn();
    wait_until("progress is shown", || training.stderr().contains("training: "));
    ctl!(node, "route train").refused(3, "already-running");
    assert_eq!(ctl!(node, "route pick hello").ok()["version"], 1);
    node.kill();
    training.finish().refused(5, "no-daemon");
    node.start();
    assert_eq!(ctl!(node, "route status").ok(), before);
}

#[test]
fn eval_gives_figures_that_match_a_case_worked_on_paper_and_draws_them() {
    let node = Node::started("a");
    let named = |index| serde_json::from_str(&row(index).to_string().replace("small", "<small&>")).unwrap();
    write(&node, "train", (100..200).map(named));
    let partial = json!({"prompt": "p", "outcomes": {"huge": {"quality": 1, "cost_usd": 9}}});
    write(&node, "test", (200..240).map(named).chain([partial]));
    ctl!(node, "route eval test").refused(2, "not-found");
    ctl!(node, "route train train").ok();

    // From `small` (0.5 at 0.02) a perfect router reaches 1 at 0.155, and `large` alone reaches it at 0.2.
    let found = ctl!(node, "route eval test --svg curve.svg").ok();
    assert_eq!(json!([found["rows"], found["skipped"], found["seen"], found["reference"]]), json!([40, 1, 0, "large"]));
    for (score, c95, auc) in
        [(&found, 0.7075, 0.8125), (&found["oracle"], 0.7075, 0.8125), (&found["randomMixing"], 0.91, 0.75)]
    {
        assert_near(&score["c95"], c95, 1e-6);
        assert_near(&score["auc"], auc, 1e-3);
    }
    assert_eq!(found["unknown"], json!(["huge"]));
    let weight = &found["methods"]["blend"]["goal"]["costWeight"];
    assert_eq!(ctl!(node, "route pick '{}' --cost-weight {weight}", prompt(200)).ok()["model"], "<small&>");
    assert_near(&found["cascade"]["costUsd"], 0.17, 1e-9);
    let svg = std::fs::read_to_string(node.dir().join("curve.svg")).unwrap();
    assert!(
        svg.matches("<polyline").count() == 7 && svg.contains("&lt;small&amp;&gt;") && !svg.contains("NaN"),
        "{svg}"
    );
    assert_eq!(ctl!(node, "route eval test --train train").env("HARNESS_HOME", node.dir().join("none")).ok(), found);

    let flattered = ctl!(node, "route eval train").for_people().finish();
    assert!(flattered.stderr.contains("trained on 100 of these prompts"), "{flattered:?}");
    assert!(
        ["With no flags", "C95", "AUC", "--cost-weight", "random mixing", "oracle", "fastgrnn"]
            .iter()
            .all(|word| flattered.printed().contains(word))
    );
    let predicted = ctl!(node, "route predict test").ok()["predictions"].clone();
    let ids = column(&predicted, "id");
    assert_eq!((text(&ids[0]), &ids[40]), ("r200".into(), &json!(41)));
}
