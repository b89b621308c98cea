//! What a node and its leader check before a command enters the log, where every replica would have to work through it.

use harness_proto::board::command::{Command, MAX_BATCH_BYTES, MAX_BATCH_REQUESTS, MAX_COMMAND_BYTES, Request, Signed};
use harness_proto::board::lease::{Acquire, Extend, Hold, KeepAlive, Target};
use harness_proto::wire::ingress::{self, Inbound, Parsed};
use harness_proto::{Agent, Code, Error, NodeId, Result, Scope, canonical};

use crate::Board;
use crate::budget::{Budget, Terms};
use crate::holds::{HoldSet, check_globs, check_hold, merge};
use crate::items::{ItemRecord, NEWCOMER};
use crate::table::Tables;

/// The most items, leases and waiters that one batch may add or renew in bulk.
pub const MAX_BATCH_RECORDS: usize = 4096;
/// A command is light up to this many of them.
pub const LIGHT_RECORDS: usize = 256;
const LIGHT_PATHS: usize = 32;
const LIGHT_COMMAND_BYTES: usize = 32 * 1024;
const LIGHT_BATCH_BYTES: usize = 256 * 1024;

/// Whether something takes long enough to apply that others would notice.
#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    Light,
    Heavy,
}

/// A batch that is fit for the log.
pub struct CheckedBatch<'a> {
    pub load: Load,
    parsed: Inbound<Signed, Parsed<'a>>,
}

/// A batch whose signature is good. Who signed it, and when, is for the board to judge as of its entry.
pub struct VerifiedBatch(pub(crate) Inbound<Signed, ingress::Signed>);

impl CheckedBatch<'_> {
    pub fn verify(self) -> Result<VerifiedBatch> {
        self.parsed.verify().map(VerifiedBatch)
    }
}

/// How many records a command adds or renews in bulk. Adding an item costs as much as renewing four.
pub fn bulk_records(command: &Command) -> usize {
    match command {
        Command::ImportItems(import) => 4 * import.items.len() + import.awaiting.len() + import.complete.len(),
        Command::KeepAlive(KeepAlive { renew, waiters, abandon }) => renew.len() + waiters.len() + abandon.len(),
        _ => 0,
    }
}

/// Refuses a request that no batch may hold. Returns its canonical text.
pub fn check_request(request: &Request) -> Result<String> {
    let text =
        canonical::to_string(request).map_err(|cause| Error::invalid(cause.to_string(), "Use a smaller number."))?;
    Error::at_most(MAX_COMMAND_BYTES, text.len(), "bytes in one request")?;
    Error::at_most(MAX_BATCH_RECORDS, bulk_records(&request.command), "records in one request")?;
    Ok(text)
}

/// The parser of every command is large, and each crate that named it would get a copy.
#[inline(never)]
pub fn parse_batch(envelope: &str) -> Result<Inbound<Signed, Parsed<'_>>> {
    Inbound::parse(envelope.as_bytes(), MAX_BATCH_BYTES)
}

/// Refuses a batch that would halt the replicas, or hold them up. The leader calls this before it appends any batch.
pub fn check_batch(envelope: &str) -> Result<CheckedBatch<'_>> {
    let parsed = parse_batch(envelope)?;
    let Signed::Batch { requests, .. } = parsed.unverified();
    let records = requests.iter().map(|request| bulk_records(&request.command)).sum();
    Error::at_most(MAX_BATCH_REQUESTS, requests.len(), "requests in a batch")?;
    Error::at_most(MAX_BATCH_RECORDS, records, "records in a batch")?;
    if envelope.len() > MAX_COMMAND_BYTES {
        requests.iter().try_for_each(|request| check_request(request).map(drop))?;
    }
    let is_heavy = envelope.len() > LIGHT_BATCH_BYTES || records > 4 * LIGHT_RECORDS;
    Ok(CheckedBatch { load: if is_heavy { Load::Heavy } else { Load::Light }, parsed })
}

/// Refuses a command that names globs which are too costly for any board.
pub fn check_named_globs(command: &Command) -> Result<()> {
    match command {
        Command::ImportItems(import) => import.items.iter().try_for_each(|item| check_globs(&item.paths)),
        command => check_globs(named_paths(command)),
    }
}

fn named_paths(command: &Command) -> Vec<&Scope> {
    match command {
        Command::AddItem(add) => add.paths.iter().collect(),
        Command::EditItem(edit) => edit.paths.add.iter().collect(),
        command => named_hold(command).into_iter().flat_map(|hold| &hold.paths).collect(),
    }
}

fn named_hold(command: &Command) -> Option<&Hold> {
    match command {
        Command::Acquire(Acquire { hold, .. }) | Command::Extend(Extend { hold, .. }) => Some(hold),
        _ => None,
    }
}

impl<T: Tables> Board<T> {
    /// Tells the load of a request of this many bytes, with no more work than a light one takes.
    pub fn load_of(&self, node: NodeId, request: &Request, bytes: usize) -> Load {
        let is_light = bytes <= LIGHT_COMMAND_BYTES
            && bulk_records(&request.command) <= LIGHT_RECORDS
            && named_paths(&request.command).len() <= LIGHT_PATHS
            && check_named_globs(&request.command).is_ok()
            && self.rehearse(node, request, Terms::Quick).is_ok();
        if is_light { Load::Light } else { Load::Heavy }
    }

    /// Refuses a request that would run over its budget on this replica as it is now.
    pub fn check_budget(&self, node: NodeId, request: &Request) -> Result<()> {
        self.rehearse(node, request, Terms::Full)
    }

    /// Runs the searches that a request needs. Any refusal but that of the budget is left for the log to give.
    fn rehearse(&self, node: NodeId, request: &Request, terms: Terms) -> Result<()> {
        if named_hold(&request.command).is_none_or(|hold| check_hold(hold).is_err()) {
            return Ok(());
        }
        let (agent, budget) = (Agent { node, name: request.agent.clone() }, &mut Budget::new(terms));
        let searched = match &request.command {
            Command::Extend(Extend { fence, hold, .. })
            | Command::Acquire(Acquire { target: Some(Target::Lease { fence }), hold, .. }) => {
                let Some(lease) = self.leases.get(*fence) else { return Ok(()) };
                self.check_extension(lease, hold, budget).map_err(Error::from)
            }
            Command::Acquire(ask) => {
                let item = if let Some(Target::Item { id, .. }) = &ask.target { self.items.open(id) } else { None };
                let Ok(hold) = merge(item.map(ItemRecord::hold).unwrap_or_default(), &ask.hold) else { return Ok(()) };
                if terms == Terms::Quick && hold.paths.len() > LIGHT_PATHS {
                    return Err(budget.refusal());
                }
                let hold_set = HoldSet::new(item.map(|item| &item.id), &hold, ask.shared);
                let available = self.check_available(&hold_set, NEWCOMER, budget).map_err(|refusal| refusal.error);
                available.and_then(|()| self.leases.holds.check_room(&agent, &hold_set))
            }
            _ => Ok(()),
        };
        searched
            .or_else(|error| if matches!(error.code, Code::TooLarge | Code::Deferred) { Err(error) } else { Ok(()) })
    }
}
