use serde_json::json;

use super::lab::{Lab, SMALL};
use crate::support::{Node, Repo, text};

#[test]
fn init_finds_the_agents_files_and_overwrites_nothing() {
    let (node, repo) = (Node::new("a"), Repo::new());
    let run = |line: &str| node.ctl(line).at(repo.root.join("src"));
    assert!(text(&run("evolve").refused(2, "not-found")["hint"]).contains("evolve init"));
    repo.write("CLAUDE.md", "## A\nx\n## B\ny\n");
    assert_eq!(run("evolve init").ok()["surfaces"], json!({"planner": "CLAUDE.md"}));
    run("evolve init --repo ..").refused(3, "already-exists");
    assert!(text(&run("evolve").refused(2, "not-found")["message"]).contains("tasks.jsonl"));
    repo.write("tasks.jsonl", &(0..20).map(|id| format!("{{\"id\": {id}}}\n")).collect::<String>());
    assert_eq!(run("evolve").ok()["data"]["plan"]["tasks"], json!({"train": 6, "validation": 6, "holdout": 8}));
}

#[test]
fn bad_flags_are_refused() {
    let lab = Lab::climbing();
    for line in [
        "evolve --generations 51",
        "evolve --generations 0",
        "evolve --children 21",
        "evolve --concurrency 9",
        "evolve --timeout-ms 0",
        "evolve --seed 18446744073709551615",
        "evolve --selection best",
        "evolve --sandbox mock --distribute",
        "evolve --max-cost NaN",
        "evolve --max-evaluations 5",
        "evolve --mutator llm --confirm",
        "evolve --allow-network worker",
        "evolve --host claude worker",
        "evolve --max-processes 0",
        "learn --run",
        "learn --endpoint 127.0.0.1",
        "learn --train-first 9",
    ] {
        lab.ctl(line).refused(2, "invalid-request");
    }
    for line in ["evolve --repo missing", "learn --slice missing", "learn --seed cand6", "evolve show"] {
        lab.ctl(line).refused(2, "not-found");
    }
    lab.ctl("evolve --confirm --distribute").refused(5, "no-daemon");
    assert_eq!(
        lab.data("evolve --generations 50 --children 20 --concurrency 8 --tie faster")["plan"]["variants"],
        1000
    );
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    let config = |surfaces: &str, program: &str| {
        format!("[surfaces]\n{surfaces}\n[evaluator]\ncommand = [{program}]\ntasks = 'tasks.jsonl'")
    };
    let (path, good) = (".harness/evolve.toml", "planner = 'retry.json'");
    for (file, content, cause) in [
        (path, config("plannr = 'retry.json'", "'sh'"), "line 2"),
        (path, config("planner = '../outside.md'", "'sh'"), "'..'"),
        (path, config("planner = 'link.md'", "'sh'"), "symbolic link"),
        (path, config("planner = 'retry.json'\nreviewer = 'retry.json'", "'sh'"), "same file"),
        (path, config(good, ""), "at least a program"),
        (path, config(good, "'no-such-program'"), "no program no-such-program"),
        ("retry.json", "{\"attempts\": ".into(), "retry.json can't be parsed"),
        ("retry.json", "{\"name\": \"x\"}".into(), "no number, switch"),
        ("tasks.jsonl", "{\"id\": 1}\n\n{\"id\": ".into(), "line 3"),
        ("tasks.jsonl", "{\"id\": 1}\n{\"id\": \"1\"}".into(), "two tasks"),
        ("tasks.jsonl", "{\"id\": 1, \"split\": \"test\"}".into(), "holdout"),
        ("tasks.jsonl", String::new(), "no train"),
        ("eval.sh", "echo 'no such module' >&2; exit 1".into(), "no such module"),
        ("eval.sh", "echo 0.5".into(), "printed no"),
    ] {
        let lab = Lab::climbing();
        std::os::unix::fs::symlink("retry.json", lab.repo.root.join("link.md")).unwrap();
        lab.repo.write(file, &content);
        let run = lab.ctl("evolve --confirm").finish();
        assert!(run.status == 2 && text(&run.json()["error"]["message"]).contains(cause), "{content}: {run:?}");
    }
}

#[test]
fn git_decides_whether_a_folder_is_in_a_repository() {
    let lab = Lab::climbing();
    let dot_git = lab.repo.root.join(".git");
    std::fs::remove_dir_all(&dot_git).unwrap();
    for empty in [&lab.repo.beside(".git"), &dot_git] {
        std::fs::create_dir(empty).unwrap();
        assert_eq!(lab.data(SMALL)["improved"], true);
    }
    // A worktree that has lost its repository can't say which of its files are to be kept out of the sandbox.
    std::fs::remove_dir(&dot_git).unwrap();
    lab.repo.write(".git", "gitdir: ../gone\n");
    assert!(text(&lab.ctl(SMALL).refused(2, "invalid-request")["hint"]).contains("git status"));
}

#[test]
fn files_saved_on_windows_give_the_same_search() {
    let lab = Lab::new("printf 'starting\\n'; grep -c ': 1' retry.json >/dev/null; printf '{\"score\": %s}\\r\\n' $?");
    let clean = lab.data("evolve --confirm --generations 1");
    for path in [".harness/evolve.toml", "tasks.jsonl", "retry.json"] {
        let text = lab.repo.read(path).replace("retryPolicy", "RetryPolicy").replace(":\"holdout\"", ":\"Holdout\"");
        lab.repo.write(path, &format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")));
    }
    let data = lab.data("evolve --confirm --generations 1");
    assert_eq!(
        [&data["variants"], &data["holdout"], &json!(true)],
        [&clean["variants"], &clean["holdout"], &clean["improved"]]
    );
}
