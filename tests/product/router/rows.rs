//! Rows to train on, and the calls that the router's tests share.

use serde_json::{Value, json};

use crate::support::{Api, Node, text};

pub const EASY: &str = "rename the typo in";
pub const HARD: &str = "debug the concurrency deadlock in";

pub const PRICES: &str = "
[router.models]
small = { input_usd_per_mtok = 1, output_usd_per_mtok = 2 }
medium = { input_usd_per_mtok = 4, output_usd_per_mtok = 8 }
large = { input_usd_per_mtok = 10, output_usd_per_mtok = 20 }
";

pub fn prompt(row: usize) -> String {
    format!("{} unit{row}", [EASY, HARD][row % 2])
}

/// `small` does only the easy prompts. `large` does all, at ten times the cost. Hard ones cost three times as much.
pub fn row(row: usize) -> Value {
    let (easy, size) = [(1, 1.0), (0, 3.0)][row % 2];
    let outcomes =
        json!({"small": {"quality": easy, "cost_usd": 0.01 * size}, "large": {"quality": 1, "cost_usd": 0.1 * size}});
    json!({"id": format!("r{row}"), "prompt": prompt(row), "outcomes": outcomes})
}

pub fn jsonl(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

pub fn write(node: &Node, file: &str, rows: impl IntoIterator<Item = Value>) {
    std::fs::write(node.dir().join(file), jsonl(rows)).unwrap();
}

#[track_caller]
pub fn train(node: &Node, flags: &str, rows: impl IntoIterator<Item = Value>) -> Value {
    ctl!(node, "route train - {flags}").input(&jsonl(rows)).ok()
}

/// Each model's estimates for one prompt.
#[track_caller]
pub fn predict(node: &Node, flags: &str, prompt: &str) -> Value {
    let row = json!({"prompt": prompt}).to_string();
    ctl!(node, "route predict - {flags}").input(&row).ok()["predictions"][0]["models"].clone()
}

/// Makes a pick, and records the quality, cost and latency that `run` gives for its model.
#[track_caller]
pub fn serve(api: &mut Api, pick: &Value, run: impl FnOnce(&str) -> [f64; 3]) -> Value {
    let picked = api.ok("x", "route/pick", pick);
    let [quality, cost, latency] = run(&text(&picked["model"]));
    let outcome = json!({"decision": picked["decision"], "quality": quality, "costUsd": cost, "latencyMs": latency});
    api.ok("x", "route/outcome", &outcome)
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("not a number: {value}"))
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64, within: f64) {
    assert!((number(value) - expected).abs() <= within, "{value} is not within {within} of {expected}");
}

/// The mean quality and cost of a pick for each row, as shares of those of the model `best`.
pub fn follow(node: &Node, pick: &Value, rows: &[Value], best: &str) -> [f64; 2] {
    let mut api = Api::connect(node);
    let mut model_for = |row: &Value| {
        let mut pick = pick.clone();
        pick["prompt"] = row["prompt"].clone();
        text(&api.ok("x", "route/pick", &pick)["model"])
    };
    let picked: Vec<_> = rows.iter().map(|row| &row["outcomes"][model_for(row)]).collect();
    ["quality", "cost_usd"].map(|measure| {
        let whole: f64 = rows.iter().map(|row| number(&row["outcomes"][best][measure])).sum();
        picked.iter().map(|outcome| number(&outcome[measure])).sum::<f64>() / whole
    })
}

/// Asserts that picks get what `eval` printed for them.
#[track_caller]
pub fn assert_kept(printed: &Value, [quality, cost]: [f64; 2]) {
    assert_near(&printed["quality"], quality, 1e-9);
    assert_near(&printed["cost"], cost, 1e-9);
}
