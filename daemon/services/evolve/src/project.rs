//! A repository as the evolver sees it: its configuration, its surfaces and its tasks, read and checked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use harness_proto::{RepoPath, Result};

use crate::config::{CONFIG_PATH, Config, Inside, STORE_FOLDER, wrong};
use crate::outline::{Format, Outline};
use crate::tasks::{TaskSource, Tasks};
use crate::{Harness, Surface, files};

pub struct Project {
    pub(crate) root: PathBuf,
    pub(crate) config: Config,
    pub(crate) paths: BTreeMap<Surface, RepoPath>,
    /// The unchanged parent.
    pub(crate) baseline: Harness,
    pub(crate) vanilla: Harness,
    pub(crate) tasks: Tasks,
    /// The configured file and the one in use. Neither is copied into a sandbox.
    pub(crate) task_files: [PathBuf; 2],
    /// The evaluator's own files, and the configuration.
    pub(crate) protected: BTreeSet<RepoPath>,
}

impl Project {
    /// `root` has no link in it.
    pub fn load(root: &Path, source: &TaskSource) -> Result<Self> {
        let config = Config::load(root)?;
        let paths: BTreeMap<_, _> = config.surfaces.iter().map(|(surface, path)| (*surface, path.0.clone())).collect();
        if paths.is_empty() {
            return Err(wrong("[surfaces] names no file"));
        }
        if BTreeSet::from_iter(paths.values()).len() < paths.len() {
            return Err(wrong("two surfaces name the same file, and each needs its own"));
        }
        if let Some(stray) = config.vanilla.keys().find(|surface| !paths.contains_key(surface)) {
            return Err(wrong(format!("[vanilla] has {stray}, which is not under [surfaces]")));
        }
        let texts = |named: &BTreeMap<Surface, Inside>| -> Result<BTreeMap<_, _>> {
            let text = |surface, path| read_surface(root, path).map_err(|error| error.context(surface));
            named.iter().map(|(&surface, path)| Ok((surface, text(surface, &path.0)?))).collect()
        };
        let baseline = Harness::new(texts(&config.surfaces)?);
        for (surface, path) in &paths {
            let outline = Outline::of(Format::of(path), &baseline.text(*surface));
            outline.map_err(|fault| wrong(format!("{path} can't be parsed: {fault}")))?;
        }
        let emptied = paths.keys().map(|surface| (*surface, Arc::default()));
        let vanilla = baseline.with(emptied.chain(texts(&config.vanilla)?));

        let configured = root.join(config.evaluator.tasks.0.as_str());
        let used = source.file.clone().unwrap_or_else(|| configured.clone());
        let tasks = Tasks::load(&used, source.train_first)?;
        let task_files = [configured, used].map(|file| file.canonicalize().unwrap_or(file));
        let protected = protected(root, &config, &paths)?;
        Ok(Self { root: root.into(), config, paths, baseline, vanilla, tasks, task_files, protected })
    }

    pub(crate) fn file(&self, path: &RepoPath) -> PathBuf {
        self.root.join(path.as_str())
    }

    pub(crate) fn surfaces(&self) -> impl Iterator<Item = (Surface, &RepoPath)> {
        self.paths.iter().map(|(surface, path)| (*surface, path))
    }
}

fn read_surface(root: &Path, path: &RepoPath) -> Result<Arc<str>> {
    if path.as_str().split('/').any(|part| [".git", STORE_FOLDER].contains(&part)) {
        return Err(wrong(format!("{path} is not one of the repository's own files")));
    }
    files::read_surface(&files::inside(root, path)?).map(Arc::from)
}

/// The configuration, and the files that the evaluator's command names, even in a shell's script, but for surfaces
/// that it is given as data.
fn protected(root: &Path, config: &Config, surfaces: &BTreeMap<Surface, RepoPath>) -> Result<BTreeSet<RepoPath>> {
    let is_data =
        |path: &RepoPath| surfaces.values().any(|surface| surface == path) && Format::of(path) != Format::Code;
    let is_file = |path: &RepoPath| files::inside(root, path).is_ok_and(|file| file.is_file());
    let words = &config.evaluator.command.0;
    let parts = words.iter().flat_map(|word| word.split_whitespace()).chain(words.iter().map(String::as_str));
    let named = parts.filter_map(|word| Inside::try_from(word.to_owned()).ok());
    let mut all: BTreeSet<_> = named.map(|path| path.0).filter(|path| is_file(path) && !is_data(path)).collect();
    all.insert(CONFIG_PATH.parse()?);
    for Inside(path) in &config.evaluator.protect {
        if !is_file(path) {
            return Err(wrong(format!("`protect` names {path}, which is not a plain file")));
        }
        all.insert(path.clone());
    }
    Ok(all)
}
