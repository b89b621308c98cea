//! The output of `bd export`, as items.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::SystemTime;

use harness_proto::board::work::{ItemState, Note, PortableItem, Priority};
use harness_proto::ledger::evidence::Checks;
use harness_proto::{ItemId, Label, Result, Text, Timestamp, Title};
use serde::Deserialize;

use super::{Object, deserialize, with_id};

/// Fields that beads has and we don't. One line with any of them makes the file a beads export.
pub const OWN_FIELDS: [&str; 8] =
    ["_type", "status", "issue_type", "description", "dependencies", "comments", "created_at", "updated_at"];

/// Unknown fields are ignored, since new releases of beads add some.
#[derive(Deserialize)]
struct Issue {
    id: ItemId,
    title: Title,
    status: Option<String>,
    #[serde(default)]
    priority: Priority,
    description: Option<String>,
    design: Option<String>,
    acceptance_criteria: Option<String>,
    notes: Option<String>,
    close_reason: Option<String>,
    defer_until: Option<Timestamp>,
    #[serde(default)]
    is_template: bool,
    #[serde(default)]
    labels: BTreeSet<Label>,
    #[serde(default)]
    dependencies: Vec<Dependency>,
    #[serde(default)]
    comments: Vec<Comment>,
}

#[derive(Deserialize)]
struct Dependency {
    depends_on_id: ItemId,
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Comment {
    #[serde(default)]
    author: String,
    text: Text,
    #[serde(default)]
    created_at: Timestamp,
}

pub fn convert(objects: Vec<(usize, Object)>) -> Result<Vec<(usize, PortableItem)>> {
    let mut issues = Vec::new();
    let mut deleted = HashSet::new();
    let mut repeats = HashMap::new();
    for (line, object) in objects {
        let field = |name| object.get(name).and_then(|value| value.as_str());
        if field("status").is_some_and(|status| status.eq_ignore_ascii_case("tombstone")) {
            deleted.extend(field("id").map(String::from));
        } else if field("_type").is_none_or(|kind| kind.eq_ignore_ascii_case("issue")) {
            issues.push((
                line,
                with_id(object, &mut repeats).and_then(deserialize::<Issue>).map_err(|error| error.at_line(line))?,
            ));
        }
    }
    for (_, issue) in &mut issues {
        issue.dependencies.retain(|dependency| !deleted.contains(dependency.depends_on_id.as_str()));
    }
    let hierarchy = Hierarchy(issues.iter().map(|(_, issue)| (&issue.id, issue)).collect());
    issues
        .iter()
        .map(|(line, issue)| Ok((*line, issue.to_item(&hierarchy).map_err(|error| error.at_line(*line))?)))
        .collect()
}

struct Hierarchy<'a>(HashMap<&'a ItemId, &'a Issue>);

impl<'a> Hierarchy<'a> {
    fn ancestors(&self, id: &ItemId) -> BTreeSet<&'a ItemId> {
        let parents = |id: &ItemId| self.0.get(id).into_iter().flat_map(|issue| issue.linked(&["parent-child"]));
        let mut found = BTreeSet::new();
        let mut open: Vec<_> = parents(id).collect();
        while let Some(parent) = open.pop() {
            if found.insert(parent) {
                open.extend(parents(parent));
            }
        }
        found
    }

    /// As in beads, a child waits for whatever blocks its parents, apart from their own children.
    fn blockers(&self, issue: &'a Issue) -> BTreeSet<ItemId> {
        let parents = self.ancestors(&issue.id).into_iter().filter_map(|id| self.0.get(id));
        let inherited = parents
            .flat_map(|parent| parent.blockers().filter(|blocker| !self.ancestors(blocker).contains(&parent.id)));
        issue.blockers().chain(inherited).cloned().collect()
    }
}

impl Issue {
    fn linked(&self, kinds: &'static [&str]) -> impl Iterator<Item = &ItemId> {
        let of_kind = |dependency: &&Dependency| {
            kinds.iter().any(|kind| kind.eq_ignore_ascii_case(dependency.kind.as_deref().unwrap_or("blocks")))
        };
        self.dependencies.iter().filter(of_kind).map(|dependency| &dependency.depends_on_id)
    }

    fn blockers(&self) -> impl Iterator<Item = &ItemId> {
        self.linked(&["blocks", "conditional-blocks", "waits-for"])
    }

    fn to_item(&self, hierarchy: &Hierarchy) -> Result<PortableItem> {
        let after = hierarchy.blockers(self);
        let deferred = self.is_template || self.defer_until.is_some_and(|until| until > SystemTime::now().into());
        let state = match self.status.as_deref().unwrap_or("open").to_ascii_lowercase().as_str() {
            "closed" => ItemState::Done,
            "open" | "in_progress" | "hooked" if !deferred => ItemState::Ready,
            "blocked" if !after.is_empty() && !deferred => ItemState::Blocked,
            // Somebody set it aside, for a reason that no dependency records.
            _ => ItemState::Parked,
        };
        let sections = [
            ("", &self.description),
            ("Design:\n", &self.design),
            ("Acceptance criteria:\n", &self.acceptance_criteria),
            ("Notes:\n", &self.notes),
            ("Closed because:\n", &self.close_reason),
        ];
        let body: Vec<_> = sections
            .iter()
            .filter_map(|(heading, text)| Some(format!("{heading}{}", text.as_ref().filter(|text| !text.is_empty())?)))
            .collect();
        let note = |comment: &Comment| {
            Ok(Note {
                by: comment.author.trim().parse().or_else(|_| "beads".parse())?,
                at: comment.created_at,
                text: comment.text.clone(),
            })
        };
        Ok(PortableItem {
            id: self.id.clone(),
            title: self.title.clone(),
            body: (!body.is_empty()).then(|| body.join("\n\n").parse()).transpose()?,
            state: Some(state),
            priority: self.priority,
            labels: self.labels.clone(),
            after,
            repo: None,
            paths: BTreeSet::new(),
            needs: BTreeSet::new(),
            checks: Checks::new(),
            max_attempts: None,
            not_before: None,
            notes: self.comments.iter().map(note).collect::<Result<_>>()?,
        })
    }
}
