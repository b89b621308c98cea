//! `evolve`: generations of children, scored on the training tasks. The validation tasks then choose among the best.

use std::collections::BTreeMap;

use harness_proto::Result;

use super::{BASELINE, Engine, Proposal, Runner, draw};
use crate::api::Standing;
use crate::mutate::{edits, reflect};
use crate::options::FINALISTS;
use crate::outline::Format;
use crate::{Breeding, Mutator, Surface, TaskId, Tie, safety};

/// How many edits are drawn for one child before its parent counts as exhausted.
const MAX_DRAWS: usize = 200;

/// How likely a knob is to be turned again, by what came of it last. One that is untried has 1.
const GAINED: f64 = 6.0;
const UNDECIDED: f64 = 0.25;
const LOST: f64 = 0.1;

type Knob = (Surface, String);

impl<R: Runner> Engine<'_, R> {
    /// Returns the champion.
    pub(super) async fn breed(&mut self, how: &Breeding) -> Result<usize> {
        let train = &self.project.tasks.train;
        let validation = &self.project.tasks.validation;
        self.begin(train).await?;
        self.rate(BASELINE);
        self.announce(BASELINE);
        let mut parents = vec![BASELINE];
        let mut weights = BTreeMap::new();
        let finals = (1 + FINALISTS) * validation.len();
        for generation in 1..=how.generations as u32 {
            (self.progress)(&format!("generation {generation} of {}", how.generations));
            let mut born = Vec::new();
            for parent in parents.iter().copied().cycle().take(how.children) {
                if !self.affords((born.len() + 1) * train.len() + finals, usize::from(self.plan.options.needs_model()))
                {
                    break;
                }
                let (proposal, knob) = match self.cross(how, parent) {
                    Some(crossed) => (Some(crossed), None),
                    None if how.mutator == Mutator::Deterministic => self.mutate_any(parent, how.tie, &weights).unzip(),
                    None => (self.rewrite(parent).await?, None),
                };
                let Some(proposal) = proposal else { continue };
                weights.extend(knob.clone().map(|knob| (knob, UNDECIDED)));
                let parent = proposal.parent;
                born.push((self.admit(generation, proposal)?, parent, knob));
            }
            if born.is_empty() && how.mutator == Mutator::Deterministic {
                self.stopped.get_or_insert_with(|| "no safe edit is left to try".into());
            }

            let children: Vec<_> = born.iter().map(|(child, ..)| *child).collect();
            self.trial(how, &children).await?;
            for (child, parent, knob) in born.into_iter().rev() {
                let own = self.entries[child].variant.score;
                let above = self.entries[parent].variant.score;
                if own > above {
                    self.entries[child].variant.standing = Standing::Promoted;
                }
                weights
                    .extend(knob.filter(|_| own != above).map(|knob| (knob, if own > above { GAINED } else { LOST })));
            }
            children.iter().for_each(|child| self.announce(*child));
            self.save()?;
            if self.stopped.is_some() {
                break;
            }
            parents = self.next_parents(how, &children);
        }
        self.choose(how.tie).await
    }

    /// Scores the children that are safe.
    async fn trial(&mut self, how: &Breeding, children: &[usize]) -> Result<()> {
        let train = &self.project.tasks.train;
        let mut running: Vec<_> = children.iter().copied().filter(|child| self.is_safe(*child)).collect();
        if how.curriculum {
            let mut easier = self.hardest_first(BASELINE);
            easier.drain(..train.len() / 2);
            self.measure_entries(&running, &easier).await?;
            running.retain(|child| self.is_safe(*child));
            for &child in &running {
                if self.mean(child, &easier) < self.mean(self.entries[child].parent.unwrap_or(BASELINE), &easier) {
                    self.entries[child].variant.standing = Standing::Dropped;
                }
            }
            running.retain(|child| self.entries[*child].variant.standing != Standing::Dropped);
        }
        self.measure_entries(&running, train).await?;
        running.retain(|child| self.is_safe(*child));
        running.into_iter().for_each(|child| self.rate(child));
        Ok(())
    }

    fn rate(&mut self, index: usize) {
        let score = Some(self.mean(index, &self.project.tasks.train));
        (self.entries[index].variant.score, self.entries[index].variant.train) = (score, score);
    }

    /// The best on validation of those that beat the baseline in training, unless the baseline does better there.
    async fn choose(&mut self, tie: Tie) -> Result<usize> {
        let validation = &self.project.tasks.validation;
        let to_beat = self.entries[BASELINE].variant.score;
        let ahead = self.ranked(tie).into_iter().filter(|index| self.entries[*index].variant.score > to_beat);
        let finalists: Vec<_> = ahead.take(FINALISTS).chain([BASELINE]).collect();
        if finalists.len() > 1 {
            (self.progress)(&format!("choosing among the best on {} validation tasks", validation.len()));
            self.measure_entries(&finalists, validation).await?;
            for &index in &finalists {
                self.entries[index].variant.validation = Some(self.mean(index, validation));
            }
        }
        let score = |index: &usize| self.entries[*index].variant.validation.unwrap_or(0.0);
        let safe = finalists.into_iter().filter(|index| self.is_safe(*index));
        Ok(safe.min_by(|a, b| score(b).total_cmp(&score(a))).unwrap_or(BASELINE))
    }

    /// From this parent, or else from the best variant with an edit left, so that a level stretch can be crossed.
    fn mutate_any(&mut self, parent: usize, tie: Tie, weights: &BTreeMap<Knob, f64>) -> Option<(Proposal, Knob)> {
        [parent].into_iter().chain(self.ranked(tie)).find_map(|parent| {
            let child = if self.entries[parent].is_exhausted { None } else { self.mutate(parent, weights) };
            self.entries[parent].is_exhausted = child.is_none();
            child
        })
    }

    /// A new child by one edit. An unsafe one is put forward only when no safe one is left, so that the run says so.
    fn mutate(&mut self, parent: usize, weights: &BTreeMap<Knob, f64>) -> Option<(Proposal, Knob)> {
        let harness = self.entries[parent].harness.clone();
        let mut options = Vec::new();
        let mut odds = Vec::new();
        for (surface, path) in self.project.surfaces() {
            let all = edits(Format::of(path), &harness.text(surface));
            // A long file gets more of the turns, but not in proportion.
            let share = (all.len() as f64).sqrt().recip();
            odds.extend(all.iter().map(|edit| share * weights.get(&(surface, edit.knob.clone())).unwrap_or(&1.0)));
            options.extend(all.into_iter().map(|edit| (surface, path, edit)));
        }
        let mut last_resort = None;
        for _ in 0..MAX_DRAWS {
            let Some(drawn) = draw(&mut self.random, &odds) else { break };
            odds[drawn] = 0.0;
            let (surface, path, edit) = &options[drawn];
            let old = harness.text(*surface);
            let new = edit.apply(&harness.text(*surface));
            let is_sound = Format::of(path).accepts(&old, &new).is_ok();
            let harness = harness.with([(*surface, new.into())]);
            if is_sound && self.is_new(&harness) {
                let is_safe = safety::inspect(self.project, &harness).is_empty();
                let child = (
                    Proposal { parent, donor: None, harness, summary: edit.summary.clone() },
                    (*surface, edit.knob.clone()),
                );
                if is_safe {
                    return Some(child);
                }
                last_resort = last_resort.or(Some(child));
            }
        }
        last_resort.filter(|_| self.entries.len() == 1)
    }

    async fn rewrite(&mut self, parent: usize) -> Result<Option<Proposal>> {
        let mut worst = self.hardest_first(parent);
        worst.truncate(reflect::WORST);
        let surfaces = self.rewritable(parent);
        if surfaces.is_empty() {
            return Ok(None);
        }
        let chosen = surfaces[self.random.u32(..surfaces.len() as u32) as usize];
        self.reflect(parent, chosen, &worst).await
    }

    /// The parent with one surface from the best variant that changed a surface which the parent has not.
    fn cross(&mut self, how: &Breeding, parent: usize) -> Option<Proposal> {
        if !(how.crossover || how.epistasis) || self.random.bool() {
            return None;
        }
        self.ranked(how.tie).into_iter().find_map(|donor| {
            let own = &self.entries[parent].harness;
            let other = &self.entries[donor];
            let surface = other.variant.mutation_surface?;
            let harness = own.with([(surface, other.harness.text(surface))]);
            let is_fit = how.epistasis || other.variant.standing == Standing::Promoted;
            let is_free = own.text(surface) == self.project.baseline.text(surface);
            let summary = format!("taken from {}", other.variant.id);
            (is_fit && is_free && self.is_new(&harness)).then_some(Proposal {
                parent,
                donor: Some(donor),
                harness,
                summary,
            })
        })
    }

    fn hardest_first(&self, index: usize) -> Vec<TaskId> {
        let mut outcomes: Vec<_> = self.outcomes(&self.entries[index].harness, &self.project.tasks.train).collect();
        outcomes.sort_by(|a, b| a.score.total_cmp(&b.score));
        outcomes.into_iter().map(|outcome| outcome.task_id.clone()).collect()
    }
}
