//! The one error that the board, the wire, the API and the command line all speak.

use std::fmt;
use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::refusal::Reason;
use crate::{Details, Fence, Finding, RequestId};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A stable code for programs, and a message and a next step for people.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Error(Box<Problem>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// Later releases add codes.
    #[schemars(with = "String")]
    pub code: Code,
    pub message: String,
    pub hint: String,
    #[serde(flatten)]
    pub details: Details,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", remote = "Self")]
pub enum Code {
    VerificationFailed,
    NotCovered,
    GateFailed,
    EvidenceMissing,
    /// Written as the reason alone.
    #[serde(skip)]
    Ruflo(Reason),

    InvalidRequest,
    InvalidConfig,
    NotFound,
    TooLarge,
    RequestIdReused,
    DependencyCycle,
    CursorExpired,
    ConfirmationNeeded,
    UnsupportedFormat,
    MalformedEnvelope,
    IncompatiblePeer,
    AddressInUse,
    CommandNotFound,
    CommandNotExecutable,
    SecretFound,

    Held,
    Blocked,
    NothingReady,
    AlreadyExists,
    WaitTimeout,
    Deadlock,
    WorkerStopped,
    WorktreeInUse,
    Closed,
    AlreadyRunning,
    Interrupted,
    CapabilityMissing,
    Unconfined,

    StaleFence,

    NoDaemon,
    NoQuorum,
    OutcomeUnknown,
    StorageFailed,
    Unreachable,
    Overloaded,
    /// The board has put a request off to a later entry. Its node sends it again, so no caller sees this.
    Deferred,
    /// The service was left out of the build, or is switched off.
    Degraded,

    Denied,
    NotHolder,
    InvalidTicket,
    UnknownPeer,
    BadSignature,
    WrongAudience,
    Replayed,

    /// A fault of ours, or a code from a newer release.
    #[serde(other)]
    Internal,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Serialize::serialize(self, f)
    }
}

/// What kind of answer an error is. The number is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    CheckFailed = 1,
    BadInput = 2,
    Unavailable = 3,
    StaleFence = 4,
    CannotTell = 5,
    NotAllowed = 6,
}

impl Code {
    pub fn error(self, message: impl Into<String>, hint: impl Into<String>) -> Error {
        Error(Box::new(Problem { code: self, message: message.into(), hint: hint.into(), details: Details::default() }))
    }

    pub fn class(self) -> Class {
        use Code::*;
        match self {
            VerificationFailed | NotCovered | GateFailed | EvidenceMissing | Ruflo(_) => Class::CheckFailed,
            InvalidRequest | InvalidConfig | NotFound | TooLarge | RequestIdReused | DependencyCycle
            | CursorExpired | ConfirmationNeeded | UnsupportedFormat | MalformedEnvelope | IncompatiblePeer
            | AddressInUse | CommandNotFound | CommandNotExecutable | SecretFound => Class::BadInput,
            Held | Blocked | NothingReady | AlreadyExists | WaitTimeout | WorktreeInUse | Closed | AlreadyRunning
            | Deadlock | WorkerStopped | Interrupted | CapabilityMissing | Unconfined => Class::Unavailable,
            StaleFence => Class::StaleFence,
            NoDaemon | NoQuorum | OutcomeUnknown | StorageFailed | Unreachable | Overloaded | Deferred | Degraded
            | Internal => Class::CannotTell,
            Denied | NotHolder | InvalidTicket | UnknownPeer | BadSignature | WrongAudience | Replayed => {
                Class::NotAllowed
            }
        }
    }
}

impl Error {
    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Code::InvalidRequest.error(message, hint)
    }

    pub fn storage(cause: impl fmt::Display) -> Self {
        Code::StorageFailed.error(
            format!("the node's storage failed: {cause}"),
            "Check the disk's space and health. Once it has room, the node recovers by itself.",
        )
    }

    pub fn internal(cause: impl fmt::Display) -> Self {
        Code::Internal.error(cause.to_string(), "This is a fault in harnessd. Please report it, with the daemon's log.")
    }

    pub fn stale(fence: Fence) -> Self {
        Code::StaleFence
            .error(format!("fence {fence} is not current"), "Stop this work, and claim it again if it is still wanted.")
            .with(|details| details.fence = Some(fence))
    }

    pub fn outcome_unknown(request: &RequestId) -> Self {
        let hint =
            format!("Repeat the command with --request-id {request}. It takes effect once, however often it is sent.");
        Code::OutcomeUnknown
            .error("no decision came in time, so the request may or may not have taken effect", hint)
            .with(|details| details.request_id = Some(request.clone()))
    }

    /// Refuses a collection of `count` things when the limit is lower.
    pub fn at_most(limit: usize, count: usize, things: &str) -> Result<()> {
        if count > limit {
            return Err(
                Code::TooLarge.error(format!("that makes {count} {things}, and the limit is {limit}"), "Use fewer.")
            );
        }
        Ok(())
    }

    pub fn with(mut self, fill: impl FnOnce(&mut Details)) -> Self {
        fill(&mut self.0.details);
        self
    }

    pub fn with_checks(self, checks: Vec<Finding>) -> Self {
        let missing =
            checks.iter().filter(|check| check.receipt.is_none()).map(|check| check.profile.clone()).collect();
        self.with(|details| (details.missing, details.checks) = (missing, checks))
    }

    /// Says where the error arose.
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.message);
        self
    }

    /// An error may quote what it was given, and that may have been a secret in the wrong place.
    pub fn masked(mut self) -> Self {
        let masker = crate::secrets::Masker::default();
        (self.0.message, self.0.hint) = (masker.mask(&self.message), masker.mask(&self.hint));
        self
    }

    pub fn at_line(self, line: usize) -> Self {
        self.context(format_args!("line {line}")).with(|details| details.line = Some(line))
    }
}

impl Deref for Error {
    type Target = Problem;

    fn deref(&self) -> &Problem {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
