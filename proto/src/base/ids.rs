use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::canonical::MAX_SAFE_INTEGER;
use crate::{Error, Name, Result};

pub const MAX_MEMBERS: usize = 256;

/// A member's number in its Raft group: small, allocated by the board, and never given twice.
pub type RaftId = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SpaceId(#[schemars(with = "String")] pub Uuid);

/// The number of a lease. It rises with every grant in a space and never repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Fence(pub u64);

/// A place in a space's queue. Lower numbers came first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct WaiterId(pub u64);

impl fmt::Display for SpaceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Fence {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().ok().filter(|number| *number <= MAX_SAFE_INTEGER).map(Self).ok_or_else(|| {
            Error::invalid(
                format!("{text:?} is not a fence, the number that `claim` or `lock` gives a lease"),
                "Name an item with --item, and run a check with `run --check`.",
            )
        })
    }
}

/// `agent@node`, or an agent of that name on any node.
#[derive(Clone, PartialEq)]
pub struct Recipient {
    pub agent: Name,
    pub node: Option<Name>,
}

impl FromStr for Recipient {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.split_once('@') {
            Some((agent, node)) => Self { agent: agent.parse()?, node: Some(node.parse()?) },
            None => Self { agent: text.parse()?, node: None },
        })
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(node) => write!(f, "{}@{node}", self.agent),
            None => self.agent.fmt(f),
        }
    }
}

serde_as_text!(Recipient);
