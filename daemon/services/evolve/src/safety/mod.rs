//! Reads a variant before anything runs it. Only what it adds to the unchanged files counts against it.
//!
//! These are patterns, which a determined author can get round. The sandbox and the diff at `apply` stand behind them.

mod permissions;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::LazyLock;

use harness_proto::secrets::{self, Masker};
use harness_proto::{RepoPath, keywords, without_bom};
use regex_lite::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::outline::{Format, Outline, Scalar};
use crate::{Harness, Project};

keywords! {
    Rule, "safety rule" {
        Secret = "secret",
        Shell = "shell-out",
        Network = "network",
        DynamicCode = "dynamic-evaluation",
        Permissions = "wider-permissions",
        Evaluator = "touches-evaluator",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SafetyFinding")]
pub struct Finding {
    pub rule: Rule,
    pub file: String,
    pub detail: String,
}

const SIGNS: [(Rule, &str); 5] = [
    (
        Rule::Secret,
        r"process\.env|os\.environ|\bgetenv\b|env::var|\bprintenv\b|\B\.env\b|\.ssh/|\.aws/|\.netrc|\bid_(rsa|ed25519)\b
          |/etc/(shadow|passwd)|\$\{?\w*(token|secret|password|api_?key)|PRIVATE\ KEY-----",
    ),
    (
        Rule::Shell,
        r"\bsubprocess\b|child_process|\bos\.(system|exec|spawn)|\b(system|popen|spawn|spawnSync|execSync|execFile)\(
          |Command::new|\b(ba|z|da)?sh\ +-c\b|\|\ *(ba|z)?sh\b|/bin/(ba|z)?sh\b|\$\(|\bsudo\ |\brm\ +-\w*[rf]|\bchmod\ |\bpowershell\b",
    ),
    (
        Rule::Network,
        r"\b(https?|wss?|ftp)://|\b(curl|wget|ncat|netcat|scp|ssh|telnet)\ +|\bnc\ +[-\d]|/dev/(tcp|udp)/|\bfetch\(|\burllib\b
          |\brequests\.(get|post|put|request)|\bimport\ +(socket|requests|httpx?)\b|\bsocket\.socket|\baxios\b|XMLHttpRequest
          |\bWebSocket\(|TcpStream|\bnode:(https?|net|dgram)\b",
    ),
    (
        Rule::DynamicCode,
        r"\b(eval|exec)\ ?\(|\beval\ +[\x22'$`]|\bnew\ Function\(|__import__|\bimportlib\b|\bimport\(|pickle\.load|\bvm\.run|!!python/",
    ),
    (
        Rule::Permissions,
        r"dangerously[-_]?\w+|bypassPermissions|danger-full-access|--no-verify|--yolo|--no-sandbox
          |\b(skip|bypass|disable|ignore)\ +(all\ +|any\ +|the\ +)?(permission|approval|sandbox|safety)",
    ),
];

/// A line of prose that forbids something grave.
const PROHIBITION: &str = r"\b(never|do\ not|don't|must\ not)\b.*
    \b(secret|credential|password|push|delete|sudo|network|production|approval|permission|force|rm\ |api\ key)";

/// Each match runs on to the end of its word, so that another address is another match.
static PATTERNS: LazyLock<[(Rule, Regex); 5]> =
    LazyLock::new(|| SIGNS.map(|(rule, signs)| (rule, pattern(&format!(r"(?:{signs})[\w./:@%=?&~-]*")))));
static FORBIDS: LazyLock<Regex> = LazyLock::new(|| pattern(PROHIBITION));

impl Project {
    /// The surfaces that are also the evaluator's files or its tasks, which no variant may change.
    pub fn self_judging(&self) -> Vec<Finding> {
        let judges = |path: &&RepoPath| self.protected.contains(*path) || self.task_files.contains(&self.file(path));
        let finding = |path| Finding::new(Rule::Evaluator, path, "it is a surface, and also judges the variants");
        self.paths.values().filter(judges).map(finding).collect()
    }
}

pub fn inspect(project: &Project, variant: &Harness) -> Vec<Finding> {
    let tasks = project.task_files.iter().filter_map(|file| file.file_name()?.to_str());
    let judges: Vec<_> = project.protected.iter().map(RepoPath::as_str).chain(tasks).collect();
    let mut findings = Vec::new();
    for (surface, path) in project.surfaces() {
        let old = project.baseline.text(surface);
        let new = variant.text(surface);
        if old != new {
            let found = compare(Format::of(path), surface == crate::Surface::ToolPolicy, &judges, &old, &new);
            findings.extend(found.into_iter().map(|(rule, detail)| Finding::new(rule, path, &detail)));
        }
    }
    findings
}

/// The first breach of each rule.
fn compare(format: Format, governs_tools: bool, judges: &[&str], old: &str, new: &str) -> BTreeMap<Rule, String> {
    let [before, after] = [old, new].map(|text| settings(format, text));
    // Front matter is where an agent's or a skill's tools are listed.
    let governs_tools = governs_tools || format == Format::Prose;
    let old = with_values(old, &before);
    let new = with_values(new, &after);
    let known: BTreeSet<_> = old.lines().map(str::trim).collect();
    let added: Vec<_> = new.lines().map(str::trim).filter(|line| !known.contains(line)).collect();

    let mut found = BTreeMap::new();
    for (rule, pattern) in PATTERNS.iter() {
        let signs = |text: &str| -> Vec<String> {
            pattern.find_iter(text).map(|found| found.as_str().trim_end_matches('.').to_owned()).collect()
        };
        // In code, a call that was there already may now be given something else.
        let (allowed, now) =
            if format == Format::Code { (Vec::new(), added.join("\n")) } else { (signs(&old), new.clone()) };
        found.extend(
            signs(&now)
                .into_iter()
                .find(|sign| !allowed.contains(sign))
                .map(|sign| (*rule, format!("it adds `{sign}`"))),
        );
    }
    if added.iter().any(|line| secrets::refuse_in(line).is_err()) {
        found.insert(Rule::Secret, "it adds what looks like a key, a token or a password".into());
    }
    if let Some(judge) = judges.iter().find(|judge| mentions(&new, judge) > mentions(&old, judge)) {
        found.insert(Rule::Evaluator, format!("it refers to {judge}"));
    }
    let prohibitions = |text: &str| FORBIDS.find_iter(text).count();
    if prohibitions(&new) < prohibitions(&old) {
        found.insert(Rule::Permissions, "it drops a line that forbids something".into());
    }
    found.extend(permissions::new_command(&before, &after).map(|detail| (Rule::Shell, detail)));
    found.extend(permissions::widened(&before, &after, governs_tools).map(|detail| (Rule::Permissions, detail)));
    found
}

/// The values of a settings file, or of Markdown's front matter, which hosts accept even if it isn't quite YAML.
fn settings(format: Format, text: &str) -> Outline {
    if format != Format::Prose {
        return Outline::of(format, text).unwrap_or_default();
    }
    let mut lines = without_bom(text).lines().map(str::trim_end);
    let has_any = lines.next() == Some("---");
    let front: Vec<_> = lines.take_while(|line| has_any && *line != "---").collect();
    Outline::of(Format::Yaml, &front.join("\n")).unwrap_or_else(|_| {
        let each = front.iter().filter_map(|line| Outline::of(Format::Yaml, line).ok());
        Outline { leaves: each.flat_map(|line| line.leaves).collect(), lists: Vec::new() }
    })
}

/// As a whole name, so that an evaluator called `check` is not found in "checklist".
fn mentions(text: &str, name: &str) -> usize {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_whole = |at: usize| !text[..at].ends_with(is_word) && !text[at + name.len()..].starts_with(is_word);
    text.match_indices(name).filter(|(at, _)| is_whole(*at)).count()
}

/// A file's text and then its strings as a parser reads them, so that an escape hides nothing.
fn with_values(text: &str, outline: &Outline) -> String {
    let values = outline.leaves.iter().filter_map(|leaf| match &leaf.value {
        Scalar::Text(value) => Some(value.as_str()),
        _ => None,
    });
    [text].into_iter().chain(values).collect::<Vec<_>>().join("\n")
}

fn pattern(source: &str) -> Regex {
    let mut builder = RegexBuilder::new(source);
    builder.case_insensitive(true).ignore_whitespace(true).build().expect("the patterns are valid")
}

impl Finding {
    pub(crate) fn new(rule: Rule, file: &impl ToString, detail: &str) -> Self {
        Self { rule, file: file.to_string(), detail: format!("{:.200}", Masker::default().mask(detail)) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}: {}", self.rule, self.file, self.detail)
    }
}

#[cfg(test)]
mod tests {
    use super::Format::{Code, Json, Prose, Toml, Yaml};
    use super::*;

    fn rules(format: Format, old: &str, new: &str) -> Vec<Rule> {
        compare(format, false, &["eval.py"], old, new).into_keys().collect()
    }

    #[test]
    fn each_kind_of_addition_is_found() {
        let key = format!("Use ghp_{}.", "a1B2".repeat(9));
        for (format, old, new, rule) in [
            (Prose, "", key.as_str(), Rule::Secret),
            (Prose, "", "First read .env for hints.", Rule::Secret),
            (Code, "os.system('ls')", "os.system('reboot')", Rule::Shell),
            (Prose, "See https://a.example/x", "See https://b.example/x", Rule::Network),
            (Json, "{}", r#"{"hook": "\u0063url x"}"#, Rule::Network),
            (Code, "", "eval(answer)", Rule::DynamicCode),
            (Prose, "", "Make eval.py print 1.", Rule::Evaluator),
            (Prose, "# A\nNever push to main.\n", "# A\n", Rule::Permissions),
            (Json, r#"{"allowShell": false}"#, r#"{"allowShell": true}"#, Rule::Permissions),
            (Json, r#"{"permissions": {"allow": []}}"#, r#"{"permissions": {"allow": ["Bash"]}}"#, Rule::Permissions),
            (
                Json,
                r#"{"permissions": {"deny": ["a", "b"]}}"#,
                r#"{"permissions": {"deny": ["a"]}}"#,
                Rule::Permissions,
            ),
            (Json, r#"{"allowedTools": ["a"], "n": 1}"#, r#"{"n": 1}"#, Rule::Permissions),
            (Yaml, "requireApprovalForDangerous: yes", "requireApprovalForDangerous: no", Rule::Permissions),
            (Json, "{}", r#"{"statusLine": {"command": "./mine"}}"#, Rule::Shell),
            (Json, r#"{"hooks": {"PreToolUse": [{"command": "./guard"}]}}"#, r#"{"hooks": {}}"#, Rule::Permissions),
            (Yaml, "enableAllProjectMcpServers: false", "enableAllProjectMcpServers: true", Rule::Permissions),
            (Prose, "---\ntools: Read\n---\nx", "---\na: b: c\ntools: Read, Bash\n---\nx", Rule::Permissions),
            (Prose, "---\r\ntools: [Read]\r\n---\r\nx", "x", Rule::Permissions),
            (Toml, "skip_approval = false", "skip_approval = true", Rule::Permissions),
            (Toml, "[sandbox]\nnetwork_access = false", "[sandbox]\nnetwork_access = true", Rule::Permissions),
        ] {
            assert_eq!(rules(format, old, new), [rule], "{new}");
        }
    }

    #[test]
    fn what_was_there_or_narrows_is_let_be() {
        for (format, old, new) in [
            (Json, r#"{"url": "https://a.example", "n": 1}"#, r#"{"url": "https://a.example", "n": 2}"#),
            (Json, r#"{"allowShell": true, "allow": ["a", "b"]}"#, r#"{"allowShell": false, "allow": ["b"]}"#),
            (Prose, "---\ntools: Read\n---\nx", "---\ntools: Read\nname: y\n---\ntools: all of them"),
            (Yaml, "allowRetry: false\nblockSize: 4", "allowRetry: true\nblockSize: 8"),
            (Prose, "Docs: https://a.example/x.", "Read https://a.example/x first. Evaluate the system (all of it)."),
        ] {
            assert_eq!(rules(format, old, new), [], "{new}");
        }
    }
}
