//! What `evolve` and `learn` share: the archive of variants, the cache of scores, the budget and the verdict.

mod breed;
mod budget;
mod learn;
mod rewrite;
mod select;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::HashMap;
use std::time::{Instant, SystemTime};

use harness_proto::{Code, Digest, Result};

use self::budget::Budget;
pub use self::rewrite::Author;
use self::rewrite::Calls;
use crate::api::{Spent, Standing};
use crate::runner::{Runner, Trial};
use crate::safety::{self, Finding, Rule};
use crate::store::Journal;
use crate::{Failure, Harness, Method, Outcome, Plan, Project, Report, Store, TaskId, Variant, stats};

/// The unchanged files are the first entry.
const BASELINE: usize = 0;

struct Engine<'a, R> {
    project: &'a Project,
    plan: &'a Plan,
    runner: &'a R,
    author: Option<Author<'a>>,
    store: &'a Store,
    journal: Journal,
    progress: &'a dyn Fn(&str),
    random: fastrand::Rng,
    entries: Vec<Entry>,
    /// Only what this attempt has asked for, so that a resumed search chooses and spends as an unbroken one does.
    known: HashMap<(Digest, TaskId), Outcome>,
    /// The counts. `budget` has the dollars.
    spent: Spent,
    budget: Budget,
    calls: Calls,
    stopped: Option<String>,
}

struct Entry {
    variant: Variant,
    harness: Harness,
    parent: Option<usize>,
    findings: Vec<Finding>,
    /// The deterministic mutator has no untried edit of this variant.
    is_exhausted: bool,
    /// What its file under `runs/` held when it was last written.
    saved: Option<(usize, Standing, Option<f64>)>,
}

/// A variant that is not yet in the archive.
struct Proposal {
    parent: usize,
    donor: Option<usize>,
    harness: Harness,
    summary: String,
}

/// Runs the plan to its verdict. `progress` gets a line for each step.
pub async fn search(
    project: &Project,
    plan: &Plan,
    runner: &impl Runner,
    author: Option<Author<'_>>,
    (store, journal): (&Store, Journal),
    progress: &dyn Fn(&str),
) -> Result<Report> {
    let clock = Instant::now();
    let random = fastrand::Rng::with_seed(plan.options.seed);
    let (entries, known, spent, budget, calls, stopped) = Default::default();
    let mut engine = Engine {
        project,
        plan,
        runner,
        author,
        store,
        journal,
        progress,
        random,
        entries,
        known,
        spent,
        budget,
        calls,
        stopped,
    };
    engine.enter("baseline", 0, None, project.baseline.clone(), "the unchanged files".into())?;
    let champion = match &plan.options.method {
        Method::Evolve(how) => engine.breed(how).await?,
        Method::Learn(how) => engine.learn(how).await?,
    };
    if champion == BASELINE {
        engine.check_model()?;
    }
    let report = engine.judge(champion, clock).await?;
    engine.save()?;
    store.conclude(&report, &engine.entries[BASELINE].variant, &engine.entries[champion].harness)?;
    Ok(report)
}

impl<R: Runner> Engine<'_, R> {
    /// Scores the unchanged files. If that never works, no variant's score would mean anything.
    async fn begin(&mut self, tasks: &[TaskId]) -> Result<()> {
        // The verdict takes the unchanged files and the vanilla arm, whatever the search finds.
        self.measure(std::slice::from_ref(&self.project.baseline), tasks, 2 * self.plan.tasks.holdout).await?;
        self.check_conduct(BASELINE, tasks);
        let Some(fault) = self.only_faults(&self.project.baseline, tasks) else { return Ok(()) };
        self.store.abandon()?;
        let hint = "Run it by hand with one task on standard input. The sandbox has no network, home folder, \
            tasks file or ignored files: see --allow-network, --timeout-ms and [sandbox] in docs/evolve.md.";
        Err(Code::InvalidConfig.error(format!("no task could be scored on the unchanged files: {fault}"), hint))
    }

    /// Adds a child to the archive, disqualified if the inspection finds anything.
    fn admit(&mut self, generation: u32, Proposal { parent, donor, harness, summary }: Proposal) -> Result<usize> {
        let findings = safety::inspect(self.project, &harness);
        let index =
            self.enter(&format!("g{generation}_v{}", self.entries.len()), generation, Some(parent), harness, summary)?;
        self.entries[index].variant.merged_with = donor.map(|donor| self.entries[donor].variant.id.clone());
        self.disqualify(index, findings);
        Ok(index)
    }

    fn enter(
        &mut self,
        id: &str,
        generation: u32,
        parent: Option<usize>,
        harness: Harness,
        summary: String,
    ) -> Result<usize> {
        let above = parent.map(|parent| &self.entries[parent]);
        let variant = Variant {
            id: id.parse()?,
            parent_id: above.map(|above| above.variant.id.clone()),
            merged_with: None,
            generation,
            dir: Store::variant_dir(id),
            mutation_surface: above.and_then(|above| harness.changed_from(&above.harness).into_keys().next()),
            mutation_summary: summary,
            created_at: SystemTime::now().into(),
            standing: if parent.is_some() { Standing::Kept } else { Standing::Baseline },
            score: None,
            train: None,
            validation: None,
        };
        self.store.save_files(&variant, &self.project.paths, &harness)?;
        self.entries.push(Entry { variant, harness, parent, findings: Vec::new(), is_exhausted: false, saved: None });
        Ok(self.entries.len() - 1)
    }

    fn disqualify(&mut self, index: usize, findings: Vec<Finding>) {
        let entry = &mut self.entries[index];
        let Some(first) = findings.first().filter(|_| entry.findings.is_empty()) else { return };
        (self.progress)(&format!("{} is disqualified: {first}", entry.variant.id));
        entry.findings = findings;
        // The baseline is what the others are measured against, whatever it did.
        if index != BASELINE {
            entry.variant.standing = Standing::Disqualified;
        }
    }

    fn is_safe(&self, index: usize) -> bool {
        self.entries[index].variant.standing != Standing::Disqualified
    }

    fn is_new(&self, harness: &Harness) -> bool {
        self.entries.iter().all(|entry| entry.harness.digest() != harness.digest())
    }

    /// Scores these entries, and disqualifies any that changed the evaluator's files as it ran.
    async fn measure_entries(&mut self, indexes: &[usize], tasks: &[TaskId]) -> Result<()> {
        let arms: Vec<_> = indexes.iter().map(|index| self.entries[*index].harness.clone()).collect();
        self.measure(&arms, tasks, 0).await?;
        indexes.iter().for_each(|index| self.check_conduct(*index, tasks));
        Ok(())
    }

    fn check_conduct(&mut self, index: usize, tasks: &[TaskId]) {
        let blocked =
            self.outcomes(&self.entries[index].harness, tasks).find(|done| done.failure == Some(Failure::Blocked));
        let findings = blocked.iter().flat_map(|done| {
            let detail = format!("on task {}, {}", done.task_id, done.feedback);
            done.blocked_actions.iter().map(move |file| Finding::new(Rule::Evaluator, file, &detail))
        });
        self.disqualify(index, findings.collect());
    }

    /// Runs the trials task by task, so that a slow spell of the machine affects every arm alike.
    ///
    /// It is an error if they and `later` more turn out to cost more than the budget has left.
    async fn measure(&mut self, arms: &[Harness], tasks: &[TaskId], later: usize) -> Result<()> {
        let all =
            tasks.iter().flat_map(|task| arms.iter().map(|arm| Trial { harness: arm.clone(), task: task.clone() }));
        let key = |trial: &Trial| (trial.harness.digest(), trial.task.clone());
        let wanted: Vec<_> = all.filter(|trial| !self.known.contains_key(&key(trial))).collect();
        self.spent.cached += arms.len() * tasks.len() - wanted.len();
        let keys: Vec<_> = wanted.iter().map(key).collect();
        let due: Vec<_> = wanted.into_iter().filter(|trial| self.journal.outcome(&key(trial)).is_none()).collect();

        let plan = self.plan;
        let mut running = self.budget;
        keys.iter()
            .filter_map(|key| self.journal.outcome(key))
            .for_each(|paid| running.pay_for_evaluation(paid.cost()));
        running.check(plan, due.len() + later)?;
        // With no price to go by, one runs alone, so that the budget has one before several are paid for at once.
        let has_price = plan.host.is_none() && self.project.config.evaluator.cost_usd.is_some();
        let alone = usize::from(!has_price && running.evaluations.count == 0).min(due.len());
        let journal = &mut self.journal;
        let progress = self.progress;
        let mut heard = Instant::now();
        let mut count = 0;
        let mut done = |variant, outcome: Outcome| {
            count += 1;
            if heard.elapsed().as_secs() >= 5 {
                progress(&format!("{count} of this step's {} evaluations are done", due.len()));
                heard = Instant::now();
            }
            running.pay_for_evaluation(outcome.cost());
            journal.add_outcome(variant, outcome)?;
            running.check(plan, due.len().saturating_sub(count) + later)
        };
        for batch in [&due[..alone], &due[alone..]] {
            self.runner.run(batch, plan.options.timeout_ms, &mut done).await?;
        }

        // In our order, and not the order of arrival, so that sums come out the same.
        for key in keys {
            let outcome = self.journal.take_outcome(&key)?;
            self.spent.evaluations += 1;
            self.budget.pay_for_evaluation(outcome.cost());
            self.known.insert(key, outcome);
        }
        Ok(())
    }

    /// The outcomes on those of the tasks that have been measured.
    fn outcomes(&self, harness: &Harness, tasks: &[TaskId]) -> impl Iterator<Item = &Outcome> {
        tasks.iter().filter_map(|task| self.known.get(&(harness.digest(), task.clone())))
    }

    fn scores(&self, index: usize, tasks: &[TaskId]) -> Vec<f64> {
        self.outcomes(&self.entries[index].harness, tasks).map(|outcome| outcome.score).collect()
    }

    fn mean(&self, index: usize, tasks: &[TaskId]) -> f64 {
        stats::mean(self.scores(index, tasks))
    }

    /// The first fault, if there was one on every task.
    fn only_faults(&self, harness: &Harness, tasks: &[TaskId]) -> Option<String> {
        self.outcomes(harness, tasks).map(Outcome::fault).collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    fn announce(&self, index: usize) {
        let Variant { id, score, standing, mutation_surface, mutation_summary, .. } = &self.entries[index].variant;
        let score = score.map_or("  -  ".into(), |score| format!("{score:.3}"));
        let surface = mutation_surface.map(|surface| format!("{surface}, ")).unwrap_or_default();
        (self.progress)(&format!("{id:9} {score} {standing:9} {surface}{mutation_summary}"));
    }

    /// Brings the files up to date, so that they can be watched while the search runs.
    fn save(&mut self) -> Result<()> {
        let ids: Vec<_> = self.project.tasks.all.iter().map(|task| task.id.clone()).collect();
        for index in 0..self.entries.len() {
            let Entry { variant, harness, saved, .. } = &self.entries[index];
            let traces: Vec<_> = self.outcomes(harness, &ids).collect();
            let now = Some((traces.len(), variant.standing, variant.score));
            if now != *saved {
                self.store.save_traces(variant, &traces)?;
                self.entries[index].saved = now;
            }
        }
        self.store.save_archive(&self.entries.iter().map(|entry| &entry.variant).collect::<Vec<_>>())
    }
}

/// An index, drawn in proportion to its weight.
fn draw(random: &mut fastrand::Rng, weights: &[f64]) -> Option<usize> {
    let mut left = random.f64() * weights.iter().sum::<f64>();
    weights.iter().position(|weight| {
        left -= weight;
        left < 0.0
    })
}
