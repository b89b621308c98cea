//! `worker --host`, with each real host and a scripted model.

use serde_json::{Value, json};

use crate::support::hosts::run_host;

const HOSTS: [&str; 4] = ["claude", "codex", "gemini", "opencode"];
const WORKTREE: &str = "/home/node/worktrees/*/*/tree/repo";

/// Runs a worker over the items that `before` adds. Nothing of ours is in the repository but its project file.
fn work(host: &str, before: &str, steps: Value, command: &str, expect: &[&str]) {
    let model = match host {
        "claude" => "claude-sonnet-4-5",
        // Codex has no `apply_patch` for a model that it doesn't know.
        "codex" => "gpt-5.5",
        "gemini" => "gemini-2.5-pro",
        _ => "anthropic/claude-sonnet-4-5",
    };
    let prices = format!(
        "[router.models.'{model}']\ninput_usd_per_mtok = 2\ncached_input_usd_per_mtok = 1\noutput_usd_per_mtok = 10"
    );
    let set_up = format!(
        "mkdir .harness && touch .harness/project.toml && git add . && git commit -qm Enrol
        harnessctl down >/dev/null; echo \"{prices}\" > $HARNESS_HOME/config.toml; harnessctl up --listen 127.0.0.1:0 >/dev/null"
    );
    let script = json!({
        "daemon": true,
        "before": format!("{set_up}\n{before}"),
        "steps": steps,
        "command": command.replace("WORKER", &format!("harnessctl worker --host {host}")).replace("MODEL", model),
        "listen": "> Say uno",
        "after": "harnessctl report --json; harnessctl work show fix --json; harnessctl logs fix; git status --short; git grep . harness/landed",
        "expect": expect,
    });
    run_host(host, &script);
}

#[test]
#[ignore = "needs the agent hosts in HARNESS_TEST_TOOLS"]
fn each_host_is_guarded_asks_a_question_and_lands_its_work_with_a_cost() {
    let edit = |file, old, new| json!({"edit": format!("{WORKTREE}/{file}"), "old": old, "new": new});
    let read = |file| json!({"read": format!("{WORKTREE}/{file}"), "only": ["claude", "gemini", "opencode"]});
    let steps = json!([
        read("b.txt"), edit("b.txt", "two", "dos"), read("a.txt"), edit("a.txt", "one", "uno"),
        {"mcp": "work_ask", "args": {"question": "And then?"}}, {"say": "I have asked."},
        {"shell": "echo $(echo made) > c.txt"}, {"say": "All done."},
    ]);
    let before = "harnessctl work add Fix --id fix --body 'Say uno'; harnessctl lock --path b.txt --agent person";
    let command = "WORKER --drain --model MODEL && harnessctl answer fix Finish && WORKER --drain --route";
    let command = if cfg!(feature = "router") { command.into() } else { command.replace("--route", "--model MODEL") };
    for host in HOSTS {
        // Two requests of 1,000 new, 200 cached and 50 written tokens. The other two hosts know their own prices.
        let cost = if ["codex", "gemini"].contains(&host) {
            r#""costUsd":0.0054,"tokens""#
        } else {
            r#""costUsd":0.00762,"tokens""#
        };
        let expect = [
            r#"heard: "> Say uno""#,
            "told: .*b.txt is held by person",
            r"limits: \$50.00 a day, 100 runs a day",
            r#""outcome":"asked","note":"And then\?""#,
            r#""outcome":"done","note":"All done.""#,
            cost,
            r#""tokens":\{"input":2000,"cached":400,"output":100\}"#,
            r"\n> \w+ .*echo made.*\nAll done.\n",
            "landed:a.txt:uno\nharness/landed:b.txt:two\nharness/landed:c.txt:made\n*$",
            r"!\?\? ",
        ];
        work(host, before, steps.clone(), &command, &expect);
    }
}

#[test]
#[ignore = "needs the agent hosts in HARNESS_TEST_TOOLS"]
fn a_bad_key_or_a_spent_quota_stops_the_worker_and_counts_against_no_item() {
    for (host, (failure, reason)) in
        HOSTS.into_iter().flat_map(|host| [("401", "bad-key"), ("quota", "quota")].map(|case| (host, case)))
    {
        let stopped = format!(r#""state":"stopped","reason":"{reason}""#);
        let expect =
            ["exit 3 after", &stopped, r#""kind":"worker-stopped""#, r#""state":"ready",.*"attempts":1,"failures":0"#];
        work(host, "harnessctl work add Fix --id fix", json!([{"fail": failure}]), "WORKER --model MODEL", &expect);
    }
}

#[test]
#[ignore = "needs the agent hosts in HARNESS_TEST_TOOLS"]
fn a_host_that_is_told_to_come_back_later_is_left_alone_until_then() {
    let wait = r#"until harnessctl report --json | grep -q backing-off; do sleep 0.1; done
        at=$(harnessctl report --json | grep -o '"resumesAt":"[^"]*' | cut -d'"' -f4)
        echo "it waits $(( ($(date -d "$at" +%s) - $(date +%s) + 60) / 60 )) minutes"; harnessctl resume; wait"#;
    for host in HOSTS {
        // Codex sleeps through a Retry-After by itself, and ends at once only for the limit of a plan.
        let steps = json!([{"fail": if host == "codex" { "usage-limit" } else { "429-long" }}, {"shell": "echo 1 > c.txt"}, {"say": "Done."}]);
        let minutes = if host == "codex" { r"it waits \d{3,} minutes" } else { r"it waits [67]\d minutes" };
        let expect = [minutes, r#""state":"done",.*"attempts":2,"failures":0"#];
        work(
            host,
            "harnessctl work add Fix --id fix",
            steps,
            &format!("WORKER --model MODEL --max-runs 1 &\n{wait}"),
            &expect,
        );
    }
}
