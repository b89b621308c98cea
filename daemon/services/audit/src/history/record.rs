//! Every report on one folder at one time, small enough for a receipt.

use std::time::{Instant, SystemTime};

use harness_proto::ledger::receipt::{MAX_RECEIPT_BYTES, Report};
use harness_proto::secrets::Masker;
use harness_proto::{Digest, Error, Name, RepoId, Result, Span, Timestamp, shapes};
use serde_json::Value;

use crate::assess::{Genome, Manifest, Score, Survey, ThreatModel};
use crate::finding::{Counts, Finding, Severity};
use crate::read::Folder;
use crate::scan::{Inspection, Options, Scan};

/// This leaves room for the receipt that holds the record.
const MAX_BYTES: usize = MAX_RECEIPT_BYTES - 8 * 1024;

shapes! {
    replies {
        pub struct Audit {
            /// The same on every node that has this repository.
            pub repo: String,
            pub name: String,
            pub path: String,
            pub started_at: Timestamp,
            pub finished_at: Timestamp,
            pub timing: Timing,
            pub composite: Composite,
            pub components: Components,
            pub fingerprint: Fingerprint,
            /// How many of the least findings were left out for room. The counts include them.
            pub omitted: usize,
        }

        pub struct Timing {
            pub wall_ms: Span,
        }

        pub struct Composite {
            pub worst: Severity,
            pub threat_model_worst: Severity,
            pub mcp_scan_worst: Severity,
        }

        pub struct Components {
            pub mcp_scan: Component<Scan>,
            /// Without its findings, which are the scan's.
            pub threat_model: Component<ThreatModel>,
            pub score: Component<Score>,
            pub genome: Component<Genome>,
            pub oia_manifest: Component<Manifest>,
        }

        #[schemars(rename = "Audit{T}")]
        pub struct Component<T> {
            pub label: String,
            /// What its own command would exit with.
            pub exit_code: u8,
            pub duration_ms: Span,
            pub json: T,
        }

        /// The score and the genome without their evidence.
        pub struct Fingerprint {
            pub score: Score,
            pub genome: Genome,
        }

        /// An audit in one row.
        pub struct Summary {
            /// Its receipt and its node, if it came from the ledger.
            pub key: Option<Digest>,
            pub node: Option<Name>,
            pub repo: String,
            pub name: String,
            pub started_at: Timestamp,
            pub finished_at: Timestamp,
            pub worst: Severity,
            pub tm_worst: Severity,
            pub mcp_worst: Severity,
            pub counts: Counts,
            pub suppressed: usize,
            pub score: u32,
        }
    }
}

impl Audit {
    /// What a folder's audits are filed under: its repository's id and its path there, or else its name.
    pub fn subject(folder: &Folder, repository: Option<(RepoId, &std::path::Path)>) -> String {
        let Some((id, root)) = repository else { return folder.name() };
        match folder.root().strip_prefix(root) {
            Ok(below) if below != "" => format!("{id}/{}", below.display()),
            _ => id.to_string(),
        }
    }

    pub fn take(folder: Folder, repo: String) -> Result<Self> {
        let started_at = SystemTime::now().into();
        let start = Instant::now();
        let name = folder.name();
        let inspection = Inspection::of(folder, &Options::default())?;
        let worst = inspection.scan.worst;
        let mut lap = start;
        let failed = u8::from(worst >= Severity::High);
        let mcp_scan = Component::new("mcp-scan", failed, &mut lap, inspection.scan.clone());
        let survey = Survey::of(&inspection);
        let threats = ThreatModel { findings: Vec::new(), ..ThreatModel::of(&survey) };
        let components = Components {
            mcp_scan,
            threat_model: Component::new("threat-model", failed, &mut lap, threats),
            score: Component::new("score", 0, &mut lap, Score::of(&survey)),
            genome: Component::new("genome", 0, &mut lap, Genome::of(&survey)),
            oia_manifest: Component::new("oia-manifest", 0, &mut lap, Manifest::of(&survey)),
        };
        let audit = Self {
            repo,
            name,
            path: inspection.scan.dir.clone(),
            started_at,
            finished_at: SystemTime::now().into(),
            timing: Timing { wall_ms: start.elapsed().into() },
            composite: Composite {
                worst,
                threat_model_worst: components.threat_model.json.verdict,
                mcp_scan_worst: worst,
            },
            fingerprint: Fingerprint {
                score: Score { evidence: [].into(), candidates: Vec::new(), ..components.score.json.clone() },
                genome: Genome { evidence: [].into(), ..components.genome.json.clone() },
            },
            components,
            omitted: 0,
        };
        audit.fit_to_send()
    }

    pub fn findings(&self) -> &[Finding] {
        &self.components.mcp_scan.json.findings
    }

    pub fn summary(&self, key: Option<Digest>, node: Option<Name>) -> Summary {
        let scan = &self.components.mcp_scan.json;
        Summary {
            key,
            node,
            repo: self.repo.clone(),
            name: self.name.clone(),
            started_at: self.started_at,
            finished_at: self.finished_at,
            worst: self.composite.worst,
            tm_worst: self.composite.threat_model_worst,
            mcp_worst: self.composite.mcp_scan_worst,
            counts: scan.counts,
            suppressed: scan.suppressed.len(),
            score: self.components.score.json.score,
        }
    }

    pub fn report(&self) -> Result<Report> {
        if self.composite.worst < Finding::worst_severity(self.findings()) {
            return Err(Error::invalid("the audit has a finding worse than its `worst`", "Send it as it was made."));
        }
        Report::new(&format!("{:.100}: {}", self.name, self.components.mcp_scan.json.counts), self)
    }

    /// Every member gets a receipt, so it quotes no file, and is masked once more as all their text is.
    fn fit_to_send(mut self) -> Result<Self> {
        let scan = &mut self.components.mcp_scan.json;
        for finding in
            scan.findings.iter_mut().chain(scan.suppressed.iter_mut().map(|suppressed| &mut suppressed.finding))
        {
            (finding.snippet, finding.remedy) = (None, String::new());
        }
        let mut json = serde_json::to_value(&self).map_err(Error::internal)?;
        mask(&mut json, &Masker::default());
        self = serde_json::from_value(json).map_err(Error::internal)?;
        while serde_json::to_vec(&self).map_err(Error::internal)?.len() > MAX_BYTES {
            let Scan { findings, suppressed, .. } = &mut self.components.mcp_scan.json;
            match (suppressed.len(), findings.len()) {
                (0, 0) => break,
                (0, count) => {
                    findings.truncate(count * 3 / 4);
                    self.omitted += count - findings.len();
                }
                (count, _) => suppressed.truncate(count / 2),
            }
        }
        Ok(self)
    }
}

impl<T> Component<T> {
    fn new(label: &str, exit_code: u8, lap: &mut Instant, json: T) -> Self {
        let duration_ms = std::mem::replace(lap, Instant::now()).elapsed().into();
        Self { label: label.into(), exit_code, duration_ms, json }
    }
}

fn mask(value: &mut Value, masker: &Masker) {
    match value {
        Value::String(text) => *text = masker.mask(text),
        Value::Array(all) => all.iter_mut().for_each(|value| mask(value, masker)),
        Value::Object(fields) => fields.values_mut().for_each(|value| mask(value, masker)),
        _ => {}
    }
}
