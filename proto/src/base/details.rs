//! The fields of an error beside its code, message and hint.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::refusal::Issue;
use crate::{Digest, EventKind, Fence, ItemId, MemberState, Name, RepoPath, RequestId, Timestamp};

/// Facts that a program may want without parsing the message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<ItemId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// The first few files that a guard refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<RepoPath>,
    /// How a stale fence's lease ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<EventKind>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_by: Vec<ItemId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cycle: Vec<ItemId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<RequestId>,
    /// How each required check stands, and the names of those with no passing run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Ruling>,
    /// The rules of policy that denied it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// What a node that is refused has become.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standing: Option<MemberState>,
    /// The agents that a mistyped or ambiguous name may have meant.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suggestions: Vec<String>,
    /// The receipt of a run or a decision that took place all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Digest>,
    /// The fields at fault in one of Ruflo's documents.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub issues: Vec<Issue>,
}

keywords! {
    Ruling, "decision" {
        Publish = "publish",
        /// All is in order but the grant.
        DryRun = "dry-run",
        Refused = "refused",
    }
}

/// The receipt that proves one check, or what is missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub profile: Name,
    pub command_digest: Digest,
    pub receipt: Option<Digest>,
    pub node: Option<Name>,
    pub missing: Option<String>,
    /// The runs that count have both passed and failed on these files.
    #[serde(default)]
    pub flaky: bool,
}

impl Finding {
    /// Each missing check with its reason, or `None` if all are proved.
    pub fn gaps(findings: &[Self]) -> Option<String> {
        let gap = |finding: &Self| Some(format!("{} ({})", finding.profile, finding.missing.as_ref()?));
        findings.iter().filter_map(gap).reduce(|all, gap| all + ", " + &gap)
    }
}
