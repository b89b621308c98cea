//! Looking for the runs that prove checks.

use harness_proto::api::{FindPass, FoundPass};
use harness_proto::board::member::{Member, Role};
use harness_proto::ledger::evidence::{Checks, Files, Run, command_digest};
use harness_proto::ledger::receipt::{Receipt, SignedReceipt};
use harness_proto::{Digest, Finding, Name, Result};

use super::Ledger;
use super::index::{Facet, Matches, Step};

/// How many of a tree's latest runs are looked at.
const MAX_RUNS: usize = 1000;

impl Ledger {
    /// How each check stands on `files`, by any member's runs, and the receipts of those that passed.
    pub fn findings(&self, checks: &Checks, files: &Files) -> Result<(Vec<Finding>, Vec<SignedReceipt>)> {
        let (mut findings, mut proofs) = (Vec::new(), Vec::new());
        for (profile, command) in checks {
            let command = command_digest(command)?;
            let (mut receipt, mut node, mut missing) = Default::default();
            match self.pass(files, command, |member, _| member.may_vouch())? {
                Some((signed, name)) => {
                    (receipt, node) = (Some(signed.id()), Some(name));
                    proofs.push(signed);
                }
                None => missing = Some(self.explain(profile, command, files)?),
            }
            findings.push(Finding { profile: profile.clone(), command_digest: command, receipt, node, missing });
        }
        Ok((findings, proofs))
    }

    pub fn trusted_pass(&self, FindPass { files, command, build }: &FindPass) -> Result<FoundPass> {
        let trusted =
            |member: &Member| member.id == self.members.net.id() || (member.role == Role::Peer && member.is_present());
        let pass = self.pass(files, command_digest(command)?, |member, run| trusted(member) && run.build == *build)?;
        let (receipt, node) = pass.map(|(signed, node)| (signed.id(), node)).unzip();
        Ok(FoundPass { receipt, node })
    }

    /// The index only suggests. The signature and the run itself decide.
    fn pass(
        &self,
        files: &Files,
        command: Digest,
        counts: impl Fn(&Member, &Run) -> bool,
    ) -> Result<Option<(SignedReceipt, Name)>> {
        let roster = self.roster();
        self.find_map(Facet::Pass(files, command), |signed, Receipt { node_id, node, run, .. }| {
            let (member, run) = roster.known(node_id).filter(|_| !self.has_forked(node_id)).zip(run)?;
            let holds = run.proves(command, files).is_ok() && counts(member, &run) && signed.verify(self.space).is_ok();
            holds.then_some((signed, node))
        })
    }

    /// What was wrong with the latest run of this check on this tree.
    fn explain(&self, profile: &Name, command: Digest, files: &Files) -> Result<String> {
        let latest = self.find_map(Facet::Tree(&files.tree), |signed, Receipt { node, node_id, run, .. }| {
            let run = run.filter(|run| run.command_digest == command || run.profile.as_ref() == Some(profile))?;
            let fault = match run.proves(command, files) {
                Err(shortfall) => shortfall.to_string(),
                Ok(()) if self.has_forked(node_id) => "doesn't count, as that node has rewritten its receipts".into(),
                Ok(()) => "doesn't count, as that node can't vouch for runs".into(),
            };
            Some(format!("run {} on {node} {fault}", &signed.id().hex()[..12]))
        })?;
        Ok(latest.unwrap_or_else(|| "it has not been run on these files".into()))
    }

    fn find_map<R>(&self, facet: Facet, find: impl Fn(SignedReceipt, Receipt) -> Option<R>) -> Result<Option<R>> {
        let mut matches = Matches::new(&self.tables, vec![vec![facet]], None, None);
        for _ in 0..MAX_RUNS {
            let Step::Hit(stamp) = matches.step()? else { break };
            let found = self.at(stamp)?;
            let receipt = found.parsed()?;
            if let Some(result) = found.leaf.signed().and_then(|signed| find(signed, receipt)) {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }
}
