//! A first configuration, from the agent files that a repository already has.

use std::collections::BTreeMap;
use std::path::Path;

use harness_proto::{Code, RepoPath, Result};
use serde::Serialize;

use crate::{CONFIG_PATH, Surface, files};

/// For each surface, the files to look for. The first is also the example, if there is none.
const USUAL: [(Surface, &[&str]); 7] = [
    (Surface::Planner, &["AGENTS.md", "CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md"]),
    (Surface::ContextBuilder, &["agent/context.toml", "agent/context.json", "agent/context.yaml"]),
    (Surface::Reviewer, &[".claude/agents/reviewer.md", ".claude/agents/code-reviewer.md", "REVIEW.md"]),
    (Surface::RetryPolicy, &["agent/retry.json", "agent/retry.toml", "agent/retry.yaml"]),
    (Surface::ToolPolicy, &[".claude/settings.json", ".harness/mcp-policy.json", ".codex/config.toml"]),
    (Surface::MemoryPolicy, &["agent/memory.yaml", "agent/memory.json", "MEMORY.md"]),
    (Surface::ScorePolicy, &["agent/score.json", "agent/score.toml", "agent/score.yaml"]),
];

const REST: &str = r#"
# Gets one task as JSON on standard input, and prints {"score": 0..1}, with "feedback" and "costUsd" if it can.
[evaluator]
command = ["python3", "eval.py"]
tasks = "tasks.jsonl"   # one object a line, with an "id"; 50 or more, so that 20 are held out
# cost_usd = 0.05       # of one evaluation, for the plan

# For --sandbox agent: runs on each task before the evaluator does.
# [agent]
# command = ["./agent.sh"]
# hide = ["expected"]

# The sandbox holds the system's programs and the files that git doesn't ignore. Name whatever else is needed.
# [sandbox]
# read = ["node_modules", "~/.pyenv"]
# env = ["ANTHROPIC_API_KEY"]

# For `learn` and --mutator llm: any OpenAI-compatible server.
# [model]
# endpoint = "http://127.0.0.1:8080/v1"
# name = "my-model"
"#;

#[derive(Serialize)]
pub struct Started {
    pub file: String,
    pub surfaces: BTreeMap<Surface, RepoPath>,
    /// What is still to be written.
    pub next: Vec<&'static str>,
}

pub fn init(root: &Path) -> Result<Started> {
    let file = files::inside(root, &CONFIG_PATH.parse()?)?;
    if file.exists() {
        return Err(Code::AlreadyExists.error(format!("{} already exists", file.display()), "Edit it, or delete it."));
    }
    let (mut text, mut surfaces) = ("# Files that the agent really reads.\n[surfaces]\n".to_owned(), BTreeMap::new());
    for (surface, usual) in USUAL {
        let is_here = |path: &RepoPath| files::inside(root, path).is_ok_and(|file| file.is_file());
        let found = usual.iter().filter_map(|path| path.parse().ok()).find(is_here);
        text += &match &found {
            Some(path) => format!("{surface} = \"{path}\"\n"),
            None => format!("# {surface} = \"{}\"\n", usual[0]),
        };
        surfaces.extend(found.map(|path| (surface, path)));
    }
    files::replace(&file, &(text + REST))?;
    let next = [
        (surfaces.is_empty(), "Name the agent's files under [surfaces]."),
        (!root.join("eval.py").exists(), "Write eval.py, or name your own evaluator."),
        (!root.join("tasks.jsonl").exists(), "Write tasks.jsonl."),
    ];
    let next = next.into_iter().filter_map(|(is_due, step)| is_due.then_some(step)).collect();
    Ok(Started { file: file.display().to_string(), surfaces, next })
}
