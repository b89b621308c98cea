//! Every answer that a run has paid for, written down as it comes. Replaying them is how a run resumes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use harness_proto::{Digest, Error, Result};
use serde::{Deserialize, Serialize};

use crate::model::Reply;
use crate::{Options, Outcome, Plan, TaskId, files};

pub struct Journal {
    file: File,
    path: PathBuf,
    /// The same in every attempt at this run, and in no other run.
    pub run: u32,
    pub(crate) inputs: Digest,
    /// How many answers an earlier attempt left.
    pub resumed: usize,
    outcomes: HashMap<(Digest, TaskId), Outcome>,
    replies: HashMap<Digest, Reply>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Line {
    Start { key: Digest, run: u32 },
    Outcome { variant: Digest, outcome: Outcome },
    Reply { question: Digest, reply: Reply },
    ForgetReplies {},
}

impl Journal {
    /// A digest of all that could change a score or the course of the search. A run goes on with another budget or model.
    pub(super) fn key(plan: &Plan, inputs: Digest) -> Result<Digest> {
        let options =
            Options { max_cost_usd: None, concurrency: 0, diagnose: false, distribute: false, ..plan.options.clone() };
        let terms = (env!("CARGO_PKG_VERSION"), inputs, options, plan.tasks);
        serde_json::to_vec(&terms).map(Digest::of).map_err(Error::internal)
    }

    pub(super) fn create(path: &Path, key: Digest, inputs: Digest) -> Result<Self> {
        let mut journal =
            Self::on(File::create(path).map_err(files::unwritable(path))?, path, fastrand::u32(..), inputs);
        journal.append(Line::Start { key, run: journal.run }).map(|()| journal)
    }

    /// `None` if there is no journal of this run. A last line that a kill cut short is dropped.
    pub(super) fn resume(path: &Path, key: Digest, inputs: Digest) -> Result<Option<Self>> {
        let Ok(file) = File::options().read(true).append(true).open(path) else { return Ok(None) };
        let mut reader = BufReader::new(file.try_clone().map_err(files::unwritable(path))?);
        let mut whole_bytes = 0;
        let mut lines = std::iter::from_fn(|| {
            let mut text = String::new();
            reader.read_line(&mut text).ok()?;
            let line = serde_json::from_str::<Line>(text.strip_suffix('\n')?).ok()?;
            whole_bytes += text.len() as u64;
            Some(line)
        });
        let mut journal = match lines.next() {
            Some(Line::Start { key: found, run }) if found == key => Self::on(file, path, run, inputs),
            _ => return Ok(None),
        };
        lines.for_each(|line| journal.hold(line));
        journal.resumed = journal.outcomes.len() + journal.replies.len();
        journal.file.set_len(whole_bytes).map_err(files::unwritable(path))?;
        Ok(Some(journal))
    }

    pub(crate) fn outcome(&self, key: &(Digest, TaskId)) -> Option<&Outcome> {
        self.outcomes.get(key)
    }

    pub(crate) fn add_outcome(&mut self, variant: Digest, outcome: Outcome) -> Result<()> {
        self.append(Line::Outcome { variant, outcome })
    }

    pub(crate) fn take_outcome(&mut self, key: &(Digest, TaskId)) -> Result<Outcome> {
        self.outcomes.remove(key).ok_or_else(|| Error::internal(format!("task {} was left with no outcome", key.1)))
    }

    pub(crate) fn has_reply(&self, question: Digest) -> bool {
        self.replies.contains_key(&question)
    }

    pub(crate) fn add_reply(&mut self, question: Digest, reply: Reply) -> Result<()> {
        self.append(Line::Reply { question, reply })
    }

    pub(crate) fn take_reply(&mut self, question: Digest) -> Result<Reply> {
        self.replies.remove(&question).ok_or_else(|| Error::internal("a question was left with no reply"))
    }

    /// So that the next attempt asks again.
    pub(crate) fn forget_replies(&mut self) -> Result<()> {
        self.append(Line::ForgetReplies {})
    }

    fn on(file: File, path: &Path, run: u32, inputs: Digest) -> Self {
        Self { file, path: path.into(), run, inputs, resumed: 0, outcomes: HashMap::new(), replies: HashMap::new() }
    }

    fn append(&mut self, line: Line) -> Result<()> {
        let text = serde_json::to_string(&line).map_err(Error::internal)? + "\n";
        self.file.write_all(text.as_bytes()).map_err(files::unwritable(&self.path))?;
        self.hold(line);
        Ok(())
    }

    fn hold(&mut self, line: Line) {
        match line {
            Line::Outcome { variant, outcome } => {
                drop(self.outcomes.insert((variant, outcome.task_id.clone()), outcome))
            }
            Line::Reply { question, reply } => drop(self.replies.insert(question, reply)),
            Line::ForgetReplies {} => self.replies.clear(),
            Line::Start { .. } => {}
        }
    }
}
