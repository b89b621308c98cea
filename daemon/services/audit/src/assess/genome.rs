//! A repository's shape in a few values, which two audits can be compared by. The keys are MetaHarness's.

use std::collections::BTreeMap;

use harness_proto::keywords;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::survey::Sign::*;
use super::survey::{Evidence, Survey, total};
use crate::finding::Severity;

keywords!(Surface, "MCP surface" {
    Off = "off",
    LocalDefaultDeny = "local_default_deny",
    LocalPermissive = "local_permissive",
    Remote = "remote",
});
keywords!(Readiness, "verdict" { Ready = "ready", NeedsWork = "needs-work", Blocked = "blocked", });

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Genome {
    pub repo_type: String,
    /// The roles that there is work for.
    pub agent_topology: Vec<String>,
    pub risk_score: f64,
    pub mcp_surface: Surface,
    pub test_confidence: f64,
    pub publish_readiness: f64,
    pub verdict: Readiness,
    pub evidence: BTreeMap<String, Vec<Evidence>>,
}

impl Genome {
    pub fn of(survey: &Survey) -> Self {
        let scan = &survey.inspection.scan;
        let tests = survey.weigh(&[(Tests, 50), (TestCommand, 20), (Ci, if survey.has(Tests) { 30 } else { 0 })]);
        let publish = survey.weigh(&[(Language, 25), (Build, 20), (Tests, 15), (Ci, 20), (License, 10), (Readme, 10)]);
        let (mcp_surface, surface) = surface(survey);
        let test = total(&tests);
        let ready = total(&publish);
        let of_surface = match mcp_surface {
            Surface::Off => 0,
            Surface::LocalDefaultDeny => 15,
            Surface::LocalPermissive => 45,
            Surface::Remote => 60,
        };
        let of_findings = match scan.worst {
            Severity::Clean => 0,
            Severity::Low => 10,
            Severity::Medium => 40,
            Severity::High => 70,
            Severity::Critical => 100,
        };
        // Good practice elsewhere doesn't make up for a severe finding.
        let risk = ((5 * (100 - ready) + 3 * of_surface + 2 * (100 - test)) / 10).max(of_findings);

        let mut kinds: Vec<_> = survey.languages.iter().map(|(language, _)| *language).collect();
        kinds.sort_unstable();
        let traits = [("mcp", scan.mcp_enabled), ("ci", survey.has(Ci)), ("polyglot", survey.languages.len() > 1)];
        kinds.extend(traits.into_iter().filter(|(_, holds)| *holds).map(|(word, _)| word));
        let manifests =
            survey.languages.iter().map(|(language, file)| survey.evidence(format!("a {language} project"), file));
        let roles = [("maintainer", Language), ("tester", Tests), ("security", Settings), ("release", Ci)];
        let worst = scan.findings.first().map(|worst| Evidence::of(worst, None));
        let evidence = [
            ("repo_type", manifests.chain(survey.cite(&[Servers, Ci])).collect()),
            ("agent_topology", survey.cite(&roles.map(|(_, sign)| sign))),
            ("risk_score", worst.into_iter().chain(surface.clone()).collect()),
            ("mcp_surface", surface),
            ("test_confidence", tests),
            ("publish_readiness", publish),
        ];
        Self {
            repo_type: if kinds.is_empty() { "unknown".into() } else { kinds.join("_") },
            agent_topology: roles
                .into_iter()
                .filter(|(_, sign)| survey.has(*sign))
                .map(|(role, _)| role.into())
                .collect(),
            risk_score: f64::from(risk) / 100.0,
            mcp_surface,
            test_confidence: f64::from(test) / 100.0,
            publish_readiness: f64::from(ready) / 100.0,
            verdict: match risk {
                70.. => Readiness::Blocked,
                ..35 if ready >= 75 => Readiness::Ready,
                _ => Readiness::NeedsWork,
            },
            evidence: evidence.map(|(key, evidence)| (key.into(), evidence)).into(),
        }
    }
}

fn surface(survey: &Survey) -> (Surface, Vec<Evidence>) {
    let setup = &survey.inspection.setup;
    let scan = &survey.inspection.scan;
    let is_loose = |id: &str| {
        crate::text::among(id, "wildcard-tool-perm bypass-permissions auto-approve no-default-deny allow-shell")
    };
    if let Some(server) = setup.servers.iter().find(|server| server.is_remote()) {
        (Surface::Remote, vec![survey.evidence_at(format!("the remote server `{}`", server.name), server.place)])
    } else if let Some(policy) = setup.policy.as_ref().filter(|policy| policy.has("mode", "remote")) {
        (Surface::Remote, vec![survey.evidence_at("the mode is remote", policy.place)])
    } else if !scan.mcp_enabled {
        (Surface::Off, Vec::new())
    } else if let Some(finding) = scan.findings.iter().find(|finding| is_loose(&finding.id)) {
        (Surface::LocalPermissive, vec![Evidence::of(finding, None)])
    } else {
        (Surface::LocalDefaultDeny, survey.cite(&[Servers, Denials]))
    }
}
