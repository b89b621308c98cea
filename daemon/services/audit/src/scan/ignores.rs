//! The three ways to set a finding aside: the repository's file, a comment, and a baseline.

use std::collections::BTreeMap;

use harness_proto::{Error, Result};
use serde_json::Value;

use crate::finding::{Finding, Severity};
use crate::read::{Node, Source};
use crate::rules::{self, Kind};
use crate::setup::Setup;
use crate::text::{among, covers};

const COMMENT: &str = "harness-audit: ignore ";

/// The findings of an earlier scan, by fingerprint.
pub struct Baseline(BTreeMap<String, Severity>);

pub struct Ignores(Vec<Ignore>);

struct Ignore {
    rule: Option<String>,
    file: Option<String>,
    fingerprint: Option<String>,
    reason: String,
}

impl Baseline {
    /// Reads a baseline from the JSON of a scan or of a record.
    pub fn read(saved: &Value) -> Result<Self> {
        let scan = saved.pointer("/components/mcpScan/json").unwrap_or(saved);
        let entry = |finding: &Value| {
            Some((finding["fingerprint"].as_str()?.into(), finding["severity"].as_str()?.parse().ok()?))
        };
        // So that a scan against one baseline can serve as the next.
        let kept = scan["suppressed"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|finding| finding["reason"] == "in the baseline");
        let entries = scan["findings"].as_array().and_then(|findings| findings.iter().chain(kept).map(entry).collect());
        entries.map(Self).ok_or_else(|| {
            Error::invalid("it is not the result of a scan", "Make one with `harnessctl audit scan --json`.")
        })
    }

    /// A finding whose severity has risen counts as new.
    pub(super) fn has(&self, finding: &Finding) -> bool {
        self.0.get(&finding.fingerprint).is_some_and(|severity| *severity >= finding.severity)
    }
}

impl Ignores {
    /// An entry that makes no sense is a fault, and hides nothing.
    pub fn read(setup: &mut Setup) -> Self {
        let mut ignores = Vec::new();
        for (key, list) in setup.ignores.iter().flat_map(Node::entries) {
            if key != "ignore" || !matches!(list.value, crate::read::Value::List(_)) {
                setup.faults.push((list.place, "the file holds only [[ignore]] tables".into()));
                continue;
            }
            for entry in list.elements() {
                match Ignore::read(entry) {
                    Ok(ignore) => ignores.push(ignore),
                    Err(fault) => setup.faults.push((entry.place, fault)),
                }
            }
        }
        Self(ignores)
    }

    pub fn reason(&self, finding: &Finding, kind: Kind, source: &Source) -> Option<String> {
        let listed = self.0.iter().find(|ignore| {
            ignore.rule.as_ref().is_none_or(|rule| *rule == finding.id)
                && ignore.file.as_ref().is_none_or(|file| covers(file, &source.path))
                && ignore.fingerprint.as_ref().is_none_or(|fingerprint| *fingerprint == finding.fingerprint)
        });
        let excuses = |number: usize| {
            let (before, ids) = source.text[source.line(number)].split_once(COMMENT)?;
            // A comment after other text is about its own line.
            let applies = number == finding.line || among(before.trim(), "# // /* <!--");
            (applies && ids.split([' ', ',']).any(|id| id == finding.id)).then(|| "a comment in the file".into())
        };
        // An attacker who plants text could plant a comment that suppresses the finding too.
        let may_comment = !matches!(kind, Kind::HiddenInstruction | Kind::InjectedInstruction);
        let commented = || excuses(finding.line).or_else(|| excuses(finding.line - 1)).filter(|_| may_comment);
        listed.map(|ignore| ignore.reason.clone()).or_else(commented)
    }
}

impl Ignore {
    fn read(entry: &Node) -> Result<Self, String> {
        if let Some((key, _)) =
            entry.entries().find(|(key, value)| !among(key, "rule file fingerprint reason") || value.text().is_none())
        {
            return Err(format!(
                "an [[ignore]] takes the strings rule, file, fingerprint and reason, and not this `{key}`"
            ));
        }
        let text = |key| entry.get(key).and_then(Node::text).map(str::trim).filter(|text| !text.is_empty());
        let [rule, fingerprint] = ["rule", "fingerprint"].map(|key| text(key).map(str::to_ascii_lowercase));
        if let Some(id) = rule.as_ref().filter(|id| !rules::ALL.iter().any(|rule| rule.id == *id)) {
            return Err(format!("there is no rule `{id}`"));
        }
        let reason = text("reason").filter(|_| rule.is_some() || fingerprint.is_some());
        let reason = reason.ok_or("an [[ignore]] needs a `reason`, and a `rule` or a `fingerprint`")?;
        Ok(Self { rule, file: text("file").map(Into::into), fingerprint, reason: reason.into() })
    }
}
