//! The router's answers, for people.

use harness_router::api::{Decisions, Gated, Logged, Routers, Standing, Swapped, Version};
use harness_router::gate::{Criterion, Measure, Reading, Verdict};
use harness_router::log::Decision;
use harness_router::report::{Spending, Totals};
use harness_router::{Kept, Strategy};

use crate::output::{Cell, Report, bad, dim, good, list, plain, relative, short, strong, warning};
use crate::text::count;

pub fn picked(Decision { decision, choice, .. }: &Decision) -> Report {
    let mut predictions: Vec<_> = choice.predictions.iter().collect();
    predictions.sort_by(|a, b| a.1.cost_usd.total_cmp(&b.1.cost_usd));
    let rows =
        predictions.into_iter().map(|(model, found)| [plain(model), quality(found.quality), dollars(found.cost_usd)]);
    let short = if choice.met_bar == Some(false) { "- not predicted to meet the bar" } else { "" };
    Report::line([strong(&choice.model), dim(format_args!("by {}", choice.routed_by)), warning(short)])
        .fields([
            ("decision", plain(format_args!("{decision:.12}"))),
            ("if it fails", list(&choice.escalation)),
            ("note", list(&choice.notice)),
        ])
        .then([])
        .table(["MODEL", "QUALITY", "COST"], rows)
}

pub fn recorded(Decision { decision, choice, .. }: &Decision) -> Report {
    Report::line([
        good("recorded"),
        plain("the outcome of"),
        strong(&choice.model),
        dim(format_args!("for {decision:.12}")),
    ])
}

pub fn routers(routers: &Routers) -> Report {
    let serving = routers.incumbent.as_ref().map(|one| one.version.version);
    let notice = routers.notice.iter().filter(|_| serving.is_none());
    let mut report = Report::line([good("serving:"), strong(name(serving))])
        .fields([("note", list(notice)), ("damaged", list(routers.damaged.iter().map(|one| name(Some(*one)))))]);
    report = routers.incumbent.iter().map(fit).fold(report, Report::and);
    if let Some(challenger) = &routers.challenger {
        let share = plain(format_args!("with {}% of picks", (routers.share * 1e4).round() / 100.0));
        report = report
            .then([])
            .then([warning("challenger:"), strong(name(Some(challenger.version.version))), share])
            .and(fit(challenger));
    }
    routers
        .training
        .iter()
        .fold(report, |report, done| report.then([dim(format_args!("training: {}% {}", done.percent, done.stage))]))
}

pub fn fit(Standing { version: Version { trained_at, fit, .. }, picks, notice }: &Standing) -> Report {
    let rows = format!("{} on {}, {} of them outcomes", relative(*trained_at), count(fit.rows, "row"), fit.logged_rows);
    let [of_quality, of_cost] = [&fit.blend.quality, &fit.blend.cost]
        .map(|mix| list(mix.iter().map(|(method, share)| format!("{share} {method}"))));
    let blend =
        [("quality by", of_quality), ("cost by", of_cost)].into_iter().filter(|_| fit.method == Default::default());
    let models = fit.models.iter().map(|(model, found)| {
        [plain(model), plain(found.rows), quality(Some(found.mean_quality)), dollars(found.mean_cost_usd)]
    });
    let picking = [
        ("picks by", plain(strategy(&picks.strategy))),
        ("on held-out folds", list(picks.held_out.map(kept))),
        ("not configured", list(&picks.unconfigured)),
        ("note", list(notice)),
    ];
    Report::default()
        .fields([("trained", plain(rows)), ("method", plain(fit.method))].into_iter().chain(blend).chain(picking))
        .then([])
        .table(["MODEL", "ROWS", "QUALITY", "COST"], models)
}

pub fn strategy(strategy: &Strategy) -> String {
    match strategy {
        Strategy::Untrained => "price alone".into(),
        Strategy::Mixing { shares } => {
            let shares: Vec<_> = shares.iter().map(|(model, share)| format!("{:.0}% {model}", share * 100.0)).collect();
            format!("random mixing of {}", shares.join(" and "))
        }
        Strategy::Predictions { cost_weight } => format!("its predictions, at a cost weight of {}", cost_weight.get()),
    }
}

pub fn kept(Kept { quality, cost }: Kept) -> String {
    format!("{:.1}% of the best model's quality at {cost:.3} of its cost", quality * 100.0)
}

pub fn decisions(Decisions { decisions, next }: &Decisions) -> Report {
    if decisions.is_empty() {
        return Report::line([dim("no decisions")]);
    }
    let row = |Logged { decision: Decision { decision, at, arm, choice, outcome, .. }, shadow }: &Logged| {
        [
            plain(format_args!("{decision:.12}")),
            dim(relative(*at)),
            strong(&choice.model),
            plain(choice.routed_by),
            plain(arm),
            plain(format_args!("{:.2}", choice.probability)),
            quality(outcome.map(|outcome| outcome.quality.get())),
            outcome.and_then(|outcome| outcome.cost_usd).map_or(plain(""), |cost| dollars(cost.get())),
            list(shadow.iter().map(|shadow| &shadow.model)),
        ]
    };
    let headings = ["DECISION", "WHEN", "MODEL", "BY", "ARM", "CHANCE", "QUALITY", "COST", "SHADOW"];
    let table = Report::default().table(headings, decisions.iter().map(row));
    next.iter().fold(table, |table, next| table.then([dim(format_args!("for more, add --cursor {next}"))]))
}

pub fn spending(Spending { total, models, days }: &Spending) -> Report {
    if total.decisions == 0 {
        return Report::line([dim("no decisions")]);
    }
    let row = |name: Cell, of: &Totals| {
        [
            name,
            plain(of.decisions),
            plain(of.outcomes),
            quality(of.mean_quality),
            dollars(of.spent_usd),
            dollars(of.saved_usd),
        ]
    };
    let headings = |first| [first, "PICKS", "OUTCOMES", "QUALITY", "SPENT", "SAVED"];
    let uncosted = match total.decisions - total.outcomes + total.unpriced {
        0 => String::new(),
        picks => format!("No cost is known for {}.", count(picks, "pick")),
    };
    Report::line([plain("spent"), dollars(total.spent_usd), plain("and saved about"), dollars(total.saved_usd)])
        .then([dim("Savings are against one attempt on the best model."), dim(uncosted)])
        .then([])
        .table(headings("MODEL"), models.iter().map(|(model, totals)| row(plain(model), totals)))
        .then([])
        .table(
            headings("DAY"),
            days.iter().map(|day| row(plain(format_args!("{:.10}", day.day.to_string())), &day.totals)),
        )
}

pub fn gated(Gated { incumbent, challenger, judgement, shadowed, disagreements }: &Gated) -> Report {
    let reasons = judgement.reasons.join("\n");
    if challenger.is_none() {
        return Report::line([verdict(judgement.verdict)]).quote(&reasons);
    }
    let percent = |change: Option<f64>| change.map_or("?".into(), |change| format!("{:+.1}%", change * 100.0));
    let row = |one: &Criterion| {
        let reading = |Reading { outcomes, value }: Reading| match (value, one.measure) {
            (None, _) => dim("none"),
            (Some(value), Measure::Quality) => plain(format_args!("{value:.3} (n={outcomes})")),
            (Some(value), Measure::Cost) => plain(format_args!("{} (n={outcomes})", amount(value))),
            (Some(value), Measure::Latency) => plain(format_args!("{value:.0} ms (n={outcomes})")),
        };
        let change =
            one.low.map(|_| format!("{} ({} to {})", percent(one.change), percent(one.low), percent(one.high)));
        let needs =
            format!("{} {}", if one.measure == Measure::Quality { ">" } else { "<" }, percent(Some(one.threshold)));
        [
            plain(one.measure),
            reading(one.incumbent),
            reading(one.challenger),
            list(change),
            plain(needs),
            verdict(one.verdict),
        ]
    };
    let pair = format!("- {} against {}, by the rule `{}`", name(*challenger), name(*incumbent), judgement.rule);
    Report::line([verdict(judgement.verdict), plain(pair)])
        .quote(&reasons)
        .then([])
        .table(["MEASURE", "INCUMBENT", "CHALLENGER", "CHANGE", "NEEDS", "VERDICT"], judgement.criteria.iter().map(row))
        .then([dim(format_args!("The two differed on {disagreements} of {}.", count(shadowed, "pick")))])
}

pub fn swapped(Swapped { from, to, receipt }: &Swapped) -> Report {
    let receipt = dim(format_args!("- receipt {}", short(*receipt)));
    Report::line([strong(name(*to)), good("serves now"), plain("in place of"), plain(name(Some(*from))), receipt])
}

/// The cell is empty if the quality is not known.
pub fn quality(quality: Option<f64>) -> Cell {
    list(quality.map(|quality| format!("{quality:.3}")))
}

pub fn dollars(usd: f64) -> Cell {
    plain(amount(usd))
}

/// In cents, or to three figures where cents would hide it.
fn amount(usd: f64) -> String {
    let places = if usd.abs() < 1e-9 { 2 } else { (2.0 - usd.abs().log10().floor()).max(2.0) as usize };
    format!("{}${:.places$}", if usd <= -1e-9 { "-" } else { "" }, usd.abs())
}

fn name(version: Option<u64>) -> String {
    version.map_or("the untrained router".into(), |version| format!("router {version}"))
}

fn verdict(verdict: Verdict) -> Cell {
    match verdict {
        Verdict::Pass => good("pass"),
        Verdict::Insufficient => warning("insufficient evidence"),
        Verdict::Fail => bad("no"),
    }
}
