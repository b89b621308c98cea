//! A harness from a template: instructions, roles and skills, and for each host settings that start out strict.

use std::collections::BTreeSet;

use harness_proto::{Result, keywords};
use serde_json::{Map, Value, json};

use super::{Files, HarnessName};
use crate::pretty;
use crate::setup::Host;

const SECRETS: [&str; 4] = [".env", ".env.*", "**/*.pem", "**/*.key"];
const LOOKING: &[&str] = &["git status", "git diff", "git diff --staged", "git log --oneline"];
const PUBLISHING: &[&str] = &["git push"];

keywords!(Template, "template" {
    Minimal = "minimal",
    Coding = "coding",
    Devops = "devops",
    Research = "research",
});

struct Parts {
    instructions: &'static str,
    /// Each with its name and its text.
    agent: Option<(&'static str, &'static str)>,
    skill: Option<(&'static str, &'static str)>,
    /// Exact commands that run unasked, and starts of commands that never do.
    allowed: &'static [&'static str],
    asked: &'static [&'static str],
}

/// `plug_in` adds harnessd's own server, hooks and instructions, as `setup` would.
pub fn mint(
    name: &HarnessName,
    template: Template,
    hosts: &BTreeSet<Host>,
    plug_in: impl FnOnce(&mut Files) -> Result<()>,
) -> Result<Files> {
    let (parts, mut files) = (template.parts(), Files::default());
    files.put("README.md", include_str!("templates/readme.md").replace("{name}", name.as_str()));
    files.put("AGENTS.md", format!("# {name}\n\n{}", parts.instructions));
    files.put(".gitignore", ".env\n.env.*\n.claude/settings.local.json\nCLAUDE.local.md\n");
    files.put(".harness/project.toml", include_str!("templates/project.toml"));
    for host in hosts {
        settings(*host, &parts, &mut files)?;
        let (agents, skills) = match host {
            Host::Claude => (Some(".claude/agents/NAME.md"), ".claude/skills"),
            Host::Cursor => (Some(".cursor/agents/NAME.md"), ".agents/skills"),
            Host::VsCode => (Some(".github/agents/NAME.agent.md"), ".agents/skills"),
            Host::Gemini => (Some(".gemini/agents/NAME.md"), ".agents/skills"),
            Host::OpenCode => (Some(".opencode/agents/NAME.md"), ".agents/skills"),
            Host::Codex => (None, ".agents/skills"),
        };
        if let Some((path, (name, text))) = agents.zip(parts.agent) {
            files.put(&path.replace("NAME", name), text);
        }
        if let Some((name, text)) = parts.skill {
            files.put(&format!("{skills}/{name}/SKILL.md"), text);
        }
    }
    plug_in(&mut files)?;
    files.seal(name, json!({"template": template, "hosts": hosts}))?;
    Ok(files)
}

impl Template {
    fn parts(self) -> Parts {
        macro_rules! named {
            ($name:literal) => {
                Some(($name, include_str!(concat!("templates/", $name, ".md"))))
            };
        }
        let minimal = Parts {
            instructions: include_str!("templates/minimal.md"),
            agent: None,
            skill: None,
            allowed: LOOKING,
            asked: PUBLISHING,
        };
        match self {
            Self::Minimal => minimal,
            Self::Coding => Parts {
                instructions: include_str!("templates/coding.md"),
                agent: named!("reviewer"),
                skill: named!("fix-bug"),
                ..minimal
            },
            Self::Research => Parts {
                instructions: include_str!("templates/research.md"),
                agent: named!("fact-checker"),
                skill: named!("survey"),
                ..minimal
            },
            Self::Devops => Parts {
                instructions: include_str!("templates/devops.md"),
                agent: named!("change-reviewer"),
                skill: named!("incident"),
                allowed: &["git status", "git diff", "terraform fmt -check", "kubectl config current-context"],
                asked: &[
                    "git push",
                    "terraform apply",
                    "terraform destroy",
                    "kubectl apply",
                    "kubectl delete",
                    "helm upgrade",
                ],
            },
        }
    }
}

fn settings(host: Host, Parts { allowed, asked, .. }: &Parts, files: &mut Files) -> Result<()> {
    let rules = |all: &[&str], form: &str| all.iter().map(|one| form.replace('%', one)).collect::<Vec<_>>();
    let decide = |all: &[&str], form: &str, decision: Value| -> Map<_, _> {
        rules(all, form).into_iter().map(|rule| (rule, decision.clone())).collect()
    };
    match host {
        Host::Claude => {
            let permissions = json!({"allow": rules(allowed, "Bash(%)"), "ask": rules(asked, "Bash(% *)"), "deny": rules(&SECRETS, "Read(./%)")});
            files.put(".claude/settings.json", pretty(&json!({"permissions": permissions}))?);
            files.put("CLAUDE.md", "@AGENTS.md\n");
        }
        Host::Codex => {
            files.put(".codex/config.toml", "approval_policy = \"on-request\"\nsandbox_mode = \"workspace-write\"\n")
        }
        Host::Cursor => {
            files.put(
                ".cursor/cli.json",
                pretty(&json!({"permissions": {"allow": [], "deny": rules(&SECRETS, "Read(%)")}}))?,
            );
            files.put(".cursorignore", SECRETS.join("\n") + "\n");
        }
        Host::VsCode => {
            let settings = json!({"chat.useAgentsMdFile": true, "chat.tools.terminal.autoApprove": decide(asked, "%", false.into())});
            files.put(".vscode/settings.json", pretty(&settings)?);
        }
        Host::Gemini => {
            let servers = json!({"harness": {"command": "harnessctl", "args": ["mcp"]}});
            files.put(
                ".gemini/settings.json",
                pretty(&json!({"context": {"fileName": ["AGENTS.md"]}, "mcpServers": servers}))?,
            );
            files.put(".geminiignore", SECRETS.join("\n") + "\n");
        }
        Host::OpenCode => {
            // The last rule that matches wins, and `*` comes first in the order of the keys.
            let mut bash = decide(&["*"], "%", "ask".into());
            bash.extend(decide(allowed, "%", "allow".into()));
            let read = decide(&["*.env", "*.env.*", "*.pem", "*.key"], "%", "deny".into());
            let config = json!({
                "$schema": "https://opencode.ai/config.json",
                "mcp": {"harness": {"type": "local", "command": ["harnessctl", "mcp"]}},
                "permission": {"bash": bash, "edit": "ask", "read": read, "webfetch": "ask"},
            });
            files.put("opencode.json", pretty(&config)?);
        }
    }
    Ok(())
}
