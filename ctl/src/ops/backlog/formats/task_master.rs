//! Task Master's tasks.json: `{"tasks": [...]}`, or one such object for each tag.

use harness_proto::Result;
use harness_proto::board::work::Priority;
use serde_json::{Value, json};

use crate::ops::backlog::draft::{Draft, Standing, short_hash};
use crate::ops::backlog::json::{Cursor, invalid};
use crate::ops::backlog::plan::Plan;
use crate::ops::backlog::record::{Record, whole};
use crate::ops::backlog::source::Source;

/// Fields that tell a bare array of its tasks.
pub const FIELDS: [&str; 3] = ["subtasks", "testStrategy", "details"];
const DEFAULT_TAG: &str = "master";
const SECTIONS: [(&str, &str); 4] = [
    ("description", ""),
    ("details", "Details"),
    ("acceptanceCriteria", "Acceptance criteria"),
    ("testStrategy", "Test strategy"),
];

pub fn recognizes(source: &Source) -> Result<bool> {
    let mut has_tasks = false;
    let mut cursor = Cursor::new(source)?;
    // Whatever is wrong with the file, its own format's reader says it better.
    let _ = lists(&mut cursor, |_, _| {
        has_tasks = true;
        Ok(false)
    });
    Ok(has_tasks)
}

pub fn read(source: &Source, plan: &mut Plan) -> Result<()> {
    let mut tasks = |cursor: &mut Cursor, tag: &str| {
        cursor.elements(|cursor| {
            let raw = cursor.value()?;
            let added = raw.parse().and_then(|task| List { tag, line: raw.line, plan }.add(task, None));
            added.map(|()| true).map_err(|error| error.at_line(raw.line))
        })
    };
    let mut cursor = Cursor::new(source)?;
    if cursor.peek()? == Some(b'[') { tasks(&mut cursor, DEFAULT_TAG) } else { lists(&mut cursor, tasks) }?;
    cursor.peek()?.map_or(Ok(()), |_| Err(invalid("there is more after the end of Task Master's tasks")))
}

/// Calls `list` before each array of tasks, with its tag.
fn lists(cursor: &mut Cursor, mut list: impl FnMut(&mut Cursor, &str) -> Result<bool>) -> Result<bool> {
    let skip = |cursor: &mut Cursor| cursor.value().map(|_| true);
    cursor.members(|cursor, tag| match cursor.peek()? {
        Some(b'[') if tag == "tasks" => list(cursor, DEFAULT_TAG),
        // An issue of another format, whose metadata may hold anything.
        Some(b'"') if tag == "title" || tag == "id" => Ok(false),
        Some(b'{') => cursor.members(|cursor, name| {
            if name == "tasks" && cursor.peek()? == Some(b'[') { list(cursor, &tag) } else { skip(cursor) }
        }),
        _ => skip(cursor),
    })
}

struct List<'a, 'b> {
    tag: &'a str,
    line: usize,
    plan: &'a mut Plan<'b>,
}

/// What a subtask needs to know of its task.
struct Parent<'a> {
    number: &'a str,
    priority: Option<Priority>,
    status: &'a str,
    subtasks: Vec<String>,
}

impl List<'_, '_> {
    fn add(&mut self, mut task: Record, parent: Option<&Parent>) -> Result<()> {
        let title = task.title().or_else(|error| task.peek("description").ok_or(error))?;
        let own = number_of(&task).unwrap_or_else(|| short_hash(&title));
        let number = match parent {
            Some(parent) if !own.starts_with(&format!("{}.", parent.number)) => format!("{}.{own}", parent.number),
            _ => own.clone(),
        };
        task.0.remove("id");
        let status = task.keyword("status").unwrap_or("pending".into());
        let mut draft = Draft {
            id: self.id(&number),
            title,
            body: task.sections(&SECTIONS),
            standing: standing(&status, "it"),
            priority: task.priority().or(parent.and_then(|parent| parent.priority)),
            labels: [self.tag.into()].into_iter().chain(task.names("tags")).collect(),
            parent: parent.map(|parent| self.id(parent.number)),
            ..Draft::default()
        };
        for earlier in task.names("dependencies") {
            let earlier = whole(earlier.trim());
            match parent {
                // In a subtask, a number alone is a sibling's.
                Some(parent) if earlier != own && parent.subtasks.iter().any(|sibling| sibling == earlier) => {
                    draft.after.push(self.id(&format!(
                        "{}.{}",
                        parent.number,
                        earlier.rsplit('.').next().unwrap_or("")
                    )));
                }
                Some(parent) if earlier == parent.number => {}
                _ => draft.after.push(self.id(earlier)),
            }
        }
        // Task Master offers no subtask of a task that is finished or set aside.
        if let Some(parent) = parent.filter(|parent| draft.standing == Standing::Open && parent.status != "in_progress")
        {
            draft.standing = standing(parent.status, "its task");
        }

        let mut subtasks = Vec::new();
        for (nth, subtask) in (1..).zip(task.list("subtasks")) {
            // People and models edit the file by hand, and may give only a title.
            let is_title = subtask.as_str().is_some_and(|title| !title.trim().is_empty());
            match if is_title { json!({"id": nth, "title": subtask}) } else { subtask } {
                Value::Object(fields) => subtasks.push(Record(fields)),
                other => self.plan.leave_out(&draft.id, format_args!("its subtask {other}, which has no title")),
            }
        }
        let status = parent.filter(|_| status == "pending").map_or(&*status, |parent| parent.status);
        let priority = draft.priority;
        self.plan.add_draft(self.line, Draft { rest: task, ..draft })?;
        let numbers = subtasks.iter().filter_map(number_of).collect();
        let parent = Parent { number: &number, priority, status, subtasks: numbers };
        subtasks.into_iter().try_for_each(|subtask| self.add(subtask, Some(&parent)))
    }

    /// Each tag numbers its tasks from 1.
    fn id(&self, number: &str) -> String {
        if self.tag == DEFAULT_TAG { format!("tm-{number}") } else { format!("tm-{}-{number}", self.tag) }
    }
}

fn number_of(task: &Record) -> Option<String> {
    Some(whole(task.peek("id")?.trim()).into())
}

fn standing(status: &str, subject: &str) -> Standing {
    match status {
        "pending" | "todo" => Standing::Open,
        "done" | "completed" => Standing::Done,
        "cancelled" | "canceled" => Standing::Cancelled,
        _ => Standing::Parked(format!("{subject} has the status {} in Task Master", status.replace('_', "-"))),
    }
}
