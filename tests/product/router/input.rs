//! Bad input is refused, and the router that serves stays.

use serde_json::json;

use super::rows::{EASY, jsonl, predict, row, train, write};
use crate::support::{Api, Node, Process, text};

#[test]
fn a_bad_row_names_its_line_and_the_router_stays() {
    let node = Node::started("a");
    train(&node, "", (0..20).map(row));
    let before = (ctl!(node, "route status").ok(), predict(&node, "", EASY));
    let good = r#"{"prompt": "p", "embedding": [1, 2], "outcomes": {"m": {"quality": 1, "cost_usd": 0.5}}}"#;
    for (from, to, cause) in [
        ("}}}", "}}", "EOF"),
        ("}}}", "}}},", "trailing"),
        (good, "prompt,quality", "not a JSON object"),
        (r#""prompt": "p", "embedding": [1, 2],"#, "", "`prompt` is missing"),
        ("outcomes", "results", "no `outcomes`"),
        (": 1,", ": NaN,", "outcomes.m.quality"),
        (": 1,", ": 1e999,", "out of range"),
        (": 1,", ": 85,", "from 0 to 1"),
        (": 1,", ": \"good\",", "outcomes.m.quality"),
        ("0.5", "-0.5", "outcomes.m.cost_usd"),
        (", \"cost_usd\": 0.5", "", "no price"),
        ("[1, 2]", "[1, 2, 3]", "has 3 numbers, and that of line 1 has 2"),
        ("[1, 2]", "[1e60, 2]", "`embedding[0]`: number out of range"),
        ("[1, 2]", "[0, 0]", "not all zero"),
        ("\"m\"", "\"M\"", "letter case"),
    ] {
        std::fs::write(node.dir().join("rows"), format!("{good}\n\n{}\n{good}", good.replace(from, to))).unwrap();
        for command in ["train", "eval"] {
            let error = ctl!(node, "route {command} rows").refused(2, "invalid-request");
            let message = text(&error["message"]);
            assert!(
                error["line"] == 3 && message.starts_with("rows: line 3: ") && message.contains(cause),
                "{to}: {error}"
            );
        }
    }
    for line in ["train -", "train nowhere", "eval - --folds 2"] {
        ctl!(node, "route {line}").input("\n").refused(2, "invalid-request");
    }
    ctl!(node, "route train -").input(&"{}\n".repeat(20_001)).refused(2, "too-large");
    assert_eq!((ctl!(node, "route status").ok(), predict(&node, "", EASY)), before);
}

#[test]
fn bytes_that_are_not_text_and_an_embedding_that_the_router_lacks_name_their_line() {
    let node = Node::started("a");
    train(&node, "", (0..20).map(row));
    let mut embedded = row(2);
    embedded["embedding"] = json!([1, 2]);
    write(&node, "rows", [row(0), row(1), embedded]);
    for command in ["predict", "eval"] {
        let error = ctl!(node, "route {command} rows").refused(2, "invalid-request");
        assert!(text(&error["message"]).starts_with("rows: line 3: the embedding has 2 numbers"), "{error}");
    }
    std::fs::write(node.dir().join("rows"), [jsonl([row(0)]).as_bytes(), b"{\"prompt\": \"caf\xe9\"}"].concat())
        .unwrap();
    let error = ctl!(node, "route train rows").refused(2, "invalid-request");
    assert!(text(&error["message"]).contains("line 2 is not valid UTF-8"), "{error}");
}

#[test]
fn a_file_as_windows_saves_it_trains_the_same_router() {
    let (node, clean) = (Node::started("a"), jsonl((0..20).map(row)));
    let saved = format!("\u{feff}{}", clean.replace('\n', " \r\n\r\n"));
    let [first, second] = [clean, saved].map(|rows| ctl!(node, "route train -").input(&rows).ok());
    assert_eq!((&first["digest"], &second["version"]), (&second["digest"], &json!(2)));
}

#[test]
fn bad_picks_and_outcomes_are_refused_and_record_nothing() {
    let node = Node::started("a");
    let decision = text(&ctl!(node, "route pick hello").ok()["decision"]);
    for flags in ["NaN", "inf", "1.5", "-1", "1 --cost-usd -0.1", "1 --cost-usd inf", "1 --latency-ms -5"] {
        ctl!(node, "route outcome {decision} --quality {flags}").refused(2, "invalid-request");
    }
    for unknown in ["0".repeat(32), "no-such-decision".into()] {
        ctl!(node, "route outcome {unknown} --quality 1").refused(2, "not-found");
    }
    for line in ["pick ' '", "pick p --bar 70", "pick p --bar NaN", "pick p --cost-weight -1", "pick p --embedding -"] {
        ctl!(node, "route {line}").input("[0, 0]").refused(2, "invalid-request");
    }
    let mut api = Api::connect(&node);
    for (call, body) in [
        ("route/outcome", json!({"decision": decision, "quality": 1, "costUsd": -1})),
        ("route/outcome", json!({"decision": "", "quality": 1})),
        ("route/pick", json!({"prompt": "p", "bar": 0.5, "costWeight": 1})),
        ("route/pick", json!({"prompt": "p", "model": "opus"})),
    ] {
        assert_eq!(api.post("x", call, &body.to_string()).1["error"]["code"], "invalid-request", "{body}");
    }
    let report = ctl!(node, "route report").ok();
    assert_eq!(json!([report["decisions"], report["outcomes"]]), json!([1, 0]));
}

#[test]
fn a_bad_setting_stops_the_daemon_and_is_named() {
    for (config, cause) in [
        ("router.bar = 70", "70 is not a number from 0 to 1"),
        ("router.models.m = { input_usd_per_mtok = -1, output_usd_per_mtok = 1 }", "-1 is not a number"),
        ("router = { bar = 0.5, cost_weight = 1 }", "both `bar` and `cost_weight`"),
        ("router.models.m = { input_usd_per_mtok = 1 }", "output_usd_per_mtok"),
    ] {
        Process::start(Node::new("a").with_config(config).daemon()).finish().failed_saying(cause);
    }
}

#[test]
fn a_models_name_that_needs_quotes_gets_a_hint() {
    let hint = |config: &str| {
        let node = Node::new("a").with_config(config);
        text(&ctl!(node, "route eval rows --folds 2").refused(2, "invalid-config")["hint"])
    };
    for name in ["gpt-5.4", "gemini-2.5-pro", "anthropic/claude-sonnet-4-5", "qwen2.5-coder:7b", "v1.2.3"] {
        for form in [
            "[router.models.NAME]\r\ninput_usd_per_mtok = 1\r\noutput_usd_per_mtok = 2",
            "[router.models]\nNAME = { input_usd_per_mtok = 1, output_usd_per_mtok = 2 }",
            "[router.models]\nNAME.input_usd_per_mtok = 1\nNAME.output_usd_per_mtok = 2",
            "[router]\nmodels.NAME={input_usd_per_mtok=1,output_usd_per_mtok=2}",
        ] {
            let hint = hint(&form.replace("NAME", name));
            assert!(hint.contains(&format!("[router.models.\"{name}\"]")), "{name} in {form}: {hint}");
        }
    }
    for other in [
        "router.baar = 1",
        "router.models.small.input_usd_per_tok = 1",
        "router.models.small.price = 1",
        "router.models.'gpt-5.4' = { input_usd_per_mtok = -1.5, output_usd_per_mtok = 2 }",
    ] {
        assert!(!hint(other).contains("Quote"), "{other}");
    }
    let node = Node::new("a").with_config("[router.models.gpt-5.4]\ninput_usd_per_mtok = 1");
    Process::start(node.daemon()).finish().failed_saying("Quote the model's name");
}
