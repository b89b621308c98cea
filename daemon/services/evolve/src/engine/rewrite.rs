//! Has a model rewrite a surface, and stops asking for what it can't give.

use std::collections::BTreeMap;

use harness_proto::{Code, RepoPath, Result};

use super::{Engine, Proposal, Runner};
use crate::harness::digest_of;
use crate::model::{NoText, Reply};
use crate::mutate::reflect;
use crate::outline::Format;
use crate::tokens::{tokens_in, tokens_to_rewrite};
use crate::{Model, Sandbox, Surface, TaskId};

/// After this many calls in a row with no whole reply, a surface is left alone.
const MAX_MISSES: usize = 3;

/// Who writes the variants.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    Endpoint(&'a Model),
    /// This sandbox's agent host.
    Host(&'a Sandbox<'a>),
}

/// How the calls have gone.
#[derive(Default)]
pub struct Calls {
    /// For each surface, the calls since its last whole reply.
    misses: BTreeMap<Surface, Vec<NoText>>,
    has_whole_reply: bool,
    cut_offs: u32,
}

impl<'a, R: Runner> Engine<'a, R> {
    /// The parent's surfaces that a reply can hold. If there is none, the search is over.
    pub(super) fn rewritable(&mut self, parent: usize) -> Vec<(Surface, &'a RepoPath)> {
        let is_open = |(surface, _): &(Surface, _)| {
            let text = self.entries[parent].harness.text(*surface);
            let fits = matches!(self.author, Some(Author::Host(_))) || self.project.config.model.can_rewrite(&text);
            fits && self.calls.misses.get(surface).is_none_or(|misses| misses.len() < MAX_MISSES)
        };
        let open: Vec<_> = self.project.surfaces().filter(is_open).collect();
        if open.is_empty() {
            let reason = self.last_miss().unwrap_or(&NoText::CutOff);
            self.stopped = Some(format!("the model can give no file back whole: {reason}"));
        }
        open
    }

    /// An error if the model was asked and never gave a whole reply, which leaves nothing to judge.
    pub(super) fn check_model(&mut self) -> Result<()> {
        let Some(reason) = self.last_miss().filter(|_| !self.calls.has_whole_reply).cloned() else { return Ok(()) };
        self.journal.forget_replies()?;
        let hint = match reason {
            NoText::CutOff => "Raise `max_tokens` under [model], or use a model that thinks less.",
            NoText::Failed(_) => "Check the endpoint, the model's name, and that the files fit its context.",
        };
        Err(Code::InvalidConfig.error(format!("the model gave no whole reply: {reason}"), hint))
    }

    fn last_miss(&self) -> Option<&NoText> {
        self.calls.misses.values().flatten().last()
    }

    /// Has the model rewrite one of the parent's surfaces, from how it did on `tasks`.
    pub(super) async fn reflect(
        &mut self,
        parent: usize,
        (surface, path): (Surface, &RepoPath),
        tasks: &[TaskId],
    ) -> Result<Option<Proposal>> {
        let harness = self.entries[parent].harness.clone();
        let old = harness.text(surface);
        let examples = self.outcomes(&harness, tasks).map(|done| Ok((self.project.tasks.find(&done.task_id)?, done)));
        let prompt = reflect::prompt(surface, path, &old, &examples.collect::<Result<Vec<_>>>()?);
        let Some(max_tokens) = self.reply_limit(&old, &prompt) else {
            self.stop_at_budget();
            return Ok(None);
        };
        let name = self.plan.model.as_deref().unwrap_or_default();
        let about = format!("asking {name} to rewrite {path} of {}", self.entries[parent].variant.id);
        let reply = self.ask(&prompt, max_tokens, &about).await?;
        self.spent.model_calls += 1;
        self.spent.model_tokens += reply.tokens;
        self.budget.pay_for_call(reply.cost);
        self.calls.has_whole_reply |= reply.text.is_ok();
        self.calls.cut_offs += u32::from(reply.text == Err(NoText::CutOff));
        let misses = self.calls.misses.entry(surface).or_default();
        match &reply.text {
            Ok(_) => misses.clear(),
            Err(miss) => misses.push(miss.clone()),
        }

        let text = reply.text.map_err(|miss| miss.to_string());
        let text = text.and_then(|reply| reflect::extract(Format::of(path), &old, &reply));
        let child = text.map(|text| harness.with([(surface, text.into())]));
        match child.and_then(|child| if self.is_new(&child) { Ok(child) } else { Err("it repeats a variant".into()) }) {
            Ok(harness) => Ok(Some(Proposal { parent, donor: None, harness, summary: format!("rewritten by {name}") })),
            Err(reason) => {
                self.spent.unusable_replies += 1;
                (self.progress)(&format!("the model's {surface} can't be used: {reason}"));
                Ok(None)
            }
        }
    }

    /// The limit on an endpoint's reply, lowered to what the budget can pay for. `None` if the file wouldn't fit in that.
    fn reply_limit(&self, old: &str, prompt: &str) -> Option<u32> {
        if matches!(self.author, Some(Author::Host(_))) {
            return Some(0);
        }
        let settings = &self.project.config.model;
        // Half as much again, since a tokenizer may be less thrifty than the estimate.
        let paid_for = settings.tariff().reply_tokens_for(self.budget.spare_usd, u64::from(tokens_in(prompt)) * 3 / 2);
        Some(settings.reply_tokens(old, self.calls.cut_offs).min(paid_for))
            .filter(|limit| *limit >= tokens_to_rewrite(old))
    }

    /// From the journal, if an earlier attempt asked the same.
    async fn ask(&mut self, prompt: &str, max_tokens: u32, about: &str) -> Result<Reply> {
        let seed = self.random.u32(..1 << 31);
        let question = digest_of([prompt, &format!("{seed} {max_tokens} {:?}", self.plan.model)]);
        if !self.journal.has_reply(question) {
            (self.progress)(about);
            let reply = match self.author.ok_or_else(Model::missing)? {
                Author::Endpoint(model) => model.ask(prompt, seed, max_tokens, self.progress).await?,
                Author::Host(sandbox) => sandbox.ask_host(prompt, self.plan.options.timeout_ms).await?,
            };
            self.journal.add_reply(question, reply)?;
        }
        self.journal.take_reply(question)
    }
}
