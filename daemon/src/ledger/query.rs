//! Listing and showing receipts, from this node's own copy.

use harness_board::Pattern;
use harness_board::table::Lookup;
use harness_proto::api::{ListReceipts, MAX_PAGE, ReceiptSummary, Receipts, ShownReceipt};
use harness_proto::board::member::Roster;
use harness_proto::crypto::merkle::inclusion_proof;
use harness_proto::ledger::receipt::{Leaf, Position, Receipt, ReceiptFilter};
use harness_proto::{Code, Digest, Error, Name, NodeId, Result, Scope, SpaceId};
use serde_json::value::RawValue;

use super::index::{self, Facet, Matches, Stamp, Step};
use super::tables::{self, Place};
use super::{Ledger, ids};

const DEFAULT_PAGE: usize = 100;
/// How many jumps through the indexes one page may take.
const MAX_STEPS: usize = 5_000;
const WORTH_A_THREAD: usize = 16;

/// A receipt as it is stored.
pub struct Found {
    pub leaf: Leaf,
    pub position: Option<Position>,
}

impl Found {
    pub fn verified(&self, space: SpaceId) -> Result<Receipt> {
        let signer = self.parsed()?.node_id;
        self.leaf.verify(space, self.position.map_or(Some(signer), |position| position.log.writer()))
    }

    pub fn parsed(&self) -> Result<Receipt> {
        serde_json::from_str(&self.leaf.text).map_err(Error::storage)
    }
}

impl Ledger {
    pub fn list(&self, query: &ListReceipts) -> Result<Receipts> {
        let limit = query.limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE);
        let (found, next) = self.search(&query.filter, query.cursor.as_deref().map(str::parse).transpose()?, limit)?;
        let (unreachable, incomplete) = self.gaps();
        Ok(Receipts {
            receipts: found.into_iter().map(|(found, receipt)| ReceiptSummary::of(found.leaf.id(), receipt)).collect(),
            next: next.map(|stamp| stamp.to_string()),
            incomplete,
            unreachable,
        })
    }

    /// Whether any receipt here meets `filter`.
    pub fn has_any(&self, filter: &ReceiptFilter) -> Result<bool> {
        self.search(filter, None, 0).map(|(_, next)| next.is_some())
    }

    /// The members that are out of reach, and whether any receipts may be missing here.
    pub fn gaps(&self) -> (Vec<Name>, bool) {
        let roster = self.roster();
        let away = roster.present().filter(|member| !self.members.net.reaches(member.id));
        let unreachable: Vec<_> = away.map(|member| member.name.clone()).collect();
        let incomplete = !unreachable.is_empty() || self.logs.borrow().values().any(|log| log.size > log.covered);
        (unreachable, incomplete)
    }

    /// A page of the receipts that meet `filter`, and where the next starts.
    #[expect(clippy::type_complexity, reason = "a page and its cursor")]
    pub fn search(
        &self,
        filter: &ReceiptFilter,
        start: Option<Stamp>,
        limit: usize,
    ) -> Result<(Vec<(Found, Receipt)>, Option<Stamp>)> {
        let roster = self.roster();
        let by_node = filter.by.as_ref().and_then(|by| Some(by.node.as_ref()?.as_str()));
        let nodes =
            filter.node.as_deref().into_iter().chain(by_node).map(|node| find_node(&roster, node).map(Facet::Node));
        let tree = filter.tree.as_ref().map(|typed| index::whole_tree_id(&self.tables, typed)).transpose()?;
        let folders = filter.path.as_ref().map(index::folders).unwrap_or_default();
        let facets = [
            filter.item.as_ref().map(Facet::Item),
            tree.as_ref().map(Facet::Tree),
            filter.by.as_ref().map(|by| Facet::Agent(by.agent.as_str())),
            filter.kind.as_ref().map(|kind| Facet::Kind(kind.as_str())),
        ];
        let facets = facets.into_iter().flatten().map(Ok).chain(nodes);
        let mut terms: Vec<_> = facets.map(|facet| facet.map(|facet| vec![facet])).collect::<Result<_>>()?;
        if let Some(last) = folders.last() {
            terms.insert(0, folders.iter().map(|folder| Facet::At(folder)).chain([Facet::Below(last)]).collect());
        }

        // The index narrows by folder, and the pattern decides.
        let pattern = filter.path.as_ref().map(Pattern::new);
        let on_path = |receipt: &Receipt, pattern: &Pattern| {
            let here = receipt.change.iter().filter(|change| filter.repo.is_none() || change.repo == filter.repo);
            here.flat_map(|change| &change.paths)
                .any(|held| Pattern::new(&Scope::Pattern(held.clone())).overlaps(pattern))
        };
        let (mut matches, mut page) = (Matches::new(&self.tables, terms, start, filter.since), Vec::new());
        let (mut steps, mut is_over) = (0..MAX_STEPS, false);
        while !is_over && !steps.is_empty() {
            let mut hits = Vec::new();
            while !is_over && page.len() + hits.len() <= limit && steps.next().is_some() {
                match matches.step()? {
                    Step::Hit(stamp) => hits.push(stamp),
                    Step::Miss => {}
                    Step::End => is_over = true,
                }
            }
            for (stamp, (found, receipt)) in hits.iter().zip(self.read_all(&hits)?) {
                if pattern.as_ref().is_none_or(|pattern| on_path(&receipt, pattern)) {
                    if page.len() == limit {
                        return Ok((page, Some(*stamp)));
                    }
                    page.push((found, receipt));
                }
            }
        }
        Ok((page, (!is_over).then_some(matches.candidate)))
    }

    /// Receipts of one item or tree lie far apart, and reading them is nearly all of a query's time.
    fn read_all(&self, stamps: &[Stamp]) -> Result<Vec<(Found, Receipt)>> {
        let read = |stamps: &[Stamp]| -> Result<Vec<_>> {
            let parse = |found: Found| found.parsed().map(|receipt| (found, receipt));
            stamps.iter().map(|stamp| self.at(*stamp).and_then(parse)).collect()
        };
        if stamps.len() < WORTH_A_THREAD {
            return read(stamps);
        }
        let (newer, older) = stamps.split_at(stamps.len() / 2);
        std::thread::scope(|threads| {
            let older = std::thread::Builder::new().spawn_scoped(threads, || read(older)).map_err(Error::internal)?;
            let mut all = read(newer)?;
            all.extend(older.join().map_err(|_| Error::internal("reading receipts panicked"))??);
            Ok(all)
        })
    }

    /// Checks the receipt against its signature and its checkpoint before it shows it.
    pub fn show(&self, typed: &str) -> Result<ShownReceipt> {
        let found = self.look_up(typed)?;
        found.verified(self.space)?;
        self.check_held(&found)?;
        let Found { leaf, position } = found;
        let (mut checkpoint, mut proof, mut witnesses) = Default::default();
        if let Some(Position { log, index }) = position
            && let Some((covering, nodes)) = self.witnessed(&self.record_of(log), index)?
        {
            let path = inclusion_proof(index, covering.head.size, &tables::hashes(&self.tables, log))?;
            if !covering.head.includes(index, leaf.text.as_bytes(), &path) {
                let message = format!("receipt {typed} is not what the checkpoint of its log covers");
                return Err(Code::VerificationFailed.error(message, "Show it on another member."));
            }
            (checkpoint, proof, witnesses) = (Some(covering.note()), path, nodes);
        }
        let (id, signature) = (leaf.id(), leaf.signature.clone());
        let receipt = RawValue::from_string(leaf.text).map_err(Error::storage)?;
        Ok(ShownReceipt { id, receipt, signature, position, checkpoint, proof, witnesses })
    }

    /// `typed` is an id or a unique prefix of one, with or without `sha256:`.
    pub(super) fn look_up(&self, typed: &str) -> Result<Found> {
        let hex = typed.strip_prefix(Digest::PREFIX).unwrap_or(typed).to_ascii_lowercase();
        let unknown = || {
            let message = format!("there is no receipt {typed} on this node");
            Code::NotFound.error(message, "`harnessctl receipts list` shows the ids.")
        };
        let filled = |fill: &str| {
            let whole = format!("{}{hex}{}", Digest::PREFIX, fill.repeat(64_usize.saturating_sub(hex.len())));
            whole.parse::<Digest>().map_err(|_| unknown())
        };
        let (low, high) = (filled("0")?, filled("f")?);
        match ids::find(&self.tables, low..=high, if low == high { 1 } else { 2 })?[..] {
            [] => Err(unknown()),
            [stamp] if !hex.is_empty() => self.at(stamp),
            _ => Err(Error::invalid(format!("several receipts start with {typed:?}"), "Give more of the id.")),
        }
    }

    pub(super) fn at(&self, stamp: Stamp) -> Result<Found> {
        Ok(match self.tables.require(&tables::place(stamp))? {
            Place::Carried(signed) => Found { leaf: signed.into(), position: None },
            Place::Logged(position) => {
                let leaf = self.tables.require(&tables::leaves(position.log).number(position.index))?;
                Found { leaf, position: Some(position) }
            }
        })
    }
}

/// Finds a node by name, preferring a present member to a former one, or else by a prefix of its id.
fn find_node(roster: &Roster, typed: &str) -> Result<NodeId> {
    let named = roster
        .members
        .iter()
        .filter(|member| member.name.as_str().eq_ignore_ascii_case(typed))
        .max_by_key(|member| member.is_present());
    let by_id: Vec<_> = roster.members.iter().filter(|member| member.id.to_string().starts_with(typed)).collect();
    match (named, &by_id[..]) {
        (Some(member), _) | (None, &[member]) => Ok(member.id),
        _ => Err(Code::NotFound
            .error(format!("no one node of this space matches {typed:?}"), "`harnessctl peer list` shows the nodes.")),
    }
}
