//! A Markdown task list. Nesting makes parents, and spec-kit's numbered tasks keep their order.
//!
//! It is read a line at a time, and any deeper indentation nests, as the list's writer meant even where CommonMark differs.

use std::path::Path;

use harness_proto::board::work::MAX_DEPENDENCIES;
use harness_proto::{Error, Result};

use super::ContentIds;
use crate::ops::backlog::draft::{Draft, Standing, slug};
use crate::ops::backlog::plan::Plan;
use crate::ops::backlog::source::Source;

/// Deeper tasks are part of their parent's text.
const MAX_DEPTH: usize = 16;

pub fn read(source: &Source, path: &Path, plan: &mut Plan) -> Result<()> {
    let mut list = List { file: (path != "-").then(|| path.display().to_string()), ..List::default() };
    source.for_each_line(|number, line| list.read_line(number, line, plan))?;
    list.close_from(0, None, plan)?;
    if list.has_tasks {
        return Ok(());
    }
    Err(Error::invalid(
        format!("{} is not JSON, and has no tasks in Markdown", path.display()),
        "Write each task as `- [ ] Title`. docs/backlog.md gives the other formats.",
    ))
}

#[derive(Default)]
struct List {
    file: Option<String>,
    /// The heading above all tasks, which tells this list's ids from another's.
    name: Option<String>,
    section: Option<String>,
    /// The task whose text is being read, after its ancestors.
    open: Vec<Task>,
    /// What ends the block of code or the comment that is being read.
    block_end: Option<String>,
    follows_blank: bool,
    has_tasks: bool,
    ids: ContentIds,
    sequence: Sequence,
}

struct Task {
    line: usize,
    indent: usize,
    /// Its number in an outline, such as `2.1`.
    outline: Option<String>,
    /// What ends its body.
    source: String,
    draft: Draft,
}

/// Spec-kit runs tasks in order, but for neighbours under one heading that are marked `[P]`.
#[derive(Default)]
struct Sequence {
    earlier: Vec<String>,
    current: Vec<String>,
    is_parallel: bool,
    has_begun: bool,
}

impl List {
    fn read_line(&mut self, number: usize, line: &str, plan: &mut Plan) -> Result<()> {
        let text = line.trim_start();
        let indent = line[..line.len() - text.len()].chars().map(|c| if c == '\t' { 4 } else { 1 }).sum();
        let follows_blank = std::mem::replace(&mut self.follows_blank, text.is_empty());
        if let Some(end) = &self.block_end {
            if (end == "-->" && text.contains(end))
                || (text.starts_with(end) && text.trim_matches(['`', '~']).is_empty())
            {
                self.block_end = None;
            }
            self.add_text(indent, text);
            return Ok(());
        }
        if text.is_empty() {
            self.add_text(indent, text);
            return Ok(());
        }

        let entry = after_bullet(text);
        let is_indented = self.open.last().is_some_and(|task| indent > task.indent);
        let heading = heading(text).filter(|_| !is_indented);
        self.block_end = block_end(text);
        let is_prose = entry.is_none() && heading.is_none() && self.block_end.is_none();
        let task = checkbox(entry.or(heading).unwrap_or(text));
        // A wrapped line need not be indented.
        if !(is_prose && !follows_blank && text.starts_with(char::is_alphanumeric)) {
            self.close_from(indent, task.as_ref().and_then(|(_, title)| outline_number(title)), plan)?;
        }
        if let Some(heading) = heading {
            self.name = self.name.take().or((!self.has_tasks && text.starts_with("# ")).then(|| heading.into()));
            self.section = Some(heading.into());
            self.sequence.is_parallel = false;
        }
        match task.filter(|_| self.open.len() < MAX_DEPTH) {
            Some((_, "")) => plan.leave_out(format_args!("line {number}"), "a task with no text"),
            Some((standing, title)) => self.open_task(number, indent, standing, title)?,
            None => self.add_text(indent, text),
        }
        Ok(())
    }

    fn open_task(&mut self, line: usize, indent: usize, standing: Standing, title: &str) -> Result<()> {
        self.has_tasks = true;
        let parent = self.open.last().map(|task| &task.draft);
        let mut draft =
            Draft { title: title.into(), standing, parent: parent.map(|it| it.id.clone()), ..Draft::default() };
        if let Some(parent) =
            parent.filter(|parent| parent.standing != Standing::Done && draft.standing == Standing::Open)
        {
            draft.standing = parent.standing.clone();
        }
        let numbered = numbered(title);
        let is_parallel = match numbered {
            Some((number, rest)) => self.read_numbered(number, rest, &mut draft),
            None => {
                draft.id = self.ids.next(&format!("{:?}", (&self.name, &draft.parent, title)))?;
                false
            }
        };
        // Spec-kit's lists end in checklists with no numbers, which are about the tasks above them.
        self.sequence.has_begun |= numbered.is_some();
        let is_open = matches!(draft.standing, Standing::Open | Standing::Parked(_));
        if self.sequence.has_begun && draft.parent.is_none() && is_open {
            draft.after.extend(self.sequence.add(&draft.id, is_parallel));
        }
        draft.rest.0.insert("file".into(), self.file.clone().into());
        draft.rest.0.insert("section".into(), self.section.clone().into());
        let source = numbered.map(|(number, _)| self.source_of(number)).unwrap_or_default();
        self.open.push(Task { line, indent, outline: outline_number(title).map(String::from), source, draft });
        Ok(())
    }

    /// `T014 [P] [US1] Title (depends on T012, T013)`. Returns whether it has the `[P]`.
    fn read_numbered(&self, number: &str, mut rest: &str, draft: &mut Draft) -> bool {
        let mut is_parallel = false;
        let mut title = String::new();
        while let Some((marker, after)) = marker(rest) {
            match marker {
                "P" => is_parallel = true,
                stories if stories.split(',').all(is_story) => {
                    draft.labels.extend(stories.split(',').map(|story| story.trim().into()));
                }
                _ => title += &rest[..rest.len() - after.len()],
            }
            rest = after;
        }
        title += rest;
        // Each feature numbers its tasks from T001.
        let feature = slug(self.name.as_deref().map_or("", |name| name.trim_start_matches("Tasks:")));
        let id = |number: &str| if feature.is_empty() { number.into() } else { format!("{feature}-{number}") };
        draft.id = id(number);
        draft.title = if title.is_empty() { number.into() } else { title };
        draft.after = dependencies(rest).iter().map(|number| id(number)).collect();
        is_parallel
    }

    /// The title alone doesn't lead an agent to the feature's specification.
    fn source_of(&self, number: &str) -> String {
        let place: String = self.file.iter().map(|file| format!(" in {file}")).collect();
        let section: String = self.section.iter().map(|section| format!(", under \"{section}\"")).collect();
        format!("Task {number}{place}{section}.")
    }

    fn add_text(&mut self, indent: usize, text: &str) {
        let Some(task) = self.open.last_mut() else { return };
        let margin = if text.is_empty() { 0 } else { indent.saturating_sub(task.indent + 2) };
        task.draft.body.extend([&" ".repeat(margin), text, "\n"]);
    }

    /// Ends the tasks that a line with this indentation is not part of. Task 2.1 is part of task 2 even with none.
    fn close_from(&mut self, indent: usize, outline: Option<&str>, plan: &mut Plan) -> Result<()> {
        let is_above = |task: &Task| Some(outline?.strip_prefix(task.outline.as_deref()?)?.starts_with('.'));
        let ends = |task: &mut Task| task.indent > indent || (task.indent == indent && is_above(task) != Some(true));
        while let Some(Task { line, source, mut draft, .. }) = self.open.pop_if(ends) {
            draft.body = format!("{}\n\n{source}", draft.body.trim()).trim().into();
            plan.add_draft(line, draft).map_err(|error| error.at_line(line))?;
        }
        Ok(())
    }
}

impl Sequence {
    /// Returns the tasks that this one follows.
    fn add(&mut self, id: &str, is_parallel: bool) -> Vec<String> {
        if !(is_parallel && self.is_parallel) || self.current.len() == MAX_DEPENDENCIES / 2 {
            self.earlier = std::mem::take(&mut self.current);
        }
        self.is_parallel = is_parallel;
        self.current.push(id.into());
        self.earlier.clone()
    }
}

fn heading(text: &str) -> Option<&str> {
    text.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' ').map(str::trim)
}

fn block_end(text: &str) -> Option<String> {
    if text.starts_with("<!--") {
        return (!text.contains("-->")).then(|| "-->".into());
    }
    let mark = text.chars().next().filter(|mark| "`~".contains(*mark))?;
    let rest = text.trim_start_matches(mark);
    let fence = &text[..text.len() - rest.len()];
    (fence.len() >= 3 && !rest.contains('`')).then(|| fence.into())
}

fn after_bullet(text: &str) -> Option<&str> {
    let after_digits = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let marks: &[char] = if after_digits.len() < text.len() { &['.', ')'] } else { &['-', '*', '+', '•'] };
    let rest = after_digits.strip_prefix(marks)?;
    rest.starts_with(|c: char| c.is_whitespace() || c == '[').then(|| rest.trim_start())
}

fn checkbox(text: &str) -> Option<(Standing, &str)> {
    let (mark, title) = text.strip_prefix('[')?.split_once(']')?;
    // `[x](url)` is a link.
    if title.starts_with(['(', '[', ':']) {
        return None;
    }
    // Kiro marks an optional task as `[ ]* Title`.
    let title = title.strip_prefix("* ").unwrap_or(title).trim();
    let standing = match mark.trim() {
        "" if title.len() > 4 && title.starts_with("~~") && title.ends_with("~~") => Standing::Cancelled,
        "" => Standing::Open,
        "x" | "X" | "✓" | "✔" | "✅" => Standing::Done,
        "-" => Standing::Cancelled,
        "/" | "~" | ">" | "?" | "!" | "*" | "." => Standing::Parked(format!("it is marked [{mark}] in its list")),
        _ => return None,
    };
    Some((standing, title))
}

/// The `2` of `2. Title`, or the `2.1` of `2.1 Title`.
fn outline_number(title: &str) -> Option<&str> {
    let word = title.split_whitespace().next()?.trim_matches('*');
    let number = word.trim_end_matches('.');
    (word.contains('.') && number.split('.').all(|part| part.parse::<u16>().is_ok())).then_some(number)
}

/// Splits off a word in brackets, which may be in bold or in backticks.
fn marker(text: &str) -> Option<(&str, &str)> {
    let (marker, rest) = text.trim_start_matches(['*', '`']).strip_prefix('[')?.split_once(']')?;
    (!rest.starts_with('(')).then(|| (marker, rest.trim_start_matches(['*', '`']).trim_start()))
}

fn is_story(word: &str) -> bool {
    word.trim().strip_prefix("US").is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
}

/// Splits off a task's number in spec-kit's form, which may be in bold or in brackets.
fn numbered(title: &str) -> Option<(&str, &str)> {
    let (word, rest) = title.split_once(char::is_whitespace).unwrap_or((title, ""));
    let number = word.trim_matches(['*', '[', ']', ':', '.']);
    is_number(number).then(|| (number, rest.trim_start()))
}

/// `T001`, or `T001a` for one that was put in later.
fn is_number(word: &str) -> bool {
    let digits = word.strip_prefix('T').map(|rest| rest.trim_end_matches(|c: char| c.is_ascii_lowercase()));
    digits.is_some_and(|digits| digits.len() >= 3 && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The numbers in `depends on T012, T013`. Those inside a range come before its end already.
fn dependencies(title: &str) -> Vec<&str> {
    let Some(start) = title.to_ascii_lowercase().find("depends on") else { return Vec::new() };
    let clause = title[start..].split([')', ';']).next().unwrap_or_default();
    clause.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| is_number(word)).collect()
}
