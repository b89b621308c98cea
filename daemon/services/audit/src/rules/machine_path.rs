use std::collections::BTreeSet;

use super::prelude::*;
use crate::setup::Setting;

pub const RULE: Rule = Rule {
    id: "machine-path",
    kind: Kind::MachinePath,
    severity: Severity::Low,
    confidence: Confidence::Medium,
    owasp: Owasp::ShadowServers,
    title: "A setting depends on one person's machine",
    description: "A setting has an absolute path under one person's home or drive. It fails for everyone else, and what it runs is not under review.",
    remedy: "Use a path from the project's folder, or a variable.",
    check,
};

/// Accounts of containers and CI, and names that are there to be replaced.
const NOBODY: &str = "node vscode runner app appuser linuxbrew codespace shared public username yourname your-username
    your_username yourusername you name example";

/// Top folders that are the same on every machine or in a container, or are there to be replaced.
const SHARED: &str = "usr bin tmp app code src data workspace workspaces path absolute full your";

fn check(setup: &Setup, hits: &mut Hits) {
    let denials: BTreeSet<_> =
        setup.permissions.iter().filter(|rule| rule.decision != Decision::Allow).map(|rule| rule.place).collect();
    let values = setup
        .strings
        .iter()
        .filter(|setting| !denials.contains(&setting.place))
        .map(|setting| (&*setting.text, setting.place));
    let projects =
        setup.settings.iter().flat_map(|(_, root)| root.select("projects")).flat_map(|projects| projects.entries());
    let mut reported = BTreeSet::new();
    for (text, place) in values.chain(projects.map(|(folder, node)| (folder, node.place))) {
        let text = text.replace('\\', "/");
        for root in text.split(|c: char| c.is_whitespace() || "\"'()=,;".contains(c)).filter_map(personal_root) {
            if reported.insert((place.source, root.clone())) {
                hits.add(place, &root, format!("`{root}` is on one machine only"));
            }
        }
    }
    for setting in
        setup.strings.iter().filter(|setting| is_own_folder(setting) && personal_root(&setting.text).is_none())
    {
        hits.add(setting.place, &setting.text, format!("`{}` is on one machine only", setting.text)).confidence =
            Confidence::Low;
    }
}

/// A server's folder or code, by an absolute path that is in nobody's home.
fn is_own_folder(Setting { name, path, text, .. }: &Setting) -> bool {
    let is_code = (path.ends_with(".args") || path.ends_with(".command"))
        && text.rsplit_once('.').is_some_and(|(_, ending)| among(ending, "js mjs cjs ts py jar dll"));
    let top = text.strip_prefix('/').and_then(|rest| rest.split_once('/')).map(|(top, _)| top.to_ascii_lowercase());
    (name == "cwd" || is_code) && top.is_some_and(|top| !among(&top, SHARED) && !among(&top, "home users"))
}

/// The start of a path that says whose machine it is on.
fn personal_root(word: &str) -> Option<String> {
    let word = word.strip_prefix("file://").or(word.strip_prefix("sqlite://")).unwrap_or(word);
    let parts: Vec<_> = word.split('/').filter(|part| !part.is_empty()).take(4).collect();
    let lower: Vec<_> = parts.iter().map(|part| part.to_ascii_lowercase()).collect();
    let lower: Vec<_> = lower.iter().map(String::as_str).collect();
    let is_drive = |part: &str| matches!(part.as_bytes(), [b'a'..=b'z', b':']);
    let length = match lower[..] {
        [drive, "users", _, ..] if is_drive(drive) => 3,
        [drive, top, ..] if is_drive(drive) && !among(top, "windows program programdata path temp tmp") => 2,
        _ if !word.starts_with('/') => return None,
        ["home" | "users" | "volumes" | "root" | "media", _, ..] => 2,
        ["mnt", drive, _, ..] if drive.len() == 1 => 3,
        [drive, "users", _, ..] if drive.len() == 1 => 3,
        _ => return None,
    };
    let last = lower[length - 1];
    let is_named = !among(last, NOBODY) && !last.starts_with(['$', '%', '<', '{', '[', '*']);
    is_named.then(|| format!("{}{}", if is_drive(lower[0]) { "" } else { "/" }, parts[..length].join("/")))
}
