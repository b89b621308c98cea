//! The folder of Backlog.md: one Markdown file for each task, with its fields in YAML at the top.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use harness_proto::{Error, Result};
use serde_json::Value;
use yaml_rust2::{Yaml, YamlLoader};

use crate::ops::backlog::draft::{Draft, Standing};
use crate::ops::backlog::json::invalid;
use crate::ops::backlog::plan::Plan;
use crate::ops::backlog::record::{Record, whole};
use crate::ops::input::read_input;

pub struct Folder {
    /// With `config.yml`, `tasks`, `completed`, `drafts` and `archive`.
    root: PathBuf,
    /// The one folder or file of tasks that was named, if not the root.
    only: Option<PathBuf>,
}

/// The statuses of its board that mean not begun, and finished.
struct Statuses {
    open: Vec<String>,
    done: Vec<String>,
}

/// Whether a file is named as Backlog.md names them, `task-7 - Title.md`, and starts with fields.
pub fn is_task_file(path: &Path) -> bool {
    let name = path.file_stem().and_then(|name| name.to_str()).unwrap_or_default();
    let id = name.split(" - ").next().unwrap_or_default();
    id.contains('-')
        && id.ends_with(|c: char| c.is_ascii_digit())
        && read_task(path).is_ok_and(|(task, _)| task.0.contains_key("id") && task.0.contains_key("status"))
}

impl Folder {
    /// From a project's folder, from Backlog.md's own, or from its `tasks`.
    pub fn find(path: &Path) -> Option<Self> {
        let has_tasks = |folder: &Path| files_in(folder).is_ok_and(|files| files.iter().any(|file| is_task_file(file)));
        let is_root = |root: &PathBuf| {
            ["tasks", "completed"].iter().any(|folder| has_tasks(&root.join(folder)))
                || (root.join("config.yml").is_file() && root.join("tasks").is_dir())
        };
        let root = [path.join("backlog"), path.join(".backlog"), path.into()].into_iter().find(is_root);
        let whole = root.map(|root| Self { root, only: None });
        whole.or_else(|| has_tasks(path).then(|| Self { root: path.join(".."), only: Some(path.into()) }))
    }

    pub fn of_one(file: PathBuf) -> Self {
        Self { root: file.with_file_name(".."), only: Some(file) }
    }

    pub fn read(self, plan: &mut Plan) -> Result<()> {
        let statuses = Statuses::read(&self.root.join("config.yml"))?;
        let mut files = Vec::new();
        match &self.only {
            Some(file) if file.is_file() => files.push(file.clone()),
            Some(folder) => files = files_in(folder)?,
            None => {
                files.extend(files_in(&self.root.join("tasks"))?);
                files.extend(files_in(&self.root.join("completed"))?);
                for (folder, why) in [("drafts", "a draft"), ("archive/tasks", "it is archived")] {
                    files_in(&self.root.join(folder))?.iter().for_each(|file| plan.leave_out(file.display(), why));
                }
            }
        }
        let mut tasks = Vec::new();
        for file in files {
            match read_task(&file).and_then(|(task, _)| task.peek("id").ok_or_else(|| invalid("it has no `id`"))) {
                Ok(id) => tasks.push((sort_key(&id), id, file)),
                Err(why) => plan.leave_out(file.display(), why),
            }
        }
        tasks.sort();
        let ids: HashMap<_, _> = tasks.iter().map(|(key, id, _)| (key.clone(), id)).collect();
        // `task-7`, `TASK-007` and `7` are one task. Links still say `task-7` in a project that has changed its prefix.
        let prefix = tasks.first().map(|((prefix, _), ..)| prefix.clone()).unwrap_or_default();
        let id_of = |named: String| {
            let (own_prefix, numbers) = sort_key(&named);
            let usual = ["", "task"].contains(&own_prefix.as_str()).then(|| prefix.clone());
            let found = [own_prefix].into_iter().chain(usual).find_map(|prefix| ids.get(&(prefix, numbers.clone())));
            found.filter(|_| !numbers.is_empty()).map_or(named, |id| (*id).clone())
        };
        for (_, _, file) in &tasks {
            let added = convert(file, &statuses, id_of).and_then(|draft| plan.add_draft(1, draft));
            added.map_err(|error| error.context(file.display()))?;
        }
        Ok(())
    }
}

fn convert(file: &Path, statuses: &Statuses, id_of: impl Fn(String) -> String) -> Result<Draft> {
    let (mut task, text) = read_task(file)?;
    let is_marker =
        |line: &&str| line.starts_with("<!-- ") && (line.ends_with(":BEGIN -->") || line.ends_with(":END -->"));
    let is_completed = file.parent().is_some_and(|folder| folder.ends_with("completed"));
    let standing = match task.keyword("status") {
        Some(status) if statuses.done.contains(&status) => Standing::Done,
        _ if is_completed => Standing::Done,
        Some(status) if !statuses.open.contains(&status) => {
            Standing::Parked(format!("it has the status {} in Backlog.md", task.peek("status").unwrap_or(status)))
        }
        _ => Standing::Open,
    };
    Ok(Draft {
        id: task.text("id").unwrap_or_default(),
        title: task.title()?,
        body: text.lines().filter(|line| !is_marker(line)).collect::<Vec<_>>().join("\n").trim().into(),
        standing,
        priority: task.priority(),
        labels: task.names("labels"),
        after: task.names("dependencies").into_iter().map(&id_of).collect(),
        parent: task.text("parent_task_id").or_else(|| task.text("parent")).map(&id_of),
        rest: task,
        ..Draft::default()
    })
}

impl Statuses {
    fn read(config: &Path) -> Result<Self> {
        let mut statuses = Self { open: vec!["to_do".into(), "todo".into()], done: vec!["done".into()] };
        if config.is_file() {
            let mut config = parse_yaml(&read_input(config)?).map_err(|error| error.context(config.display()))?;
            let columns = config.list("statuses");
            config.0.insert("first".into(), columns.first().cloned().into());
            config.0.insert("last".into(), columns.last().cloned().into());
            statuses.open.extend(config.keyword("default_status").or(config.keyword("first")));
            statuses.done.extend(config.keyword("last"));
        }
        Ok(statuses)
    }
}

/// A task's fields, and the text below them.
fn read_task(file: &Path) -> Result<(Record, String)> {
    let text = read_input(file)?.replace("\r\n", "\n").replace('\r', "\n");
    let parts = text.trim_start().strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
    let (fields, body) = parts.ok_or_else(|| invalid("it doesn't start with a task's fields"))?;
    Ok((parse_yaml(fields)?, body.into()))
}

fn parse_yaml(text: &str) -> Result<Record> {
    // YAML reserves `@`, but Backlog.md reads `assignee: @ann` all the same.
    let quote_names = |line: &str| match line.split_once(':') {
        Some((name @ ("assignee" | "reporter"), who)) if who.contains('@') && !who.contains(['"', '\'']) => {
            format!("{name}: '{}'\n", who.trim().trim_matches(['[', ']']))
        }
        _ => format!("{line}\n"),
    };
    let documents = YamlLoader::load_from_str(&text.lines().map(quote_names).collect::<String>());
    let fields = documents.map_err(|cause| invalid(format!("its fields are not YAML: {cause}")))?.pop();
    Ok(fields.map(to_json).and_then(Record::from_value).unwrap_or_default())
}

fn to_json(yaml: Yaml) -> Value {
    match yaml {
        Yaml::String(text) => text.into(),
        // As a number, task 1.10 would be task 1.1.
        Yaml::Real(text) => whole(&text).into(),
        Yaml::Integer(number) => number.into(),
        Yaml::Boolean(flag) => flag.into(),
        Yaml::Array(all) => all.into_iter().map(to_json).collect(),
        Yaml::Hash(all) => {
            all.into_iter().filter_map(|(name, value)| Some((name.into_string()?, to_json(value)))).collect()
        }
        _ => Value::Null,
    }
}

/// An id's prefix in lower case, and its numbers.
fn sort_key(id: &str) -> (String, Vec<u64>) {
    let (prefix, numbers) = id.trim().rsplit_once('-').unwrap_or(("", id.trim()));
    let numbers: Option<_> = numbers.split('.').map(|number| number.parse().ok()).collect();
    (prefix.to_lowercase(), numbers.unwrap_or_default())
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let files: std::io::Result<Vec<_>> = folder.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut files = files.map_err(|cause| {
        Error::invalid(format!("can't read {}: {cause}", folder.display()), "Check its permissions.")
    })?;
    files.retain(|file| file.extension().is_some_and(|end| end.eq_ignore_ascii_case("md")) && file.is_file());
    files.sort();
    Ok(files)
}
