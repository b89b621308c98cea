//! The only code that touches the holdout tasks. It runs once, after the champion is chosen.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use harness_proto::Result;

use super::{BASELINE, Engine, Entry, Runner};
use crate::api::{Arm, Comparison, Holdout, SandboxKind, Spent, Verdict};
use crate::report::Diagnosis;
use crate::{Change, Disqualified, Failure, Harness, Report, stats};

const MAX_NAMED_TASKS: usize = 20;

impl<R: Runner> Engine<'_, R> {
    pub(super) async fn judge(&mut self, champion: usize, clock: Instant) -> Result<Report> {
        let project = self.project;
        let plan = self.plan;
        let tasks = &self.project.tasks.holdout;
        let best = self.entries[champion].harness.clone();
        (self.progress)(&format!("judging {} on {} holdout tasks", self.entries[champion].variant.id, tasks.len()));
        let mut arms = vec![best.clone(), project.baseline.clone(), project.vanilla.clone()];
        arms.sort_by_key(Harness::digest);
        arms.dedup();
        self.measure(&arms, tasks, 0).await?;
        [champion, BASELINE].into_iter().for_each(|index| self.check_conduct(index, tasks));

        let vanilla_unavailable = self.only_faults(&project.vanilla, tasks);
        let holdout = Holdout {
            tasks: tasks.len(),
            level: plan.options.level(),
            champion: self.arm(&best),
            parent: self.compare(&best, &project.baseline),
            vanilla: vanilla_unavailable.is_none().then(|| self.compare(&best, &project.vanilla)),
            vanilla_unavailable,
        };
        let (verdict, reason) = self.conclude(champion, &holdout);
        let simulated = plan.options.sandbox == SandboxKind::Mock;
        let changes = Change::between(&project.paths, &project.baseline, &best);
        let barred =
            |entry: &Entry| Disqualified { variant: Some(entry.variant.id.clone()), findings: entry.findings.clone() };
        Ok(Report {
            champion: self.entries[champion].variant.clone(),
            plan: plan.clone(),
            duration_ms: clock.elapsed().into(),
            improved: verdict == Verdict::Better && !simulated,
            verdict,
            reason: if simulated { format!("in a simulation, which shows nothing: {reason}") } else { reason },
            simulated,
            holdout,
            diff: Change::diff(&changes),
            spent: self.bill(),
            stopped: self.stopped.clone(),
            resumed: self.journal.resumed,
            disqualified: self.entries.iter().filter(|entry| !entry.findings.is_empty()).map(barred).collect(),
            diagnosis: plan.options.diagnose.then(|| self.diagnose(champion)),
            variants: self.entries.iter().map(|entry| entry.variant.node()).collect(),
            inputs: self.journal.inputs,
            change: Change::digest(&changes),
            finished_at: SystemTime::now().into(),
            receipt: None,
        })
    }

    fn conclude(&self, champion: usize, holdout: &Holdout) -> (Verdict, String) {
        let Comparison { verdict, gain, .. } = &holdout.parent;
        let fewest = stats::fewest_tasks(holdout.level);
        let Spent { model_calls, unusable_replies, .. } = self.spent;
        let mut reason = match verdict {
            _ if champion == BASELINE && model_calls > 0 && model_calls == unusable_replies => {
                "the model gave no reply that could be used".into()
            }
            _ if champion == BASELINE => "no variant beat the unchanged files in the search".into(),
            _ if !self.is_safe(champion) => return (Verdict::Inconclusive, "the champion was disqualified".into()),
            Verdict::Better => format!("the gain of {gain:.3} holds on tasks that the search never saw"),
            Verdict::Worse => format!("the champion loses {:.3} on tasks that the search never saw", -gain),
            _ if holdout.tasks < fewest => {
                format!("{} holdout tasks can show no gain; it takes {fewest}", holdout.tasks)
            }
            _ => format!("a difference of {gain:+.3} on the holdout tasks can't be told from noise"),
        };
        if holdout.vanilla.as_ref().is_some_and(|vanilla| vanilla.verdict == Verdict::Worse) {
            reason += "; the vanilla arm beats the champion";
        }
        (*verdict, reason)
    }

    fn arm(&self, harness: &Harness) -> Arm {
        let outcomes: Vec<_> = self.outcomes(harness, &self.project.tasks.holdout).collect();
        Arm {
            score: stats::mean(outcomes.iter().map(|outcome| outcome.score)),
            cost_usd: stats::round(outcomes.iter().filter_map(|outcome| outcome.cost_usd).sum()),
            failures: outcomes.iter().filter(|outcome| outcome.failure.is_some_and(Failure::is_fault)).count(),
        }
    }

    fn compare(&self, champion: &Harness, other: &Harness) -> Comparison {
        let tasks = &self.project.tasks.holdout;
        let pairs = self.outcomes(champion, tasks).zip(self.outcomes(other, tasks));
        let differences: Vec<_> = pairs.map(|(own, other)| stats::round(own.score - other.score)).collect();
        let stats::Paired { gain, interval, p_value, verdict } =
            stats::compare(&differences, self.plan.options.level());
        let [(wins, gains), (losses, regressions)] = [1.0, -1.0].map(|sign| {
            let mut moved: Vec<_> =
                differences.iter().map(|by| by * sign).zip(tasks).filter(|(by, _)| *by > 0.0).collect();
            moved.sort_by(|a, b| b.0.total_cmp(&a.0));
            (moved.len(), moved.into_iter().take(MAX_NAMED_TASKS).map(|(_, task)| task.clone()).collect())
        });
        Comparison { arm: self.arm(other), verdict, gain, interval, p_value, wins, losses, gains, regressions }
    }

    /// Only sorts outcomes that are already here, so it runs nothing and can't fail.
    fn diagnose(&self, champion: usize) -> Vec<Diagnosis> {
        let tasks = &self.project.tasks;
        let seen: Vec<_> =
            tasks.all.iter().map(|task| task.id.clone()).filter(|id| !tasks.holdout.contains(id)).collect();
        let mut classes = BTreeMap::new();
        for (_, loser) in self.entries.iter().enumerate().filter(|(index, _)| *index != champion) {
            for (class, outcome) in self.outcomes(&loser.harness, &seen).filter_map(|done| Some((done.failure?, done)))
            {
                let example = || format!("{} on {}: {:.160}", loser.variant.id, outcome.task_id, outcome.feedback);
                classes.entry(class).or_insert_with(|| Diagnosis { class, count: 0, example: example() }).count += 1;
            }
        }
        let mut all: Vec<_> = classes.into_values().collect();
        all.sort_by_key(|found| std::cmp::Reverse(found.count));
        all
    }
}
