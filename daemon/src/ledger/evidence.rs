//! Looking for the runs that prove checks. The latest verdict on a set of files stands.

use harness_proto::api::{FindPass, FoundPass};
use harness_proto::board::member::{Member, Role};
use harness_proto::ledger::evidence::{Checks, Files, Run, Shortfall, command_digest};
use harness_proto::ledger::receipt::{Receipt, SignedReceipt};
use harness_proto::{Agent, Digest, Finding, Name, Result};

use super::Ledger;
use super::index::{Facet, Matches, Step};

/// How many of a tree's latest runs are searched for a verdict.
const MAX_RUNS: usize = 10_000;
/// How many are searched for what only explains a verdict.
const RECENT_RUNS: usize = 200;

/// The latest run that passed or failed a check on some files.
struct LatestVerdict {
    signed: SignedReceipt,
    node: Name,
    run: Run,
    /// An earlier run had the other result.
    flaky: bool,
}

impl Ledger {
    /// How each check stands on `files`, for the work of `holder` or for the gate, and the receipts of those that passed.
    pub fn findings(
        &self,
        checks: &Checks,
        files: &Files,
        holder: Option<&Agent>,
    ) -> Result<(Vec<Finding>, Vec<SignedReceipt>)> {
        let mut findings = Vec::new();
        let mut proofs = Vec::new();
        let may_count = |member: &Member| member.role == Role::Peer || holder.is_some_and(|own| own.node == member.id);
        for (profile, command) in checks {
            let command = command_digest(command)?;
            let latest =
                self.latest_verdict(files, command, may_count, |member, run| member.vouches_with(run, holder))?;
            let flaky = latest.as_ref().is_some_and(|latest| latest.flaky);
            let mut finding = Finding {
                profile: profile.clone(),
                command_digest: command,
                receipt: None,
                node: None,
                missing: None,
                flaky,
            };
            match latest {
                Some(LatestVerdict { signed, node, run, .. }) if run.exit_code == 0 => {
                    finding.receipt = Some(signed.id());
                    finding.node = Some(node);
                    proofs.push(signed);
                }
                Some(LatestVerdict { signed, node, run, .. }) => {
                    let failure = describe(&signed, &node, Shortfall::Failed(run.exit_code));
                    let earlier = flaky.then(|| "it is flaky, as an earlier run passed".to_owned());
                    let later = self.explain(profile, command, files)?.filter(|later| *later != failure);
                    finding.missing =
                        Some([failure].into_iter().chain(earlier).chain(later).collect::<Vec<_>>().join("; "));
                }
                None => {
                    let explained = self.explain(profile, command, files)?;
                    finding.missing = Some(explained.unwrap_or_else(|| "it has not been run on these files".into()));
                }
            }
            findings.push(finding);
        }
        Ok((findings, proofs))
    }

    pub fn trusted_pass(&self, FindPass { files, command, build }: &FindPass) -> Result<FoundPass> {
        let is_trusted =
            |member: &Member| member.id == self.members.net.id() || (member.role == Role::Peer && member.is_present());
        // A failure with any build is a reason to run the command again.
        let counts = |_: &Member, receipt: &Receipt| {
            receipt.token_id.is_none()
                && receipt.run.as_ref().is_some_and(|run| run.exit_code != 0 || run.build == *build)
        };
        let latest = self.latest_verdict(files, command_digest(command)?, is_trusted, counts)?;
        let pass = latest.filter(|latest| latest.run.exit_code == 0);
        let (receipt, node) = pass.map(|pass| (pass.signed.id(), pass.node)).unzip();
        Ok(FoundPass { receipt, node })
    }

    /// Reads only the receipts of the nodes that `may_count`, so that no other can crowd a verdict out.
    fn latest_verdict(
        &self,
        files: &Files,
        command: Digest,
        may_count: impl Fn(&Member) -> bool,
        counts: impl Fn(&Member, &Receipt) -> bool,
    ) -> Result<Option<LatestVerdict>> {
        let roster = self.roster();
        let members = roster.members.iter().filter(|member| may_count(member) && !self.has_forked(member.id));
        let terms = vec![vec![Facet::Tree(&files.tree)], members.map(|member| Facet::Node(member.id)).collect()];
        let mut latest = None::<LatestVerdict>;
        for (seen, found) in self.newest_first(terms).take(MAX_RUNS).enumerate() {
            if latest.as_ref().is_some_and(|latest| latest.flaky || seen >= RECENT_RUNS) {
                break;
            }
            let (Some(signed), receipt) = found? else { continue };
            let is_counted = roster.known(receipt.node_id).is_some_and(|member| counts(member, &receipt));
            let is_verdict = |run: &Run| matches!(run.proves(command, files), Ok(()) | Err(Shortfall::Failed(_)));
            let Some(run) = receipt.run.filter(|run| is_counted && is_verdict(run)) else { continue };
            match &mut latest {
                Some(latest) => latest.flaky = (latest.run.exit_code == 0) != (run.exit_code == 0),
                None => {
                    signed.verify(self.space)?;
                    latest = Some(LatestVerdict { signed, node: receipt.node, run, flaky: false });
                }
            }
        }
        Ok(latest)
    }

    /// Why the latest run of this check on this tree, if there is one, proves nothing.
    fn explain(&self, profile: &Name, command: Digest, files: &Files) -> Result<Option<String>> {
        for found in self.newest_first(vec![vec![Facet::Tree(&files.tree)]]).take(RECENT_RUNS) {
            let (Some(signed), Receipt { node, node_id, token_id, run: Some(run), .. }) = found? else { continue };
            if run.command_digest != command && run.profile.as_ref() != Some(profile) {
                continue;
            }
            let fault = match run.proves(command, files) {
                Err(shortfall) => shortfall.to_string(),
                Ok(()) if self.has_forked(node_id) => "doesn't count, as that node has rewritten its receipts".into(),
                Ok(()) if token_id.is_some() => "doesn't count, as it was reported with a token".into(),
                Ok(()) => "doesn't count, as that node is not a peer in good standing".into(),
            };
            return Ok(Some(describe(&signed, &node, fault)));
        }
        Ok(None)
    }

    fn newest_first(&self, terms: Vec<Vec<Facet>>) -> impl Iterator<Item = Result<(Option<SignedReceipt>, Receipt)>> {
        let mut matches = Matches::new(&self.tables, terms, None, None);
        let mut next = move || loop {
            match matches.step()? {
                Step::Hit(stamp) => {
                    let found = self.at(stamp)?;
                    let receipt = found.parsed()?;
                    return Ok(Some((self.as_evidence(found, receipt.node_id)?, receipt)));
                }
                Step::Miss => {}
                Step::End => return Ok(None),
            }
        };
        std::iter::from_fn(move || next().transpose())
    }
}

fn describe(run: &SignedReceipt, node: &Name, fault: impl std::fmt::Display) -> String {
    format!("run {:.12} on {node} {fault}", run.id().hex())
}
