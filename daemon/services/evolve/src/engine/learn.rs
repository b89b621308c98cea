//! `learn`: GEPA. A model reflects on a few training tasks, and only a child that gains there earns a validation.

use std::collections::BTreeMap;

use harness_proto::Result;

use super::{BASELINE, Engine, Proposal, Runner, draw};
use crate::api::Standing;
use crate::options::MERGE_TASKS;
use crate::{Learning, TaskId};

/// What the loop remembers between turns.
#[derive(Default)]
struct Memory {
    /// The rest of this pass through the training tasks.
    epoch: Vec<TaskId>,
    /// How many of each candidate's surfaces have had their turn.
    turns: BTreeMap<usize, usize>,
}

impl<R: Runner> Engine<'_, R> {
    /// Returns the champion.
    pub(super) async fn learn(&mut self, how: &Learning) -> Result<usize> {
        let project = self.project;
        let validation = &self.project.tasks.validation;
        self.begin(validation).await?;
        self.validate(BASELINE).await?;
        self.announce(BASELINE);
        let seeded = how.genome.as_ref().map(|genome| project.baseline.with(genome.components.clone()));
        if let Some(harness) = seeded.filter(|seeded| self.is_new(seeded) && self.affords(validation.len(), 0)) {
            let seed =
                self.admit(1, Proposal { parent: BASELINE, donor: None, harness, summary: "the seed".into() })?;
            self.validate(seed).await?;
            self.announce(seed);
        }

        let mut memory = Memory::default();
        let mut stalls = 0;
        let mut is_merge_due = false;
        let batch = how.minibatch.min(project.tasks.train.len());
        while self.affords((2 * batch).max(MERGE_TASKS) + validation.len(), 1) {
            if self.candidates().len() > how.max_candidates {
                self.stopped = Some(format!("it reached --max-candidates {}", how.max_candidates));
            } else if stalls == how.max_stalls {
                self.stopped = Some(format!("it reached --max-stalls {stalls} with no gain"));
            } else {
                let kept = match self.merge().filter(|_| is_merge_due) {
                    Some(merged) => self.try_merge(merged).await?,
                    None => self.try_reflection(&mut memory, batch).await?,
                };
                (stalls, is_merge_due) = (if kept { 0 } else { stalls + 1 }, kept);
                self.save()?;
            }
        }
        let score = |index: &usize| self.entries[*index].variant.score.unwrap_or(0.0);
        Ok(self.candidates().into_iter().min_by(|a, b| score(b).total_cmp(&score(a))).unwrap_or(BASELINE))
    }

    /// Says whether it made a candidate.
    async fn try_reflection(&mut self, memory: &mut Memory, size: usize) -> Result<bool> {
        let frontier = self.frontier();
        let leads: Vec<_> = frontier.iter().map(|(_, leads)| *leads as f64).collect();
        let parent = draw(&mut self.random, &leads).map_or(BASELINE, |drawn| frontier[drawn].0);
        let surfaces = self.rewritable(parent);
        if surfaces.is_empty() {
            return Ok(false);
        }
        let Some(batch) = self.imperfect_batch(parent, memory, size).await? else { return Ok(false) };

        let turn = memory.turns.entry(parent).or_default();
        let surface = surfaces[*turn % surfaces.len()];
        let next = *turn + 1;
        *turn = next;
        let Some(proposal) = self.reflect(parent, surface, &batch).await? else { return Ok(false) };
        let child = self.admit(self.entries[parent].variant.generation + 1, proposal)?;
        memory.turns.insert(child, next);
        let to_beat = self.mean(parent, &batch);
        self.screen(child, &batch, |score| score > to_beat).await
    }

    /// The next few training tasks on which the parent has something to learn, within one pass through them.
    async fn imperfect_batch(
        &mut self,
        parent: usize,
        memory: &mut Memory,
        size: usize,
    ) -> Result<Option<Vec<TaskId>>> {
        let tasks = &self.project.tasks;
        for _ in 0..tasks.train.len().div_ceil(size) {
            if !self.affords(2 * size + tasks.validation.len(), 1) {
                break;
            }
            if memory.epoch.len() < size {
                memory.epoch.clone_from(&tasks.train);
                self.random.shuffle(&mut memory.epoch);
            }
            let batch: Vec<_> = memory.epoch.drain(..size).collect();
            self.measure_entries(&[parent], &batch).await?;
            if self.mean(parent, &batch) < 1.0 {
                return Ok(Some(batch).filter(|_| self.is_safe(parent)));
            }
        }
        Ok(None)
    }

    /// Two of the frontier that have changed different surfaces since their common ancestor, as one.
    fn merge(&self) -> Option<Proposal> {
        let line = |index| std::iter::successors(Some(index), |member: &usize| self.entries[*member].parent);
        let frontier: Vec<_> = self.frontier().into_iter().map(|(index, _)| index).collect();
        let score = |index: usize| self.entries[index].variant.score;
        let pairs = frontier.iter().flat_map(|a| frontier.iter().map(move |b| (*a, *b)));
        // Where both changed a surface, the better one's stays.
        pairs.filter(|(parent, donor)| score(*parent) >= score(*donor)).find_map(|(parent, donor)| {
            let ancestor = line(parent).find(|member| line(donor).any(|other| other == *member))?;
            let [own, other, common] = [parent, donor, ancestor].map(|index| &self.entries[index].harness);
            let is_free = |(surface, _): &(_, _)| own.text(*surface) == common.text(*surface);
            let harness = own.with(other.changed_from(common).into_iter().find(is_free));
            let summary = format!("merged from {}", self.entries[donor].variant.id);
            let is_worthwhile = score(donor) >= score(ancestor) && self.is_new(&harness);
            is_worthwhile.then_some(Proposal { parent, donor: Some(donor), harness, summary })
        })
    }

    async fn try_merge(&mut self, merged: Proposal) -> Result<bool> {
        let parents = [merged.parent, merged.donor.unwrap_or(merged.parent)];
        let mut sample = self.project.tasks.validation.clone();
        self.random.shuffle(&mut sample);
        sample.truncate(MERGE_TASKS);
        let to_match = self.mean(parents[0], &sample).max(self.mean(parents[1], &sample));
        let [a, b] = parents.map(|parent| self.entries[parent].variant.generation);
        let child = self.admit(a.max(b) + 1, merged)?;
        self.screen(child, &sample, |score| score >= to_match).await
    }

    /// Validates a child whose mean on a few tasks `passes`, and drops any other.
    async fn screen(&mut self, child: usize, tasks: &[TaskId], passes: impl Fn(f64) -> bool) -> Result<bool> {
        if self.is_safe(child) {
            self.measure_entries(&[child], tasks).await?;
        }
        if self.is_safe(child) && !passes(self.mean(child, tasks)) {
            self.entries[child].variant.standing = Standing::Dropped;
        } else {
            self.validate(child).await?;
        }
        self.announce(child);
        Ok(self.entries[child].variant.score.is_some())
    }

    async fn validate(&mut self, index: usize) -> Result<()> {
        let validation = &self.project.tasks.validation;
        if self.is_safe(index) {
            self.measure_entries(&[index], validation).await?;
        }
        if self.is_safe(index) {
            let score = Some(self.mean(index, validation));
            let has_gained =
                self.entries[index].parent.is_some_and(|parent| score > self.entries[parent].variant.score);
            let variant = &mut self.entries[index].variant;
            (variant.score, variant.validation) = (score, score);
            if has_gained {
                variant.standing = Standing::Promoted;
            }
        }
        Ok(())
    }

    fn candidates(&self) -> Vec<usize> {
        (0..self.entries.len())
            .filter(|index| self.is_safe(*index) && self.entries[*index].variant.score.is_some())
            .collect()
    }

    /// Each candidate that is best on some validation task and that no other dominates, with how many it is best on.
    fn frontier(&self) -> Vec<(usize, usize)> {
        let scored = |index| (index, self.scores(index, &self.project.tasks.validation));
        let all: Vec<_> = self.candidates().into_iter().map(scored).collect();
        let is_best = |task: usize, score: f64| all.iter().all(|(_, other)| other[task] <= score);
        let dominates = |a: &Vec<f64>, b: &Vec<f64>| a != b && a.iter().zip(b).all(|(a, b)| a >= b);
        let leads = |scores: &[f64]| scores.iter().enumerate().filter(|(task, score)| is_best(*task, **score)).count();
        let undominated = all.iter().filter(|(_, own)| !all.iter().any(|(_, other)| dominates(other, own)));
        undominated.map(|(index, scores)| (*index, leads(scores))).filter(|(_, leads)| *leads > 0).collect()
    }
}
