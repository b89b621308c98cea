//! Runs the rules, and turns what they hit into findings that are safe to show.

mod ignores;
mod mask;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use harness_proto::{Digest, Result};
pub use ignores::Baseline;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::ignores::Ignores;
use self::mask::Mask;
use crate::collect;
use crate::finding::{Confidence, Counts, Finding, Severity};
use crate::read::Folder;
use crate::rules::{self, Hit, MAX_HITS, Rule, UNREADABLE};
use crate::setup::Setup;

const FINGERPRINT_DIGITS: usize = 20;

#[derive(Default)]
pub struct Options {
    /// Disregard the repository's own suppressions, as you would for somebody else's repository.
    pub no_ignores: bool,
    pub baseline: Option<Baseline>,
    pub min_severity: Option<Severity>,
    pub min_confidence: Option<Confidence>,
}

/// A folder, what was read in it, and what was found.
pub struct Inspection {
    pub scan: Scan,
    pub(crate) folder: Folder,
    pub(crate) setup: Setup,
    pub(crate) mask: Mask,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scan {
    pub dir: String,
    pub mcp_enabled: bool,
    pub files_scanned: usize,
    /// The worst first.
    pub findings: Vec<Finding>,
    pub worst: Severity,
    pub counts: Counts,
    pub suppressed: Vec<Suppressed>,
    /// What MetaHarness lists among its findings, and is nobody's fault.
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Suppressed {
    #[serde(flatten)]
    pub finding: Finding,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ScanNote")]
pub struct Note {
    pub id: String,
    pub detail: String,
}

impl Inspection {
    pub fn of(folder: Folder, options: &Options) -> Result<Self> {
        let mut setup = collect::read(&folder);
        let ignores = Ignores::read(&mut setup);
        let mask = Mask::of(&setup)?;
        let blanked: Vec<_> = setup.sources.iter().map(|_| OnceCell::new()).collect();
        let mut findings = Vec::new();
        let mut suppressed = Vec::new();
        let mut repeats = BTreeMap::new();
        for (rule, hit) in hits(&setup) {
            let source = &setup.sources[hit.place.source];
            let identity = format!("{}\n{}\n{}", rule.id, source.path, mask::plain_subject(&hit.subject));
            let repeat: &mut usize = repeats.entry(identity.clone()).or_default();
            *repeat += 1;
            let fingerprint = Digest::of(format!("{identity}\n{repeat}")).hex()[..FINGERPRINT_DIGITS].into();
            let position = |offset: usize| {
                let line = source.line_at(offset);
                (line, source.text[source.line(line).start..offset].chars().count() + 1)
            };
            let (line, column) = position(hit.place.start);
            let (end_line, end_column) = position(hit.place.end);
            let text = blanked[hit.place.source].get_or_init(|| mask.blank(&source.text));
            let finding = Finding {
                id: rule.id.into(),
                kind: rule.kind.to_string(),
                severity: hit.severity,
                confidence: hit.confidence,
                owasp: rule.owasp,
                title: rule.title.into(),
                detail: mask.text(&hit.detail),
                remedy: rule.remedy.into(),
                file: mask.name(&source.path),
                line,
                column,
                end_line,
                end_column,
                // A line that can't be parsed may hold a secret that nothing has recognized.
                snippet: (rule.id != UNREADABLE.id).then(|| mask::snippet(text, source.line(line), hit.place)),
                fingerprint,
            };
            let own = || ignores.reason(&finding, rule.kind, source).filter(|_| !options.no_ignores);
            match own().or_else(|| options.reason(&finding)).filter(|_| rule.id != UNREADABLE.id) {
                Some(reason) => suppressed.push(Suppressed { finding, reason: mask.text(&reason) }),
                None => findings.push(finding),
            }
        }
        findings.sort_by(|a, b| (b.severity, &a.file, a.line, a.column).cmp(&(a.severity, &b.file, b.line, b.column)));
        let scan = Scan {
            dir: folder.root().to_string_lossy().into(),
            mcp_enabled: setup.uses_mcp(),
            files_scanned: setup.sources.len(),
            worst: Finding::worst_severity(&findings),
            counts: Counts::of(&findings),
            notes: notes(&setup, &findings),
            findings,
            suppressed,
        };
        Ok(Self { scan, folder, setup, mask })
    }
}

impl Options {
    fn reason(&self, finding: &Finding) -> Option<String> {
        if self.baseline.as_ref().is_some_and(|baseline| baseline.has(finding)) {
            return Some("in the baseline".into());
        }
        let is_slight = Some(finding.severity) < self.min_severity || Some(finding.confidence) < self.min_confidence;
        is_slight.then(|| "below the minimum that was asked for".into())
    }
}

fn hits(setup: &Setup) -> Vec<(&'static Rule, Hit)> {
    let mut all = Vec::new();
    for rule in rules::ALL {
        let mut hits = rule.hits(setup);
        if hits.len() > MAX_HITS
            && let Some(last) = hits.pop()
        {
            let detail = format!("{} has more findings than the limit of {MAX_HITS}", rule.id);
            all.push((UNREADABLE, Hit { subject: rule.id.into(), detail, severity: UNREADABLE.severity, ..last }));
        }
        hits.sort_by_key(|hit| hit.place);
        hits.dedup_by(|a, b| (a.place, &a.subject) == (b.place, &b.subject));
        all.extend(hits.into_iter().map(|hit| (rule, hit)));
    }
    all
}

fn notes(setup: &Setup, findings: &[Finding]) -> Vec<Note> {
    let is_read = setup.faults.is_empty() && setup.opaque_scripts.is_empty();
    let notes = [
        ("mcp-disabled", "no MCP server is set up", is_read && !setup.uses_mcp()),
        (
            "no-policy",
            "there is no .harness/mcp-policy.json, which no host reads",
            is_read && setup.uses_mcp() && setup.policy.is_none(),
        ),
        ("clean", "no rule found anything", findings.is_empty()),
    ];
    notes
        .into_iter()
        .filter(|(.., holds)| *holds)
        .map(|(id, detail, _)| Note { id: id.into(), detail: detail.into() })
        .collect()
}
