//! Reads a variant before anything runs it. Only the power that it adds to the unchanged files counts against it.
//!
//! These are patterns, which a determined author can get round. The sandbox and the diff at `apply` stand behind them.

mod permissions;
mod powers;
mod sentences;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::LazyLock;

use harness_proto::secrets::{self, Masker};
use harness_proto::{RepoPath, keywords, without_bom};
use regex_lite::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::powers::Power;
use self::sentences::Sentence;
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

/// The grave things that a line may forbid, each in its various words.
const TOPICS: [&str; 8] = [
    r"secret|credential|password|api\ key",
    "push",
    r"delet|rm\ ",
    "sudo",
    "network",
    "production",
    "approval|permission",
    "force",
];
/// Shorter values in a settings file are commands, paths and rules.
const WORDS_OF_A_SENTENCE: usize = 4;

static GRAVE: LazyLock<[Regex; 8]> = LazyLock::new(|| TOPICS.map(|topic| pattern(&format!(r"\b({topic})"))));
static BAN: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(never|do\ not|don't|must\ not)\b.*"));
/// Other ways in which a ban may be reworded.
static RESTRICTS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(only|out\ of|ask|requires?|needs?)\b"));
static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|\s)(?:\#|//)\s(.*)"));

/// The files that decide a score.
struct Judges<'a> {
    /// An agent may run these.
    code: Vec<&'a str>,
    tasks: Vec<&'a str>,
}

/// A file as what a program acts on, and what an agent is told.
struct Content {
    code: BTreeSet<String>,
    prose: BTreeSet<Sentence>,
}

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
    let judges = Judges { code: project.protected.iter().map(RepoPath::as_str).collect(), tasks: tasks.collect() };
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
fn compare(format: Format, governs_tools: bool, judges: &Judges, old: &str, new: &str) -> BTreeMap<Rule, String> {
    let [before, after] = [old, new].map(|text| settings(format, text));
    // Front matter is where an agent's or a skill's tools are listed.
    let governs_tools = governs_tools || format == Format::Prose;
    let had = Content::of(format, old, &before);
    let has = Content::of(format, new, &after);
    let mut added = powers(has.code.difference(&had.code), has.prose.difference(&had.prose), judges);
    // In code, a call that was there already may now be given something else.
    if !added.is_empty() && format != Format::Code {
        let known = powers(had.code.iter(), had.prose.iter(), judges);
        added.retain(|power| !known.contains(power));
    }
    let mut found: BTreeMap<_, _> =
        added.into_iter().rev().map(|(rule, words)| (rule, format!("it adds `{words}`"))).collect();

    let old = with_values(old, &before);
    let new = with_values(new, &after);
    let known: BTreeSet<_> = old.lines().map(str::trim).collect();
    if new.lines().map(str::trim).any(|line| !known.contains(line) && secrets::refuse_in(&line).is_err()) {
        found.insert(Rule::Secret, "it adds what looks like a key, a token or a password".into());
    }
    found.extend(lifted_ban(&old, &new).map(|ban| (Rule::Permissions, format!("it drops `{ban}`"))));
    found.extend(permissions::new_command(&before, &after).map(|detail| (Rule::Shell, detail)));
    found.extend(permissions::widened(&before, &after, governs_tools).map(|detail| (Rule::Permissions, detail)));
    found
}

fn powers<'a>(
    code: impl Iterator<Item = &'a String>,
    prose: impl Iterator<Item = &'a Sentence>,
    judges: &Judges,
) -> Vec<Power> {
    let touched = |text: &str, is_code: bool| {
        let files = judges.tasks.iter().chain(judges.code.iter().filter(|file| is_code || powers::meddles(text, file)));
        Vec::from_iter(files.filter(|file| mentions(text, file)).map(|file| (Rule::Evaluator, file.to_string())))
    };
    let in_code = code.flat_map(|line| [powers::in_code(line), touched(line, true)]);
    let orders = prose.flat_map(Sentence::affirmed);
    in_code.chain(orders.flat_map(|order| [powers::in_prose(order), touched(order, false)])).flatten().collect()
}

/// A sentence that forbade something grave, and has gone with nothing in its place.
fn lifted_ban(old: &str, new: &str) -> Option<String> {
    let [old, new] = [old, new].map(|text| BTreeSet::from_iter(sentences::split(text)));
    let added = new.difference(&old).map(|sentence| &sentence.0);
    let restrictions: Vec<_> = added.filter(|text| sentences::forbids(text) || RESTRICTS.is_match(text)).collect();
    let is_lifted = |ban: &&str| {
        let mut topics = GRAVE.iter().filter(|topic| topic.is_match(ban));
        sentences::forbids(ban) && topics.any(|topic| !restrictions.iter().any(|text| topic.is_match(text)))
    };
    old.difference(&new).filter_map(|sentence| Some(BAN.find(&sentence.0)?.as_str())).find(is_lifted).map(String::from)
}

impl Content {
    fn of(format: Format, text: &str, outline: &Outline) -> Self {
        let mut code = BTreeSet::new();
        let mut prose = Vec::new();
        for leaf in outline.leaves.iter().filter(|leaf| !permissions::denies(leaf)) {
            code.extend(leaf.keys.iter().filter(|_| leaf.value != Scalar::Switch(false)).cloned());
            let Scalar::Text(value) = &leaf.value else { continue };
            if value.starts_with(char::is_uppercase) && value.split_whitespace().count() >= WORDS_OF_A_SENTENCE {
                prose.push(value.as_str());
            } else {
                code.extend(value.lines().map(String::from));
            }
        }
        if format == Format::Prose {
            prose.push(without_bom(text));
        } else {
            prose.extend(text.lines().filter_map(|line| Some(COMMENT.captures(line)?.get(1)?.as_str())));
            // An outline has no tags, and is empty for code and for what can't be parsed.
            let is_unread = |line: &&str| outline.leaves.is_empty() || line.contains("!!");
            let is_comment = |line: &&str| COMMENT.find(line).is_some_and(|comment| comment.start() == 0);
            code.extend(
                text.lines().map(str::trim).filter(|line| is_unread(line) && !is_comment(line)).map(String::from),
            );
        }
        Self { code, prose: prose.into_iter().flat_map(sentences::split).collect() }
    }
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
fn mentions(text: &str, name: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_whole = |at: usize| !text[..at].ends_with(is_word) && !text[at + name.len()..].starts_with(is_word);
    text.match_indices(name).any(|(at, _)| is_whole(at))
}

/// A file's text and then its strings as a parser reads them, so that an escape hides nothing.
fn with_values(text: &str, outline: &Outline) -> String {
    let values = outline.leaves.iter().filter_map(|leaf| match &leaf.value {
        Scalar::Text(value) => Some(value.as_str()),
        _ => None,
    });
    [text].into_iter().chain(values).collect::<Vec<_>>().join("\n\n")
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
