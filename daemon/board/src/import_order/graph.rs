//! Sorts an outline's items, and cuts the links that make that impossible.

use std::collections::BTreeMap;

use harness_proto::board::backlog::MAX_DEPTH;

use super::{Cut, NONE, Outline};

pub(super) struct Sorted {
    pub sequence: Vec<u32>,
    pub cuts: BTreeMap<u32, Vec<Cut>>,
    pub first_cycle: Vec<u32>,
}

pub(super) fn sort(outline: &Outline) -> Sorted {
    let mut graph = Graph::of(outline);
    graph.cut_parent_cycles();
    graph.cut_implied_links();
    Sorted { sequence: graph.sort(), cuts: graph.cuts, first_cycle: graph.first_cycle }
}

/// The links as positions, with [`NONE`] for one that leaves the file or has been cut.
struct Graph<'a> {
    outline: &'a Outline,
    parents: Vec<u32>,
    targets: Vec<u32>,
    cuts: BTreeMap<u32, Vec<Cut>>,
    first_cycle: Vec<u32>,
}

/// An item starts after its parent starts and its predecessors end. It ends after it starts and its children end.
#[derive(Clone, Copy, PartialEq)]
enum Moment {
    Start(u32),
    End(u32),
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    OnPath,
    Placed,
}

/// A moment on the search's path, and the link or the child that it has come to.
struct Frame {
    moment: Moment,
    at: Option<u32>,
    has_begun: bool,
}

impl<'a> Graph<'a> {
    fn of(outline: &'a Outline) -> Self {
        Self {
            outline,
            parents: outline.nodes.iter().map(|node| outline.position_of(node.parent)).collect(),
            targets: outline.links.iter().map(|link| outline.position_of(*link)).collect(),
            cuts: BTreeMap::new(),
            first_cycle: Vec::new(),
        }
    }

    fn ancestors(&self, position: u32) -> impl Iterator<Item = u32> {
        let parent = |position: &u32| self.parents.get(*position as usize).copied().filter(|parent| *parent != NONE);
        std::iter::successors(parent(&position), parent).take(MAX_DEPTH + 1)
    }

    fn cut_parent_cycles(&mut self) {
        let count = self.parents.len() as u32;
        for position in 0..count {
            let length = self.ancestors(position).position(|ancestor| ancestor == position);
            if let Some(length) = length {
                self.note_cycle([position].into_iter().chain(self.ancestors(position).take(length + 1)).collect());
                self.cut_parent(position);
            }
        }
        for position in 0..count {
            if self.ancestors(position).count() > MAX_DEPTH {
                self.cut_parent(position);
            }
        }
    }

    fn cut_parent(&mut self, position: u32) {
        self.parents[position as usize] = NONE;
        self.cuts.entry(position).or_default().push(Cut::Parent);
    }

    fn cut_implied_links(&mut self) {
        for position in 0..self.parents.len() as u32 {
            for link in self.outline.links_of(position) {
                if self.ancestors(self.targets[link]).any(|ancestor| ancestor == position) {
                    self.targets[link] = NONE;
                    self.cuts.entry(position).or_default().push(Cut::Implied(self.outline.links[link]));
                }
            }
        }
    }

    /// A chain can be as long as the file, so the search keeps its own stack.
    fn sort(&mut self) -> Vec<u32> {
        let count = self.parents.len();
        let mut first_child = vec![NONE; count];
        let mut next_sibling = vec![NONE; count];
        for (child, parent) in self.parents.iter().enumerate().rev().filter(|(_, parent)| **parent != NONE) {
            next_sibling[child] = std::mem::replace(&mut first_child[*parent as usize], child as u32);
        }
        let mut marks = vec![Mark::Unseen; 2 * count];
        let mut order = Vec::with_capacity(count);
        let mut path = Vec::new();
        for root in (0..count as u32).map(Moment::Start) {
            path.extend((marks[root.slot()] == Mark::Unseen).then(|| Frame::new(root)));
            while let Some(frame) = path.last_mut() {
                marks[frame.moment.slot()] = Mark::OnPath;
                let Some(next) = self.advance(frame, &first_child, &next_sibling) else {
                    marks[frame.moment.slot()] = Mark::Placed;
                    order.extend(if let Moment::Start(position) = frame.moment { Some(position) } else { None });
                    path.pop();
                    continue;
                };
                match marks.get(next.slot()) {
                    Some(Mark::Unseen) => path.push(Frame::new(next)),
                    Some(Mark::OnPath) => self.cut_cycle(&mut path, next, &mut marks),
                    Some(Mark::Placed) | None => {}
                }
            }
        }
        order
    }

    /// The next moment that `frame`'s must follow.
    fn advance(&self, frame: &mut Frame, first_child: &[u32], next_sibling: &[u32]) -> Option<Moment> {
        let has_begun = std::mem::replace(&mut frame.has_begun, true);
        match frame.moment {
            Moment::Start(position) if !has_begun => Some(Moment::Start(self.parents[position as usize])),
            Moment::End(position) if !has_begun => Some(Moment::Start(position)),
            Moment::Start(position) => {
                let links = self.outline.links_of(position);
                let link = *frame.at.insert(frame.at.map_or(links.start as u32, |link| link + 1)) as usize;
                links.contains(&link).then(|| Moment::End(self.targets[link]))
            }
            Moment::End(position) => {
                let child = frame.at.map_or(first_child[position as usize], |child| next_sibling[child as usize]);
                (*frame.at.insert(child) != NONE).then_some(Moment::End(child))
            }
        }
    }

    /// Cuts the last dependency on the path, which leads back to `again`, and backs up to there.
    fn cut_cycle(&mut self, path: &mut Vec<Frame>, again: Moment, marks: &mut [Mark]) {
        if self.first_cycle.is_empty() {
            let cycle = path.iter().map(|frame| frame.moment).skip_while(|moment| *moment != again).chain([again]);
            let mut cycle: Vec<_> = cycle.map(Moment::position).collect();
            cycle.dedup();
            self.note_cycle(cycle);
        }
        while let Some(frame) = path.last() {
            if let (Moment::Start(position), Some(link)) = (frame.moment, frame.at) {
                self.cuts.entry(position).or_default().push(Cut::Cycle(self.outline.links[link as usize]));
                self.targets[link as usize] = NONE;
                return;
            }
            marks[frame.moment.slot()] = Mark::Unseen;
            path.pop();
        }
    }

    fn note_cycle(&mut self, cycle: Vec<u32>) {
        if self.first_cycle.is_empty() {
            self.first_cycle = cycle;
        }
    }
}

impl Frame {
    fn new(moment: Moment) -> Self {
        Self { moment, at: None, has_begun: false }
    }
}

impl Moment {
    fn position(self) -> u32 {
        let (Self::Start(position) | Self::End(position)) = self;
        position
    }

    fn slot(self) -> usize {
        2 * self.position() as usize + usize::from(matches!(self, Self::End(_)))
    }
}
