//! Messages between agents.

use std::fmt;
use std::str::FromStr;

use crate::{Agent, Digest, Error, ItemId, Name, Recipient, RequestId, Result, Span, Text, Timestamp};

pub const DEFAULT_MAIL_TTL: Span = Span::days(7);
pub const MAX_MAIL_TTL: Span = Span::days(30);

checked_text!(
    /// A message's id, or the start of one.
    MessageId, "message id", 20, |text| {
        let valid = !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if valid { Ok(()) } else { Err("it is the lower-case hex that `send` or `inbox` printed") }
    }
);

keywords! {
    /// How far a message has come, least first.
    MailState, "message state" {
        /// It will never be read: it expired, or its recipient's node left or refused it.
        Dead = "dead",
        Queued = "queued",
        /// It is durable on its recipient's node.
        Delivered = "delivered",
        Acknowledged = "acknowledged",
    }
}

keywords! {
    AgentState, "agent state" {
        Working = "working",
        Idle = "idle",
        Gone = "gone",
    }
}

/// Whom a message is for.
#[derive(Clone, PartialEq)]
pub enum Audience {
    Agent(Recipient),
    /// Whoever holds the item when the message is sent.
    Holder(ItemId),
    All,
}

shapes! {
    replies {
        pub struct Posted {
            pub id: MessageId,
            pub to: String,
            pub state: MailState,
            /// Why it is dead.
            pub reason: Option<String>,
            pub body: Text,
            pub sent_at: Timestamp,
            pub expires_at: Timestamp,
        }

        #[derive(Default)]
        pub struct DeadMail {
            /// The newest, with the start of each body.
            pub messages: Vec<DeadLetter>,
            /// Some were left out, or not looked at.
            pub truncated: bool,
            /// The members that didn't answer.
            pub unreachable: Vec<Name>,
        }

        pub struct DeadLetter {
            /// `agent@node`.
            pub from: String,
            #[serde(flatten)]
            pub posted: Posted,
        }
    }
}

impl MessageId {
    /// A retry gives the same id, and nobody else can make it.
    pub fn of(sender: &Agent, request: &RequestId) -> Result<Self> {
        Digest::of(format!("{} {} {request}", sender.node, sender.name)).hex()[..Self::MAX_BYTES].parse()
    }
}

impl FromStr for Audience {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some((kind, id)) if kind.eq_ignore_ascii_case("item") => id.parse().map(Self::Holder),
            _ if text.eq_ignore_ascii_case("all") => Ok(Self::All),
            _ => text.parse().map(Self::Agent),
        }
    }
}

impl fmt::Display for Audience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(agent) => agent.fmt(f),
            Self::Holder(item) => write!(f, "item:{item}"),
            Self::All => f.write_str("all"),
        }
    }
}

serde_as_text!(Audience);
