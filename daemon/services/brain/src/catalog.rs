//! A list of tools with their classes, searchable.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::classify::{Class, Classification, Coverage, Domain, classify};
use crate::facts::Facts;
use crate::search::{Document, ToolIndex};
use crate::tool::Tool;

pub(crate) struct Catalog {
    pub tools: Vec<Tool>,
    pub coverage: Coverage,
    classes: Vec<Class>,
    /// Built on first use, since only `recommend` searches.
    index: OnceCell<ToolIndex>,
}

#[derive(Serialize)]
pub struct ToolView<'a> {
    pub name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<&'a str>,
    pub description: String,
    #[serde(flatten)]
    pub class: Class,
    pub facts: Facts,
}

impl Catalog {
    pub fn new(tools: Vec<Tool>) -> Self {
        let Classification { classes, coverage } = classify(&tools);
        Self { tools, classes, coverage, index: OnceCell::new() }
    }

    pub fn in_domain(&self, domain: Domain) -> impl Iterator<Item = (&Tool, Class)> + Clone {
        self.tools.iter().zip(self.classes.iter().copied()).filter(move |(_, class)| class.domain == domain)
    }

    pub fn names_in(&self, domain: Domain) -> Vec<&str> {
        self.in_domain(domain).map(|(tool, _)| tool.name.as_str()).collect()
    }

    pub fn view(&self, position: usize) -> ToolView<'_> {
        ToolView::of((&self.tools[position], self.classes[position]))
    }

    /// A tool that is switched off, denied or listed a second time keeps its position and matches nothing.
    pub fn index(&self) -> &ToolIndex {
        self.index.get_or_init(|| {
            let mut seen = FxHashSet::default();
            ToolIndex::new(self.tools.iter().map(|tool| {
                let offered = !tool.facts.rule_out_use() && seen.insert((&tool.server, &tool.name));
                if offered { tool.document() } else { Document::default() }
            }))
        })
    }
}

impl<'a> ToolView<'a> {
    pub(crate) fn of((tool, class): (&'a Tool, Class)) -> Self {
        Self { name: &tool.name, server: tool.server.as_deref(), description: tool.summary(), class, facts: tool.facts }
    }
}
