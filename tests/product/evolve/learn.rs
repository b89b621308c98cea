use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use quinn::rustls::crypto::aws_lc_rs;
use quinn::rustls::pki_types::pem::PemObject;
use quinn::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use quinn::rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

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

/// For 127.0.0.1, until the year 9999. It is self-signed, by the Ed25519 key whose seed is 32 bytes of 7.
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----
MIHhMIGUoAMCAQICAQEwBQYDK2VwMA8xDTALBgNVBAMMBHRlc3QwIBcNMjAwMTAx
MDAwMDAwWhgPOTk5OTAxMDEwMDAwMDBaMA8xDTALBgNVBAMMBHRlc3QwKjAFBgMr
ZXADIQDqSmxj4pxSCr71UHsTLsX5lUd2rr6+e5JCHuppFEbSLKMTMBEwDwYDVR0R
BAgwBocEfwAAATAFBgMrZXADQQDmJwCmpdDcgY5wSeAXJ3yC3S7TaU3nQpRo4MZ4
jyOZR5wLBk4FyZHjc5Nizj7YH3m1sOB6rynzY6yG3zKQRf8B
-----END CERTIFICATE-----
";

/// A model on loopback. It keeps the head and the prompt of each request.
struct Endpoint {
    url: String,
    asked: Arc<Mutex<Vec<(String, String)>>>,
}

impl Endpoint {
    /// `answer` gets the request's number and its prompt, and gives the whole response.
    fn new(answer: impl Fn(usize, &str) -> String + Send + 'static) -> Self {
        Self::serve("http", |stream| stream, answer)
    }

    fn with_tls(answer: impl Fn(usize, &str) -> String + Send + 'static) -> Self {
        let pkcs8 = [&b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"[..], &[7; 32]].concat();
        let chain = vec![CertificateDer::from_pem_slice(CERTIFICATE.as_bytes()).unwrap()];
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(pkcs8.into()));
        let config = Arc::new(config.unwrap());
        Self::serve(
            "https",
            move |stream| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream),
            answer,
        )
    }

    fn serve<S: Read + Write>(
        scheme: &str,
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
        answer: impl Fn(usize, &str) -> String + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = Self { url: format!("{scheme}://{}/v1", listener.local_addr().unwrap()), asked: Arc::default() };
        let asked = endpoint.asked.clone();
        std::thread::spawn(move || {
            for (number, stream) in listener.incoming().enumerate() {
                let mut stream = BufReader::new(wrap(stream.unwrap()));
                // A client that distrusts the certificate sends no request.
                if stream.fill_buf().is_err() {
                    continue;
                }
                let head: Vec<_> =
                    stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let body: Value = serde_json::from_reader(stream.by_ref().take(length.parse().unwrap())).unwrap();
                let prompt = text(&body["messages"][0]["content"]);
                let response = answer(number, &prompt);
                asked.lock().unwrap().push((head.join("\n"), prompt));
                let _ = stream.get_mut().write_all(response.as_bytes());
            }
        });
        endpoint
    }

    fn asked(&self) -> Vec<(String, String)> {
        self.asked.lock().unwrap().clone()
    }
}

fn response(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nRetry-After: 0\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn says(content: &str) -> String {
    let usage = json!({"prompt_tokens": 900, "completion_tokens": 100});
    response("200 OK", &json!({"choices": [{"message": {"content": content}}], "usage": usage}).to_string())
}

fn helpful(prompt: &str) -> String {
    says(if prompt.contains("PLAN.md") {
        "Try:\n```md\nPlan *.{{ext}} by alpha.\n```"
    } else {
        "```\nReview by beta.\n```"
    })
}

fn lab() -> Lab {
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
    let endpoint = Endpoint::new(|number, prompt| match number {
        0 => response("500 Internal Server Error", "oops"),
        1 => response("429 Too Many Requests", "slow down"),
        2 => String::new(),
        3 => response("200 OK", "<html>"),
        4 => says("```\nnever closed"),
        5 => response("400 Bad Request", "too long"),
        6 => says("Bananas \u{1b}[2J."),
        _ => helpful(prompt),
    });
    let (lab, url) = (lab(), &endpoint.url);
    let plan = lab.data(&format!("learn --endpoint {url} --max-cost 5000"))["plan"].clone();
    assert!(
        plan["costUsd"].as_f64() > Some(150.0) && plan["modelCalls"] == 150 && endpoint.asked().is_empty(),
        "{plan}"
    );

    let run = ctl!(lab, "learn --run --endpoint {url} --host codex").env("HARNESS_MODEL_KEY", "open-sesame").finish();
    let (data, asked) = (&run.ok()["data"], endpoint.asked());
    assert_eq!((&data["improved"], &data["holdout"]["champion"]["score"]), (&json!(true), &json!(1.0)), "{run:?}");
    assert!(data["spent"]["modelCalls"] == asked.len() - 3 && data["spent"]["unusableReplies"].as_u64() >= Some(3));
    assert!(data["variants"][1]["standing"] == "dropped" && data["spent"]["cached"].as_u64() > Some(0), "{data}");
    for (head, prompt) in asked {
        assert!(head.starts_with("POST /v1/chat/completions ") && head.contains("Bearer open-sesame"), "{head}");
        assert!(prompt.contains("it lacks a word") && !prompt.contains("holdout") && !prompt.contains("validation"));
    }
    let policy = lab.ctl("learn --render --ext rs").for_people().finish().printed();
    assert_eq!(policy, "Plan *.rs by alpha.\n\nReview by beta.");
    assert_eq!(lab.file("reports/promotion.json")["keyParts"]["host"], "codex");
    assert_eq!(lab.repo.read("PLAN.md"), "Plan.\n");

    // Its genome seeds another run, which gains though its own model is no help.
    lab.repo.write("../genome.json", &lab.file("reports/genome.json").to_string());
    let silent = Endpoint::new(|_, _| says(""));
    assert_eq!(lab.data(&format!("learn --run --endpoint {} --seed ../genome.json", silent.url))["diff"], data["diff"]);
    assert!(text(&lab.data(&format!("learn --run --endpoint {}", silent.url))["reason"]).contains("no reply"));
}

#[test]
fn two_lineages_on_the_frontier_are_merged() {
    let (lab, endpoint) = (lab(), Endpoint::new(|_, prompt| helpful(prompt)));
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

    let flaky = Endpoint::new(|number, prompt| match number {
        1..=5 => response("503 Service Unavailable", ""),
        6 => response("401 Unauthorized", "no such key: open-sesame"),
        _ => helpful(prompt),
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
    let endpoint = Endpoint::with_tls(|_, prompt| helpful(prompt));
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
        evolve(&Endpoint::new(|_, prompt| helpful(prompt)).url, "llm").ok()["data"]["champion"]["generation"],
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
fn a_slice_in_upstreams_format_is_split_by_position() {
    let (lab, instances) = (lab(), (0..20).map(|n| json!({"instance_id": format!("i{n}")})));
    lab.repo.write("slice.json", &format!("{:#}", json!({"dataset": "x", "instances": instances.collect::<Value>()})));
    let plan = &lab.data("learn --slice slice.json --train-first 12")["plan"];
    assert_eq!((&plan["tasks"], &plan["costUsd"]), (&json!({"train": 6, "validation": 6, "holdout": 8}), &json!(12.0)));
}
