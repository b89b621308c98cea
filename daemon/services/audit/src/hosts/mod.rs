//! Finds each host's files, and has that host's module put them into a [`Setup`].

mod claude;
mod codex;
mod cursor;
mod gemini;
mod markdown;
mod opencode;
mod reader;
mod servers;
mod vscode;

use std::collections::BTreeSet;

use self::reader::Reader;
use crate::read::{Dialect, Folder, Node};
use crate::setup::{Host, Setup};
use crate::text::among;

const IGNORES: &str = ".harness/audit.toml";
const POLICY: &str = ".harness/mcp-policy.json";
pub const NPM_LOCKFILES: &str = "package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb";
const INSTRUCTION_FILES: &str =
    "agents.md agents.override.md claude.md claude.local.md gemini.md skill.md .cursorrules .windsurfrules";
const INSTRUCTION_FOLDERS: &str = ".claude/CLAUDE.md .claude/agents .claude/commands .claude/skills .claude/rules
    .claude/output-styles .agents/skills .codex/prompts .codex/skills .cursor/rules .cursor/commands .cursor/agents
    .cursor/skills .gemini/commands .gemini/agents .gemini/skills .github/copilot-instructions.md .github/instructions
    .github/prompts .github/agents .github/chatmodes .github/skills .opencode/agent .opencode/agents .opencode/command
    .opencode/commands .opencode/skills agents commands skills";
/// Other people's code, what is built, and samples that are bad on purpose.
const SKIPPED_FOLDERS: &str = "node_modules vendor third_party target dist build venv test tests testdata fixtures";
const MAX_PROJECT_DEPTH: usize = 3;
const MAX_FOLDERS: usize = 50_000;

type Interpret = fn(&mut Reader, &Node);

fn settings_files() -> [(&'static str, Host, Dialect, Interpret); 9] {
    [
        (
            ".claude/settings.json .claude/settings.local.json hooks/hooks.json",
            Host::Claude,
            Dialect::Json,
            claude::settings,
        ),
        (".mcp.json .claude/mcp.json .claude-plugin/plugin.json", Host::Claude, Dialect::Json, servers::list),
        (".codex/config.toml .codex/agents/*.toml", Host::Codex, Dialect::Toml, codex::config),
        (".codex/hooks.json", Host::Codex, Dialect::Json, |reader, root| reader.hooks(root)),
        (
            ".cursor/mcp.json .cursor/cli.json .cursor/hooks.json .cursor/sandbox.json",
            Host::Cursor,
            Dialect::Jsonc,
            cursor::settings,
        ),
        (".vscode/mcp.json .vscode/settings.json", Host::VsCode, Dialect::Jsonc, vscode::settings),
        (".github/hooks/*.json", Host::VsCode, Dialect::Jsonc, |reader, root| reader.hooks(root)),
        (".gemini/settings.json", Host::Gemini, Dialect::CommentedJson, gemini::settings),
        (
            "opencode.json opencode.jsonc .opencode/opencode.json .opencode/opencode.jsonc",
            Host::OpenCode,
            Dialect::Jsonc,
            opencode::config,
        ),
    ]
}

pub fn read(folder: &Folder) -> Setup {
    let mut reader = Reader::new(folder);
    let (mut waiting, mut visited, mut seen) = (vec![String::new()], 0, BTreeSet::new());
    while let Some(project) = waiting.pop() {
        visited += 1;
        if visited > MAX_FOLDERS {
            reader.unreadable(&project, format!("the repository is over the limit of {MAX_FOLDERS} folders"));
            break;
        }
        let entries = folder.list(&project).unwrap_or_else(|cause| {
            reader.unreadable(&project, cause);
            Vec::new()
        });
        let has = |path: &str| entries.iter().any(|entry| path.split('/').next() == Some(&entry.name));
        // A repository inside this one is audited by itself.
        if !project.is_empty() && has(".git") {
            continue;
        }
        reader.scope.project = project.as_str().into();
        // Folders with names as common as `hooks` and `agents` are a host's only in a plugin.
        let is_here = |path: &&str| has(path) && (path.starts_with(['.', 'o']) || has(".claude-plugin"));
        for (files, host, dialect, interpret) in settings_files() {
            for file in files.split(' ').filter(is_here) {
                for path in reader.matching(&format!("{project}{file}")) {
                    reader.settings(&path, host, dialect, interpret);
                }
            }
        }
        if has(".codex") {
            for path in reader.matching(&format!("{project}.codex/rules/*.rules")) {
                codex::rules(&mut reader, &path);
            }
        }
        let loose =
            entries.iter().map(|entry| &*entry.name).filter(|name| among(&name.to_lowercase(), INSTRUCTION_FILES));
        for path in loose.chain(INSTRUCTION_FOLDERS.split_ascii_whitespace().filter(is_here)) {
            markdown::read_all(&mut reader, &format!("{project}{path}"), &mut seen);
        }
        if project.is_empty() {
            reader.setup.policy = reader.tree(POLICY, Dialect::Json);
            reader.setup.ignores = reader.tree(IGNORES, Dialect::Toml);
            if reader.setup.uses_mcp() && !NPM_LOCKFILES.split(' ').any(has) {
                reader.setup.unlocked_packages = reader.tree("package.json", Dialect::Json);
            }
        }
        if project.matches('/').count() < MAX_PROJECT_DEPTH {
            let below = entries.iter().rev().filter(|entry| entry.is_folder && !entry.name.starts_with('.'));
            let below = below.filter(|entry| !among(&entry.name, SKIPPED_FOLDERS));
            waiting.extend(below.map(|entry| format!("{project}{}/", entry.name)));
        }
        reader.setup.projects.push(project);
    }
    reader.setup
}
