//! What a pick with no flags gets, from no evidence to a router that has earned its place.

use serde_json::{Value, json};

use super::rows::{
    EASY, HARD, PRICES, assert_kept, assert_near, follow, number, predict, prompt, row, serve, train, write,
};
use crate::support::{Api, Mcp, Node, text};

fn pick(node: &Node, line: &str) -> Value {
    let picked = ctl!(node, "route pick {line}").ok();
    json!([picked["model"], picked["routedBy"]])
}

/// `small` does less well the higher the `level` is, and `large` does nearly all.
fn noisy(prompt: &str, level: usize, rng: &mut fastrand::Rng) -> Value {
    let mut outcome = |chance: f64, cost: f64| json!({"quality": u8::from(rng.f64() < chance), "cost_usd": cost});
    json!({"prompt": prompt, "outcomes": {"small": outcome(1.0 - level as f64 / 10.0, 0.1), "large": outcome(0.97, 1.0)}})
}

#[test]
fn untrained_a_lone_pick_gets_the_dearest_and_a_checked_task_the_cheapest() {
    let node = Node::new("a").with_config(&format!("[router]\nbar = 0.7\n{PRICES}")).running();
    for (flags, model) in [
        ("", "large"),
        ("--bar 0.2", "large"),
        ("--cost-weight 5", "large"),
        ("--bar 0", "small"),
        ("--checked", "small"),
        ("--checked --bar 0.9", "large"),
        ("--task t", "small"),
        ("--task u --checked=false", "large"),
    ] {
        for prompt in [EASY, HARD] {
            assert_eq!(pick(&node, &format!("'{prompt}' {flags}")), json!([model, "untrained"]), "{flags}");
        }
    }
    assert_eq!(pick(&node, "work --task t --failures 1"), json!(["medium", "escalation"]));
    assert_eq!(pick(&node, "work --task u --failures 1"), json!(["large", "escalation"]));
    assert!(ctl!(node, "route pick work").for_people().finish().printed().contains("the router is untrained"));
    let picked = Mcp::open(ctl!(node, "mcp --tools all")).ok("route_pick", json!({"prompt": "work", "checked": true}));
    assert!(picked["model"] == "small" && text(&picked["notice"]).contains("untrained"), "{picked}");
}

#[test]
fn the_default_keeps_the_quality_and_picks_get_the_figures_that_eval_prints() {
    let mut rng = fastrand::Rng::with_seed(1);
    let graded = |index: usize| {
        let level = index % 9;
        noisy(&format!("{}unit{}", "tangle ".repeat(level), rng.u16(..50)), level, &mut rng)
    };
    let rows: Vec<_> = (0..550).map(graded).collect();
    let (training, unseen) = rows.split_at(400);
    let mut node = Node::started("a");
    let picks = train(&node, "", training.to_vec())["picks"].clone();
    assert!(picks["by"] == "predictions" && number(&picks["heldOut"]["quality"]) >= 0.95, "{picks}");

    write(&node, "unseen", unseen.to_vec());
    let found = ctl!(node, "route eval unseen").ok();
    let [quality, cost] = follow(&node, &json!({}), unseen, "large");
    assert!(quality >= 0.92 && cost < 0.8, "{quality} {cost}");
    assert_kept(&found["default"], [quality, cost]);
    let own = &found["methods"]["blend"];
    for score in [own, &own["byBar"]] {
        assert_kept(&score["atGoal"], follow(&node, &score["goal"], unseen, "large"));
    }
    assert_near(&own["atGoal"]["cost"], number(&found["c95"]), 0.05);

    node.kill();
    let node = node.with_config("router.cost_weight = 50").running();
    let picked = ctl!(node, "route pick '{}'", "tangle ".repeat(8)).ok();
    assert_eq!(json!([picked["model"], picked["goal"]]), json!(["small", {"costWeight": 50.0}]));
    assert_eq!(pick(&node, &format!("'{}' --bar 0.8", "tangle ".repeat(8)))[0], "large");
    assert_near(&ctl!(node, "route eval unseen").ok()["default"]["cost"], 0.1, 1e-9);
}

#[test]
fn a_few_outcomes_change_no_pick_and_a_real_router_then_needs_no_trial() {
    let node = Node::new("a").with_config(PRICES).running();
    // By these, the cheap model does the hard work, and is the dear one.
    let misleading = |index: usize| {
        let model = ["large", "small"][index % 2];
        json!({"prompt": prompt(index), "outcomes": {model: {"quality": 1, "cost_usd": 1 + 9 * (index % 2)}}})
    };
    write(&node, "four", (0..4).map(misleading));
    let shown = ctl!(node, "route train four").for_people().finish().printed();
    assert!(shown.contains("it does not serve") && shown.contains("random mixing"), "{shown}");
    for prompt in [EASY, HARD] {
        assert_eq!(pick(&node, &format!("'{prompt}' --bar 0.7")), json!(["large", "untrained"]));
    }
    assert_eq!(train(&node, "", (0..40).map(row))["role"], "incumbent");
    assert_eq!(pick(&node, &format!("'{EASY} unit8'")), json!(["small", "blend"]));
    for (prompt, model) in [(EASY, "small"), (HARD, "large")] {
        assert_eq!(pick(&node, &format!("'{prompt} unit77x' --checked")), json!([model, "blend"]));
    }
    assert_eq!(train(&node, "", (0..40).map(row))["role"], "challenger");
}

#[test]
fn a_cascades_outcomes_are_no_comparison_of_its_models() {
    let node = Node::new("a").with_config(PRICES).running();
    let mut api = Api::connect(&node);
    // `large` meets only what `small` failed, and so looks the worse of the two.
    for (task, failures) in (0..25).flat_map(|task| [(task, 0), (task + 25, 0), (task + 25, 2)]) {
        let pick = json!({"prompt": prompt(task), "task": task.to_string(), "failures": failures});
        serve(&mut api, &pick, |_| [f64::from(task < 25 || (failures > 0 && task % 3 == 0)), 0.1, 1.0]);
    }
    assert_eq!(ctl!(node, "route train").ok()["models"]["large"]["rows"], 25);
    assert_eq!(pick(&node, "work"), json!(["large", "untrained"]));
}

#[test]
fn a_router_that_learnt_only_noise_falls_back_to_mixing() {
    let node = Node::started("a");
    let mut rng = fastrand::Rng::with_seed(2);
    let rows: Vec<_> = (0..300).map(|index| noisy(&prompt(index), 3, &mut rng)).collect();
    let trained = train(&node, "", rows.clone());
    let share = number(&trained["picks"]["shares"]["small"]);
    assert!((0.02..0.25).contains(&share) && text(&trained["notice"]).contains("falls back to mixing"), "{trained}");
    let mut api = Api::connect(&node);
    let mut is_small = |task: &usize| {
        let picked = api.ok("x", "route/pick", &json!({"prompt": prompt(*task)}));
        assert!(picked["routedBy"] == "mixing" && picked["notice"] == trained["notice"], "{picked}");
        assert_near(&picked["probability"], if picked["model"] == "small" { share } else { 1.0 - share }, 1e-9);
        picked["model"] == "small"
    };
    let dealt = (0..200).filter(&mut is_small).count() as f64 / 200.0;
    assert!((dealt - share).abs() < 0.06, "{dealt} for {share}");
    assert_eq!(pick(&node, "work --checked"), json!(["small", "mixing"]));
    let unseen: Vec<_> = (300..400).map(|index| noisy(&prompt(index), 3, &mut rng)).collect();
    write(&node, "unseen", unseen.clone());
    let found = ctl!(node, "route eval unseen").ok();
    assert_kept(&found["default"], follow(&node, &json!({}), &unseen, "large"));
    assert!(found["methods"]["blend"]["goal"].is_null(), "no weight is advised that picks would not follow");
    assert_eq!(train(&node, "", rows)["role"], "challenger");
    assert_eq!(train(&node, "", (0..40).map(row))["role"], "incumbent");
}

#[test]
fn where_models_are_configured_no_other_is_picked() {
    let with_stranger = |index: usize| {
        let mut row = row(index);
        row["outcomes"]["stranger"] = json!({"quality": 1, "cost_usd": 0.001});
        row
    };
    let mut node = Node::started("a");
    train(&node, "", (0..40).map(with_stranger));
    assert_eq!(pick(&node, "work")[0], "stranger");

    node.kill();
    let mut node = node.with_config(&format!("[router]\nexplore = 0.5\n{PRICES}")).running();
    let mut api = Api::connect(&node);
    for index in 0..30 {
        let picked = api.ok("x", "route/pick", &json!({"prompt": prompt(index), "failures": index % 3}));
        assert!(!picked.to_string().contains("stranger") && picked["notice"].is_null(), "{picked}");
    }
    assert!(predict(&node, "", "work")["stranger"].is_null());
    write(&node, "unseen", (40..60).map(with_stranger));
    let found = ctl!(node, "route eval unseen").ok();
    assert_eq!(json!([found["reference"], found["unconfigured"]]), json!(["large", ["stranger"]]));

    node.kill();
    let node = node.with_config(&PRICES.replace("small", "Haiku").replace("large", "Opus")).running();
    assert_eq!(pick(&node, "work"), json!(["Opus", "untrained"]));
    let picks = ctl!(node, "route status").ok()["incumbent"]["picks"].clone();
    assert_eq!(picks["unconfigured"], json!(["large", "small", "stranger"]));
    let renamed = |index| row(index).to_string().replace("small", "haiku").replace("large", "OPUS").parse().unwrap();
    train(&node, "", (0..40).map(renamed));
    assert_eq!(pick(&node, &format!("'{EASY} unit8'")), json!(["Haiku", "blend"]));
}
