//! Our lines in text files, between markers by which they are found again.

use harness_config::Project;
use harness_proto::{RepoId, Result};

use super::Action;
use super::plan::invalid_file;

pub const BEGIN: &str = "# harnessd:begin";
pub const END: &str = "# harnessd:end";
const INSTRUCTIONS: &str = include_str!("instructions.md");
const CREATED: &str =
    "# This file enrols the repository with harnessd. Checks go in [profiles.NAME], as command = [\"...\"].\n";
const ADDED: &str = " # added by harnessctl setup\n";

/// A block of our lines. Its first and last lines are the markers by which it is found in a file.
pub struct Section<'a>(pub &'a str);

impl Section<'_> {
    /// The parts of `text` before and after the section, whatever is now between its markers.
    pub fn around<'t>(&self, text: &'t str) -> Result<Option<(&'t str, &'t str)>> {
        let first = self.0.lines().next().unwrap_or_default();
        let last = self.0.lines().last().unwrap_or_default();
        let Some((before, rest)) = text.split_once(first) else { return Ok(None) };
        let (_, after) =
            rest.split_once(last).ok_or_else(|| invalid_file(format!("`{first}` has no `{last}` after it")))?;
        Ok(Some((before, after.strip_prefix('\n').unwrap_or(after))))
    }

    /// `text` with or without the section, which goes at its end if it is new.
    pub fn at_end(&self, text: &str, action: Action) -> Result<String> {
        let (before, after) = self.around(text)?.unwrap_or((text, ""));
        let gap = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
        Ok(match action {
            Action::Install => format!("{before}{gap}{}{after}", self.0),
            Action::Remove => format!("{before}{after}"),
        })
    }
}

pub fn instructions(text: Option<&str>, action: Action) -> Result<Option<String>> {
    let whole = text.unwrap_or_default();
    Ok(match (action, Section(INSTRUCTIONS).around(whole)?) {
        (Action::Install, Some((before, after))) => Some(format!("{before}{INSTRUCTIONS}{after}")),
        (Action::Install, None) => Some(format!("{whole}{}{INSTRUCTIONS}", if whole.is_empty() { "" } else { "\n" })),
        (Action::Remove, Some((before, after))) => {
            let gap = before.strip_suffix('\n').filter(|rest| after.is_empty() || rest.ends_with('\n'));
            Some(format!("{}{after}", gap.unwrap_or(before))).filter(|rest| !rest.is_empty())
        }
        (Action::Remove, None) => text.map(Into::into),
    })
}

/// Adds `id` to a project file that names no repository. With no `id`, removes the lines that `setup` added.
pub fn project(text: Option<&str>, id: Option<&RepoId>) -> Result<Option<String>> {
    let Some(id) = id else {
        let theirs =
            |text: &str| text.split_inclusive('\n').filter(|line| *line != CREATED && !line.ends_with(ADDED)).collect();
        return Ok(text
            .and_then(|text| Some(theirs(text)).filter(|rest: &String| !rest.is_empty() || !text.contains(CREATED))));
    };
    if Project::parse(text.unwrap_or_default())?.repo.is_some() {
        return Ok(text.map(Into::into));
    }
    let line = format!("repo = {}{ADDED}", toml_edit::Value::from(id.as_str()));
    Ok(Some(text.map_or_else(|| format!("{CREATED}{line}"), |text| format!("{line}{text}"))))
}

/// Has git ignore `file`, in the text of `.git/info/exclude`.
pub fn exclusion(text: Option<&str>, file: &str, action: Action) -> Result<Option<String>> {
    let section = format!("{BEGIN}\n/{file}\n{END}\n");
    Ok(Some(Section(&section).at_end(text.unwrap_or_default(), action)?)
        .filter(|new| text.is_some() || !new.is_empty()))
}

/// For a file that is all ours, which its first line shows.
pub fn whole_file(text: Option<&str>, ours: String, action: Action) -> Result<Option<String>> {
    let is_anothers = text.is_some_and(|text| text.lines().next() != ours.lines().next());
    match action {
        Action::Install if is_anothers => Err(invalid_file("it is not the file that `setup` writes")),
        Action::Install => Ok(Some(ours)),
        Action::Remove => Ok(text.filter(|_| is_anothers).map(Into::into)),
    }
}
