//! Plans, verdicts and diffs, for people.

use harness_evolve::api::{Arm, Comparison, RecordedRun, Runs, SandboxKind, Verdict};
use harness_evolve::{Disqualified, Method, Plan, Started};

use crate::ops::evolve::promote::{Action, Changed, NO_RECEIPT_HINT};
use crate::ops::evolve::search::VariantDiff;
use crate::ops::evolve::worker::Scored;
use crate::output::{Cell, Report, bad, dim, good, list, plain, relative, short, strong, table_or, warning};
use crate::text::count;

pub fn started(Started { file, surfaces, next }: &Started) -> Report {
    let found = surfaces.iter().map(|(surface, path)| format!("{surface} = {path}"));
    let report = Report::line([good("wrote"), strong(file)]).fields([("surfaces", list(found))]);
    next.iter()
        .chain(&["`harnessctl evolve` then prints the plan."])
        .fold(report, |report, step| report.then([plain(step)]))
}

pub fn plan(plan: &Plan) -> Report {
    let Plan { options, tasks, .. } = plan;
    let (search, go) = match &options.method {
        Method::Evolve(how) => {
            let size = format!("{} of {}", count(how.generations, "generation"), how.children);
            (format!("{size}, {} mutator, {} selection", how.mutator, how.selection), "--confirm")
        }
        Method::Learn(how) => {
            (format!("up to {} candidates, from minibatches of {}", how.max_candidates, how.minibatch), "--run")
        }
    };
    let confinement = match (options.sandbox, plan.confined, plan.network) {
        (SandboxKind::Mock, ..) => "a simulation",
        (_, false, _) => "NOT confined",
        (_, _, true) => "confined, with the network",
        _ if plan.host.is_some() => "confined, with the network for the host alone",
        _ => "confined, with no network",
    };
    let calls = format!("up to {} calls and about {} tokens", plan.model_calls, plan.model_tokens);
    let model = plan.model.iter().chain(&plan.endpoint).chain(options.needs_model().then_some(&calls));
    let cost = match (plan.priced, plan.cost_usd > 0.0) {
        (true, true) => format!("up to about ${:.2}", plan.cost_usd),
        (true, false) => "none".into(),
        (false, true) => format!("up to about ${:.2}, though not every price is known", plan.cost_usd),
        (false, false) => "what the evaluator reports".into(),
    };
    let host = plan.host.iter().chain(&plan.host_model).cloned();
    let limits = plan.limits.map(|limits| format!("{} MiB, {} processes", limits.memory_mb, limits.processes));
    let report = Report::line([strong(format_args!("plan to {}", options.command())), plain(&plan.repo)]).fields([
        ("surfaces", list(plan.surfaces.iter().map(|(surface, path)| format!("{surface} = {path}")))),
        ("agent", list(plan.agent.iter().map(shell_words::join).chain(host))),
        ("evaluator", plain(shell_words::join(&plan.evaluator))),
        ("sandbox", plain(format_args!("{}: {confinement}", options.sandbox))),
        ("each command", list([options.timeout_ms.to_string()].into_iter().chain(limits))),
        ("also sees", list(plan.read.iter().cloned().chain(plan.env.iter().map(|name| format!("${name}"))))),
        (
            "tasks",
            plain(format_args!("{} train, {} validation, {} holdout", tasks.train, tasks.validation, tasks.holdout)),
        ),
        ("search", plain(format_args!("{search}, seed {}", options.seed))),
        ("evaluations", plain(format_args!("up to {}", plan.evaluations))),
        ("model", list(model)),
        ("cost", plain(cost)),
        ("budget", plain(format_args!("${:.2}", options.budget_usd()))),
    ]);
    let report = plan.warnings.iter().fold(report, |report, text| report.then([warning("warning:"), plain(text)]));
    report.then([dim(format_args!("Nothing was run. Add {go} to start."))])
}

pub fn report(found: &harness_evolve::Report) -> Report {
    let harness_evolve::Report { champion, holdout, spent, .. } = found;
    let row = |name: &str, Arm { score, cost_usd, failures }: &Arm, against: Option<&Comparison>| {
        let cell = |text: fn(&Comparison) -> String| list(against.map(text));
        [
            strong(name),
            plain(format_args!("{score:.3}")),
            cell(|it| format!("{:+.3}", it.gain)),
            cell(|it| format!("{:+.3} to {:+.3}", it.interval[0], it.interval[1])),
            cell(|it| format!("{}-{}", it.wins, it.losses)),
            against.map_or(plain(""), |it| verdict(it.verdict)),
            list((*cost_usd > 0.0).then(|| format!("${cost_usd:.4}"))),
            list((*failures > 0).then_some(failures)),
        ]
    };
    let others = [("unchanged", Some(&holdout.parent)), ("vanilla", holdout.vanilla.as_ref())];
    let others = others.into_iter().filter_map(|(name, other)| Some(row(name, &other?.arm, other)));
    let interval = format!("{}% INTERVAL", (1e4 - 2e4 * holdout.level).round() / 100.0);
    let headings = ["ARM", "HOLDOUT", "CHAMPION'S GAIN", &interval, "WON-LOST", "VERDICT", "COST", "FAILED"];
    let calls = (spent.model_calls > 0)
        .then(|| format!("{} ({} unusable)", count(spent.model_calls, "model call"), spent.unusable_replies));
    let bill = [count(spent.evaluations, "evaluation")].into_iter().chain(calls);
    let assumed = spent.assumed_usd.map(|usd| format!(" (${usd:.4} at assumed prices)")).unwrap_or_default();
    let seconds = format!("{:.1}s", found.duration_ms.duration().as_secs_f64());
    let mut report = diff(&found.diff)
        .table(headings, [row("champion", &holdout.champion, None)].into_iter().chain(others))
        .then([])
        .then([verdict(found.verdict), plain("-"), plain(&found.reason)])
        .fields([
            (
                "champion",
                plain(format_args!("{}, of {}", champion.id, count(found.variants.len().saturating_sub(1), "variant"))),
            ),
            ("regressions", list(&holdout.parent.regressions)),
            ("vanilla", list(holdout.vanilla_unavailable.as_ref().map(|fault| format!("unavailable: {fault}")))),
            ("stopped", list(&found.stopped)),
            ("spent", list(bill.chain([format!("${:.4}{assumed}", spent.cost_usd), seconds]))),
            ("lineage", plain(format_args!("{}/.metaharness/lineage.svg", found.plan.repo))),
            ("receipt", list(found.receipt.map(short))),
        ]);
    if let Some(diagnosis) = found.diagnosis.as_ref().filter(|all| !all.is_empty()) {
        let rows = diagnosis.iter().map(|found| [strong(found.class), plain(found.count), plain(&found.example)]);
        report = report.section("How the losers failed").table(["CLASS", "TASKS", "EXAMPLE"], rows);
    }
    let report = report.and(disqualified(&found.disqualified));
    let next = if found.receipt.is_some() { "`harnessctl evolve apply` puts it in place." } else { NO_RECEIPT_HINT };
    if found.improved { report.then([dim(next)]) } else { report }
}

pub fn disqualified(all: &[Disqualified]) -> Report {
    let each = all.iter().flat_map(|one| one.findings.iter().map(move |finding| (&one.variant, finding)));
    each.fold(Report::default(), |report, (variant, finding)| {
        report.then([bad("disqualified"), list(variant), plain(finding)])
    })
}

pub fn variant(VariantDiff { variant, diff: text }: &VariantDiff) -> Report {
    let score = |score: Option<f64>| list(score.map(|score| format!("{score:.3}")));
    diff(text).then([strong(&variant.id), plain(variant.standing)]).fields([
        ("from", list(variant.parent_id.iter().chain(&variant.merged_with))),
        ("surface", list(variant.mutation_surface)),
        ("change", plain(&variant.mutation_summary)),
        ("train", score(variant.train)),
        ("validation", score(variant.validation)),
        ("files", plain(&variant.dir)),
    ])
}

pub fn runs(Runs { runs, incomplete }: &Runs) -> Report {
    let row = |RecordedRun { receipt, node, at, run }: &RecordedRun| {
        [
            strong(short(*receipt)),
            plain(relative(*at)),
            plain(node),
            plain(format_args!("{} {}", run.command, run.project)),
            plain(&run.champion),
            plain(format_args!("{:+.3}", run.holdout.parent.gain)),
            if run.sandbox == SandboxKind::Mock { dim("simulated") } else { verdict(run.verdict) },
        ]
    };
    let headings = ["RECEIPT", "WHEN", "NODE", "RUN", "CHAMPION", "GAIN", "VERDICT"];
    let report = table_or("no runs", headings, runs.iter().map(row));
    if *incomplete { report.then([warning("some members' runs may be missing")]) } else { report }
}

pub fn changed(changed: &Changed) -> Report {
    let action = match changed.action {
        Action::DryRun { improved: true } => dim("would apply"),
        Action::DryRun { improved: false } => dim("would not apply, for want of a gain,"),
        Action::Applied => good("applied"),
        Action::RolledBack => good("rolled back"),
    };
    let receipt = list(changed.receipt.map(|id| format!("- receipt {}", short(id))));
    diff(&changed.diff).then([action, strong(&changed.champion), receipt])
}

pub fn scored(Scored { item, tasks, receipt }: &Scored) -> Report {
    Report::line([good("scored"), strong(item), dim(format_args!("on {tasks} tasks - receipt {}", short(*receipt)))])
}

/// A coloured diff and a blank line, or nothing for an empty diff.
fn diff(text: &str) -> Report {
    let line = |line: &str| match line.chars().next() {
        Some('+') => good(line),
        Some('-') => bad(line),
        _ => plain(line),
    };
    // A cell drops escape sequences, which here would hide part of what is to be applied.
    let text = text.replace('\u{1b}', "\u{241b}");
    text.lines()
        .chain(text.lines().next().map(|_| ""))
        .fold(Report::default(), |report, next| report.then([line(next)]))
}

fn verdict(verdict: Verdict) -> Cell {
    match verdict {
        Verdict::Better => good(verdict),
        Verdict::Worse => bad(verdict),
        Verdict::Inconclusive => warning(verdict),
    }
}
