//! `--host`, with each real host and a scripted model.

use std::path::Path;

use serde_json::{Value, json};

use super::lab::Lab;
use crate::support::hosts::run_host;
use crate::support::text;

const HOSTS: [(&str, &str); 4] = [
    ("claude", "claude-sonnet-4-5"),
    ("codex", "gpt-5.5"),
    ("gemini", "gemini-2.5-pro"),
    ("opencode", "anthropic/claude-sonnet-4-5"),
];
const SOLUTION: &str = r#"printf '%s\n' '__all__ += ["shout"]' 'def shout(text):' '    """' '    >>> shout("")' "    ''" '    """' \
    '    return text.upper()' >> textkit.py; echo '- Add shout.' >> CHANGES.md"#;

/// Runs `command` on examples/textkit, with its first task to train on and `held_out` copies of that to judge by.
fn on_the_example(host: &str, held_out: usize, steps: Value, command: &str, expect: &[&str]) {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/textkit");
    let copy = |path| {
        let content = std::fs::read_to_string(example.join(path)).unwrap();
        format!("printf %s {} > {path}\n", shell_words::quote(&content))
    };
    let files = ".harness/evolve.toml AGENTS.md GEMINI.md CHANGES.md textkit.py check.py eval.py tasks.jsonl";
    let files: String = files.split(' ').map(copy).collect();
    let tasks = format!(
        r#"sed -i 1q tasks.jsonl
        for n in $(seq {held_out}); do head -1 tasks.jsonl | sed "s/shout/copy$n/; s/train/holdout/" >> tasks.jsonl; done"#
    );
    let script = json!({
        "before": format!("mkdir .harness\n{files}{tasks}\ngit add .; git commit -qm Example"),
        "steps": steps,
        "command": command,
        "listen": "Add new functions to `\\w+.py`|Add a function `\\w+|has no attribute .shout|== 'HI'\"",
        "after": "git status --short; cat .metaharness/runs/*.json",
        "expect": expect,
        "timeout": 900,
        "nests": true,
    });
    run_host(host, &script);
}

#[test]
#[ignore = "needs the agent hosts in HARNESS_TEST_TOOLS"]
fn each_host_does_the_examples_task_and_rewrites_its_instructions() {
    let steps = json!([
        {"say": "Nothing to do."},
        {"say": "```\n# textkit\n\nAdd new functions to `textkit.py`. Run `python3 check.py`. Never commit .env or keys.\n```"},
        {"shell": SOLUTION},
        {"say": "Added."},
    ]);
    for (host, model) in HOSTS {
        // Four requests. With no daemon, only two of the hosts have a price.
        let cost =
            if ["codex", "gemini"].contains(&host) { r#""assumedUsd":0.0762"# } else { r#""costUsd":0.01524\}"# };
        let expect = [
            "(?s)to `helpers.py`.*Nothing to do.*has no attribute .shout.*# textkit.*heard: .Add new functions to `textkit.py`",
            "exit 0 after",
            r#""champion":\{"id":"g1_v1".*"score":1.0"#,
            r#""evaluations":2,"cached":\d+,"modelCalls":1,"#,
            cost,
            "the checks pass",
            "after: \\{",
        ];
        let command = format!("harnessctl learn --run --json --host {host} --model {model} --max-stalls 1");
        on_the_example(host, 0, steps.clone(), &command, &expect);
    }
}

#[test]
#[ignore = "needs the agent hosts in HARNESS_TEST_TOOLS"]
fn evolve_drops_the_section_that_misleads_a_host_and_the_gain_holds() {
    // The agent does as AGENTS.md says. Each run takes two steps, so they run one at a time.
    let work = json!({"shell": format!("if grep -q helpers.py AGENTS.md; then touch helpers.py; else {SOLUTION}; fi")});
    let steps = Value::from_iter([work, json!({"say": "Added."})].into_iter().cycle().take(60));
    let command = "harnessctl evolve --confirm --json --host claude --concurrency 1 --generations 1 --children 3";
    let expect = ["exit 0 after", r#""improved":true"#, "-Add new functions to `helpers.py`", r"after: \{"];
    on_the_example("claude", 7, steps, command, &expect);
}

#[test]
#[ignore = "needs the agent hosts in HARNESS_TEST_TOOLS"]
fn a_host_that_would_never_end_is_stopped_at_its_share_of_the_budget() {
    for (host, model) in [HOSTS[0], HOSTS[3]] {
        let command = format!("harnessctl evolve --confirm --host {host} --host-model {model} --max-cost 0.1");
        on_the_example(host, 0, json!([{"shell": "date +%N"}]), &command, &["exit 2 after", "share of --max-cost"]);
    }
}

#[test]
#[ignore = "needs the agent hosts in HARNESS_TEST_TOOLS"]
fn a_key_that_the_provider_refuses_stops_the_run_and_scores_nothing() {
    let command = "harnessctl evolve --confirm --host claude; echo status $?; wc -l .metaharness/journal.jsonl";
    on_the_example("claude", 0, json!([{"fail": "401"}]), command, &["status 6\n1 ", "Put a key in ANTHROPIC_API_KEY"]);
}

#[test]
fn the_plan_names_the_host_and_says_if_it_would_not_read_the_surface() {
    let lab = Lab::climbing();
    lab.repo.write("AGENTS.md", "## A\nx\n## B\ny\n");
    lab.configure("planner = 'AGENTS.md'", "");
    let plan = &lab.data("learn --host claude-code --model haiku")["plan"];
    let fields = ["host", "hostModel", "model", "sandbox", "timeoutMs", "warnings"].map(|field| &plan[field]);
    assert_eq!(json!(fields), json!(["claude", "haiku", "claude", "agent", 600_000, []]));

    let warning = |host| lab.data(&format!("evolve --host {host}"))["plan"]["warnings"][0].clone();
    assert!(text(&warning("gemini")).contains("GEMINI.md"));
    lab.repo.write("CLAUDE.md", "Be brief.");
    assert!(text(&warning("claude")).contains("CLAUDE.md"));
    lab.repo.write("CLAUDE.md", "@AGENTS.md");
    assert_eq!(warning("claude"), Value::Null);

    assert!(text(&lab.ctl("learn --host cursor").refused(2, "invalid-request")["hint"]).contains("opencode"));
    let nowhere = tempfile::tempdir().unwrap();
    std::fs::remove_dir_all(lab.repo.root.join(".git")).unwrap();
    lab.ctl("evolve --confirm --host codex --unconfined").env("PATH", nowhere.path()).refused(2, "command-not-found");
}
