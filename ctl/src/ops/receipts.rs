//! Finding, reading and verifying receipts.

use std::io::{BufRead, Read};
use std::path::Path;

use harness_proto::api::{ListReceipts, ListRetirements, Receipts, ShownReceipt};
use harness_proto::ledger::bundle::{Verified, Verifier};
use harness_proto::ledger::receipt::{Receipt, ReceiptFilter};
use harness_proto::{Error, Name, NodeIdPrefix, Result, Scope, Span};

use crate::client::Client;
use crate::ops::input;
use crate::ops::session::Session;

/// Longer than any line that an export has.
const MAX_LINE_BYTES: u64 = 4 << 20;

/// Completes a filter with a kind, a tree or revision, and a path, as the user typed them in this repository.
pub fn resolve_filter(
    session: &Session,
    filter: ReceiptFilter,
    kind: Option<Name>,
    tree: Option<&str>,
    path: Option<&str>,
) -> Result<ReceiptFilter> {
    let repo = session.repo.as_ref();
    let tree = tree
        .map(|typed| repo.and_then(|repo| repo.tree_of(typed)).map_or_else(|| typed.to_ascii_lowercase().parse(), Ok));
    let (path, repo) = match (path, repo) {
        (None, _) => (None, None),
        (Some(typed), Some(repo)) => (Some(repo.file_if_missing(repo.scope(typed)?)), session.repo_id()?),
        // Outside a checkout, the path is relative to the root of any repository.
        (Some(typed), None) => {
            (Some(Scope::Pattern(typed.trim_start_matches("./").trim_end_matches('/').parse()?)), None)
        }
    };
    let kind = kind.map(|kind| kind.as_str().to_ascii_lowercase().parse()).transpose()?;
    Ok(ReceiptFilter { kind, tree: tree.transpose()?, path, repo, ..filter })
}

/// Reads pages until there are `limit` receipts or no more.
pub async fn list(client: &Client, filter: ReceiptFilter, cursor: Option<String>, limit: usize) -> Result<Receipts> {
    let mut all = Receipts { next: cursor, ..Receipts::default() };
    loop {
        let call = ListReceipts { filter: filter.clone(), limit: Some(limit - all.receipts.len()), cursor: all.next };
        let page = client.read(&call).await?;
        all.receipts.extend(page.receipts);
        all.incomplete |= page.incomplete;
        all.unreachable = page.unreachable;
        all.next = page.next;
        if all.next.is_none() || all.receipts.len() >= limit {
            return Ok(all);
        }
    }
}

/// The daemon gives a receipt as the exact text that was signed.
pub fn parse(shown: &ShownReceipt) -> Result<Receipt> {
    serde_json::from_str(shown.receipt.get()).map_err(Error::internal)
}

/// Needs no daemon. If one answers, the bundle is also held to the rotations that it knows.
pub async fn verify_bundle(client: &Client, path: &Path, trusted: &[NodeIdPrefix]) -> Result<Verified> {
    let known = client.within(client.timeout.min(Span::seconds(2))).read(&ListRetirements {}).await.unwrap_or_default();
    let unreadable =
        |cause| Error::invalid(format!("can't read it: {cause}"), "Give a file from `harnessctl receipts export`.");
    let mut reader = input::open(path).map_err(unreadable)?;
    let mut verifier = Verifier::knowing(known.retirements.into_iter().collect());
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
            break;
        }
        verifier.read(&line).map_err(|error| error.at_line(number))?;
    }
    verifier.finish(trusted)
}
