//! The formats that `work import` reads, one file each, and how they are told apart.

mod backlog_md;
mod beads;
pub mod github;
mod markdown;
mod own;
mod task_master;

use std::fmt;
use std::path::{Path, PathBuf};

use harness_import::spill::{Key, Map};
use harness_proto::{Error, Result};
use serde::Serialize;

use super::json::{Cursor, for_each_record, invalid};
use super::plan::Plan;
use super::record::Record;
use super::source::Source;
use crate::ops::session::Session;

/// Where trackers keep their one file, from a project's folder or from their own.
const USUAL_FILES: [&str; 6] = [
    ".beads/issues.jsonl",
    "issues.jsonl",
    ".taskmaster/tasks/tasks.json",
    "tasks/tasks.json",
    "tasks.json",
    "tasks.md",
];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[serde(rename = "harness")]
    Own,
    Beads,
    #[serde(rename = "github")]
    GitHub,
    TaskMaster,
    Markdown,
    BacklogMd,
}

pub enum Backlog {
    File { format: Format, path: PathBuf, source: Source },
    Folder(backlog_md::Folder),
}

impl Backlog {
    pub fn open(path: &Path) -> Result<Self> {
        if path == "-" || !path.is_dir() {
            let source = Source::open(path)?;
            return Ok(Self::File { format: recognize(path, &source)?, path: path.into(), source });
        }
        let files = USUAL_FILES.iter().map(|file| path.join(file)).filter(|file| file.is_file());
        match (backlog_md::Folder::find(path), &files.collect::<Vec<_>>()[..]) {
            (Some(folder), []) => Ok(Self::Folder(folder)),
            (None, [file]) => Self::open(file),
            (None, []) => {
                Err(invalid(format!("{} is not the folder of Backlog.md or another tracker", path.display())))
            }
            (_, [file, ..]) => Err(Error::invalid(
                format!("{} holds more than one backlog", path.display()),
                format!("Name one, such as {}.", file.display()),
            )),
        }
    }

    pub fn format(&self) -> Format {
        if let Self::File { format, .. } = self { *format } else { Format::BacklogMd }
    }

    pub fn read(self, session: &Session, plan: &mut Plan) -> Result<()> {
        match self {
            Self::Folder(folder) => folder.read(plan),
            Self::File { format: Format::Own, source, .. } => own::read(&source, session, plan),
            Self::File { format: Format::Beads, source, .. } => beads::read(&source, plan),
            Self::File { format: Format::GitHub, source, .. } => github::read(&source, plan),
            Self::File { format: Format::TaskMaster, source, .. } => task_master::read(&source, plan),
            Self::File { format: Format::Markdown, source, path } => markdown::read(&source, &path, plan),
            Self::File { format: Format::BacklogMd, path, .. } => backlog_md::Folder::of_one(path).read(plan),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Own => "our own format",
            Self::Beads => "beads",
            Self::GitHub => "GitHub's issues",
            Self::TaskMaster => "Task Master",
            Self::Markdown => "a Markdown task list",
            Self::BacklogMd => "Backlog.md",
        })
    }
}

fn recognize(path: &Path, source: &Source) -> Result<Format> {
    let mut cursor = Cursor::new(source)?;
    let is_array = cursor.eat(b'[')?;
    let starts_as_json = matches!(cursor.peek()?, None | Some(b'{' | b']'));
    if !starts_as_json && !path.extension().is_some_and(|end| end == "json" || end == "jsonl") {
        return Ok(if backlog_md::is_task_file(path) { Format::BacklogMd } else { Format::Markdown });
    }
    if task_master::recognizes(source)? {
        return Ok(Format::TaskMaster);
    }
    let mut format = Format::Own;
    for_each_record(source, |raw| {
        let record: Record = raw.parse()?;
        let told = [
            (Format::GitHub, github::recognizes(&record)),
            (Format::TaskMaster, is_array && field_among(&record, &task_master::FIELDS).is_some()),
            (Format::Beads, field_among(&record, &beads::FIELDS).is_some()),
            (Format::Own, field_among(&record, &own::FIELDS).is_some()),
        ];
        let told = told.into_iter().find_map(|(format, matches)| matches.then_some(format));
        // Both have comments, and these tell them apart only if some record has one.
        let likely = record.0.contains_key("comments").then_some(if is_array { Format::GitHub } else { Format::Beads });
        format = told.or(likely).unwrap_or(format);
        Ok(told.is_none())
    })?;
    Ok(format)
}

fn field_among<'a>(record: &Record, names: &[&'a str]) -> Option<&'a str> {
    names.iter().copied().find(|name| record.0.contains_key(*name))
}

/// Read as another tracker's, a file that mixes its fields with ours would lose what ours mean.
fn refuse_own_fields(record: &Record, more: &[&str], tracker: &str) -> Result<()> {
    let Some(ours) = field_among(record, &own::FIELDS).or(field_among(record, more)) else { return Ok(()) };
    Err(invalid(format!("`{ours}` is one of our fields, but the file also has those of {tracker}")))
}

/// Ids for tasks that have none, from their text, so that importing them again finds them on the board.
#[derive(Default)]
struct ContentIds(Map<u32>);

impl ContentIds {
    fn next(&mut self, content: &str) -> Result<String> {
        let hash = super::draft::short_hash(content);
        self.0.update(Key::of(&hash), |repeat| {
            *repeat += 1;
            if *repeat == 1 { format!("i-{hash}") } else { format!("i-{hash}-{repeat}") }
        })
    }

    fn of_record(&mut self, record: &Record) -> Result<String> {
        let field = |name| record.0.get(name).filter(|value| !value.is_null());
        let content = (field("title"), field("body").or(field("description")));
        self.next(&harness_proto::canonical::to_string(&content)?)
    }
}
