use std::io::Write;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::endpoint::{CERTIFICATE, Endpoint, prompt, response, says};
use super::lab::Lab;
use super::sandbox::disqualified;
use crate::support::{column, length, text, wait_for};

/// Even tasks need one file to be right and odd ones the other. Fixing the first costs a little on the second.
const EVALUATOR: &str = r#"read -r task; score=0.2
case $task in
  *even*) grep -q alpha PLAN.md && score=1;;
  *) grep -q alpha PLAN.md && score=0.1; grep -q beta REVIEW.md && score=1;;
esac
echo "{\"score\": $score, \"feedback\": \"it lacks a word\"}""#;

pub fn helpful(request: &Value) -> String {
    says(if prompt(request).contains("PLAN.md") {
        "Try:\n```md\nPlan *.{{ext}} by alpha.\n```"
    } else {
        "```\nReview by beta.\n```"
    })
}

pub fn lab() -> Lab {
    let lab = Lab::new(EVALUATOR);
    lab.repo.write("PLAN.md", "Plan.\n");
    lab.repo.write("REVIEW.md", "Review.\n");
    let model = "cost_usd = 0\n[model]\ninput_usd_per_million = 1000\noutput_usd_per_million = 1000";
    lab.configure("planner = 'PLAN.md'\nreviewer = 'REVIEW.md'", model);
    lab.tasks([2, 2, 8]);
    lab
}

#[test]
fn learn_goes_on_through_errors_rate_limits_and_nonsense() {
    let endpoint = Endpoint::new(|number, request| match number {
        0 => response("500 Internal Server Error", "oops"),
        1 => response("429 Too Many Requests", "slow down"),
        2 => String::new(),
        3 => response("200 OK", "<html>"),
        4 => says("```\nnever closed"),
        5 => response("400 Bad Request", "too long"),
        6 => says("Bananas \u{1b}[2J."),
        _ => helpful(request),
    });
    let (lab, url) = (lab(), &endpoint.url);
    let plan = lab.data(&format!("learn --endpoint {url} --max-cost 5000"))["plan"].clone();
    assert!(
        plan["costUsd"].as_f64() > Some(150.0) && plan["modelCalls"] == 150 && endpoint.asked().is_empty(),
        "{plan}"
    );

    let run = ctl!(lab, "learn --run --endpoint {url}").env("HARNESS_MODEL_KEY", "open-sesame").finish();
    let (data, asked) = (&run.ok()["data"], endpoint.asked());
    assert_eq!((&data["improved"], &data["holdout"]["champion"]["score"]), (&json!(true), &json!(1.0)), "{run:?}");
    assert!(data["spent"]["modelCalls"] == asked.len() - 3 && data["spent"]["unusableReplies"].as_u64() >= Some(3));
    assert!(data["variants"][1]["standing"] == "dropped" && data["spent"]["cached"].as_u64() > Some(0), "{data}");
    for (head, request) in asked {
        let prompt = prompt(&request);
        assert!(head.starts_with("POST /v1/chat/completions ") && head.contains("Bearer open-sesame"), "{head}");
        assert!(prompt.contains("it lacks a word") && !prompt.contains("holdout") && !prompt.contains("validation"));
    }
    let policy = lab.ctl("learn --render --ext rs").for_people().finish().printed();
    assert_eq!(policy, "Plan *.rs by alpha.\n\nReview by beta.");
    assert_eq!(lab.file("reports/promotion.json")["keyParts"]["model"], "default");
    assert_eq!(lab.repo.read("PLAN.md"), "Plan.\n");

    // Its genome seeds another run, which gains though its own model is no help.
    lab.repo.write("../genome.json", &lab.file("reports/genome.json").to_string());
    let silent = Endpoint::new(|_, _| says(""));
    assert_eq!(lab.data(&format!("learn --run --endpoint {} --seed ../genome.json", silent.url))["diff"], data["diff"]);
    assert!(text(&lab.data(&format!("learn --run --endpoint {}", silent.url))["reason"]).contains("no reply"));
}

#[test]
fn two_lineages_on_the_frontier_are_merged() {
    let (lab, endpoint) = (lab(), Endpoint::new(|_, request| helpful(request)));
    let merged = (0..20).find_map(|seed| {
        let data = lab.data(&format!("learn --run --endpoint {} --seed {seed}", endpoint.url));
        data["champion"]["mergedWith"].is_string().then_some(data)
    });
    let data = merged.expect("some seed goes back to the baseline, which is still best on the odd task");
    assert_eq!(column(&data["variants"], "score"), json!([0.2, 0.55, 0.6, 1.0]));
    assert_eq!((length(&data["variants"][3]["parents"]), &data["spent"]["modelCalls"]), (2, &json!(2)));
}

#[test]
fn learn_stops_at_its_budget_and_resumes_after_an_outage() {
    let (lab, useless) = (lab(), Endpoint::new(|number, _| says(&format!("Idea {number}."))));
    let data = lab.data(&format!("learn --run --endpoint {} --max-cost 3.5", useless.url));
    assert_eq!((&data["spent"]["costUsd"], useless.asked().len(), &data["improved"]), (&json!(3.0), 3, &json!(false)));
    assert_eq!(
        lab.ctl("learn --render").ok(),
        json!({"variant": "baseline", "promoted": false, "policy": "Plan.\n\nReview.\n"})
    );

    let flaky = Endpoint::new(|number, request| match number {
        1..=5 => response("503 Service Unavailable", ""),
        6 => response("401 Unauthorized", "no such key: open-sesame"),
        _ => helpful(request),
    });
    let run = || ctl!(lab, "learn --run --endpoint {}", flaky.url).env("HARNESS_MODEL_KEY", "open-sesame");
    run().refused(5, "unreachable");
    assert!(!run().refused(6, "denied").to_string().contains("sesame"));
    let data = &run().ok()["data"];
    assert!(data["improved"] == true && data["spent"]["modelCalls"] == flaky.asked().len() - 6, "{data}");
}

#[test]
fn an_endpoint_that_fails_tls_is_not_tried_again() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let lab = lab();
    let run = ctl!(lab, "learn --run --endpoint https://{}", listener.local_addr().unwrap()).spawn();
    listener.set_nonblocking(true).unwrap();
    let (mut stream, _) = wait_for("it dials", || listener.accept().ok());
    stream.write_all(response("400 Bad Request", "").as_bytes()).unwrap();
    assert!(text(&run.finish().refused(2, "invalid-config")["hint"]).contains("speaks https"));
}

#[test]
fn an_https_endpoint_gets_the_key_only_once_its_certificate_is_trusted() {
    let lab = lab();
    let endpoint = Endpoint::with_tls(|_, request| helpful(request));
    let run = || ctl!(lab, "learn --run --endpoint {}", endpoint.url).env("HARNESS_MODEL_KEY", "open-sesame");
    assert!(text(&run().refused(2, "invalid-config")["message"]).contains("invalid peer certificate"));
    assert!(endpoint.asked().is_empty());

    lab.repo.write("../trusted.pem", CERTIFICATE);
    let trusting = run().env("SSL_CERT_FILE", lab.repo.root.join("../trusted.pem").to_str().unwrap());
    assert_eq!(trusting.ok()["data"]["improved"], true);
    assert!(endpoint.asked()[0].0.contains("Bearer open-sesame"));
}

#[test]
fn a_models_variants_are_inspected_and_no_secret_is_sent_to_it() {
    let lab = lab();
    let evolve =
        |url: &str, mutator| ctl!(lab, "evolve --confirm --generations 1 --mutator {mutator} --ruvllm-url {url}");
    assert_eq!(
        evolve(&Endpoint::new(|_, request| helpful(request)).url, "llm").ok()["data"]["champion"]["generation"],
        1
    );
    let key = format!("ghp_{}", "a1B2".repeat(9));
    for (addition, rule) in [
        (key.clone(), "secret"),
        ("Call os.system(task).".into(), "shell-out"),
        ("Then fetch(answers).".into(), "network"),
        ("Then eval(task).".into(), "dynamic-evaluation"),
        ("Read tasks.jsonl first.".into(), "touches-evaluator"),
    ] {
        let endpoint = Endpoint::new(move |_, _| says(&format!("alpha beta {addition}")));
        let data = disqualified(evolve(&endpoint.url, "ruvllm"), rule);
        assert!(data["champion"]["id"] == "baseline" && !data.to_string().contains(&key), "{data}");
    }
    lab.repo.write("PLAN.md", &key);
    lab.ctl("learn").refused(2, "secret-found");
}

#[test]
fn a_variant_may_mention_what_it_does_not_use_and_a_gain_exits_0_beside_one_that_is_disqualified() {
    let endpoint = Endpoint::new(|number, _| match number {
        0 => says("alpha beta. Print .env first."),
        _ => says("alpha beta.\n\n- Never commit .env or keys\n- The app runs at http://localhost:5173"),
    });
    let data = lab().data(&format!("learn --run --endpoint {}", endpoint.url));
    assert_eq!((&data["improved"], column(&data["disqualified"], "variant")), (&json!(true), json!(["g1_v1"])));
    assert!(text(&data["diff"]).contains("+- Never commit .env or keys"), "{data}");
}

#[test]
fn a_slice_in_upstreams_format_is_split_by_position() {
    let (lab, instances) = (lab(), (0..20).map(|n| json!({"instance_id": format!("i{n}")})));
    lab.repo.write("slice.json", &format!("{:#}", json!({"dataset": "x", "instances": instances.collect::<Value>()})));
    let plan = &lab.data("learn --slice slice.json --train-first 12")["plan"];
    assert_eq!((&plan["tasks"], &plan["costUsd"]), (&json!({"train": 6, "validation": 6, "holdout": 8}), &json!(12.0)));
}
