//! Whole searches with an evaluator in this process, since hundreds of them through the sandbox would take minutes.

use std::cell::RefCell;

use harness_proto::{Digest, Result, Span};

use crate::api::{SandboxKind, Verdict};
use crate::{
    Breeding, CONFIG_PATH, Grants, Limits, Method, Mutator, Options, Outcome, Plan, Project, Report, Runner, Selection,
    Start, Store, TaskSource, Tie, Trial, files, search,
};

struct Scoring<F>(RefCell<F>);

impl<F: FnMut(&Trial) -> f64> Runner for Scoring<F> {
    async fn run(&self, trials: &[Trial], _: Span, mut done: impl FnMut(Digest, Outcome) -> Result<()>) -> Result<()> {
        let score = |trial: &Trial| Outcome::scored(trial.task.clone(), self.0.borrow_mut()(trial), Default::default());
        trials.iter().try_for_each(|trial| done(trial.harness.digest(), score(trial)))
    }
}

async fn run(seed: u64, score: impl FnMut(&Trial) -> f64) -> Report {
    let dir = tempfile::tempdir().unwrap();
    let task = |(split, count)| (0..count).map(move |n| format!("{{\"id\":\"{split}{n}\",\"split\":\"{split}\"}}\n"));
    let tasks: String = [("train", 4), ("validation", 3), ("holdout", 10)].into_iter().flat_map(task).collect();
    let config = "[surfaces]\nretryPolicy = 'r.json'\n[evaluator]\ncommand = ['true']\ntasks = 't.jsonl'";
    for (path, text) in [(CONFIG_PATH, config), ("r.json", "{\"a\": 3, \"b\": 5}"), ("t.jsonl", &tasks)] {
        files::write(&dir.path().join(path), text).unwrap();
    }
    let project = Project::load(dir.path(), &TaskSource::default()).unwrap();
    let how = Breeding {
        generations: 2,
        children: 4,
        selection: Selection::Score,
        mutator: Mutator::Deterministic,
        tie: Tie::Insertion,
        crossover: false,
        epistasis: false,
        curriculum: false,
    };
    let options = Options {
        method: Method::Evolve(how),
        seed,
        sandbox: SandboxKind::Real,
        concurrency: 1,
        timeout_ms: Span(1),
        max_evaluations: None,
        max_cost_usd: None,
        risk: None,
        diagnose: false,
        distribute: false,
    };
    let limits = Limits { memory_mb: 1, processes: 1 };
    let grants = Grants { network: false, unconfined: false, private: Vec::new(), limits, host: None };
    let plan = Plan::new(&project, options, &grants, None).unwrap();
    let store = Store::lock(dir.path()).unwrap();
    let journal = store.begin(&plan, Digest::of(""), Start::Fresh, &|_| ()).unwrap();
    search(&project, &plan, &Scoring(RefCell::new(score)), None, (&store, journal), &|_| ()).await.unwrap()
}

#[tokio::test]
async fn pure_noise_is_called_a_gain_in_at_most_5_of_200_runs() {
    let mut claimed = 0;
    let mut tempted = 0;
    for seed in 0..200 {
        let mut noise = fastrand::Rng::with_seed(!seed);
        let report = run(seed, |_| noise.f64()).await;
        claimed += usize::from(report.improved);
        tempted += usize::from(report.champion.parent_id.is_some());
    }
    println!("{claimed} gains claimed; a variant won the search in {tempted} runs");
    assert!(claimed <= 5 && tempted > 100, "{claimed} claimed, {tempted} tempted");
}

#[tokio::test]
async fn a_champion_that_only_fits_the_search_is_worse_and_the_holdout_comes_last() {
    let mut baseline = None;
    let mut order = Vec::new();
    let report = run(0, |trial| {
        let is_changed = *baseline.get_or_insert(trial.harness.digest()) != trial.harness.digest();
        let is_held_out = trial.task.as_str().starts_with('h');
        order.push(is_held_out);
        f64::from(is_changed != is_held_out)
    })
    .await;
    assert_eq!((report.verdict, report.improved, report.holdout.parent.losses), (Verdict::Worse, false, 10));
    assert!(order.is_sorted() && order.iter().filter(|is_held_out| **is_held_out).count() == 30);
}
