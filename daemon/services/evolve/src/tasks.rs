//! The tasks, and which of them the search may see.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use harness_proto::{Code, Digest, Error, Result, checked_text, keywords};
use serde_json::{Map, Value};

use crate::files;
use crate::harness::digest_of;

const MAX_BYTES: usize = 64 << 20;
const MAX_TASKS: usize = 5000;

checked_text!(TaskId, "task id", 128, |text| if text.is_empty() { Err("it is empty") } else { Ok(()) });

keywords! {
    Split, "split" {
        Train = "train",
        Validation = "validation",
        Holdout = "holdout",
    }
}

/// Where the tasks come from, if not as the configuration has it.
#[derive(Clone, Default)]
pub struct TaskSource {
    pub file: Option<PathBuf>,
    /// The search gets this many, from the top, and the rest are held out.
    pub train_first: Option<usize>,
}

pub struct Task {
    pub id: TaskId,
    pub fields: Map<String, Value>,
    split: Option<Split>,
}

pub struct Tasks {
    pub all: Vec<Task>,
    pub train: Vec<TaskId>,
    pub validation: Vec<TaskId>,
    pub holdout: Vec<TaskId>,
}

impl Tasks {
    pub fn load(path: &Path, train_first: Option<usize>) -> Result<Self> {
        Self::parse(&files::read_text(path, MAX_BYTES)?, train_first).map_err(|error| error.context(path.display()))
    }

    /// JSON Lines, one JSON array, or a slice: an object with `instances`.
    fn parse(text: &str, train_first: Option<usize>) -> Result<Self> {
        let listed = serde_json::from_str::<Value>(text).ok().and_then(|mut whole| match &mut whole {
            Value::Array(all) => Some(std::mem::take(all)),
            other => other.get_mut("instances")?.as_array_mut().map(std::mem::take),
        });
        let in_list = |(task, number)| Task::new(task).map_err(|error| error.context(format_args!("task {number}")));
        let on_line = |(line, number): (&str, usize)| {
            let task = serde_json::from_str(line).map_err(|cause| wrong(format!("it is not JSON: {cause}")));
            task.and_then(Task::new).map_err(|error| error.at_line(number))
        };
        let mut all: Vec<Task> = match listed {
            Some(all) => all.into_iter().zip(1..).map(in_list).collect::<Result<_>>()?,
            None => {
                text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).map(on_line).collect::<Result<_>>()?
            }
        };
        Error::at_most(MAX_TASKS, all.len(), "tasks")?;
        let mut seen = BTreeSet::new();
        if let Some(twice) = all.iter().find(|task| !seen.insert(task.id.clone())) {
            return Err(wrong(format!("two tasks have the id {:?}", twice.id.as_str())));
        }
        match train_first {
            Some(first) => take_first(&mut all, first)?,
            None => assign_splits(&mut all),
        }

        let of = |split| all.iter().filter(|task| task.split == Some(split)).map(|task| task.id.clone()).collect();
        let [train, validation, holdout]: [Vec<_>; 3] = [Split::Train, Split::Validation, Split::Holdout].map(of);
        let (train, validation) = match (train.is_empty(), validation.is_empty()) {
            (true, true) => return Err(wrong("there is no train or validation task to search with")),
            (true, false) => (validation.clone(), validation),
            (false, true) => (train.clone(), train),
            (false, false) => (train, validation),
        };
        Ok(Self { all, train, validation, holdout })
    }

    pub fn find(&self, id: &TaskId) -> Result<&Task> {
        self.all.iter().find(|task| task.id == *id).ok_or_else(|| wrong(format!("there is no task {id}")))
    }

    /// A digest of the tasks' content, whatever the layout of their file.
    pub fn digest(&self) -> Digest {
        digest_of(self.all.iter().map(|task| task.without(&[])))
    }
}

impl Task {
    fn new(value: Value) -> Result<Self> {
        let Value::Object(mut fields) = value else { return Err(wrong("a task must be a JSON object")) };
        let given = fields.get("id").or(fields.get("instance_id")).cloned().unwrap_or_default();
        let id = match &given {
            Value::String(id) => id.parse()?,
            Value::Number(id) => id.to_string().parse()?,
            _ => return Err(wrong("the task has no \"id\" that is a string or a number")),
        };
        fields.insert("id".into(), given);
        // A "Split" that went unread would let the search see a task that was meant to be held out.
        let split = match fields.iter().find(|(name, _)| name.eq_ignore_ascii_case("split")).map(|(_, split)| split) {
            None | Some(Value::Null) => None,
            Some(Value::String(split)) => Some(split.trim().parse()?),
            Some(other) => return Err(wrong(format!("the split {other} is not train, validation or holdout"))),
        };
        Ok(Self { id, fields, split })
    }

    /// What a host is told to do: the `prompt`, or else all that is not hidden.
    pub fn prompt(&self, hidden: &[String]) -> String {
        let given = self.fields.iter().find(|(name, _)| name.eq_ignore_ascii_case("prompt"));
        given.and_then(|(_, prompt)| prompt.as_str()).map_or_else(|| self.without(hidden), String::from)
    }

    /// One line of JSON.
    pub fn without(&self, hidden: &[String]) -> String {
        let shown = self.fields.clone().into_iter().filter(|(name, _)| !hidden.contains(name));
        Value::Object(shown.collect()).to_string() + "\n"
    }
}

/// Tasks with no split go to the splits that no task names. The seed plays no part, or another would show the holdout.
fn assign_splits(all: &mut [Task]) {
    use Split::{Holdout, Train, Validation};
    let turns = [Train, Holdout, Validation, Holdout, Train, Validation, Holdout, Train, Holdout, Validation];
    let open: Vec<_> = turns.into_iter().filter(|split| all.iter().all(|task| task.split != Some(*split))).collect();
    let mut loose: Vec<_> = all.iter_mut().filter(|task| task.split.is_none()).collect();
    loose.sort_by_cached_key(|task| Digest::of(task.id.as_str()));
    let mut turns = open.into_iter().cycle();
    loose.into_iter().for_each(|task| task.split = turns.next().or(Some(Train)));
}

fn take_first(all: &mut [Task], first: usize) -> Result<()> {
    if let Some(task) = all.iter().take(first).find(|task| task.split == Some(Split::Holdout)) {
        let message = format!("--train-first {first} would show the holdout task {} to the search", task.id);
        return Err(Error::invalid(message, "Leave the flag out, so that the tasks' own splits apply."));
    }
    for (index, task) in all.iter_mut().enumerate() {
        task.split = Some(if index < first { [Split::Train, Split::Validation][index % 2] } else { Split::Holdout });
    }
    Ok(())
}

fn wrong(message: impl Into<String>) -> Error {
    let hint = "Write one JSON object a line, each with its own \"id\", and a \"split\" if you like.";
    Code::InvalidConfig.error(message, hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(tasks: &Tasks) -> [usize; 3] {
        [tasks.train.len(), tasks.validation.len(), tasks.holdout.len()]
    }

    #[test]
    fn splits_do_not_depend_on_order_or_layout() {
        let lines: Vec<_> = (0..20).map(|id| format!("{{\"id\": {id}}}")).collect();
        let clean = Tasks::parse(&lines.join("\n"), None).unwrap();
        assert_eq!(sizes(&clean), [6, 6, 8]);
        let backwards: Vec<_> = lines.iter().rev().cloned().collect();
        for text in [format!("\u{feff}{}\r\n", backwards.join("\r\n \r\n")), format!("[{}]", lines.join(",\n"))] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            let holdout = Tasks::load(file.path(), None).unwrap().holdout;
            assert_eq!(BTreeSet::from_iter(&holdout), BTreeSet::from_iter(&clean.holdout));
        }
    }

    #[test]
    fn a_named_holdout_is_neither_added_to_nor_shown() {
        let text = "{\"id\":\"h\",\"Split\":\"HOLDOUT\"}\n{\"id\":\"a\"}\n{\"id\":\"b\"}\n{\"id\":\"c\"}";
        assert_eq!(sizes(&Tasks::parse(text, None).unwrap()), [2, 1, 1]);
        assert!(Tasks::parse(text, Some(2)).is_err());
    }
}
