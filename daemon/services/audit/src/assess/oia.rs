//! Where a harness stands in the Open Infrastructure Architecture's nine layers and six spans.

use std::collections::BTreeMap;
use std::path::PathBuf;

use harness_proto::{Code, Error, Result, Timestamp, keywords};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::survey::Sign::{self, *};
use super::survey::{Evidence, Survey};
use crate::finding::Severity;
use crate::read::{Folder, MAX_FILE_BYTES};

const FILE: &str = "oia-manifest.json";

/// A layer is `full` if all of its signs are found, and `partial` if some are.
const LAYERS: [(&str, &[Sign]); 9] = [
    ("L1_physicalCompute", &[Container, Ci]),
    ("L2_dataAndStorage", &[Storage, Receipts]),
    ("L3_models", &[Model, Instructions]),
    ("L4_toolsAndIntegrations", &[Servers, Permissions]),
    ("L5_agentOrchestration", &[Agents, Receipts]),
    ("L6_workflowAndAutomation", &[Hooks, Skills, Ci]),
    ("L7_governanceAndPolicy", &[Permissions, Denials, Owners]),
    ("L8_observabilityAndAudit", &[Logging, Receipts]),
    ("L9_humanAndBrowserInterface", &[Commands, Browser]),
];
const SPANS: [(&str, &[Sign]); 6] = [
    ("security", &[Denials, SecretGuard]),
    ("observability", &[Logging, Receipts]),
    ("identity", &[Login, Witness]),
    ("governance", &[Witness, Owners]),
    ("policyEnforcement", &[Permissions, Hooks]),
    ("interoperability", &[Servers, SeveralHosts]),
];
/// A high finding keeps these from being `full`.
const GUARDS: [&str; 3] = ["L7_governanceAndPolicy", "security", "policyEnforcement"];

keywords!(Alignment, "alignment" { None = "none", Partial = "partial", Full = "full", });

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub schema: u32,
    pub oia_version: String,
    pub generated_at: Timestamp,
    pub harness_id: String,
    pub layer_alignment: BTreeMap<String, Alignment>,
    pub horizontal_spans: BTreeMap<String, Span>,
    /// Only MCP can be told from a host's settings.
    pub adjacent_standards: BTreeMap<String, Alignment>,
    pub discovery_endpoint: Option<String>,
    pub registry_url: Option<String>,
    /// By layer and by span.
    pub evidence: BTreeMap<String, Vec<Evidence>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "OiaSpan")]
pub struct Span {
    pub status: Alignment,
    pub implementation: Option<String>,
}

impl Manifest {
    pub fn of(survey: &Survey) -> Self {
        let grave = survey.inspection.scan.findings.first().filter(|worst| worst.severity >= Severity::High);
        let mut evidence = BTreeMap::new();
        let mut judge = |(name, signs): (&str, &[Sign])| {
            let found = survey.cite(signs);
            let against = grave.filter(|_| GUARDS.contains(&name));
            let status = match found.len() {
                0 => Alignment::None,
                count if count == signs.len() && against.is_none() => Alignment::Full,
                _ => Alignment::Partial,
            };
            let implementation =
                found.iter().map(|evidence| evidence.fact.clone()).reduce(|all, fact| all + "; " + &fact);
            evidence.insert(
                name.to_owned(),
                found.into_iter().chain(against.map(|finding| Evidence::of(finding, None))).collect(),
            );
            (name.to_owned(), Span { status, implementation })
        };
        let layer_alignment = LAYERS.map(&mut judge).map(|(name, span)| (name, span.status)).into();
        let horizontal_spans = SPANS.map(&mut judge).into();
        let (_, mcp) = judge(("mcp", &[Servers]));
        let others = ["a2a", "acp", "agentProtocol"].map(|name| (name.into(), Alignment::None));
        Self {
            schema: 1,
            oia_version: "0.1".into(),
            generated_at: survey.inspection.folder.last_modified(),
            harness_id: survey.inspection.folder.name(),
            layer_alignment,
            horizontal_spans,
            adjacent_standards: others.into_iter().chain([("mcp".into(), mcp.status)]).collect(),
            discovery_endpoint: None,
            registry_url: None,
            evidence,
        }
    }

    /// The layers, and then the spans.
    pub fn statuses(&self) -> impl Iterator<Item = (&String, Alignment)> {
        let spans = self.horizontal_spans.iter().map(|(name, span)| (name, span.status));
        self.layer_alignment.iter().map(|(name, status)| (name, *status)).chain(spans)
    }

    pub fn save(&self, survey: &Survey) -> Result<PathBuf> {
        survey.inspection.folder.write_own(FILE, &crate::pretty(self)?)
    }

    /// Requires the saved manifest to say what the files show now.
    pub fn check(&self, survey: &Survey) -> Result<()> {
        const HINT: &str = "Write it with `harnessctl audit oia-manifest`.";
        let path = format!(".harness/{FILE}");
        let text =
            survey.inspection.folder.text(&path, MAX_FILE_BYTES).map_err(|cause| Folder::refusal(&path, cause))?;
        let text = text.ok_or_else(|| Code::NotFound.error(format!("there is no {path}"), HINT))?;
        let saved: Self =
            serde_json::from_str(&text).map_err(|cause| Error::invalid(format!("{path}: {cause}"), HINT))?;
        let differs = |(name, status): &(&String, Alignment)| !saved.statuses().any(|saved| saved == (*name, *status));
        match self.statuses().filter(differs).map(|(name, status)| format!("{name} is {status}")).collect::<Vec<_>>() {
            changes if changes.is_empty() => Ok(()),
            changes => {
                Err(Code::VerificationFailed.error(format!("{path} is out of date: {}", changes.join(", ")), HINT))
            }
        }
    }
}
