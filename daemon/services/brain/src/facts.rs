//! What is known about a tool. No fact is inferred from another.

use std::fmt;

use serde::{Serialize, Serializer};

/// In JSON, `true`, `false` or `"unknown"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fact {
    Yes,
    No,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Facts {
    pub registered: Fact,
    pub configured: Fact,
    pub reachable: Fact,
    pub healthy: Fact,
    pub authorized: Fact,
}

/// What each fact means, for readers of the JSON.
#[derive(Serialize)]
pub struct TruthModel {
    catalogued: &'static str,
    registered: &'static str,
    configured: &'static str,
    reachable: &'static str,
    healthy: &'static str,
    authorized: &'static str,
}

pub const TRUTH_MODEL: TruthModel = TruthModel {
    catalogued: "The taxonomy has a place for it, which is no sign that it is here.",
    registered: "A registry listed it.",
    configured: "A host's settings in this repository name its server and leave it on.",
    reachable: "Its server answered a probe within the last day. For our own tools, the daemon answers now.",
    healthy: "That probe ended without an error. For our own tools, the space has a quorum.",
    authorized: "A host's settings allow or deny it outright. For a remote server, true needs a sign-in that it accepted.",
};

/// Something that only a daemon can tell.
#[derive(Serialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum Observation<T> {
    Observed(T),
    Unknown { reason: String },
}

impl Fact {
    /// What all of them say, if they agree.
    pub(crate) fn shared(facts: impl IntoIterator<Item = Self>) -> Self {
        facts.into_iter().reduce(|a, b| if a == b { a } else { Self::Unknown }).unwrap_or_default()
    }
}

impl From<bool> for Fact {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Yes => "yes",
            Self::No => "no",
            Self::Unknown => "unknown",
        })
    }
}

impl Serialize for Fact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Unknown => serializer.collect_str(self),
            known => serializer.serialize_bool(*known == Self::Yes),
        }
    }
}

impl Facts {
    /// The facts about a tool that is known only from a list.
    pub fn listed() -> Self {
        Self { registered: Fact::Yes, ..Self::default() }
    }

    /// The facts that a group of tools has in common. An empty group is not registered.
    pub(crate) fn shared(all: impl Iterator<Item = Self> + Clone) -> Self {
        let shared = |fact: fn(Self) -> Fact| Fact::shared(all.clone().map(fact));
        Self {
            registered: all.clone().any(|facts| facts.registered == Fact::Yes).into(),
            configured: shared(|facts| facts.configured),
            reachable: shared(|facts| facts.reachable),
            healthy: shared(|facts| facts.healthy),
            authorized: shared(|facts| facts.authorized),
        }
    }

    /// The names of the facts that are not known to hold.
    pub(crate) fn in_doubt(self) -> Vec<&'static str> {
        let named = [
            ("configured", self.configured),
            ("reachable", self.reachable),
            ("healthy", self.healthy),
            ("authorized", self.authorized),
        ];
        named.into_iter().filter(|(_, fact)| *fact != Fact::Yes).map(|(name, _)| name).collect()
    }

    /// Something observed says that a call would fail.
    pub(crate) fn rule_out_use(self) -> bool {
        [self.configured, self.authorized].contains(&Fact::No)
    }
}

impl<T> Observation<T> {
    pub fn observed(&self) -> Option<&T> {
        match self {
            Self::Observed(value) => Some(value),
            Self::Unknown { .. } => None,
        }
    }
}

impl<T> From<harness_proto::Result<T>> for Observation<T> {
    fn from(result: harness_proto::Result<T>) -> Self {
        result.map_or_else(|error| Self::Unknown { reason: error.to_string() }, Self::Observed)
    }
}
