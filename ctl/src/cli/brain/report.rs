//! Each mode's answer, for people.

use harness_brain::advice::{Placement, Ranked, Recall, Recommendation, Step};
use harness_brain::login::{Revocation, SignIn, SignOut};
use harness_brain::servers::{ServerView, Standing};
use harness_brain::views::{Assignments, Capabilities, Loop, Overview, Surroundings};
use harness_brain::{Asset, Coverage, Fact, Observation, Risk, ToolView};

use crate::ops::brain::SignedIn;
use crate::output::{Cell, Report, bad, dim, good, list, plain, relative, short, strong, table_or, warning};
use crate::text::count;

pub fn overview(overview: &Overview) -> Report {
    let others = [
        count(overview.cli_command_count, "command"),
        count(overview.agent_count, "agent"),
        count(overview.skill_count, "skill"),
        count(overview.plugin_count, "plugin"),
    ];
    let domains =
        overview.registered_domains.iter().map(|one| [strong(one.id), plain(one.tool_count), plain(one.name)]);
    counted(overview.coverage)
        .then([list(others)])
        .and(titled("Domains", ["DOMAIN", "TOOLS", "ABOUT"], domains))
        .section("MCP servers")
        .and(servers(overview.servers))
        .and(issuers(overview.issuers))
}

pub fn capabilities(Capabilities { capabilities, .. }: &Capabilities) -> Report {
    let row = |tool: &ToolView| {
        [
            strong(tool.name),
            list(tool.server),
            plain(tool.class.authority),
            risk(tool.class.risk),
            fact(tool.facts.registered),
            fact(tool.facts.configured),
            fact(tool.facts.reachable),
            fact(tool.facts.healthy),
            fact(tool.facts.authorized),
        ]
    };
    let headings =
        ["TOOL", "SERVER", "AUTHORITY", "RISK", "REGISTERED", "CONFIGURED", "REACHABLE", "HEALTHY", "AUTHORIZED"];
    let (empty, present): (Vec<_>, Vec<_>) =
        capabilities.iter().partition(|domain| domain.tools.is_empty() && domain.commands.is_empty());
    let mut report = Report::default();
    for domain in present {
        report = report.then([strong(domain.id), dim(domain.name)]).fields([("commands", list(&domain.commands))]);
        if !domain.tools.is_empty() {
            report = report.table(headings, domain.tools.iter().map(row));
        }
        report = report.then([]);
    }
    if empty.is_empty() { report } else { report.then([dim("Nothing here for"), list(empty.iter().map(|one| one.id))]) }
}

pub fn coverage(Assignments { coverage, assignments }: &Assignments) -> Report {
    let rows = assignments.iter().map(|one| [strong(one.domain), plain(one.tools.len())]);
    counted(coverage)
        .fields([
            ("no domain", list(&coverage.fallback_classified_tools)),
            ("named twice", list(&coverage.duplicate_tool_names)),
        ])
        .and(titled("Domains", ["DOMAIN", "TOOLS"], rows))
}

pub fn ecosystem(Surroundings { found, servers: configured, availability_note, .. }: &Surroundings) -> Report {
    let kinds = [("Agents", &found.agents), ("Skills", &found.skills), ("Plugins", &found.plugins)];
    let has_none = kinds.iter().all(|(_, of_kind)| of_kind.is_empty());
    let report = Report::line([strong("MCP servers")]).and(servers(configured));
    let report = kinds.into_iter().fold(report, |report, (title, of_kind)| report.and(assets(title, of_kind.iter())));
    report.then([]).then([dim(if has_none { "No agents, skills or plugins." } else { availability_note })])
}

pub fn implementation_loop(Loop { steps, invariants }: &Loop) -> Report {
    let report = steps.iter().zip(1..).fold(Report::default(), |report, (step, number)| {
        report.then([dim(format_args!("{number:>2}")), strong(step.name), plain(step.purpose)]).fields([
            ("   tools", list(&step.preferred_tools)),
            ("   commands", list(&step.commands)),
            ("   evidence", list(step.required_evidence)),
        ])
    });
    invariants.iter().fold(report.then([]), |report, invariant| report.then([dim(invariant)]))
}

pub fn recommendation(advice: &Recommendation) -> Report {
    let topology = &advice.topology;
    let tool = |Ranked { entry, .. }: &Ranked<ToolView>| {
        [strong(entry.name), list(entry.server), risk(entry.class.risk), plain(&entry.description)]
    };
    let step = |step: &Step| {
        let caution = step.separate_authorization.then_some("needs a person's separate authorization");
        [plain(step.id), list(&step.preferred_tools), list(&step.commands), warning(caution.unwrap_or_default())]
    };
    let nothing = advice.nothing_fits.then_some("no tool here fits this task");
    Report::line([strong(topology.shape), plain(topology.reason)])
        .fields([
            ("best node", list(&topology.node)),
            ("tools", list(nothing)),
            ("not probed", list(&advice.unprobed_servers)),
        ])
        .and(titled("Tools", ["TOOL", "SERVER", "RISK", "ABOUT"], advice.tools.iter().map(tool)))
        .and(titled("Commands", ["COMMAND", "", "RISK", "ABOUT"], advice.commands.iter().map(tool)))
        .and(assets("Agents", advice.agents.iter().map(|ranked| ranked.entry)))
        .and(assets("Skills", advice.skills.iter().map(|ranked| ranked.entry)))
        .and(observed("Nodes", &advice.federation, nodes))
        .and(observed("Earlier work", &advice.recall, recalled))
        .and(titled("Steps", ["STEP", "TOOLS", "COMMANDS", ""], advice.implementation_loop.iter().map(step)))
}

pub fn servers(servers: &[ServerView]) -> Report {
    let row = |server: &ServerView| {
        [
            strong(&server.name),
            if server.remote { dim("remote") } else { list(&server.program) },
            list(server.sources.iter().map(|source| source.file)),
            if server.standing == Standing::Approved { good(server.standing) } else { plain(server.standing) },
            fact(server.facts.reachable),
            fact(server.facts.healthy),
            fact(server.facts.authorized),
            list((server.facts.registered != Fact::Unknown).then_some(server.tools.len())),
            list(server.probed_at.map(relative)),
        ]
    };
    let headings = ["SERVER", "PROGRAM", "FROM", "STANDING", "REACHABLE", "HEALTHY", "AUTHORIZED", "TOOLS", "PROBED"];
    let mut report = table_or("No MCP server is configured here.", headings, servers.iter().map(row));
    for (name, error) in servers.iter().filter_map(|server| Some((&server.name, server.error.as_ref()?))) {
        report = report.then([bad(format_args!("{name}:")), plain(format_args!("{error}.")), dim(&error.hint)]);
    }
    if servers.iter().any(|server| server.standing == Standing::NotApproved) {
        report =
            report.then([dim("Read a server's entry, then probe it with `harnessctl brain probe --approve NAME`.")]);
    }
    report
}

pub fn issuers(issuers: &[SignIn]) -> Report {
    let row =
        |one: &SignIn| [strong(&one.name), fact(one.authorized), list(one.grant.iter().flat_map(|it| &it.scopes))];
    titled("Issuers", ["ISSUER", "AUTHORIZED", "SCOPES"], issuers.iter().map(row))
}

pub fn signed_in(SignedIn { sign_in, server }: &SignedIn) -> Report {
    let mut report = Report::line([good("Signed in to"), strong(&sign_in.name)]);
    if let Some(grant) = &sign_in.grant {
        report = report.fields([
            ("issuer", plain(&grant.issuer)),
            ("scopes", list(&grant.scopes)),
            ("token ends", list(grant.expires_at.map(relative))),
            ("refresh", plain(grant.refresh)),
            ("device polling", plain(grant.device_polling)),
            ("revocation", plain(grant.revocation)),
        ]);
    }
    server.iter().fold(report, |report, server| report.then([]).and(servers(std::slice::from_ref(server))))
}

pub fn signed_out(SignOut { name, revocation, error, .. }: &SignOut) -> Report {
    let at_provider = match revocation {
        None => return Report::line([plain("There was no sign-in to"), strong(name)]),
        Some(Revocation::Revoked) => good("The provider revoked the tokens."),
        Some(Revocation::Unavailable) => warning("Revocation is unavailable at this provider."),
        Some(Revocation::Failed) => warning("The provider did not revoke the tokens:"),
    };
    Report::line([good("Signed out of"), strong(name)]).then([at_provider, list(error)])
}

fn counted(coverage: &Coverage) -> Report {
    let share = coverage
        .coverage_percent
        .map(|percent| format!("{} with a domain ({percent}%)", coverage.classified_tool_count));
    Report::line([list([count(coverage.registered_tool_count, "tool")].into_iter().chain(share))])
}

fn assets<'a>(title: &str, assets: impl Iterator<Item = &'a Asset>) -> Report {
    let row = |asset: &Asset| [strong(&asset.name), list(&asset.package), plain(asset.summary())];
    titled(title, ["NAME", "PACKAGE", "ABOUT"], assets.map(row))
}

fn nodes(placement: &Placement) -> Report {
    let rows = placement.nodes.iter().map(|candidate| {
        let node = &candidate.node;
        let link = match (node.this_node, node.connected) {
            (true, _) => dim("this node"),
            (_, true) => good("connected"),
            (_, false) => bad("no link"),
        };
        [strong(&node.name), link, list(&candidate.matching), list(&node.capabilities)]
    });
    Report::default().table(["NODE", "LINK", "FOR THIS TASK", "HAS"], rows)
}

fn recalled(recall: &Recall) -> Report {
    if recall.hits.is_empty() {
        let searched = [count(recall.items_searched, "item"), count(recall.receipts_searched, "receipt")];
        return Report::line([dim(format_args!("Nothing on this in {}.", searched.join(" and ")))]);
    }
    let rows = recall
        .hits
        .iter()
        .map(|hit| [plain(hit.kind), list(&hit.item), list(hit.receipt.map(short)), list(&hit.by), plain(&hit.text)]);
    Report::default().table(["KIND", "ITEM", "RECEIPT", "BY", "TEXT"], rows)
}

fn observed<T>(title: &str, observation: &Observation<T>, describe: fn(&T) -> Report) -> Report {
    Report::default().section(title).and(match observation {
        Observation::Observed(value) => describe(value),
        Observation::Unknown { reason } => Report::line([dim(format_args!("Unknown: {reason}."))]),
    })
}

/// A section that holds one table, or nothing if that has no rows.
fn titled<const N: usize>(title: &str, headings: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> Report {
    let mut rows = rows.peekable();
    if rows.peek().is_none() { Report::default() } else { Report::default().section(title).table(headings, rows) }
}

fn fact(fact: Fact) -> Cell {
    match fact {
        Fact::Yes => good(fact),
        Fact::No => bad(fact),
        Fact::Unknown => dim(fact),
    }
}

fn risk(risk: Risk) -> Cell {
    if risk == Risk::Privileged { warning(risk) } else { plain(risk) }
}
