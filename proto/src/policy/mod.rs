//! What a policy decides about: each call, command and message names one action.

/// Implements `Guarded`: as `Type, ... => Action;`, or as `Type: |call| need;` where the need depends on the call.
#[macro_export]
macro_rules! needs {
    ($($($type:ty),+ => $action:ident;)+) => {
        $($(impl $crate::policy::Guarded for $type {
            fn need(&self) -> $crate::policy::Need {
                $crate::policy::Action::$action.into()
            }
        })+)+
    };
    ($($type:ty: |$call:ident| $need:expr;)+) => {
        $(impl $crate::policy::Guarded for $type {
            fn need(&self) -> $crate::policy::Need {
                let $call = self;
                $need
            }
        })+
    };
}

pub mod token;

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, ItemId, Result, Scope};

keywords! {
    Group, "group of actions" {
        Read = "read",
        Work = "work",
        Govern = "govern",
        Admin = "admin",
        /// What nodes ask of each other.
        Wire = "wire",
        /// What comes from outside the federation.
        Outside = "outside",
    }
}

macro_rules! actions {
    ($($group:ident: $($action:ident = $word:literal),+;)+) => {
        keywords! { Action, "action" { $($($action = $word,)+)+ } }

        impl Action {
            pub fn group(self) -> Group {
                match self {
                    $($(Self::$action)|+ => Group::$group,)+
                }
            }
        }
    };
}

actions! {
    Read: Status = "status", ReadWork = "work.read", ReadLeases = "leases.read", ReadReceipts = "receipts.read",
        ReadMail = "mail.read", ReadPeers = "peers.read", Edit = "edit", CallTool = "mcp.call",
        ReadRouter = "route.read";
    Work: AddWork = "work.add", EditWork = "work.edit", NoteWork = "work.note", CancelWork = "work.cancel",
        Claim = "claim", Lock = "lock", Keep = "leases.keep", Handoff = "handoff", Finish = "finish",
        Record = "run.record", ReadOutput = "output.read", SendMail = "mail.send", Publish = "publish", Tokens = "tokens",
        Route = "route", TrainRouter = "route.train", Audit = "audit.record", Evolve = "evolve.record",
        Promote = "promote";
    Govern: Invite = "invite", Approve = "approve", Suspend = "suspend", Evict = "evict", Steal = "steal",
        Grant = "grant", Review = "work.review", Land = "land", Pause = "pause", Recover = "recover", Oversee = "mail.oversee";
    Admin: Administer = "node.admin";
    Wire: Join = "join", Sync = "sync", Propose = "propose", Raft = "raft";
    Outside: RufloMessage = "ruflo.message", ProductAction = "product.action";
}

keywords! {
    /// The way by which a request came.
    Via, "way in" {
        Socket = "socket",
        Mcp = "mcp",
        Token = "token",
        /// A process that descends from an attempt, a check or `prepare`, asking to govern or administer.
        Attempt = "attempt",
        Peer = "peer",
        Bridge = "bridge",
    }
}

/// An action, and what it is about.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Need {
    pub action: Action,
    pub item: Option<String>,
    /// Each path and each resource is decided by itself.
    #[serde(default)]
    pub paths: Vec<String>,
    #[serde(default)]
    pub resources: Vec<String>,
    /// The recipient, the tool, the node or the kind that is acted on.
    pub target: Option<String>,
}

/// Nothing is served, proposed or accepted that can't say what it needs.
pub trait Guarded: Serialize + Sized {
    fn need(&self) -> Need;

    /// The main need, and then those of whatever else the request does.
    fn needs(&self) -> Vec<Need> {
        vec![self.need()]
    }

    /// Refuses secrets in text that would leave the node.
    fn check_text(&self) -> Result<()> {
        let action = self.need().action;
        let spreads = action == Action::Steal || (action.group() == Group::Work && action != Action::Publish);
        if spreads { crate::secrets::refuse_in(self) } else { Ok(()) }
    }
}

/// A receipt's record of a request that policy refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Denial {
    pub principal: String,
    pub action: Action,
    pub via: Via,
    pub about: Option<String>,
    /// Those that forbade it. With none, no rule permitted it.
    pub rules: Vec<String>,
    /// It went through, since the rules against it are only being observed.
    pub observed: bool,
    /// How many denials got no receipt since the last that did.
    pub suppressed: u64,
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {}",
            self.principal,
            if self.observed { "would be denied" } else { "was denied" },
            self.action
        )?;
        self.about.iter().try_for_each(|about| write!(f, " on {about}"))?;
        if self.rules.is_empty() { Ok(()) } else { write!(f, " by {}", self.rules.join(", ")) }
    }
}

impl Action {
    /// The actions that a word names: one, or a group.
    pub fn named(word: &str) -> Result<BTreeSet<Self>> {
        match word.parse::<Group>() {
            Ok(group) => Ok(Self::ALL.iter().copied().filter(|action| action.group() == group).collect()),
            Err(_) => word.parse().map(|action| [action].into()).map_err(|error: Error| error.context("not a group")),
        }
    }
}

impl From<Action> for Need {
    fn from(action: Action) -> Self {
        Self { action, item: None, paths: Vec::new(), resources: Vec::new(), target: None }
    }
}

impl Need {
    pub fn on(action: Action, target: impl ToString) -> Self {
        Self { target: Some(target.to_string()), ..action.into() }
    }

    pub(crate) fn about<'a>(action: Action, item: Option<&ItemId>, paths: impl IntoIterator<Item = &'a Scope>) -> Self {
        let paths = paths.into_iter().map(|scope| scope.path().to_string()).collect();
        Self { item: item.map(ToString::to_string), paths, ..action.into() }
    }
}
