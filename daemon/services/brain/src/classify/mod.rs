//! One domain, authority class and risk for each tool, estimated from its words. None of it grants anything.

mod domain;

use std::collections::BTreeSet;
use std::sync::LazyLock;

pub use domain::Domain;
use harness_proto::exact_words;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::search::words::{opening, words};
use crate::tool::Tool;

exact_words! {
    /// How much authority a tool has: it advises, it does the work, or it changes the rules for work.
    Authority, "authority" {
        Advisory = "advisory",
        CapabilityPlane = "capability-plane",
        ControlPlane = "control-plane",
    }
}

exact_words! {
    /// The worst that a call is likely to do.
    Risk, "risk" { ReadOnly = "read-only", Reversible = "reversible", Privileged = "privileged" }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Class {
    pub domain: Domain,
    pub authority: Authority,
    pub risk: Risk,
}

/// The class of each tool of a registry, in its order.
pub struct Classification {
    pub classes: Vec<Class>,
    pub coverage: Coverage,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    pub registered_tool_count: usize,
    /// Tools in the fallback domain are not counted.
    pub classified_tool_count: usize,
    /// Rounded down, and null with no tools to count.
    pub coverage_percent: Option<f64>,
    pub fallback_classified_tools: Vec<String>,
    pub duplicate_tool_names: BTreeSet<String>,
}

#[derive(Clone, Copy)]
enum Cue {
    Subject(Domain),
    Hint(Domain),
}

/// These give way to any other subject in a name: `work_claim` is about claims.
const BROAD_SUBJECTS: [&str; 2] = ["work", "mcp"];

static CUES: LazyLock<FxHashMap<String, Cue>> = LazyLock::new(|| {
    let mut cues = FxHashMap::default();
    for domain in Domain::ALL.iter().copied() {
        let profile = domain.profile();
        for (list, cue) in [(profile.subjects, Cue::Subject(domain)), (profile.hints, Cue::Hint(domain))] {
            cues.extend(list.split_whitespace().flat_map(with_plurals).map(|word| (word, cue)));
        }
    }
    cues
});

static VERBS: LazyLock<FxHashMap<&str, Risk>> = LazyLock::new(|| {
    let reading = "analyze browse compare count describe diff explain find get guidance health history info inspect \
        list logs lookup metrics overview predict read recall recommend retrieve scan search show stats status \
        suggest summary tree validate verify view watch";
    let changing = "accept add append apply assign cancel claim clear close commit complete compress configure copy \
        create disable edit enable export extend finish generate handoff import init insert learn lock mark migrate \
        move note optimize patch pause record register release rename renew replace resume retry save set store sync \
        train unlock update upsert write";
    let dangerous = "admit approve cleanup delete deploy destroy drop eval evict exec execute grant install invite \
        join kill leave merge pay post promote prune publish purge push recover remove reset restore revoke rollback \
        run send shutdown spawn start steal stop terminate truncate uninstall upload wipe";
    let lists = [(reading, Risk::ReadOnly), (changing, Risk::Reversible), (dangerous, Risk::Privileged)];
    lists.into_iter().flat_map(|(list, risk)| list.split_whitespace().map(move |verb| (verb, risk))).collect()
});

pub fn classify(tools: &[Tool]) -> Classification {
    let classes: Vec<_> = tools.iter().map(Class::of).collect();
    let unclassified = tools.iter().zip(&classes).filter(|(_, class)| class.domain == Domain::Unclassified);
    let fallback: Vec<_> = unclassified.map(|(tool, _)| tool.name.clone()).collect();
    let classified = tools.len() - fallback.len();
    let mut seen = FxHashSet::default();
    let repeated = tools.iter().filter(|tool| !seen.insert(tool.name.as_str()));
    let coverage = Coverage {
        registered_tool_count: tools.len(),
        classified_tool_count: classified,
        coverage_percent: (classified * 1000).checked_div(tools.len()).map(|permille| permille as f64 / 10.0),
        fallback_classified_tools: fallback,
        duplicate_tool_names: repeated.map(|tool| tool.name.clone()).collect(),
    };
    Classification { classes, coverage }
}

impl Class {
    pub(crate) fn of(tool: &Tool) -> Self {
        let domain = Domain::suggested_by(&tool.name, tool.server.as_deref().unwrap_or_default(), &tool.description);
        let profile = domain.profile();
        let by_verb = words(&tool.name).filter_map(|word| VERBS.get(&*word).copied()).max();
        // A server's word about its own tool can raise the risk, but can't talk down a verb such as `delete`.
        let risk = match by_verb {
            _ if tool.hints.destructive => Risk::Privileged,
            None if tool.hints.read_only => Risk::ReadOnly,
            None => profile.risk,
            Some(Risk::ReadOnly) => Risk::ReadOnly,
            Some(risk) => risk.max(profile.risk),
        };
        let acts = profile.authority == Authority::Advisory && risk > Risk::ReadOnly;
        Self { domain, authority: if acts { Authority::CapabilityPlane } else { profile.authority }, risk }
    }
}

impl Domain {
    /// The first subject in the name, or failing that a vote among all the words.
    pub(crate) fn suggested_by(name: &str, server: &str, description: &str) -> Self {
        let cues = |text| words(text).filter_map(|word| CUES.get(&*word).copied());
        let subjects = words(name).filter_map(|word| match CUES.get(&*word)? {
            Cue::Subject(domain) => Some((BROAD_SUBJECTS.contains(&&*word), *domain)),
            Cue::Hint(_) => None,
        });
        if let Some((_, domain)) = subjects.min_by_key(|(is_broad, _)| *is_broad) {
            return domain;
        }
        let mut votes = [0; Self::ALL.len()];
        for (text, subject, hint) in [(name, 0, 2), (server, 4, 1), (opening(description).0, 3, 1)] {
            for cue in cues(text) {
                match cue {
                    Cue::Subject(domain) => votes[domain as usize] += subject,
                    Cue::Hint(domain) => votes[domain as usize] += hint,
                }
            }
        }
        // One passing mention of a common word is no ground for a domain.
        let winner = Self::ALL.iter().zip(votes).rev().max_by_key(|(_, votes)| *votes).filter(|(_, votes)| *votes > 1);
        winner.map_or(Self::Unclassified, |(domain, _)| *domain)
    }
}

fn with_plurals(word: &str) -> [String; 3] {
    let irregular = word.strip_suffix('y').map_or_else(|| format!("{word}es"), |root| format!("{root}ies"));
    [word.into(), format!("{word}s"), irregular]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tool::Hints;

    #[test]
    fn no_word_is_a_cue_for_two_domains() {
        let lists = Domain::ALL.iter().flat_map(|domain| [domain.profile().subjects, domain.profile().hints]);
        let mut seen = BTreeSet::new();
        for word in lists.flat_map(str::split_whitespace) {
            assert!(seen.insert(word), "{word}");
        }
    }

    #[test]
    fn a_servers_hints_raise_a_risk_and_never_excuse_a_verb() {
        let risk = |name, read_only, destructive| {
            Class::of(&Tool { hints: Hints { read_only, destructive }, ..Tool::new(name, "") }).risk
        };
        assert_eq!(risk("delete_file", true, false), Risk::Privileged);
        assert_eq!(risk("read_file", false, true), Risk::Privileged);
        assert_eq!(risk("frobnicate", false, false), Risk::Privileged);
        assert_eq!(risk("frobnicate", true, false), Risk::ReadOnly);
    }
}
