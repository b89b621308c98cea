//! What enters a space's log, and what the board answers.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::board::grant::{AddGrant, Grant, RevokeGrant};
use crate::board::guard::AcknowledgeLoss;
use crate::board::landing::{ApproveItem, Land, RejectItem};
use crate::board::lease::{
    Acquire, Acquired, AmendAttempt, ExcuseAttempt, Extend, Finish, Finished, Handoff, KeepAlive, KeptAlive, Lease,
    Renew, TakeOver, Withdraw,
};
use crate::board::member::{
    AdmitMember, AssignRaftId, Govern, Incarnation, IssueTicket, IssuedTicket, Presence, RequestJoin, Roster,
    SetMemberState,
};
use crate::board::work::{
    AddItem, AddNote, AnswerItem, CancelItem, CloseItem, EditItem, ImportItems, Imported, Item, ReopenItem,
};
use crate::board::worker::{ReportWorker, SetPause};
use crate::policy::token::EndTokens;
use crate::policy::{Guarded, Need};
use crate::{Name, RequestId, Result, SpaceTime, Span, Timestamp};

/// A request id is remembered for at least this much space time.
pub const REQUEST_MEMORY: Span = Span::seconds(10 * 60);
pub const MAX_COMMAND_BYTES: usize = 512 * 1024;
pub const MAX_BATCH_BYTES: usize = 3 * MAX_COMMAND_BYTES;
pub const MAX_BATCH_REQUESTS: usize = 128;

/// One entry of the Raft log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The version of the board's rules. A higher one than the board's raises it, from this entry on.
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

/// A command that knows the type of its reply.
pub trait BoardCommand: Into<Command> {
    type Output;

    fn output(reply: Reply) -> Option<Self::Output>;
}

/// A command that needs no handler of its own: the API takes it at `PATH` and submits it to the board as it is.
pub trait DirectCommand:
    BoardCommand<Output: Serialize + DeserializeOwned + JsonSchema + Send>
    + Guarded
    + DeserializeOwned
    + JsonSchema
    + Send
    + 'static
{
    const PATH: &str;
}

/// What [`visit_direct_commands`] calls for each [`DirectCommand`].
pub trait Visitor {
    fn visit<C: DirectCommand>(self) -> Self;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    Item(Box<Item>),
    Imported(Imported),
    Acquired(Acquired),
    Lease(Box<Lease>),
    Finished(Finished),
    #[serde(rename = "upkept")]
    KeptAlive(KeptAlive),
    #[serde(rename = "issued")]
    IssuedTicket(IssuedTicket),
    Roster(Roster),
    Grant(Grant),
    Noted(Noted),
}

/// The answer to a command that has nothing to tell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Noted {}

macro_rules! commands {
    ($($name:literal $command:ident => $reply:ident($output:ty) $(at $path:literal)?,)+) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Command {
            $(#[serde(rename = $name)] $command($command),)+
        }

        pub fn visit_direct_commands<V: Visitor>(visitor: V) -> V {
            $($(let (visitor, _) = (visitor.visit::<$command>(), $path);)?)+
            visitor
        }

        $($(impl DirectCommand for $command {
            const PATH: &str = concat!("/v1/", $path);
        })?)+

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

        impl BoardCommand for $command {
            type Output = $output;

            fn output(reply: Reply) -> Option<$output> {
                match reply {
                    Reply::$reply(output) => Some(output),
                    _ => None,
                }
            }
        })+
    };
}

// Each row: the name in the log, which never changes; the type; its reply; and for a direct command, its API path.
commands! {
    "addItem" AddItem => Item(Box<Item>),
    "editItem" EditItem => Item(Box<Item>) at "work/edit",
    "addNote" AddNote => Item(Box<Item>) at "work/note",
    "cancelItem" CancelItem => Item(Box<Item>),
    "reopenItem" ReopenItem => Item(Box<Item>) at "work/reopen",
    "closeItem" CloseItem => Item(Box<Item>) at "work/close",
    "answerItem" AnswerItem => Item(Box<Item>) at "work/answer",
    "importItems" ImportItems => Imported(Imported),
    "acquire" Acquire => Acquired(Acquired),
    "renew" Renew => Lease(Box<Lease>),
    "extend" Extend => Lease(Box<Lease>),
    "handoff" Handoff => Lease(Box<Lease>),
    "takeOver" TakeOver => Lease(Box<Lease>),
    "finish" Finish => Finished(Finished),
    "amendAttempt" AmendAttempt => Noted(Noted),
    "excuseAttempt" ExcuseAttempt => Noted(Noted) at "work/excuse",
    "reportWorker" ReportWorker => Noted(Noted),
    "setPause" SetPause => Noted(Noted) at "workers/pause",
    "land" Land => Noted(Noted),
    "approveItem" ApproveItem => Item(Box<Item>) at "work/approve",
    "rejectItem" RejectItem => Item(Box<Item>) at "work/reject",
    "withdraw" Withdraw => Noted(Noted),
    "heed" AcknowledgeLoss => Noted(Noted) at "guards/heed",
    "upkeep" KeepAlive => KeptAlive(KeptAlive),
    "issue" IssueTicket => IssuedTicket(IssuedTicket),
    "admit" AdmitMember => Roster(Roster),
    "apply" RequestJoin => Noted(Noted),
    "govern" Govern => Roster(Roster),
    "reseat" AssignRaftId => Roster(Roster),
    "presence" Presence => Noted(Noted),
    "become" SetMemberState => Noted(Noted),
    "endTokens" EndTokens => Noted(Noted),
    "addGrant" AddGrant => Grant(Grant),
    "revokeGrant" RevokeGrant => Grant(Grant) at "grants/revoke",
}
