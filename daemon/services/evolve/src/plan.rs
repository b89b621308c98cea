//! What a search would do and cost, worked out without running anything.

use std::collections::BTreeMap;

use harness_proto::board::work::TokenCounts;
use harness_proto::{Code, Error, RepoPath, Result, secrets};
use serde::{Deserialize, Serialize};

use crate::api::SandboxKind;
use crate::config::wrong;
use crate::cost::{ASSUMED_EVALUATION_USD, ASSUMED_PRICE};
use crate::mutate::{edits, reflect};
use crate::options::{FINALISTS, MAX_EVALUATIONS, MERGE_TASKS};
use crate::outline::Format;
use crate::tokens::{BYTES_PER_TOKEN, tokens_to_rewrite};
use crate::{Grants, Limits, Method, Model, Options, Project, Surface, stats};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub repo: String,
    #[serde(flatten)]
    pub options: Options,
    pub surfaces: BTreeMap<Surface, RepoPath>,
    pub evaluator: Vec<String>,
    pub agent: Option<Vec<String>>,
    pub host: Option<String>,
    pub host_model: Option<String>,
    pub endpoint: Option<String>,
    /// What writes the variants: the endpoint's model, or else the host.
    pub model: Option<String>,
    pub confined: bool,
    pub network: bool,
    pub limits: Option<Limits>,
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
    /// That of the unchanged files and the verdict, if the evaluator has a `cost_usd`.
    #[serde(default)]
    pub least_cost_usd: f64,
    /// Every price is known, so `cost_usd` assumes none.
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
        let agent = grants.agent(project, options.sandbox)?.map(Vec::from);
        let is_mock = options.sandbox == SandboxKind::Mock;
        let host = grants.host.as_ref().filter(|_| !is_mock);
        let writing_host = host.filter(|_| options.needs_model() && model.is_none());
        let mut warnings = check_surfaces(project, &options, writing_host.is_some())?;
        warnings.extend(host.and_then(|host| host.unread_surface(project)));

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

        let declared = config.evaluator.cost_usd.filter(|_| !is_mock).map(|usd| usd.0);
        let each = grants.usual_cost(project).filter(|_| !is_mock).unwrap_or_default();
        let model_calls = if options.needs_model() { variants } else { 0 };
        let longest = project.baseline.texts().map(|(_, text)| text).max_by_key(|text| text.len()).unwrap_or_default();
        let examples = if let Method::Learn(how) = &options.method { how.minibatch } else { reflect::WORST };
        let asked = reflect::prompt_bytes(longest.len(), examples) / BYTES_PER_TOKEN;
        let answered = config.model.reply_tokens(&longest, 0) as usize;
        let tariff = config.model.tariff();
        let call = tariff.cost(TokenCounts { input: asked as u64, cached: 0, output: answered as u64 });
        let cap = options.budget_usd();
        let is_priced = is_mock || (declared.is_some() && host.is_none());
        let cost = if host.is_some() { cap } else { evaluations as f64 * each.usd + model_calls as f64 * call.usd };
        let assumes_model = model_calls > 0 && tariff.is_assumed && writing_host.is_none();
        let unpriced_model = format!(
            "[model] lacks a price, so ${} and ${} for a million tokens in and out are assumed",
            ASSUMED_PRICE.input, ASSUMED_PRICE.output
        );
        let unpriced_evaluator =
            format!("the evaluator has no `cost_usd`, so ${ASSUMED_EVALUATION_USD} is assumed if it reports no cost");

        let fewest = stats::fewest_tasks(options.level());
        let too_few =
            format!("only {} tasks are held out, and no gain can be shown with under {fewest}", sizes.holdout);
        let cautions = [
            (sizes.holdout < fewest, too_few.as_str()),
            (is_mock, "this is a simulation: no evaluator runs, and its winner can't be applied"),
            (each.assumed_usd > 0.0 && host.is_none(), &unpriced_evaluator),
            (assumes_model, &unpriced_model),
            (
                options.needs_model() && model.is_none() && writing_host.is_none(),
                "to run, give --endpoint URL or --host NAME, or set `endpoint` under [model]",
            ),
            (grants.unconfined && !is_mock, "variants will run with all of your rights"),
        ];
        warnings.extend(cautions.into_iter().filter(|(applies, _)| *applies).map(|(_, caution)| caution.to_owned()));
        let mut plan = Self {
            repo: project.root.display().to_string(),
            surfaces: project.paths.clone(),
            evaluator: config.evaluator.command.0.clone(),
            agent,
            host: grants.host.as_ref().map(|host| host.name.to_string()),
            host_model: grants.host.as_ref().and_then(|host| host.model.clone()),
            endpoint: model.map(Model::address),
            model: model.map(|model| model.name.clone()).or(writing_host.map(|host| host.name.to_string())),
            confined: !grants.unconfined,
            network: grants.network || grants.unconfined,
            limits: Some(grants.limits),
            read: config.sandbox.read.clone(),
            env: config.sandbox.env.clone(),
            tasks: sizes,
            variants,
            evaluations,
            model_calls,
            model_tokens: model_calls * (asked + answered),
            cost_usd: stats::round(cost.min(cap)),
            least_cost_usd: stats::round(least as f64 * declared.unwrap_or(0.0)),
            priced: is_priced && !assumes_model,
            warnings,
            options: Options { max_cost_usd: Some(cap), ..options.clone() },
        };
        match plan.check_budget() {
            // The plan is how a person learns what budget to give.
            Err(error) if options.max_cost_usd.is_none() => {
                plan.warnings.push(format!("{}: give --max-cost", error.message))
            }
            checked => checked?,
        }
        Ok(plan)
    }

    pub fn check_budget(&self) -> Result<()> {
        let least = self.least_cost_usd;
        let cap = self.options.budget_usd();
        if least <= cap {
            return Ok(());
        }
        let message =
            format!("the unchanged files and the verdict alone may cost ${least:.2}, and the budget is ${cap}");
        Err(Error::invalid(message, "Raise --max-cost, or use fewer tasks."))
    }
}

/// Whether the mutator can work on these surfaces. Gives a warning for each that it will leave alone.
fn check_surfaces(project: &Project, options: &Options, host_writes: bool) -> Result<Vec<String>> {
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
            None if host_writes => Ok(Vec::new()),
            None => check_lengths(project),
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

/// A reply holds the whole file, so one that is cut off is paid for and of no use.
fn check_lengths(project: &Project) -> Result<Vec<String>> {
    let too_long = project.surfaces().filter_map(|(surface, path)| {
        let text = project.baseline.text(surface);
        let needed = tokens_to_rewrite(&text);
        let fits = project.config.model.can_rewrite(&text);
        (!fits).then(|| format!("{path} can't be rewritten: it needs about {needed} tokens, more than `max_tokens`"))
    });
    let warnings: Vec<_> = too_long.collect();
    if warnings.len() == project.paths.len() {
        let hint = "Raise `max_tokens` under [model], or leave it out: the default fits each file.";
        return Err(Code::InvalidConfig.error(warnings.join("; "), hint));
    }
    Ok(warnings)
}
