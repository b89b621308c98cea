//! Answers from this node's copy of the ledger. A node in no space has no audits.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{self, Break, Continue};

use harness_audit::api::{
    AuditFleet, AuditHistory, Audits, CompareAudits, Fleet, History, ListAudits, Point, Series, ShowAudit, ShownAudit,
};
use harness_audit::history::{self, Audit, Trend};
use harness_proto::api::MAX_PAGE;
use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::receipt::{Receipt, ReceiptFilter};
use harness_proto::{Code, Digest, Error, Name, Result};

use crate::cluster::{Space, no_space};
use crate::runtime::wall_clock;

const DEFAULT_LIMIT: usize = 20;
const MAX_SEARCHED: usize = 2000;
/// How many of a node's audits are searched for its latest. This covers several rounds of the longest schedule.
const MAX_SEARCHED_FOR_FLEET: usize = 256;
const BATCH: usize = 16;

struct Stored {
    key: Digest,
    node: Name,
    audit: Audit,
}

pub fn show(space: Option<&Space>, ShowAudit { key }: ShowAudit) -> Result<ShownAudit> {
    let stored = by_key(space.ok_or_else(no_space)?, &key)?;
    Ok(ShownAudit { summary: stored.summary(), audit: stored.audit })
}

pub fn list(space: Option<&Space>, call: ListAudits) -> Result<Audits> {
    let limit = call.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_PAGE);
    let mut total = 0;
    let mut matched = 0;
    let mut records = Vec::new();
    let is_cut =
        walk(space, ReceiptFilter { node: call.node.clone(), ..Default::default() }, MAX_SEARCHED, |stored| {
            total += 1;
            if stored.is_of(&call.repo) && Some(stored.audit.finished_at) >= call.since {
                matched += 1;
                records.extend((matched <= limit).then(|| stored.summary()));
            }
            Continue(())
        })?;
    Ok(Audits {
        namespace: ReceiptKind::Audit.to_string(),
        filters: ListAudits { limit: Some(limit), ..call },
        total_in_namespace: total,
        matched_since_filter: matched,
        returned: records.len(),
        records,
        incomplete: is_cut || has_gaps(space),
        generated_at: wall_clock(),
    })
}

pub fn trend(space: Option<&Space>, call: CompareAudits) -> Result<Trend> {
    let missing = |what: &str| Code::NotFound.error(what, "Record one with `harnessctl audit record`, or name two.");
    let space = space.ok_or_else(|| missing("there is no audit yet"))?;
    let baseline = call.baseline_key.map(|key| by_key(space, &key)).transpose()?;
    let current = match call.current_key {
        Some(key) => by_key(space, &key)?,
        None => {
            let repo = call.repo.or_else(|| Some(baseline.as_ref()?.audit.repo.clone()));
            let latest = first(space, &space.me()?.name, |stored| stored.is_of(&repo))?;
            latest.ok_or_else(|| missing("this node has recorded no audit of the repository"))?
        }
    };
    let mut is_earlier = false;
    let before = |stored: &Stored| {
        let is_wanted = is_earlier && stored.audit.repo == current.audit.repo;
        is_earlier |= stored.key == current.key;
        is_wanted
    };
    let baseline = match baseline {
        Some(baseline) => baseline,
        None => {
            first(space, &current.node, before)?.ok_or_else(|| missing("there is no earlier audit to compare with"))?
        }
    };
    Ok(Trend::between((baseline.summary(), &baseline.audit), (current.summary(), &current.audit)))
}

pub fn history(space: Option<&Space>, call: AuditHistory) -> Result<History> {
    // Each series is kept with the fingerprints of its oldest point so far.
    let mut all = BTreeMap::<_, (Series, BTreeSet<String>)>::new();
    let is_cut = walk(space, ReceiptFilter { since: call.since, ..Default::default() }, MAX_SEARCHED, |stored| {
        if stored.is_of(&call.repo) {
            let (summary, Stored { key, node, audit }) = (stored.summary(), stored);
            let found: BTreeSet<_> = audit.findings().iter().map(|finding| finding.fingerprint.clone()).collect();
            let series = Series { repo: audit.repo.clone(), name: audit.name, node: node.clone(), points: Vec::new() };
            let (series, later) = all.entry((audit.repo, node)).or_insert((series, BTreeSet::new()));
            if let Some(next) = series.points.last_mut() {
                (next.introduced, next.cleared) = (later.difference(&found).count(), found.difference(later).count());
            }
            let worst = summary.worst;
            let counts = summary.counts;
            let score = summary.score;
            series.points.push(Point { key, at: audit.finished_at, worst, counts, score, introduced: 0, cleared: 0 });
            *later = found;
        }
        Continue(())
    })?;
    let mut series: Vec<_> = all.into_values().map(|(series, _)| series).collect();
    series.iter_mut().for_each(|series| series.points.reverse());
    Ok(History { series, incomplete: is_cut || has_gaps(space) })
}

pub fn fleet(space: Option<&Space>, call: AuditFleet) -> Result<Fleet> {
    let Some(space) = space else { return Ok(Fleet::default()) };
    let (mut latest, mut unaudited) = (BTreeMap::new(), Vec::new());
    for member in space.roster().present() {
        let (filter, known) = (ReceiptFilter { node: Some(member.id.to_string()), ..Default::default() }, latest.len());
        walk(Some(space), filter, MAX_SEARCHED_FOR_FLEET, |stored| {
            if stored.is_of(&call.repo) {
                latest.entry((stored.audit.repo.clone(), member.name.clone())).or_insert(stored);
            }
            Continue(())
        })?;
        unaudited.extend((latest.len() == known).then(|| member.name.clone()));
    }
    let (unreachable, incomplete) = space.ledger.gaps();
    Ok(Fleet {
        nodes: latest.values().map(Stored::summary).collect(),
        drift: history::drift(latest.values().map(|stored| (&stored.node, &stored.audit))),
        unaudited,
        unreachable,
        incomplete: incomplete || latest.values().any(|stored| stored.audit.omitted > 0),
    })
}

impl Stored {
    fn of(key: Digest, receipt: Receipt) -> Option<Self> {
        let report = receipt.report.filter(|_| receipt.kind == ReceiptKind::Audit)?;
        Some(Self { key, node: receipt.node, audit: report.read()? })
    }

    fn summary(&self) -> history::Summary {
        self.audit.summary(Some(self.key), Some(self.node.clone()))
    }

    /// Whether the audit is of `repo`, by its id or its folder's name.
    fn is_of(&self, repo: &Option<String>) -> bool {
        repo.as_ref().is_none_or(|repo| *repo == self.audit.repo || *repo == self.audit.name)
    }
}

fn by_key(space: &Space, key: &str) -> Result<Stored> {
    let shown = space.ledger.show(key)?;
    let receipt = serde_json::from_str(shown.receipt.get()).map_err(Error::storage)?;
    let refuse = || Error::invalid(format!("receipt {key} is not an audit"), "`harnessctl audit list` shows the keys.");
    Stored::of(shown.id, receipt).ok_or_else(refuse)
}

fn first(space: &Space, node: &Name, mut is_wanted: impl FnMut(&Stored) -> bool) -> Result<Option<Stored>> {
    let mut found = None;
    walk(Some(space), ReceiptFilter { node: Some(node.to_string()), ..Default::default() }, MAX_SEARCHED, |stored| {
        found = Some(stored).filter(&mut is_wanted);
        if found.is_some() { Break(()) } else { Continue(()) }
    })?;
    Ok(found)
}

/// Visits audits from the newest. Returns whether any were skipped, for the limit or for a shape too new to read.
fn walk(
    space: Option<&Space>,
    filter: ReceiptFilter,
    limit: usize,
    mut visit: impl FnMut(Stored) -> ControlFlow<()>,
) -> Result<bool> {
    let Some(space) = space else { return Ok(false) };
    let filter = ReceiptFilter { kind: Some(ReceiptKind::Audit), ..filter };
    let (mut start, mut skipped) = (None, false);
    for _ in 0..limit / BATCH {
        let (page, next) = space.ledger.search(&filter, start, BATCH)?;
        for (found, receipt) in page {
            match Stored::of(found.leaf.id(), receipt).map(&mut visit) {
                Some(Break(())) => return Ok(skipped),
                Some(Continue(())) => {}
                None => skipped = true,
            }
        }
        if next.is_none() {
            return Ok(skipped);
        }
        start = next;
    }
    Ok(true)
}

fn has_gaps(space: Option<&Space>) -> bool {
    space.is_some_and(|space| space.ledger.gaps().1)
}
