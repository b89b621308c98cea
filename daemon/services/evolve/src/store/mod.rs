//! The files under `.metaharness/`, in MetaHarness's layout.

mod apply;
mod journal;
mod picture;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub use apply::Applied;
use harness_proto::{Code, Digest, Error, Name, RepoPath, Result};
pub use journal::Journal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::config::STORE_FOLDER;
use crate::{Change, Harness, Outcome, Plan, Policy, Report, Surface, Variant, files};

const JOURNAL: &str = "journal.jsonl";
const WINNER: &str = "reports/winner.json";
const PREVIOUS: &str = "previous";
const UNFINISHED: &str = "unfinished";
/// The files that one run writes. The next run moves them to `previous` or `unfinished`.
const RUN_FILES: [&str; 7] = [JOURNAL, "archive.json", "lineage.json", "lineage.svg", "variants", "runs", "reports"];
const MAX_JSON_BYTES: usize = 64 << 20;

pub struct Store {
    root: PathBuf,
    /// Held by whoever writes.
    _lock: Option<File>,
}

/// What to do about an earlier attempt at the same run.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// Go on with it if it was interrupted.
    Either,
    /// Replay it even if it finished or was set aside, and refuse if there is none.
    Resume,
    Fresh,
}

#[derive(Deserialize)]
struct Record {
    variant: Variant,
}

impl Store {
    pub fn reading(root: &Path) -> Self {
        Self { root: root.into(), _lock: None }
    }

    pub fn lock(root: &Path) -> Result<Self> {
        let store = Self::reading(root);
        store.write(".gitignore", "*\n")?;
        let path = store.path("lock")?;
        let lock = File::create(&path).map_err(files::unwritable(&path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { _lock: Some(lock), ..store }),
            Err(TryLockError::WouldBlock) => Err(Code::AlreadyRunning.error(
                format!("another evolve or learn is at work in {}", root.display()),
                "Wait for it, or stop it.",
            )),
            Err(TryLockError::Error(cause)) => Err(files::unwritable(&path)(cause)),
        }
    }

    /// An empty folder for the sandbox's copies. Those of a killed run go now.
    pub fn scratch(&self) -> Result<PathBuf> {
        let path = self.path("scratch")?;
        let _ = fs::remove_dir_all(&path);
        fs::create_dir_all(&path).map_err(files::unwritable(&path)).map(|()| path)
    }

    /// `progress` is told what became of an earlier attempt.
    pub fn begin(&self, plan: &Plan, inputs: Digest, start: Start, progress: &dyn Fn(&str)) -> Result<Journal> {
        let path = self.path(JOURNAL)?;
        let key = Journal::key(plan, inputs)?;
        let is_interrupted = start == Start::Either && path.exists() && !self.path(WINNER)?.exists();
        let mut found = None;
        if start == Start::Resume || is_interrupted {
            found = Journal::resume(&path, key, inputs)?;
        }
        if start == Start::Resume && found.is_none() {
            found = Some(self.recall(key, inputs)?);
        }
        if let Some(journal) = found {
            progress(&format!("resuming, with {} answers from before", journal.resumed));
            return Ok(journal);
        }
        if is_interrupted {
            progress(
                "starting afresh: the interrupted run had other flags or files. With those, --resume brings it back",
            );
        }
        self.set_aside()?;
        Journal::create(&path, key, inputs)
    }

    /// Brings back a run that a later one set aside. Its journal is enough, since replaying that writes the rest.
    fn recall(&self, key: Digest, inputs: Digest) -> Result<Journal> {
        let waiting = self.path("recalled.jsonl")?;
        let path = self.path(JOURNAL)?;
        for folder in [UNFINISHED, PREVIOUS] {
            let kept = self.path(&format!("{folder}/{JOURNAL}"))?;
            if let Some(journal) = Journal::resume(&kept, key, inputs)? {
                // `set_aside` may replace the folder that this journal is in.
                fs::rename(&kept, &waiting).map_err(files::unwritable(&waiting))?;
                self.set_aside()?;
                return fs::rename(&waiting, &path).map_err(files::unwritable(&path)).map(|()| journal);
            }
        }
        let message = "there is no run to resume with these options and these files";
        Err(Code::NotFound.error(message, "Repeat the earlier command exactly, or leave out --resume."))
    }

    fn set_aside(&self) -> Result<()> {
        // An attempt that came to nothing must not push out the last one that did.
        let aside = self.path(if self.path(WINNER)?.exists() { PREVIOUS } else { UNFINISHED })?;
        let present = |name: &str| self.root.join(STORE_FOLDER).join(name);
        let shift = || {
            if RUN_FILES.iter().any(|name| present(name).symlink_metadata().is_ok()) {
                unless_missing(fs::remove_dir_all(&aside))?;
                fs::create_dir(&aside)?;
            }
            RUN_FILES.iter().try_for_each(|name| unless_missing(fs::rename(present(name), aside.join(name))))
        };
        shift().map_err(files::unwritable(&aside))
    }

    /// Deletes the journal, so that the next attempt does not replay this one's failures.
    pub(crate) fn abandon(&self) -> Result<()> {
        let path = self.path(JOURNAL)?;
        fs::remove_file(&path).map_err(files::unwritable(&path))
    }

    pub(crate) fn variant_dir(id: &str) -> String {
        format!("{STORE_FOLDER}/variants/{id}")
    }

    pub(crate) fn save_files(
        &self,
        variant: &Variant,
        paths: &BTreeMap<Surface, RepoPath>,
        harness: &Harness,
    ) -> Result<()> {
        paths.iter().try_for_each(|(surface, path)| {
            self.write(&format!("variants/{}/{path}", variant.id), &harness.text(*surface))
        })
    }

    pub(crate) fn save_traces(&self, variant: &Variant, outcomes: &[&Outcome]) -> Result<()> {
        let trace = |outcome: &&Outcome| {
            let mut trace = json!(outcome);
            trace["variantId"] = json!(variant.id);
            trace["finishedAt"] = json!(outcome.started_at + outcome.duration_ms);
            trace["timedOut"] = json!(outcome.failure == Some(crate::Failure::TimedOut));
            trace
        };
        let traces: Vec<_> = outcomes.iter().map(trace).collect();
        self.write_json(&format!("runs/{}.json", variant.id), &json!({"traces": traces, "score": variant.score}))
    }

    pub(crate) fn save_archive(&self, variants: &[&Variant]) -> Result<()> {
        let record = |variant: &&Variant| {
            let children = variants.iter().filter(|other| other.parent_id.as_ref() == Some(&variant.id));
            json!({"variant": variant, "score": variant.score, "children": Vec::from_iter(children.map(|child| &child.id))})
        };
        self.write_json("archive.json", &Vec::from_iter(variants.iter().map(record)))?;
        let nodes: Vec<_> = variants.iter().map(|variant| variant.node()).collect();
        let edges =
            nodes.iter().flat_map(|node| node.parents.iter().map(|parent| json!({"from": parent, "to": node.id})));
        self.write_json("lineage.json", &json!({"nodes": nodes, "edges": Vec::from_iter(edges)}))?;
        self.write("lineage.svg", &picture::draw(variants, None))
    }

    /// The winner's file comes last, since it is what marks a run as finished.
    pub(crate) fn conclude(&self, report: &Report, baseline: &Variant, champion: &Harness) -> Result<()> {
        self.write("lineage.svg", &picture::draw(&Vec::from_iter(&self.variants()?), Some(report)))?;
        if let Some(promotion) = report.promotion(baseline) {
            let Variant { id, parent_id, mutation_surface, mutation_summary, .. } = &report.champion;
            let meta = json!({"id": id, "parent": parent_id, "mutated": mutation_surface, "notes": mutation_summary});
            let genome = json!({"version": 1, "meta": meta, "components": BTreeMap::from_iter(champion.texts())});
            self.write_json("reports/genome.json", &genome)?;
            self.write_json("reports/promotion.json", &promotion)?;
        }
        self.keep_report(report)
    }

    pub fn keep_report(&self, report: &Report) -> Result<()> {
        self.write_json(WINNER, report)
    }

    /// The report of the last run, if it finished.
    pub fn report(&self) -> Result<Report> {
        if !self.path(WINNER)?.exists() {
            let hint =
                "Run `harnessctl evolve --confirm` or `learn --run`. The same command resumes one that was stopped.";
            return Err(Code::NotFound.error(format!("no run has finished in {}", self.root.display()), hint));
        }
        self.read_json(WINNER)
    }

    pub fn variants(&self) -> Result<Vec<Variant>> {
        Ok(self.read_json::<Vec<Record>>("archive.json")?.into_iter().map(|record| record.variant).collect())
    }

    /// The changes from the baseline's files to a variant's.
    pub fn changes(&self, report: &Report, variant: &Name) -> Result<Vec<Change>> {
        let before = self.harness(report, &"baseline".parse()?)?;
        let after = self.harness(report, variant)?;
        Ok(Change::between(&report.plan.surfaces, &before, &after))
    }

    /// Each of `fills` is the name of a `{{placeholder}}`, and what takes its place.
    pub fn policy(&self, fills: &[(&str, &str)]) -> Result<Policy> {
        let report = self.report()?;
        let variant = if report.improved { report.champion.id.clone() } else { "baseline".parse()? };
        let policy = Policy::render(&self.harness(&report, &variant)?, fills);
        Ok(Policy { variant, promoted: report.improved, policy })
    }

    fn harness(&self, report: &Report, variant: &Name) -> Result<Harness> {
        let text = |path| files::read_surface(&self.path(&format!("variants/{variant}/{path}"))?);
        let texts = report.plan.surfaces.iter().map(|(surface, path)| Ok((*surface, text(path)?.into())));
        texts.collect::<Result<_>>().map(Harness::new)
    }

    /// A cloned repository may have come with links in this folder.
    fn path(&self, name: &str) -> Result<PathBuf> {
        files::inside(&self.root, &format!("{STORE_FOLDER}/{name}").parse()?)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        files::write(&self.path(name)?, text)
    }

    fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, &(serde_json::to_string_pretty(value).map_err(Error::internal)? + "\n"))
    }

    fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_str(&files::read_text(&self.path(name)?, MAX_JSON_BYTES)?).map_err(|cause| {
            Code::UnsupportedFormat
                .error(format!("{STORE_FOLDER}/{name} is damaged or not ours: {cause}"), "Run the search again.")
        })
    }
}

fn unless_missing(done: io::Result<()>) -> io::Result<()> {
    done.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}
