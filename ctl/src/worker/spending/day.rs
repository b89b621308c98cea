//! The file in which a node's workers keep their last 24 hours of runs, so that they share one daily limit.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::Path;

use harness_proto::{Dollars, Name, Span, Timestamp};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::ops::ago;

const DAY: Span = Span::days(1);

/// What counts towards the daily limits.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub worker: Name,
    pub at: Timestamp,
    pub is_counted: bool,
    /// For a run that has not ended, the estimate that stands if its worker dies.
    pub charge: Dollars,
    pub running: Option<Running>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Running {
    /// Its worker's.
    pub pid: i32,
    pub reserved: Dollars,
}

/// Other workers wait while this is open.
pub struct DayFile {
    file: File,
    pub others: Vec<Run>,
}

impl Run {
    pub fn is_of_today(&self) -> bool {
        self.at > ago(DAY)
    }
}

impl DayFile {
    pub fn open(path: &Path, worker: &Name) -> io::Result<Self> {
        path.parent().into_iter().try_for_each(std::fs::create_dir_all)?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.lock()?;
        let lines = BufReader::new(&file).lines().map_while(Result::ok);
        let runs = lines.filter_map(|line| serde_json::from_str::<Run>(&line).ok());
        let others = runs.filter(|run| run.worker != *worker && run.is_of_today()).map(|run| Run {
            running: run.running.filter(|running| kill(Pid::from_raw(running.pid), None).is_ok()),
            ..run
        });
        let others = others.collect();
        Ok(Self { file, others })
    }

    pub fn write(mut self, own: &[Run]) -> io::Result<()> {
        let mut text = String::new();
        for run in self.others.iter().chain(own) {
            text = text + &serde_json::to_string(run)? + "\n";
        }
        self.file.rewind()?;
        self.file.write_all(text.as_bytes())?;
        self.file.set_len(text.len() as u64)
    }
}
