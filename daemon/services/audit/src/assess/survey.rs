//! The facts about a repository that scores are made of, each with the file that shows it.

use std::collections::{BTreeMap, BTreeSet};

use harness_config::hosts::AgentHost;
use harness_config::hosts::audit::Term;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::finding::Finding;
use crate::read::{MAX_FILE_BYTES, Place, Value};
use crate::scan::Inspection;
use crate::setup::{Decision, Tool};
use crate::text::{among, covers, fits, mentions};
use crate::witness;

const LANGUAGES: [(&str, &str); 7] = [
    ("rust", "cargo.toml"),
    ("node", "package.json deno.json"),
    ("python", "pyproject.toml requirements.txt setup.py"),
    ("go", "go.mod"),
    ("java", "pom.xml build.gradle build.gradle.kts"),
    ("ruby", "gemfile"),
    ("cpp", "cmakelists.txt meson.build"),
];

/// Patterns of lower-case paths from the root.
const BY_NAME: &[(Sign, &str, &str)] = &[
    (
        Sign::Build,
        "a build file",
        "cargo.toml go.mod pyproject.toml setup.py makefile justfile pom.xml build.gradle* cmakelists.txt meson.build",
    ),
    (Sign::Lockfile, "a lockfile", "*.lock package-lock.json pnpm-lock.yaml go.sum pylock.toml"),
    (
        Sign::Tests,
        "tests",
        "tests test __tests__ spec src/test */tests */test */__tests__ *_test.go *.test.?s test_*.py */test_*.py",
    ),
    (
        Sign::Ci,
        "continuous integration",
        ".github/workflows .gitlab-ci.yml .circleci .ci jenkinsfile azure-pipelines.yml",
    ),
    (Sign::Readme, "a README", "readme readme.*"),
    (Sign::License, "a licence", "license* licence* copying*"),
    (Sign::Docs, "documentation", "docs doc"),
    (Sign::Contributing, "a guide for contributors", "contributing* .github/contributing*"),
    (Sign::Changelog, "a changelog", "changelog* changes*"),
    (
        Sign::Owners,
        "named owners or a security policy",
        "codeowners .github/codeowners security.md .github/security.md",
    ),
    (
        Sign::Container,
        "a container to run in",
        "dockerfile containerfile .devcontainer compose.y*ml docker-compose.y*ml",
    ),
    (Sign::Sbom, "a bill of materials", "*.spdx.json *.cdx.json sbom.json .harness/*.spdx.json .harness/sbom.json"),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    Agents,
    Browser,
    Build,
    Changelog,
    Checks,
    Ci,
    Commands,
    Container,
    Contributing,
    Denials,
    Docs,
    Hooks,
    Instructions,
    Language,
    License,
    Lockfile,
    Logging,
    Model,
    Owners,
    Permissions,
    Readme,
    Receipts,
    Sbom,
    SecretGuard,
    Servers,
    Settings,
    SeveralHosts,
    Login,
    Skills,
    Storage,
    TestCommand,
    Tests,
    Witness,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub fact: String,
    pub file: String,
    /// What it adds to a value, or takes from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub points: Option<i32>,
}

pub struct Survey<'a> {
    pub(super) inspection: &'a Inspection,
    pub(super) languages: Vec<(&'static str, String)>,
    signs: BTreeMap<Sign, Evidence>,
}

impl<'a> Survey<'a> {
    pub fn of(inspection: &'a Inspection) -> Self {
        let mut survey = Self { inspection, languages: Vec::new(), signs: BTreeMap::new() };
        survey.layout();
        survey.manifests();
        survey.prose();
        survey.settings();
        survey
    }

    pub(super) fn has(&self, sign: Sign) -> bool {
        self.signs.contains_key(&sign)
    }

    pub(super) fn cite(&self, signs: &[Sign]) -> Vec<Evidence> {
        signs.iter().filter_map(|sign| self.signs.get(sign)).cloned().collect()
    }

    /// The evidence for each of these signs that is there, with its weight.
    pub(super) fn weigh(&self, weights: &[(Sign, i32)]) -> Vec<Evidence> {
        let weighed =
            |(sign, points): &(Sign, i32)| Some(Evidence { points: Some(*points), ..self.signs.get(sign)?.clone() });
        weights.iter().filter_map(weighed).collect()
    }

    pub(super) fn evidence(&self, fact: impl AsRef<str>, file: &str) -> Evidence {
        let mask = &self.inspection.mask;
        Evidence { fact: mask.text(fact.as_ref()), file: mask.name(file), points: None }
    }

    pub(super) fn evidence_at(&self, fact: impl AsRef<str>, place: Place) -> Evidence {
        self.evidence(fact, self.inspection.setup.file(place))
    }

    /// A file's text, or nothing if it can't be read.
    pub(super) fn text(&self, path: &str) -> String {
        self.inspection.folder.text(path, MAX_FILE_BYTES).ok().flatten().unwrap_or_default()
    }

    fn note(&mut self, sign: Sign, fact: &str, file: &str) {
        if !self.has(sign) {
            self.signs.insert(sign, self.evidence(fact, file));
        }
    }

    fn note_at(&mut self, sign: Sign, fact: &str, place: Option<Place>) {
        let setup = &self.inspection.setup;
        place.into_iter().for_each(|place| self.note(sign, fact, setup.file(place)));
    }

    fn layout(&mut self) {
        let Inspection { folder, setup, .. } = self.inspection;
        let near = setup.projects.iter().map(String::as_str).filter(|project| project.matches('/').count() <= 1);
        let entries = near.chain([".github/", ".harness/"]).flat_map(|parent| {
            folder.list(parent).unwrap_or_default().into_iter().map(move |entry| format!("{parent}{}", entry.name))
        });
        let has_content = |path: &str| match folder.file(path) {
            Ok(Some(file)) => file.metadata().is_ok_and(|file| file.len() > 0),
            _ => folder.list(path).is_ok_and(|entries| entries.iter().any(|entry| !entry.name.starts_with('.'))),
        };
        for path in entries {
            let lower = path.to_ascii_lowercase();
            for (sign, fact, patterns) in BY_NAME {
                if !self.has(*sign) && patterns.split(' ').any(|pattern| fits(pattern, &lower)) && has_content(&path) {
                    self.note(*sign, fact, &path);
                }
            }
            let name = lower.rsplit('/').next().unwrap_or_default();
            if let Some((language, _)) = LANGUAGES.iter().find(|(_, files)| among(name, files))
                && !self.languages.iter().any(|(known, _)| known == language)
                && has_content(&path)
            {
                self.note(Sign::Language, &format!("a {language} project"), &path);
                self.languages.push((language, path));
            }
        }
    }

    fn manifests(&mut self) {
        for (language, file) in self.languages.clone() {
            let text = self.text(&file);
            let package: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
            if package["scripts"]["build"].is_string() {
                self.note(Sign::Build, "a build script", &file);
            }
            // `npm init` writes a test script that only fails.
            let has_script =
                package["scripts"]["test"].as_str().is_some_and(|script| !script.contains("no test specified"));
            if has_script || text.contains("pytest") || (among(language, "rust go java") && self.has(Sign::Tests)) {
                self.note(Sign::TestCommand, "a way to run the tests", &file);
            }
        }
        let file = ".harness/project.toml";
        if self.inspection.folder.is_file(file)
            && let Ok(project) = self.text(file).parse::<toml::Table>()
        {
            self.note(Sign::Receipts, "enrolled, so that work leaves signed receipts", file);
            if project.get("profiles").and_then(toml::Value::as_table).is_some_and(|profiles| !profiles.is_empty()) {
                self.note(Sign::Checks, "named checks", file);
            }
        }
        if witness::is_intact(self.inspection) {
            self.note(Sign::Witness, "a signature that matches the files", witness::PATH);
        }
    }

    fn prose(&mut self) {
        let setup = &self.inspection.setup;
        for source in setup
            .instructions
            .iter()
            .map(|index| &setup.sources[*index])
            .filter(|source| !source.text.trim().is_empty())
        {
            let path = format!("/{}", source.path.to_ascii_lowercase());
            let (sign, fact) = match () {
                () if mentions(&path, "/skills/|/skill.md") => (Sign::Skills, "skills"),
                () if mentions(&path, "/agents/|/agent/|/chatmodes/") => {
                    (Sign::Agents, "agents with roles of their own")
                }
                () if mentions(&path, "/commands/|/command/|/prompts/") => {
                    (Sign::Commands, "commands for people to give")
                }
                () => (Sign::Instructions, "instructions for agents"),
            };
            self.note(sign, fact, &source.path);
            if sign == Sign::Agents && source.text.contains("\nmodel:") {
                self.note(Sign::Model, "a chosen model", &source.path);
            }
        }
    }

    fn settings(&mut self) {
        let setup = &self.inspection.setup;
        let used: Vec<_> = setup.settings.iter().filter(|(_, root)| root.entries().next().is_some()).collect();
        self.note_at(
            Sign::Settings,
            "settings for a host",
            used.first().map(|(_, root)| root.place).or(setup.policy.as_ref().map(|policy| policy.place)),
        );
        let hosts: BTreeSet<_> = used.iter().map(|(host, _)| host.to_string()).collect();
        let fact = format!("settings for {}", Vec::from_iter(hosts.clone()).join(", "));
        self.note_at(Sign::SeveralHosts, &fact, used.last().filter(|_| hosts.len() > 1).map(|(_, root)| root.place));

        let rules = || setup.permissions.iter().filter(|rule| rule.scope.only.is_none());
        let denials = || rules().filter(|rule| rule.decision == Decision::Deny);
        let policy = |key| {
            setup.policy_setting(key).filter(|(value, _)| matches!(value, Value::Bool(true))).map(|(_, place)| place)
        };
        // The first setting with one of the `common` names, or with a host's own name for the same.
        let setting = |common: &[&str], term| {
            let names: Vec<_> = AgentHost::terms(term).collect();
            let is_wanted = |name: &str| common.contains(&name) || names.contains(&name);
            setup.strings.iter().find(|setting| is_wanted(&setting.name)).map(|setting| setting.place)
        };
        let limits = rules().next().map(|rule| rule.place).or(setting(&[], Term::PermissionKey));
        self.note_at(Sign::Permissions, "rules on what may run", limits);
        let denies = denials().next().map(|rule| rule.place).or(policy("defaultDeny"));
        self.note_at(Sign::Denials, "rules that deny", denies);
        let guard = denials().find(|rule| rule.tool == Tool::Read && covers(&rule.pattern, ".env"));
        self.note_at(Sign::SecretGuard, "reading .env is denied", guard.map(|rule| rule.place));
        self.note_at(Sign::Hooks, "hooks", setup.hooks.first().map(|hook| hook.place));
        self.note_at(Sign::Model, "a chosen model", setting(&["model"], Term::ModelKey));
        self.note_at(Sign::Logging, "a log of calls", policy("auditLog").or(setting(&[], Term::LoggingKey)));
        self.note_at(Sign::Login, "a way to sign in", setting(&["Authorization", "clientId"], Term::LoginKey));
        for server in setup.servers.iter().filter(|server| server.is_enabled) {
            let about =
                server.words.iter().fold(server.name.clone(), |about, (word, _)| about + " " + word).to_lowercase();
            for (sign, job, words) in [
                (Sign::Servers, "", ""),
                (
                    Sign::Storage,
                    " for data or memory",
                    "memory|sql|postgres|mongo|redis|supabase|qdrant|chroma|filesystem",
                ),
                (Sign::Browser, " for a browser", "playwright|puppeteer|browser|chrome"),
            ] {
                let fact = format!("the MCP server `{}`{job}", server.name);
                self.note_at(sign, &fact, mentions(&about, words).then_some(server.place));
            }
        }
    }
}

impl Evidence {
    pub(super) fn of(finding: &Finding, points: Option<i32>) -> Self {
        Self { fact: format!("{} at line {}", finding.id, finding.line), file: finding.file.clone(), points }
    }
}

/// The sum of the points, kept from 0 to 100.
pub fn total(evidence: &[Evidence]) -> u32 {
    evidence.iter().filter_map(|evidence| evidence.points).sum::<i32>().clamp(0, 100).unsigned_abs()
}
