//! What `learn` pays an endpoint for, and how it copes with one that refuses, delays or sits behind a proxy.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use super::endpoint::{CERTIFICATE, Endpoint, prompt, response, says};
use super::lab::Lab;
use super::learn::{helpful, lab};
use crate::support::{Ctl, text};

const SURFACES: &str = "planner = 'PLAN.md'\nreviewer = 'REVIEW.md'";

fn learn(lab: &Lab, endpoint: &Endpoint) -> Ctl {
    ctl!(lab, "learn --run --endpoint {}", endpoint.url)
}

fn unpriced(model: &str) -> Lab {
    let lab = lab();
    lab.configure(SURFACES, &format!("[model]\n{model}"));
    lab
}

/// Uses all the tokens that it is allowed.
fn spending_all(request: &Value, content: &str, finish: &str) -> String {
    let usage = json!({"prompt_tokens": prompt(request).len() / 4, "completion_tokens": request["max_tokens"]});
    let choice = json!({"message": {"content": content}, "finish_reason": finish});
    response("200 OK", &json!({"choices": [choice], "usage": usage}).to_string())
}

#[test]
fn a_model_with_no_prices_is_held_to_the_budget_all_the_same() {
    let endpoint = Endpoint::new(|number, request| spending_all(request, &format!("Idea {number}."), "stop"));
    let data = &learn(&unpriced("max_tokens = 100000"), &endpoint).ok()["data"];
    let spent = &data["spent"];
    assert!(spent["assumedUsd"] == spent["costUsd"] && text(&data["stopped"]).contains("$12"), "{data}");
    assert_eq!(spent["modelCalls"], 1);

    // The first reply alone could cost $75, so it is allowed fewer tokens.
    let data = &learn(&unpriced("max_tokens = 1000000"), &endpoint).ok()["data"];
    assert!((11.0..=12.0).contains(&data["spent"]["costUsd"].as_f64().unwrap()), "{data}");
}

#[test]
fn no_reply_is_paid_for_that_could_not_hold_its_file() {
    let long = "Plan with care, and step by step.\n".repeat(1000);
    let endpoint = Endpoint::new(|_, request| helpful(request));
    let lab = unpriced("max_tokens = 4096");
    lab.repo.write("PLAN.md", &long);
    let data = &learn(&lab, &endpoint).ok()["data"];
    assert!(text(&data["plan"]["warnings"][0]).contains("PLAN.md can't be rewritten"), "{data}");
    assert!(endpoint.asked().iter().all(|(_, request)| prompt(request).contains("REVIEW.md")));

    let endpoint = Endpoint::new(|_, request| helpful(request));
    lab.repo.write("REVIEW.md", &long);
    assert!(text(&learn(&lab, &endpoint).refused(2, "invalid-config")["hint"]).contains("max_tokens"));
    assert!(endpoint.asked().is_empty());

    lab.configure(SURFACES, "");
    assert_eq!(learn(&lab, &endpoint).ok()["data"]["improved"], true);
    assert!(endpoint.asked()[0].1["max_tokens"].as_u64() > Some(long.len() as u64 / 3));
}

#[test]
fn a_reply_that_is_cut_off_gets_more_room_and_then_the_run_stops() {
    let lab = unpriced("");
    let thinker = Endpoint::new(|_, request| match request["max_tokens"].as_u64() {
        Some(..10_000) => spending_all(request, "", "length"),
        _ => helpful(request),
    });
    assert_eq!(learn(&lab, &thinker).ok()["data"]["improved"], true);

    let endless = Endpoint::new(|_, request| spending_all(request, "", "length"));
    assert!(text(&learn(&lab, &endless).refused(2, "invalid-config")["message"]).contains("cut off"));
    assert_eq!(endless.asked().len(), 6);
    assert!(!lab.repo.read(".metaharness/journal.jsonl").contains("holdout"));
    assert_eq!(learn(&lab, &thinker).ok()["data"]["improved"], true);
}

#[test]
fn parameters_that_a_model_refuses_are_given_up() {
    let endpoint = Endpoint::new(|_, request| match (request.get("max_tokens"), request.get("seed")) {
        (Some(_), _) => {
            response("400 Bad Request", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
        }
        (_, Some(_)) => response("422 Unprocessable", "Unknown name \"seed\""),
        _ => helpful(request),
    });
    let data = &learn(&unpriced(""), &endpoint).ok()["data"];
    let asked = endpoint.asked();
    assert!(data["improved"] == true && data["spent"]["modelCalls"] == asked.len() - 2, "{data}");
    assert_eq!(asked[2].1["max_completion_tokens"], 4096);
}

#[test]
fn an_endpoint_that_refuses_every_call_stops_the_run_and_what_was_scored_is_kept() {
    let lab = lab();
    for good_calls in [0, 1] {
        let broken = Endpoint::new(move |number, request| match number < good_calls {
            true => helpful(request),
            false => response("400 Bad Request", "Your credit balance is too low"),
        });
        assert!(text(&learn(&lab, &broken).refused(2, "invalid-config")["message"]).contains("credit balance"));
        assert_eq!(broken.asked().len(), 2 + 2 * good_calls);
    }
    assert!(!lab.repo.read(".metaharness/journal.jsonl").contains("holdout"));
    let data = &learn(&lab, &Endpoint::new(|_, request| helpful(request))).ok()["data"];
    assert!(data["improved"] == true && data["resumed"].as_u64() > Some(4), "{data}");

    // One that objects only to the prompts is found out too, before the verdict is paid for.
    let small = Endpoint::new(|_, request| match prompt(request).len() {
        ..100 => says("ok"),
        _ => response("400 Bad Request", "context length exceeded"),
    });
    assert!(text(&learn(&lab, &small).refused(2, "invalid-config")["message"]).contains("context length"));
}

#[test]
fn a_date_in_retry_after_is_waited_for_unless_it_is_far_off() {
    let busy = |headers| format!("HTTP/1.1 429 Too Many Requests\r\n{headers}\r\nContent-Length: 0\r\n\r\n");
    let endpoint = Endpoint::new(move |number, request| match number {
        0 => busy("Retry-After: Fri, 01 Jan 2100 00:00:00 GMT"),
        1 => busy("Date: Sun, 06 Nov 1994 08:49:37 GMT\r\nRetry-After: Sunday, 06-Nov-94 08:49:38 GMT"),
        _ => helpful(request),
    });
    let lab = lab();
    assert!(text(&learn(&lab, &endpoint).refused(5, "unreachable")["message"]).contains("asks for a wait"));
    let run = learn(&lab, &endpoint).finish();
    assert!(run.ok()["data"]["improved"] == true && run.stderr.contains("trying again in 1s"), "{run:?}");
}

/// A proxy that tunnels to `endpoint` alone. It gives the head of each CONNECT.
fn tunnel_to(endpoint: &Endpoint) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:p%40ss@{}", listener.local_addr().unwrap());
    let target = endpoint.url.split('/').nth(2).unwrap().to_owned();
    let (tell, heads) = channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let _ = tell.send(lines.collect::<Vec<_>>().join("\n"));
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(&target).unwrap();
            let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
            for (mut from, mut to) in [back, (client, server)] {
                std::thread::spawn(move || copy(&mut from, &mut to));
            }
        }
    });
    (url, heads)
}

#[test]
fn calls_go_through_the_proxy_in_the_environment_which_never_sees_the_key() {
    let lab = lab();
    let secure = Endpoint::with_tls(|_, request| helpful(request));
    let (proxy, heads) = tunnel_to(&secure);
    lab.repo.write("../trusted.pem", CERTIFICATE);
    let run = |proxy: &str| {
        learn(&lab, &secure).env("SSL_CERT_FILE", lab.repo.beside("trusted.pem")).env("https_proxy", proxy)
    };
    let data = run(&proxy).env("HARNESS_MODEL_KEY", "open-sesame").ok();
    let seen: Vec<_> = heads.try_iter().collect();
    assert!(
        data["data"]["improved"] == true && seen.len() == secure.asked().len() && !data.to_string().contains("p%40ss")
    );
    assert!(seen[0].starts_with("CONNECT 127.0.0.1:") && seen[0].ends_with("Basic dXNlcjpwQHNz"), "{seen:?}");
    run(&proxy).env("NO_PROXY", "127.0.0.0/8").ok();
    assert_eq!(heads.try_iter().count(), 0);
    run(&proxy.replace("http", "socks5")).refused(2, "invalid-config");

    let [plain, proxy] = [(); 2].map(|()| Endpoint::new(|_, request| helpful(request)));
    let run = || learn(&lab, &plain).env("HTTP_PROXY", &proxy.url);
    run().ok();
    assert!(
        proxy.asked()[0].0.starts_with(&format!("POST {}/chat/completions ", plain.url)) && plain.asked().is_empty()
    );
    run().env("HARNESS_MODEL_KEY", "open-sesame").ok();
    assert!(!plain.asked().is_empty() && proxy.asked().iter().all(|(head, _)| !head.contains("sesame")));
}
