//! What an agent here can reach with nobody asked, and what follows if it is misled.

use harness_config::hosts::AgentHost;
use harness_config::hosts::audit::Term;
use harness_proto::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::survey::{Evidence, Sign, Survey};
use crate::finding::{Finding, Severity};
use crate::read::Value;
use crate::setup::{Decision, Effect, Permission, Tool};
use crate::text::among;
use crate::text::power::Power;

const MAX_CITED: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ThreatModel {
    pub schema: u32,
    pub generated_at: Timestamp,
    pub dir: String,
    pub mcp_in_use: bool,
    pub allowed_tools: usize,
    pub denied_tools: usize,
    pub dangerous_permissions: usize,
    pub secrets_reachable: bool,
    pub network_access: bool,
    pub shell_access: bool,
    pub file_write: bool,
    /// Nothing runs unasked that no rule names.
    pub policy_default_deny: bool,
    pub audit_log: bool,
    pub threats: Vec<Threat>,
    pub findings: Vec<Finding>,
    pub worst: Severity,
    /// The worst finding's severity, with critical counted as high.
    pub verdict: Severity,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Threat {
    pub id: String,
    pub title: String,
    pub evidence: Vec<Evidence>,
}

impl ThreatModel {
    pub fn of(survey: &Survey) -> Self {
        let setup = &survey.inspection.setup;
        let scan = &survey.inspection.scan;
        let found = |ids: &str| -> Vec<_> {
            scan.findings
                .iter()
                .filter(|finding| among(&finding.id, ids))
                .map(|finding| Evidence::of(finding, None))
                .collect()
        };
        let granted = |wanted: fn(&Permission) -> bool| -> Vec<_> {
            let rules = setup.granted().filter(|rule| wanted(rule));
            rules.map(|rule| survey.evidence_at(format!("`{}` is allowed", rule.written), rule.place)).collect()
        };
        // A shell can do all the rest.
        let shell = [
            found(
                "unrestricted-bash-allow bypass-permissions allow-shell remote-code hook-injection self-config-write",
            ),
            granted(|rule| match rule.tool {
                Tool::All => rule.is_whole(),
                Tool::Shell => {
                    !rule.is_whole()
                        && matches!(Power::of(&rule.pattern), Some(Power::RunsAnything | Power::RunsIndirectly))
                }
                _ => false,
            }),
        ]
        .concat();
        let remote = setup.servers.iter().filter(|server| server.is_remote());
        let network = [
            found("allow-network hook-exfiltration"),
            granted(|rule| {
                rule.tool == Tool::Fetch
                    || (rule.tool == Tool::Shell && Power::of(&rule.pattern) == Some(Power::Transfers))
            }),
            setup
                .risky_settings(Effect::OpensNetwork)
                .map(|setting| survey.evidence_at(&setting.written, setting.place))
                .collect(),
            remote
                .map(|server| survey.evidence_at(format!("the remote server `{}`", server.name), server.place))
                .collect(),
            shell.clone(),
        ]
        .concat();
        let edits = setup
            .risky_settings
            .iter()
            .filter(|setting| AgentHost::terms(Term::EditMode).any(|mode| setting.written.ends_with(mode)));
        let writes = [
            found("allow-file-write hook-destructive wide-filesystem"),
            granted(|rule| rule.tool == Tool::Edit),
            edits.map(|setting| survey.evidence_at(&setting.written, setting.place)).collect(),
            shell.clone(),
        ]
        .concat();
        let secrets = [
            found("no-secret-guard credential-access credential-file inline-secret hook-exfiltration wide-filesystem"),
            shell.clone(),
        ]
        .concat();
        let leak = secrets.first().zip(network.first()).map(|(read, sent)| vec![read.clone(), sent.clone()]);
        let denies = setup
            .policy_setting("defaultDeny")
            .map_or(survey.has(Sign::Settings), |(value, _)| matches!(value, Value::Bool(true)));

        let [shell_access, network_access, file_write, secrets_reachable] =
            [&shell, &network, &writes, &secrets].map(|evidence| !evidence.is_empty());
        let threats = [
            ("code-execution", "Code of the model's choice, or a stranger's, runs unasked", shell),
            ("exfiltration", "Secrets can be read, and there is a way out", leak.unwrap_or_default()),
            ("secrets", "Secrets can be read", secrets),
            ("network", "Other machines can be reached", network),
            ("file-write", "Files can be changed unasked", writes),
            (
                "supply-chain",
                "Others decide what runs here",
                found("unpinned-server unpinned-hook unpinned-deps remote-code plaintext-remote risky-environment"),
            ),
            (
                "prompt-injection",
                "The agent is given orders that the user did not give",
                found("hidden-text injected-instruction"),
            ),
            ("unknown", "Some of the set-up could not be read", found("unreadable-file")),
        ];
        let threat = |(id, title, mut evidence): (&str, &str, Vec<Evidence>)| {
            evidence.dedup_by(|a, b| (&a.fact, &a.file) == (&b.fact, &b.file));
            evidence.truncate(MAX_CITED);
            (!evidence.is_empty()).then(|| Threat { id: id.into(), title: title.into(), evidence })
        };
        Self {
            schema: 1,
            generated_at: survey.inspection.folder.last_modified(),
            dir: scan.dir.clone(),
            mcp_in_use: scan.mcp_enabled,
            allowed_tools: setup.granted().count(),
            denied_tools: setup.permissions.iter().filter(|rule| rule.decision == Decision::Deny).count(),
            dangerous_permissions: found(
                "wildcard-tool-perm unrestricted-bash-allow unrestricted-edit-allow risky-bash-allow irreversible-allow credential-access self-config-write",
            )
            .len(),
            secrets_reachable,
            network_access,
            shell_access,
            file_write,
            policy_default_deny: denies
                && found("wildcard-tool-perm unrestricted-bash-allow bypass-permissions unreadable-file").is_empty(),
            audit_log: survey.has(Sign::Logging) || survey.has(Sign::Receipts),
            threats: threats.into_iter().filter_map(threat).collect(),
            findings: scan.findings.clone(),
            worst: scan.worst,
            verdict: scan.worst.min(Severity::High),
        }
    }
}
