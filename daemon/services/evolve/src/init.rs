//! A first configuration, from the agent files that a repository already has.

use std::collections::BTreeMap;
use std::path::Path;

use harness_config::hosts::{AgentHost, SHARED_INSTRUCTIONS};
use harness_proto::{Code, RepoPath, Result};
use serde::Serialize;

use crate::{CONFIG_PATH, Surface, files};

const REST: &str = r#"
# Gets one task as JSON on standard input, and prints {"score": 0..1}, with "feedback" and "costUsd" if it can.
[evaluator]
command = ["python3", "eval.py"]
tasks = "tasks.jsonl"   # one object a line, with an "id"; 50 or more, so that 20 are held out
# cost_usd = 0.05       # of one evaluation that reports no cost

# For --sandbox agent: runs on each task before the evaluator does. --host runs an agent host on its "prompt" instead.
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
    let mut text = "# Files that the agent really reads.\n[surfaces]\n".to_owned();
    let mut surfaces = BTreeMap::new();
    for &surface in Surface::ALL {
        let usual = usual_files(surface);
        let is_here = |path: &RepoPath| files::inside(root, path).is_ok_and(|file| file.is_file());
        let found = usual.iter().filter_map(|path| path.parse().ok()).find(is_here);
        text += &match &found {
            Some(path) => format!("{surface} = \"{path}\"\n"),
            None => format!("# {surface} = \"{}\"\n", usual[0]),
        };
        surfaces.extend(found.map(|path| (surface, path)));
    }
    files::write(&file, &(text + REST))?;
    let next = [
        (surfaces.is_empty(), "Name the agent's files under [surfaces]."),
        (!root.join("eval.py").exists(), "Write eval.py, or name your own evaluator."),
        (!root.join("tasks.jsonl").exists(), "Write tasks.jsonl."),
    ];
    let next = next.into_iter().filter_map(|(is_due, step)| is_due.then_some(step)).collect();
    Ok(Started { file: file.display().to_string(), surfaces, next })
}

/// The files to look for, of which the first that exists is taken. The first is also the example if none does.
fn usual_files(surface: Surface) -> Vec<&'static str> {
    let mut hosts = AgentHost::ALL.to_vec();
    hosts.sort_by_key(ToString::to_string);
    let layouts = hosts.into_iter().map(|host| &host.description().layout);
    match surface {
        Surface::Planner => {
            [SHARED_INSTRUCTIONS].into_iter().chain(layouts.filter_map(|layout| layout.instructions)).collect()
        }
        Surface::ContextBuilder => vec!["agent/context.toml", "agent/context.json", "agent/context.yaml"],
        Surface::Reviewer => layouts.flat_map(|layout| layout.reviewer_files).copied().chain(["REVIEW.md"]).collect(),
        Surface::RetryPolicy => vec!["agent/retry.json", "agent/retry.toml", "agent/retry.yaml"],
        Surface::ToolPolicy => {
            let mut of_hosts = layouts.filter_map(|layout| layout.tool_policy_file);
            of_hosts.next().into_iter().chain([".harness/mcp-policy.json"]).chain(of_hosts).collect()
        }
        Surface::MemoryPolicy => vec!["agent/memory.yaml", "agent/memory.json", "MEMORY.md"],
        Surface::ScorePolicy => vec!["agent/score.json", "agent/score.toml", "agent/score.yaml"],
    }
}
