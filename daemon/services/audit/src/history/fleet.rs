//! Where the nodes' copies of one repository differ.

use std::collections::{BTreeMap, BTreeSet};

use harness_proto::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::Audit;
use crate::finding::Finding;

/// A finding that some nodes have, and others with the same repository don't.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drift {
    pub repo: String,
    pub name: String,
    pub finding: Finding,
    pub present_on: BTreeSet<Name>,
    pub absent_on: BTreeSet<Name>,
}

/// The findings on which the nodes' latest audits of a repository differ, worst first.
pub fn drift<'a>(latest: impl Iterator<Item = (&'a Name, &'a Audit)>) -> Vec<Drift> {
    let mut nodes = BTreeMap::<_, BTreeSet<_>>::new();
    let mut all = BTreeMap::new();
    for (node, audit) in latest {
        nodes.entry(&audit.repo).or_default().insert(node.clone());
        for finding in audit.findings() {
            let (.., present_on) =
                all.entry((&audit.repo, &finding.fingerprint)).or_insert((audit, finding, BTreeSet::new()));
            present_on.insert(node.clone());
        }
    }
    let drift = |(audit, finding, present_on): (&Audit, &Finding, BTreeSet<Name>)| {
        let absent_on = &nodes[&audit.repo] - &present_on;
        (!absent_on.is_empty()).then(|| Drift {
            repo: audit.repo.clone(),
            name: audit.name.clone(),
            finding: finding.clone(),
            present_on,
            absent_on,
        })
    };
    let mut drifts: Vec<_> = all.into_values().filter_map(drift).collect();
    drifts.sort_by_key(|drift| std::cmp::Reverse(drift.finding.severity));
    drifts
}
