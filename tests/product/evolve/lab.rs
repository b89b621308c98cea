//! A small project to evolve, with a shell script for its evaluator.

use serde_json::{Value, json};

use crate::support::{Ctl, Node, Repo};

pub const RETRY: &str = "{\"attempts\": 1}\n";
/// Sets `$n` to the number of attempts, and fails on the emptied file.
pub const READ_N: &str = "read -r line < retry.json || exit 1; n=${line#*: }; n=${n%%[!0-9]*}\n";
/// More attempts are better, up to 9.
pub const SCORE_N: &str = "[ $n -gt 9 ] && n=9; echo \"{\\\"score\\\": 0.$n, \\\"costUsd\\\": 0.01}\"\n";
pub const SMALL: &str = "evolve --confirm --generations 2 --children 2";

pub struct Lab {
    pub node: Node,
    pub repo: Repo,
}

impl Lab {
    /// With one surface, retry.json, and no daemon running.
    pub fn new(evaluator: &str) -> Self {
        let lab = Self { node: Node::new("a"), repo: Repo::init("") };
        lab.repo.write("retry.json", RETRY);
        lab.repo.write("eval.sh", evaluator);
        lab.configure("retryPolicy = 'retry.json'", "");
        lab.tasks([2, 1, 7]);
        lab
    }

    pub fn climbing() -> Self {
        Self::new(&[READ_N, SCORE_N].concat())
    }

    pub fn with_daemon(self) -> Self {
        Self { node: self.node.running(), ..self }
    }

    /// `more` goes on from `[evaluator]`.
    pub fn configure(&self, surfaces: &str, more: &str) {
        let evaluator = "[evaluator]\ncommand = ['sh', 'eval.sh']\ntasks = 'tasks.jsonl'";
        self.repo.write(".harness/evolve.toml", &format!("[surfaces]\n{surfaces}\n{evaluator}\n{more}\n"));
    }

    /// How many to train on, validate on and hold out. They are of two kinds in turn.
    pub fn tasks(&self, counts: [usize; 3]) {
        let task =
            |split, n: usize| json!({"id": format!("{split}{n}"), "split": split, "kind": (["even", "odd"][n % 2])});
        let splits = ["train", "validation", "holdout"].into_iter().zip(counts);
        let lines = splits.flat_map(|(split, count)| (0..count).map(move |n| format!("{}\n", task(split, n))));
        self.repo.write("tasks.jsonl", &lines.collect::<String>());
    }

    pub fn ctl(&self, line: &str) -> Ctl {
        self.node.ctl(line).at(&self.repo)
    }

    #[track_caller]
    pub fn data(&self, line: &str) -> Value {
        self.ctl(line).ok()["data"].clone()
    }

    /// A JSON file under .metaharness/.
    pub fn file(&self, name: &str) -> Value {
        serde_json::from_str(&self.repo.read(&format!(".metaharness/{name}"))).unwrap()
    }
}

/// All of a result that two runs from one seed must share.
pub fn essence(data: &Value) -> Value {
    json!([data["champion"]["id"], data["diff"], data["variants"], data["holdout"], data["spent"], data["improved"]])
}
