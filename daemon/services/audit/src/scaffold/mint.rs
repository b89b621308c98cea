//! A harness from a template: instructions, roles and skills, and for each host settings that start out strict.

use std::collections::BTreeSet;

use harness_config::hosts::{AgentHost, SHARED_INSTRUCTIONS, StarterRules};
use harness_proto::{Result, keywords};
use serde_json::json;

use super::{Files, HarnessName};

const SECRETS: &[&str] = &[".env", ".env.*", "**/*.pem", "**/*.key"];
const READ_ONLY_COMMANDS: &[&str] = &["git status", "git diff", "git diff --staged", "git log --oneline"];
const PUBLISHING_COMMANDS: &[&str] = &["git push"];

keywords!(Template, "template" {
    Minimal = "minimal",
    Coding = "coding",
    Devops = "devops",
    Research = "research",
});

struct Parts {
    instructions: &'static str,
    /// The agent and the skill, each as a name and a text.
    agent: Option<(&'static str, &'static str)>,
    skill: Option<(&'static str, &'static str)>,
    /// As in [`StarterRules`].
    allowed: &'static [&'static str],
    asked: &'static [&'static str],
}

/// `plug_in` adds harnessd's own server, hooks and instructions, as `setup` would.
pub fn mint(
    name: &HarnessName,
    template: Template,
    hosts: &BTreeSet<AgentHost>,
    plug_in: impl FnOnce(&mut Files) -> Result<()>,
) -> Result<Files> {
    let parts = template.parts();
    let rules = StarterRules { allowed: parts.allowed, asked: parts.asked, secrets: SECRETS };
    let mut files = Files::default();
    files.put("README.md", include_str!("templates/readme.md").replace("{name}", name.as_str()));
    files.put(SHARED_INSTRUCTIONS, format!("# {name}\n\n{}", parts.instructions));
    let personal = AgentHost::descriptions().flat_map(|host| host.layout.personal_files);
    let ignored = [".env", ".env.*"].iter().chain(personal).map(|pattern| format!("{pattern}\n"));
    files.put(".gitignore", ignored.collect::<String>());
    files.put(".harness/project.toml", include_str!("templates/project.toml"));
    for host in hosts.iter().map(|host| host.description()) {
        (host.starter_files)(&rules).into_iter().for_each(|(path, text)| files.put(path, text));
        if let Some((path, (name, text))) = host.layout.agent_file.zip(parts.agent) {
            files.put(&path.replace("NAME", name), text);
        }
        if let Some((name, text)) = parts.skill {
            files.put(&format!("{}/{name}/SKILL.md", host.layout.skills_folder), text);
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
            allowed: READ_ONLY_COMMANDS,
            asked: PUBLISHING_COMMANDS,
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
