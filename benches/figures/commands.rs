//! Commands that are run often, each timed as a whole process.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::Samples;
use crate::support::{Cluster, Ctl, Node, Repo, outside};

const RUFLO_CAPTURE: &str =
    "node_modules/@claude-flow/cli/node_modules/@claude-flow/codex/dist/harness/repository-state.js";

/// Returns its standard output too.
fn time(samples: &mut Samples, ctl: Ctl) -> String {
    let mut command = ctl.into_command();
    let output = samples.time(|| command.stderr(Stdio::inherit()).output().unwrap());
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

/// Ruflo's side is only its function, in a process that is already warm.
fn ruflo_captures(repo: &Repo, samples: &mut Samples) {
    let script = "const { captureRepositorySourceState: capture } = await import(process.argv[1]); capture('.');
        for (let n = 0; n < 10; n++) { const start = performance.now(); capture('.'); console.log(performance.now() - start); }";
    let mut node = Command::new("node");
    node.args(["--input-type=module", "--eval", script]).arg(outside("HARNESS_TEST_TOOLS", RUFLO_CAPTURE));
    let output = node.current_dir(repo).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    let millis =
        String::from_utf8(output.stdout).unwrap().lines().map(|line| line.parse().unwrap()).collect::<Vec<f64>>();
    samples.0.extend(millis.iter().map(|millis| std::time::Duration::from_secs_f64(millis / 1000.0)));
}

pub fn source_against_ruflo() {
    let (node, repo) = (Node::new("no-daemon"), Repo::init(""));
    let write = |n: usize, version: &str| {
        repo.write(&format!("src/d{}/f{n}.rs", n % 10), &format!("// {version} {n}\n").repeat(300))
    };
    (0..200).for_each(|n| write(n, "first"));
    repo.commit();
    for state in ["clean", "dirty"] {
        let (mut ours, mut theirs) = (Samples::default(), Samples::default());
        for _ in 0..10 {
            ruflo_captures(&repo, &mut theirs);
            for _ in 0..10 {
                assert!(
                    time(&mut ours, ctl!(node, "source").at(&repo))
                        .contains(&format!(r#""clean":{}"#, state == "clean"))
                );
            }
        }
        let times = theirs.percentile_ms(50) / ours.percentile_ms(50);
        println!("  {state}: {}; Ruflo {}; {times:.1} times as fast", ours.summary(), theirs.summary());
        // Twenty changed, and ten new.
        (180..210).for_each(|n| write(n, "second"));
    }
}

pub fn hook_calls() {
    let (alone, cluster) = (Node::started("a"), Cluster::of_three().led_by_first());
    for (place, node) in [("one node", &alone), ("a follower of three", &cluster[1])] {
        let repo = Repo::new();
        ctl!(node, "setup --host claude").at(&repo).ok();
        for n in 0..100 {
            ctl!(node, "lock --path held/{n} --agent other-{n}").at(&repo).ok();
        }
        for (case, name, file) in [
            ("allowed", "PreToolUse", "free.rs"),
            ("denied", "PreToolUse", "held/7/a.rs"),
            ("after a tool", "PostToolUse", ""),
        ] {
            let event = json!({"hook_event_name": name, "cwd": repo.root, "tool_name": "Edit", "tool_input": {"file_path": repo.root.join(file)}});
            let mut samples = Samples::default();
            for _ in 0..1000 {
                let printed = time(&mut samples, ctl!(node, "hook").at(&repo).input(&event.to_string()));
                assert_eq!(printed.contains("deny"), case == "denied");
            }
            println!("  {place}, {case}: {}", samples.summary());
        }
    }
}
