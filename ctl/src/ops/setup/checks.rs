//! The project's check and its `[land]` table, and a proposal for them from its build files.

use std::path::Path;

use harness_config::files::read_text;
use harness_config::{GitName, Land, Project};
use harness_proto::{Error, Result};
use serde::Serialize;
use toml_edit::{Array, DocumentMut, Item, Table, value};

use super::plan::invalid_file;

/// A test runner: the files that show a project uses it, its command, the words by which a command is known to run it, and
/// the files that can make it skip a test.
struct Runner {
    markers: &'static [&'static str],
    command: &'static str,
    words: &'static [&'static str],
    settings: &'static [&'static str],
}

const JAVASCRIPT: &[&str] = &[
    "**/package.json",
    "**/jest.config.*",
    "**/vitest.config.*",
    "**/vite.config.*",
    "**/.mocharc*",
    "**/playwright.config.*",
    "**/.npmrc",
];
const RUNNERS: [Runner; 10] = [
    Runner {
        markers: &["Cargo.toml"],
        command: "cargo test",
        words: &["cargo"],
        settings: &["**/Cargo.toml", "**/build.rs", ".cargo", ".config/nextest.toml"],
    },
    Runner { markers: &["go.mod"], command: "go test ./...", words: &["go"], settings: &["**/go.mod", "go.work"] },
    Runner { markers: &["pnpm-lock.yaml"], command: "pnpm test", words: &["pnpm"], settings: JAVASCRIPT },
    Runner { markers: &["yarn.lock"], command: "yarn test", words: &["yarn"], settings: JAVASCRIPT },
    Runner {
        markers: &["package.json"],
        command: "npm test",
        words: &["npm", "npx", "bun", "jest", "vitest", "mocha"],
        settings: JAVASCRIPT,
    },
    Runner {
        markers: &[
            "pyproject.toml",
            "pytest.ini",
            "setup.py",
            "setup.cfg",
            "tox.ini",
            "conftest.py",
            "requirements.txt",
        ],
        command: "python -m pytest -q",
        words: &["pytest", "tox", "nox", "unittest"],
        settings: &[
            "**/conftest.py",
            "**/pytest.ini",
            "**/.pytest.ini",
            "**/pytest.toml",
            "**/pyproject.toml",
            "**/setup.cfg",
            "**/tox.ini",
            "noxfile.py",
            "**/sitecustomize.py",
            "pytest.py",
            "unittest.py",
        ],
    },
    Runner {
        markers: &["pom.xml"],
        command: "mvn --batch-mode test",
        words: &["mvn", "mvnw"],
        settings: &["**/pom.xml", ".mvn"],
    },
    Runner {
        markers: &["gradlew"],
        command: "./gradlew test",
        words: &["gradle", "gradlew"],
        settings: &["**/*.gradle", "**/*.gradle.kts", "gradle.properties", "gradle"],
    },
    Runner {
        markers: &[".rspec"],
        command: "bundle exec rspec",
        words: &["rspec", "rake"],
        settings: &[".rspec", "Rakefile", "**/spec_helper.rb"],
    },
    Runner {
        markers: &["Makefile"],
        command: "make test",
        words: &["make"],
        settings: &["**/Makefile", "**/GNUmakefile", "**/*.mk"],
    },
];
const SHELL_SYNTAX: &str = "|&;<>()$`*?[~\n";

/// What the user asked `setup` to put in the project file.
#[derive(Default)]
pub struct Wanted {
    pub check: Option<String>,
    /// The remote and the branch.
    pub land: Option<(String, String)>,
}

#[derive(Serialize)]
pub struct Proposal {
    pub check: &'static str,
    pub review: Vec<&'static str>,
}

/// The check that the build files at `root` suggest.
pub fn propose(root: &Path) -> Option<Proposal> {
    let has_target = |runner: &Runner| match runner.command {
        "make test" => {
            read_text(&root.join("Makefile")).is_ok_and(|text| text.lines().any(|line| line.starts_with("test:")))
        }
        _ => true,
    };
    let runner = RUNNERS
        .iter()
        .find(|runner| runner.markers.iter().any(|marker| root.join(marker).is_file()) && has_target(runner))?;
    Some(Proposal { check: runner.command, review: runner.settings.into() })
}

/// The project file with what is `wanted`. A `[land]` with no `review` gets the settings of the checks' runners as one.
pub fn edit(text: Option<String>, wanted: &Wanted) -> Result<Option<String>> {
    if wanted.check.is_none() && wanted.land.is_none() {
        return Ok(text);
    }
    let mut file: DocumentMut =
        text.unwrap_or_default().parse().map_err(|cause: toml_edit::TomlError| invalid_file(cause.message()))?;
    if let Some(check) = &wanted.check {
        let profiles = table(file.as_item_mut(), "profiles");
        profiles.as_table_mut().into_iter().for_each(|profiles| profiles.set_implicit(true));
        table(profiles, "test")["command"] = value(Array::from_iter(words_of(check)?));
    }
    if let Some((remote, branch)) = &wanted.land {
        GitName::try_from(branch.clone())
            .map_err(|fault| Error::invalid(fault, "Give --land a branch, such as main."))?;
        let land = table(file.as_item_mut(), "land");
        if land.get("remote").is_none() && remote != Land::THIS_CLONE {
            land["remote"] = value(remote);
        }
        land["branch"] = value(branch);
    }
    let project = Project::parse(&file.to_string())?;
    let words: Vec<_> = project
        .profiles
        .values()
        .flat_map(|profile| &profile.command.0)
        .flat_map(|word| word.split([' ', '/', ';', '&']))
        .collect();
    let used = RUNNERS.iter().filter(|runner| runner.words.iter().any(|word| words.contains(word)));
    let mut review: Vec<_> = used.flat_map(|runner| runner.settings.iter().copied()).collect();
    review.sort_unstable();
    review.dedup();
    if let Some(land) = file.get_mut("land").filter(|land| land.get("review").is_none() && !review.is_empty()) {
        land["review"] = value(Array::from_iter(review));
    }
    Ok(Some(file.to_string()))
}

fn table<'a>(parent: &'a mut Item, name: &str) -> &'a mut Item {
    parent[name].or_insert(Item::Table(Table::new()))
}

/// No shell reads a profile's words, so a command that needs one names it.
fn words_of(check: &str) -> Result<Vec<String>> {
    let words = shell_words::split(check).ok().filter(|words| !words.is_empty());
    let words = words.ok_or_else(|| {
        Error::invalid(
            format!("{check:?} is not a command"),
            "Give --check one, such as 'cargo test', with its quotes closed.",
        )
    })?;
    let needs_shell = check.contains(|c| SHELL_SYNTAX.contains(c)) || words[0].contains('=');
    Ok(if needs_shell { vec!["sh".into(), "-c".into(), check.into()] } else { words })
}
