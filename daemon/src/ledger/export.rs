//! `receipts export`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufWriter, Seek, Write};

use harness_proto::api::{ExportFormat, ExportReceipts, MAX_PAGE};
use harness_proto::crypto::merkle::inclusion_proof;
use harness_proto::ledger::bundle::{self, Entry, Heading, Line, Writer};
use harness_proto::ledger::checkpoint::LogId;
use harness_proto::ledger::receipt::{Position, Receipt};
use harness_proto::{Code, Error, Result, canonical};

use super::query::Found;
use super::{Ledger, tables};
use crate::runtime::wall_clock;

impl Ledger {
    /// Writes the export to a nameless file.
    pub fn export(&self, ask: &ExportReceipts) -> Result<File> {
        let mut file = BufWriter::new(tempfile::tempfile_in(&self.scratch).map_err(Error::storage)?);
        let mut write = |text: String| file.write_all(text.as_bytes()).map_err(Error::storage);
        match ask.format {
            ExportFormat::Bundle => self.write_bundle(ask, &mut write)?,
            ExportFormat::Dsse => self.for_each(ask, |found| match found.parsed()? {
                // A statement has no place to say so.
                Receipt { node_id, node, change: None, .. } if self.has_forked(node_id) => Err(bundle::forked(&node)),
                _ => self
                    .check_held(&found)
                    .and_then(|()| write(bundle::dsse_line(&self.members.net.key(), &found.leaf)?)),
            })?,
        }
        let mut file = file.into_inner().map_err(Error::storage)?;
        file.rewind().map_err(Error::storage)?;
        Ok(file)
    }

    fn write_bundle(&self, ask: &ExportReceipts, write: &mut impl FnMut(String) -> Result<()>) -> Result<()> {
        let mut bundle = Writer::default();
        let node_id = self.members.net.id();
        let filter = ask.filter.clone();
        let (roster, (_, incomplete)) = (self.roster(), self.gaps());
        let format = bundle::FORMAT;
        let space = self.space;
        let node = roster.name_of(node_id).parse()?;
        let forked = roster.members.iter().map(|member| member.id).filter(|id| self.has_forked(*id)).collect();
        let retirements = self.retirements();
        let heading = Heading {
            format,
            space,
            node,
            node_id,
            at: wall_clock(),
            filter,
            incomplete,
            forked,
            retirements: retirements.clone(),
        };
        write(bundle.line(&Line::HarnessdBundle(heading))?)?;

        let mut heads = BTreeMap::new();
        self.for_each(ask, |Found { leaf, position }| {
            let log = position.map(|position| position.log);
            let covered = |heads: &BTreeMap<LogId, u64>| {
                position.filter(|Position { log, index }| heads.get(log).is_some_and(|size| index < size))
            };
            // A log's checkpoint comes before its first receipt, and again if the log has grown since.
            if let Some(Position { log, index }) = position.filter(|_| covered(&heads).is_none())
                && let Some((checkpoint, _)) = self.witnessed(&self.record_of(log), index)?
            {
                heads.insert(log, checkpoint.head.size);
                write(bundle.line(&Line::Checkpoint(checkpoint.note()))?)?;
            }
            let (position, mut proof) = (covered(&heads), Vec::new());
            if let Some(Position { log, index }) = position {
                proof = inclusion_proof(index, heads[&log], &tables::hashes(&self.tables, log))?;
            } else if log.is_some_and(|log| log.writer().is_none()) {
                // This receipt is still being indexed, so it came after the export began.
                return Ok(());
            }
            // Only its log can show that a receipt is from before a rotation, and that has not arrived.
            if let Some(signed) = leaf.clone().signed().filter(|_| position.is_none())
                && retirements.get(&signed.verify(space)?.node_id).is_some_and(|rotation| !rotation.covers(&signed))
            {
                return Ok(());
            }
            let entry = Entry {
                id: leaf.id(),
                receipt: canonical::parse(&leaf.text)?,
                signature: leaf.signature,
                position,
                proof,
            };
            write(bundle.line(&Line::Entry(entry))?)
        })?;
        write(bundle.seal(&self.members.net.key())?)
    }

    /// The receipts that match, each with the runs that it rests on. This node is about to sign them, so it checks each.
    fn for_each(&self, ask: &ExportReceipts, mut visit: impl FnMut(Found) -> Result<()>) -> Result<()> {
        let mut start = None;
        let mut left = ask.limit.unwrap_or(usize::MAX);
        let mut cited = BTreeSet::new();
        while left > 0 {
            let page;
            (page, start) = self.search(&ask.filter, start, left.min(MAX_PAGE))?;
            left = if start.is_some() { left - page.len() } else { 0 };
            for (found, Receipt { change, gate, .. }) in page {
                if cited.remove(&found.leaf.id()) {
                    continue;
                }
                let passes = gate.into_iter().flat_map(|gate| gate.checks).filter_map(|check| check.receipt);
                let runs = change.into_iter().flat_map(|change| change.evidence).chain(passes);
                let runs = runs.filter(|id| cited.insert(*id)).map(|id| self.look_up(&id.hex()));
                // A node that cites a run which nobody has must not be able to stop every export.
                for found in [Ok(found)].into_iter().chain(runs.filter(|run| !run.as_ref().is_err_and(is_unknown))) {
                    found.and_then(|found| found.verified(self.space).and_then(|_| visit(found)))?;
                }
            }
        }
        Ok(())
    }
}

fn is_unknown(error: &Error) -> bool {
    error.code == Code::NotFound
}
