//! The output of runs. Only the node that ran a command keeps it, and its receipt vouches for it.

use std::time::Duration;

use harness_board::table::{Lookup, Tables};
use harness_proto::api::ShownLogs;
use harness_proto::ledger::evidence::Logs;
use harness_proto::wire::message::GetOutput;
use harness_proto::{Code, Digest, Error, NodeId, Result};

use super::Ledger;
use super::tables::{self, Counters, KeptOutput};
use crate::net::Priority;
use crate::runtime::first_ok;

/// The limit on kept output in each space. The oldest is deleted first.
const MAX_KEPT_BYTES: usize = 256 << 20;
const ASK_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) fn keep(tables: &mut impl Tables, counters: &mut Counters, receipt: Digest, logs: &Logs) -> Result<()> {
    if *logs == Logs::default() {
        return Ok(());
    }
    let kept = KeptOutput { number: counters.filed, receipt, bytes: logs.stdout.len() + logs.stderr.len() };
    counters.output_bytes += kept.bytes;
    tables.put(tables::output(receipt), logs)?;
    tables.put(tables::kept_outputs().number(kept.number), &kept)?;
    while counters.output_bytes > MAX_KEPT_BYTES
        && let Some(oldest) = tables.list(tables::kept_outputs().all(), 1)?.pop()
    {
        counters.output_bytes -= oldest.bytes;
        tables.delete(tables::output(oldest.receipt));
        tables.delete(tables::kept_outputs().number(oldest.number));
    }
    Ok(())
}

impl Ledger {
    /// A run's output from whichever node has it, checked against its receipt.
    pub async fn logs(&self, typed: &str) -> Result<ShownLogs> {
        let found = self.look_up(typed)?;
        let (id, receipt) = (found.leaf.id(), found.verified(self.space)?);
        let run = receipt.run.ok_or_else(|| {
            Error::invalid(format!("that is a {} receipt, which has no output", receipt.kind), "Give a run's receipt.")
        })?;
        let (node, name) = (receipt.node_id, receipt.node);
        if run.output.logs == Logs::default().digest()? {
            return Ok(ShownLogs { id, logs: Logs::default() });
        }
        let logs = match self.fetch_output(node, id).await {
            Err(error) if error.code == Code::Unreachable => {
                self.fetch_through_others(node, id).await.ok_or_else(|| {
                    let message = format!("only {name} has the output of this run, and it can't be reached");
                    Code::Unreachable.error(message, "Try again when that node is up.")
                })?
            }
            logs => logs.map_err(|error| error.context(format_args!("on {name}")))?,
        };
        if logs.digest()? != run.output.logs {
            let message = format!("the output from {name} is not what its receipt binds");
            return Err(Code::VerificationFailed.error(message, "Don't rely on it."));
        }
        Ok(ShownLogs { id, logs })
    }

    /// Reads the output from this node's store if this is `node`, and otherwise asks `node` over a direct link.
    pub async fn fetch_output(&self, node: NodeId, receipt: Digest) -> Result<Logs> {
        if node != self.members.net.id() {
            let message = GetOutput { node, receipt };
            return self.members.net.require_link(node)?.ask(self.space, &message, Priority::Bulk, ASK_TIMEOUT).await;
        }
        self.tables.get(&tables::output(receipt))?.ok_or_else(|| {
            Code::NotFound.error("the output of this run is no longer kept", "Its receipt still has its digests.")
        })
    }

    async fn fetch_through_others(&self, node: NodeId, receipt: Digest) -> Option<Logs> {
        let message = GetOutput { node, receipt };
        let links = self.members.net.links_to(self.roster().present().map(|member| member.id).filter(|id| *id != node));
        first_ok(links.iter().map(|link| link.ask(self.space, &message, Priority::Bulk, ASK_TIMEOUT))).await
    }
}
