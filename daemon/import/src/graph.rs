//! Sorts an outline's items, and cuts the links that make that impossible.

use harness_proto::Result;
use harness_proto::board::backlog::MAX_DEPTH;
use serde::{Deserialize, Serialize};

use crate::outline::{Link, Outline};
use crate::spill::List;

/// The most items of a cycle that are named.
const MAX_NAMED: usize = 100;

pub(crate) struct Sorted {
    pub sequence: List<u32>,
    /// It ends where it begins, unless it is too long.
    pub first_cycle: Vec<u32>,
}

pub(crate) fn sort(outline: &mut Outline) -> Result<Sorted> {
    let mut graph = Graph::of(outline)?;
    graph.cut_parent_cycles()?;
    graph.cut_implied_links()?;
    graph.list_children()?;
    Ok(Sorted { sequence: graph.sort()?, first_cycle: graph.first_cycle })
}

struct Graph<'a> {
    outline: &'a mut Outline,
    vertices: List<Vertex>,
    first_cycle: Vec<u32>,
}

/// An item's relatives in the file, by position.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Vertex {
    parent: Option<u32>,
    first_child: Option<u32>,
    next_sibling: Option<u32>,
    /// The first item whose ancestors were found to include it, or itself.
    reached_from: Option<u32>,
    /// Of its start, and of its end.
    marks: [Mark; 2],
}

/// An item starts after its parent starts and its predecessors end. It ends after it starts and its children end.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Moment {
    position: u32,
    is_end: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Mark {
    #[default]
    Unseen,
    OnPath,
    Placed,
}

/// A moment on the search's path, and the link or the child that it has come to.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Frame {
    moment: Moment,
    at: Option<u32>,
    has_begun: bool,
}

impl<'a> Graph<'a> {
    fn of(outline: &'a mut Outline) -> Result<Self> {
        let mut vertices = List::default();
        for position in 0..outline.nodes.len() {
            vertices.push(Vertex {
                parent: outline.position_of(outline.nodes.get(position)?.parent)?,
                ..Vertex::default()
            })?;
        }
        Ok(Self { outline, vertices, first_cycle: Vec::new() })
    }

    /// The nearest first, and at most one more than the board allows.
    fn ancestors(&self, mut position: u32) -> Result<Vec<u32>> {
        let mut ancestors = Vec::new();
        while ancestors.len() <= MAX_DEPTH
            && let Some(parent) = self.vertices.get(position)?.parent
        {
            ancestors.push(parent);
            position = parent;
        }
        Ok(ancestors)
    }

    /// None for a link that leaves the file or has been cut.
    fn target(&self, link: u32) -> Result<Option<u32>> {
        self.outline.position_of(self.outline.links.get(link)?.target)
    }

    fn cut_parent_cycles(&mut self) -> Result<()> {
        for position in 0..self.vertices.len() {
            let mut next = Some(position);
            while let Some(at) = next {
                let before = self.vertices.get(at)?;
                self.vertices.update(at, |vertex| _ = vertex.reached_from.get_or_insert(position))?;
                if before.reached_from == Some(position) {
                    self.note_parent_cycle(at)?;
                    self.cut_parent(at)?;
                }
                next = before.parent.filter(|_| before.reached_from.is_none());
            }
        }
        for position in 0..self.vertices.len() {
            if self.ancestors(position)?.len() > MAX_DEPTH {
                self.cut_parent(position)?;
            }
        }
        Ok(())
    }

    fn note_parent_cycle(&mut self, position: u32) -> Result<()> {
        if self.first_cycle.is_empty() {
            let ancestors = self.ancestors(position)?;
            let end = ancestors.iter().position(|ancestor| *ancestor == position).map_or(ancestors.len(), |at| at + 1);
            self.first_cycle = [&[position], &ancestors[..end]].concat();
        }
        Ok(())
    }

    fn cut_parent(&mut self, position: u32) -> Result<()> {
        self.vertices.update(position, |vertex| vertex.parent = None)?;
        self.outline.nodes.update(position, |node| node.parent = None)
    }

    fn cut_implied_links(&mut self) -> Result<()> {
        for position in 0..self.vertices.len() {
            let node = self.outline.nodes.get(position)?;
            for link in node.first_link..node.links_end {
                if let Some(target) = self.target(link)?
                    && self.ancestors(target)?.contains(&position)
                {
                    self.outline.links.update(link, |link| link.target = None)?;
                }
            }
        }
        Ok(())
    }

    fn list_children(&mut self) -> Result<()> {
        for child in (0..self.vertices.len()).rev() {
            if let Some(parent) = self.vertices.get(child)?.parent {
                let sibling = self.vertices.update(parent, |parent| parent.first_child.replace(child))?;
                self.vertices.update(child, |child| child.next_sibling = sibling)?;
            }
        }
        Ok(())
    }

    /// A chain can be as long as the file, so the search keeps its own stack.
    fn sort(&mut self) -> Result<List<u32>> {
        let (mut order, mut path) = (List::default(), List::default());
        for position in 0..self.vertices.len() {
            self.visit(Moment::start(position), &mut path)?;
            while let Some(mut frame) = path.pop()? {
                if let Some(next) = self.advance(&mut frame)? {
                    path.push(frame)?;
                    self.visit(next, &mut path)?;
                    continue;
                }
                self.mark(frame.moment, Mark::Placed)?;
                if !frame.moment.is_end {
                    order.push(frame.moment.position)?;
                }
            }
        }
        Ok(order)
    }

    fn visit(&mut self, moment: Moment, path: &mut List<Frame>) -> Result<()> {
        match self.vertices.get(moment.position)?.marks[usize::from(moment.is_end)] {
            Mark::Unseen => {
                self.mark(moment, Mark::OnPath).and_then(|()| path.push(Frame { moment, ..Frame::default() }))
            }
            Mark::OnPath => self.cut_cycle(path, moment),
            Mark::Placed => Ok(()),
        }
    }

    fn mark(&mut self, moment: Moment, mark: Mark) -> Result<()> {
        self.vertices.update(moment.position, |vertex| vertex.marks[usize::from(moment.is_end)] = mark)
    }

    /// The next moment that `frame`'s must follow.
    fn advance(&self, frame: &mut Frame) -> Result<Option<Moment>> {
        let Moment { position, is_end } = frame.moment;
        let vertex = self.vertices.get(position)?;
        if !std::mem::replace(&mut frame.has_begun, true)
            && let Some(first) = if is_end { Some(position) } else { vertex.parent }
        {
            return Ok(Some(Moment::start(first)));
        }
        if is_end {
            frame.at =
                frame.at.map_or(Ok(vertex.first_child), |at| self.vertices.get(at).map(|child| child.next_sibling))?;
            return Ok(frame.at.map(Moment::end));
        }
        let node = self.outline.nodes.get(position)?;
        for link in frame.at.map_or(node.first_link, |link| link + 1)..node.links_end {
            if let Some(target) = self.target(link)? {
                frame.at = Some(link);
                return Ok(Some(Moment::end(target)));
            }
        }
        Ok(None)
    }

    /// Cuts the last dependency on the path, which leads back to `again`, and backs up to there.
    fn cut_cycle(&mut self, path: &mut List<Frame>, again: Moment) -> Result<()> {
        if self.first_cycle.is_empty() {
            self.first_cycle = cycle_on(path, again)?;
        }
        while let Some(frame) = path.pop()? {
            if let Some(link) = frame.at.filter(|_| !frame.moment.is_end) {
                self.outline.links.update(link, |link| *link = Link { target: None, was_in_cycle: true })?;
                return path.push(frame);
            }
            self.mark(frame.moment, Mark::Unseen)?;
        }
        Ok(())
    }
}

fn cycle_on(path: &List<Frame>, again: Moment) -> Result<Vec<u32>> {
    let mut cycle = vec![again.position];
    for index in (0..path.len()).rev() {
        let moment = path.get(index)?.moment;
        cycle.extend((cycle.last() != Some(&moment.position)).then_some(moment.position));
        if moment == again || cycle.len() == MAX_NAMED {
            break;
        }
    }
    cycle.reverse();
    Ok(cycle)
}

impl Moment {
    fn start(position: u32) -> Self {
        Self { position, is_end: false }
    }

    fn end(position: u32) -> Self {
        Self { position, is_end: true }
    }
}
