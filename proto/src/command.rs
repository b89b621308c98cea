//! What enters a space's log, and what the board answers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::grant::{AddGrant, Grant, RevokeGrant};
use crate::guard::Heed;
use crate::lease::{
    Acquire, Acquired, Extend, Finish, Finished, Handoff, Lease, Renew, TakeOver, Upkeep, Upkept, Withdraw,
};
use crate::member::{Admit, Apply, Become, Govern, Incarnation, Issue, Issued, Presence, Reseat, Roster};
use crate::policy::{Guarded, Need};
use crate::work::{AddItem, AddNote, CancelItem, EditItem, ImportItems, Imported, Item, ReopenItem};
use crate::{Name, RequestId, Result, SpaceTime, Span, Timestamp};

/// A request id is remembered for at least this much space time.
pub const REQUEST_MEMORY: Span = Span::seconds(10 * 60);
pub const MAX_COMMAND_BYTES: usize = 512 * 1024;
pub const MAX_BATCH_BYTES: usize = 3 * MAX_COMMAND_BYTES;
pub const MAX_BATCH_REQUESTS: usize = 128;

/// One entry of the Raft log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The version of the board's rules that it is to be applied under.
    pub rules: u32,
    pub time: SpaceTime,
    /// The leader's wall clock, so that every replica dates events alike.
    pub wall: Timestamp,
    /// The envelope of a [`Signed`] batch. An entry with none is a tick, and only moves time.
    pub batch: Option<String>,
}

/// The message that a node signs for its own agents.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Signed {
    #[serde(rename = "board.batch")]
    Batch { incarnation: Incarnation, requests: Vec<Request> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub id: RequestId,
    pub agent: Name,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub result: Result<Reply>,
    /// This is the remembered outcome of an earlier request with the same id.
    pub replayed: bool,
}

/// A command that knows the type of its answer.
pub trait Order: Into<Command> {
    type Answer;

    fn answer(reply: Reply) -> Option<Self::Answer>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    Item(Box<Item>),
    Imported(Imported),
    Acquired(Acquired),
    Lease(Box<Lease>),
    Finished(Finished),
    Upkept(Upkept),
    Issued(Issued),
    Roster(Roster),
    Grant(Grant),
    Noted(Noted),
}

/// The answer to a command that has nothing to tell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Noted {}

macro_rules! commands {
    ($($command:ident => $reply:ident($answer:ty),)+) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub enum Command {
            $($command($command),)+
        }

        impl Guarded for Command {
            fn need(&self) -> Need {
                match self {
                    $(Self::$command(command) => command.need(),)+
                }
            }

            fn needs(&self) -> Vec<Need> {
                match self {
                    $(Self::$command(command) => command.needs(),)+
                }
            }
        }

        $(impl From<$command> for Command {
            fn from(command: $command) -> Self {
                Self::$command(command)
            }
        }

        impl Order for $command {
            type Answer = $answer;

            fn answer(reply: Reply) -> Option<$answer> {
                match reply {
                    Reply::$reply(answer) => Some(answer),
                    _ => None,
                }
            }
        })+
    };
}

commands! {
    AddItem => Item(Box<Item>),
    EditItem => Item(Box<Item>),
    AddNote => Item(Box<Item>),
    CancelItem => Item(Box<Item>),
    ReopenItem => Item(Box<Item>),
    ImportItems => Imported(Imported),
    Acquire => Acquired(Acquired),
    Renew => Lease(Box<Lease>),
    Extend => Lease(Box<Lease>),
    Handoff => Lease(Box<Lease>),
    TakeOver => Lease(Box<Lease>),
    Finish => Finished(Finished),
    Withdraw => Noted(Noted),
    Heed => Noted(Noted),
    Upkeep => Upkept(Upkept),
    Issue => Issued(Issued),
    Admit => Roster(Roster),
    Apply => Noted(Noted),
    Govern => Roster(Roster),
    Reseat => Roster(Roster),
    Presence => Noted(Noted),
    Become => Noted(Noted),
    AddGrant => Grant(Grant),
    RevokeGrant => Grant(Grant),
}
