//! The `[[notify]]` sections.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use harness_proto::board::event::Event;
use harness_proto::{Error, EventKind, Result, serde_as_text};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::project::Argv;

const NEEDS_YOU: &str = "needs-you";

/// Runs a command or posts to a URL, once for each event.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    /// `needs-you`, or any kind of event that `watch` prints, such as `landed` or `worker-stopped`. Default: `["needs-you"]`.
    #[serde(default = "default_triggers")]
    pub on: BTreeSet<Trigger>,
    /// A program and its arguments. It gets the event as JSON on standard input.
    pub command: Option<Argv>,
    /// In place of `command`, the `https` or `http` address to post that JSON to.
    pub url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    NeedsYou,
    Kind(EventKind),
}

fn default_triggers() -> BTreeSet<Trigger> {
    [Trigger::NeedsYou].into()
}

impl Notify {
    pub fn is_for(&self, event: &Event) -> bool {
        self.on.contains(&Trigger::Kind(event.kind)) || (self.on.contains(&Trigger::NeedsYou) && event.needs_a_person())
    }
}

impl FromStr for Trigger {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case(NEEDS_YOU) {
            return Ok(Self::NeedsYou);
        }
        text.parse()
            .map(Self::Kind)
            .map_err(|error: Error| Error::invalid(format!("{error}, or {NEEDS_YOU}"), &error.hint))
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeedsYou => f.pad(NEEDS_YOU),
            Self::Kind(kind) => kind.fmt(f),
        }
    }
}

serde_as_text!(Trigger);
