//! What a search would do and cost, worked out without running anything.

use std::collections::BTreeMap;

use harness_proto::{Code, Error, RepoPath, Result, secrets};
use serde::{Deserialize, Serialize};

use crate::api::SandboxKind;
use crate::config::wrong;
use crate::mutate::{edits, reflect};
use crate::options::{FINALISTS, MAX_EVALUATIONS, MERGE_TASKS};
use crate::outline::Format;
use crate::{Grants, Method, Model, Options, Project, Surface, stats};

/// A common rule of thumb for English and code.
const BYTES_PER_TOKEN: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub repo: String,
    #[serde(flatten)]
    pub options: Options,
    pub surfaces: BTreeMap<Surface, RepoPath>,
    pub evaluator: Vec<String>,
    pub agent: Option<Vec<String>>,
    pub endpoint: Option<String>,
    pub model: Option<String>,
    pub confined: bool,
    pub network: bool,
    /// What the configuration lets into the sandbox.
    pub read: Vec<String>,
    pub env: Vec<String>,
    pub tasks: Sizes,
    /// These are all upper bounds, but for the tokens and the cost, which are estimates of one.
    pub variants: usize,
    pub evaluations: usize,
    pub model_calls: usize,
    pub model_tokens: usize,
    pub cost_usd: f64,
    /// Every price is known, so `cost_usd` leaves nothing out.
    pub priced: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sizes {
    pub train: usize,
    pub validation: usize,
    pub holdout: usize,
}

impl Plan {
    pub fn new(project: &Project, options: Options, grants: &Grants, model: Option<&Model>) -> Result<Self> {
        options.check()?;
        let config = &project.config;
        let tasks = &project.tasks;
        let sizes =
            Sizes { train: tasks.train.len(), validation: tasks.validation.len(), holdout: tasks.holdout.len() };
        let agent = project.agent(options.sandbox)?.map(|agent| agent.command.0.clone());
        let mut warnings = check_surfaces(project, &options)?;

        let (variants, first, rest) = match &options.method {
            Method::Evolve(how) => {
                let variants = how.generations * how.children;
                let finals = (1 + FINALISTS.min(variants)) * sizes.validation;
                (variants, sizes.train + finals, variants * sizes.train)
            }
            Method::Learn(how) => {
                let proposals = how.max_candidates * how.max_stalls;
                let batch = how.minibatch.min(sizes.train);
                let kept = how.max_candidates * (sizes.validation + sizes.train);
                (proposals, sizes.validation, sizes.train + kept + proposals * batch.max(MERGE_TASKS))
            }
        };
        let least = first + 3 * sizes.holdout;
        let budget = options.max_evaluations.unwrap_or(MAX_EVALUATIONS);
        if budget <= least {
            let message = format!("the unchanged files and the verdict alone may take {least} evaluations");
            return Err(Error::invalid(message, format!("Raise --max-evaluations above {least}, or use fewer tasks.")));
        }
        let evaluations = budget.min(least + rest);

        let is_mock = options.sandbox == SandboxKind::Mock;
        let each = if is_mock { Some(0.0) } else { config.evaluator.cost_usd.map(|usd| usd.0) };
        let model_calls = if options.needs_model() { variants } else { 0 };
        let longest = project.baseline.texts().map(|(_, text)| text.len()).max().unwrap_or(0);
        let examples = if let Method::Learn(how) = &options.method { how.minibatch } else { reflect::WORST };
        let asked = reflect::prompt_bytes(longest, examples) / BYTES_PER_TOKEN;
        let answered = config.model.reply_tokens() as usize;
        let call = config.model.price(asked as u64, answered as u64).or((model_calls == 0).then_some(0.0));
        let cost = evaluations as f64 * each.unwrap_or(0.0) + model_calls as f64 * call.unwrap_or(0.0);
        if let Some(most) = options.max_cost_usd.filter(|most| least as f64 * each.unwrap_or(0.0) > *most) {
            let message = format!("the unchanged files and the verdict alone would cost more than ${most}");
            return Err(Error::invalid(message, "Raise --max-cost, or use fewer tasks."));
        }

        let fewest = stats::fewest_tasks(options.level());
        let too_few =
            format!("only {} tasks are held out, and no gain can be shown with under {fewest}", sizes.holdout);
        let cautions = [
            (sizes.holdout < fewest, too_few.as_str()),
            (is_mock, "this is a simulation: no evaluator runs, and its winner can't be applied"),
            (each.is_none(), "the evaluator has no `cost_usd`, so the plan's cost leaves it out"),
            (call.is_none(), "[model] has no prices, so the cost and --max-cost leave the model out"),
            (options.needs_model() && model.is_none(), "to run, give --endpoint URL or set `endpoint` under [model]"),
            (grants.unconfined && !is_mock, "variants will run with all of your rights"),
        ];
        warnings.extend(cautions.into_iter().filter(|(applies, _)| *applies).map(|(_, caution)| caution.to_owned()));
        Ok(Self {
            repo: project.root.display().to_string(),
            surfaces: project.paths.clone(),
            evaluator: config.evaluator.command.0.clone(),
            agent,
            endpoint: model.map(Model::address),
            model: model.map(|model| model.name.clone()),
            confined: !grants.unconfined,
            network: grants.network || grants.unconfined,
            read: config.sandbox.read.clone(),
            env: config.sandbox.env.clone(),
            tasks: sizes,
            variants,
            evaluations,
            model_calls,
            model_tokens: model_calls * (asked + answered),
            cost_usd: stats::round(options.max_cost_usd.map_or(cost, |most| cost.min(most))),
            priced: each.is_some() && call.is_some(),
            warnings,
            options,
        })
    }
}

/// Whether the mutator can work on these surfaces. Gives a warning for each that it will leave alone.
fn check_surfaces(project: &Project, options: &Options) -> Result<Vec<String>> {
    if let Method::Learn(how) = &options.method {
        for (surface, text) in how.genome.iter().flat_map(|genome| &genome.components) {
            let path = project.paths.get(surface);
            let path = path.ok_or_else(|| wrong(format!("the seed has {surface}, which is not under [surfaces]")))?;
            let fit = Format::of(path).accepts(&project.baseline.text(*surface), text);
            fit.map_err(|fault| wrong(format!("the seed's {surface} can't be used: {fault}")))?;
        }
    }
    let text = |surface| project.baseline.text(surface);
    if options.needs_model() {
        return match project.surfaces().find(|(surface, _)| secrets::refuse_in(&text(*surface)).is_err()) {
            Some((_, path)) => Err(Code::SecretFound.error(
                format!("{path} holds what looks like a key, a token or a password, and the model would get it"),
                "Take it out, or put a placeholder such as $TOKEN in its place.",
            )),
            None => Ok(Vec::new()),
        };
    }
    let fixed = project.surfaces().filter(|(surface, path)| edits(Format::of(path), &text(*surface)).is_empty());
    let warnings: Vec<_> =
        fixed.map(|(_, path)| format!("{path} has no number, switch, list or section to change")).collect();
    if warnings.len() == project.paths.len() {
        return Err(Code::InvalidConfig.error(warnings.join("; "), "Name other files, or use --mutator llm."));
    }
    Ok(warnings)
}
