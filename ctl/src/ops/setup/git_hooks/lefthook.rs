//! lefthook. Each install replaces the hooks that its settings name, so for those our guards are among its scripts.
//!
//! They are scripts because lefthook skips a command when it finds no files for it, as in a push of another branch.

use std::fs;
use std::path::Path;

use harness_proto::{Error, Result};
use regex_lite::Regex;

use super::script::SHEBANG;
use super::{committed_program, guards};
use crate::git::Repo;
use crate::ops::setup::plan::invalid_file;
use crate::ops::setup::text::{BEGIN, END, Section, whole_file};
use crate::ops::setup::{Action, Plan};

const STEMS: [&str; 3] = ["lefthook", ".lefthook", ".config/lefthook"];
const FORMATS: [&str; 5] = ["yml", "yaml", "toml", "json", "jsonc"];
/// Our settings, which the project's own extend.
const OURS: &str = ".harness/lefthook.yml";
const HEADING: &str = "# Written by `harnessctl setup`, which replaces this file.\n";
const SCRIPT: &str = "harnessd.sh";

pub fn wrote(hook: &Path) -> bool {
    fs::read_to_string(hook).is_ok_and(|text| text.contains("call_lefthook"))
}

/// Returns the hooks in which lefthook runs our guard already.
pub fn plan(plan: &mut Plan, repo: &Repo, hooks: &Path, action: Action) -> Result<Vec<&'static str>> {
    let mut files =
        STEMS.iter().flat_map(|stem| FORMATS.map(|format| (repo.root().join(format!("{stem}.{format}")), format)));
    let Some((file, format)) = files.find(|(file, _)| file.is_file()) else { return Ok(Vec::new()) };
    let theirs = plan.read(&file)?.unwrap_or_default();
    let before = plan.read(&repo.root().join(OURS))?.filter(|_| theirs.contains(OURS)).unwrap_or_default();
    let folder = value_of("source_dir", r#"\s*["']?([^"'\s,]+)"#)?
        .captures(&theirs)
        .map_or(".lefthook", |found| found.extract::<1>().1[0]);

    let mut settings = String::new();
    let mut covered = Vec::new();
    for guard in guards(committed_program(repo)) {
        let hook = guard.hook;
        let is_named = Regex::new(&format!(r#"(?m)(^[\s\["]*|"){hook}["\].:]"#)).map_err(Error::internal)?;
        let is_installed = wrote(&hooks.join(hook));
        // Naming any other hook would have lefthook replace it, and with it what else that runs.
        let is_wanted =
            action == Action::Install && (is_installed || is_named.is_match(&theirs) || is_named.is_match(&before));
        covered.extend((is_installed && is_named.is_match(&before)).then_some(hook));

        let script = repo.root().join(folder).join(hook).join(SCRIPT);
        let text = format!("{SHEBANG}{}", guard.section());
        match plan.read(&script)? {
            None if is_wanted => plan.create_program(&script, text),
            _ => plan.rewrite(&script, |_| Ok(is_wanted.then_some(text)))?,
        }
        if is_wanted {
            let input = if hook == "pre-push" { ", use_stdin: true" } else { "" };
            settings += &format!("{hook}:\n  scripts:\n    {SCRIPT}: {{runner: sh{input}}}\n");
        }
    }
    let action = if settings.is_empty() { Action::Remove } else { action };
    plan.rewrite(&repo.root().join(OURS), |text| whole_file(text, format!("{HEADING}{settings}"), action))?;
    plan.rewrite(&file, |text| extend(text.unwrap_or_default(), format, action).map(Some))?;
    Ok(covered)
}

/// The project's settings with or without ours in `extends`. The rest stays as it was written.
fn extend(text: &str, format: &str, action: Action) -> Result<String> {
    let element = format!("\"{OURS}\", ");
    let block_element = format!("- {OURS}\n");
    let key = match format {
        "yml" | "yaml" => format!("{BEGIN}\nextends:\n  {block_element}{END}\n"),
        "toml" => format!("{BEGIN}\nextends = [\"{OURS}\"]\n{END}\n"),
        _ => format!("\n  \"extends\": [\"{OURS}\"],"),
    };
    if action == Action::Remove {
        let rest = text.replace(&key, "").replace(&element, "").replace(&format!("[\"{OURS}\"]"), "[]");
        return Ok(rest.split_inclusive('\n').filter(|line| line.trim_start() != block_element).collect());
    }
    let insert = |at: usize, new: &str| Ok(format!("{}{new}{}", &text[..at], &text[at..]));
    if text.contains(OURS) {
        Ok(text.into())
    } else if let Some(list) = value_of("extends", r"\s*\[")?.find(text) {
        let is_empty = text[list.end()..].trim_start().starts_with(']');
        insert(list.end(), if is_empty { element.trim_end_matches([',', ' ']) } else { &element })
    } else if let Some(first) =
        value_of("extends", r"(?:[ \t]*(?:#.*)?\n)+( *)- ")?.captures(text).and_then(|found| found.get(1))
    {
        insert(first.start(), &format!("{}{block_element}", first.as_str()))
    } else if value_of("extends", "")?.is_match(text) {
        Err(invalid_file("its `extends` is not a list"))
    } else {
        match format {
            "yml" | "yaml" => Section(&key).at_end(text, action),
            "toml" => insert(0, &key),
            _ => insert(text.find('{').ok_or_else(|| invalid_file("it is not a JSON object"))? + 1, &key),
        }
    }
}

/// Matches a key of any of the formats, and then `value`.
fn value_of(key: &str, value: &str) -> Result<Regex> {
    Regex::new(&format!(r#"(?m)(?:^{key}|"{key}") *[:=]{value}"#)).map_err(Error::internal)
}
