//! Refuses links that would make items wait for each other.

use std::collections::{BTreeMap, BTreeSet, VecDeque, btree_map};

use harness_proto::board::work::cycle_error;
use harness_proto::{ItemId, Result};

use crate::Board;
use crate::table::Tables;

/// An item's links as they are about to be.
pub(crate) struct Links<'a> {
    pub id: &'a ItemId,
    pub after: &'a BTreeSet<ItemId>,
    pub parent: Option<&'a ItemId>,
}

/// An item starts after its parent starts and its predecessors end. It ends after it starts and its children end.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    Start(ItemId),
    End(ItemId),
}

impl<T: Tables> Board<T> {
    pub(crate) fn check_new_predecessors(&self, links: &Links, added: Vec<ItemId>) -> Result<()> {
        self.find_cycle(links, links.id, added.into_iter().map(Moment::End), |moment| moment.id() == links.id)
    }

    pub(crate) fn check_new_parent(&self, links: &Links) -> Result<()> {
        let Some(parent) = links.parent else { return Ok(()) };
        self.find_cycle(links, parent, [Moment::End(links.id.clone())], |moment| {
            *moment == Moment::End(parent.clone())
        })?;
        self.find_cycle(links, links.id, [Moment::Start(parent.clone())], |moment| moment.id() == links.id)
    }

    /// Fails if the moments that `origin` is to wait for lead back to it.
    /// The search goes through closed predecessors too, since any of them can be reopened.
    fn find_cycle(
        &self,
        links: &Links,
        origin: &ItemId,
        awaited: impl IntoIterator<Item = Moment>,
        closes_cycle: impl Fn(&Moment) -> bool,
    ) -> Result<()> {
        let mut reached_from = BTreeMap::<Moment, Option<Moment>>::new();
        let mut frontier: VecDeque<_> = awaited.into_iter().map(|moment| (moment, None)).collect();
        while let Some((current, from)) = frontier.pop_front() {
            if closes_cycle(&current) {
                let path = std::iter::successors(from, |step| reached_from.get(step).cloned().flatten());
                let mut cycle: Vec<_> = path.map(|step| step.id().clone()).chain([origin.clone()]).collect();
                cycle.dedup();
                cycle.reverse();
                cycle.push(origin.clone());
                return Err(cycle_error(cycle));
            }
            if let btree_map::Entry::Vacant(unseen) = reached_from.entry(current.clone()) {
                unseen.insert(from);
                frontier
                    .extend(self.awaited_by(&current, links)?.into_iter().map(|next| (next, Some(current.clone()))));
            }
        }
        Ok(())
    }

    /// An end also has the moments that its start waits for.
    fn awaited_by(&self, moment: &Moment, links: &Links) -> Result<Vec<Moment>> {
        let (after, parent) = match moment.id() {
            id if id == links.id => (links.after.clone(), links.parent.cloned()),
            id => self.item(id).map(|item| (item.after, item.parent))?,
        };
        let mut awaited: Vec<_> = after.into_iter().map(Moment::End).chain(parent.map(Moment::Start)).collect();
        if let Moment::End(id) = moment {
            let stays = |child: &&ItemId| *child != links.id || links.parent == Some(id);
            awaited.extend(self.items.children_of(id).filter(stays).cloned().map(Moment::End));
        }
        Ok(awaited)
    }
}

impl Moment {
    fn id(&self) -> &ItemId {
        let (Self::Start(id) | Self::End(id)) = self;
        id
    }
}
