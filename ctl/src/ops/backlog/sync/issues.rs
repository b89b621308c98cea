//! Reading issues through GraphQL, which unlike REST says who last edited one.

use std::collections::BTreeMap;

use harness_proto::{Label, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::remote::{Remote, Repository};
use crate::ops::gh::failed;

const PAGE: usize = 50;
/// The sizes of the lists are GitHub's own limits on an issue, so none has a second page.
const FRAGMENTS: &str = "
fragment Link on Issue { number state stateReason createdAt repository { nameWithOwner } }
fragment Whole on Issue {
  ...Link title body url lastEditedAt
  author { __typename login }
  editor { __typename login }
  milestone { title }
  assignees(first: 10) { nodes { __typename login } }
  labels(first: 100) { nodes { name } }
  parent { ...Link }
  subIssues(first: 100) { nodes { ...Link } }
  blockedBy(first: 50) { nodes { ...Link } }
  renamed: timelineItems(last: 1, itemTypes: [RENAMED_TITLE_EVENT]) {
    nodes { ... on RenamedTitleEvent { createdAt actor { __typename login } } }
  }
  reopened: timelineItems(last: 1, itemTypes: [REOPENED_EVENT]) { nodes { ... on ReopenedEvent { createdAt } } }
}";
const LIST: &str = "
query($owner: String!, $name: String!, $label: String!, $first: Int!, $after: String) {
  repository(owner: $owner, name: $name) {
    issues(first: $first, after: $after, labels: [$label], states: [OPEN], orderBy: {field: CREATED_AT, direction: ASC}) {
      nodes { ...Whole }
      pageInfo { hasNextPage endCursor }
    }
  }
}";

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    pub number: u64,
    state: String,
    state_reason: Option<String>,
    pub created_at: String,
    pub repository: Named,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issue {
    #[serde(flatten)]
    pub link: Link,
    pub title: String,
    pub body: String,
    pub url: String,
    last_edited_at: Option<String>,
    /// Null for an account that was deleted.
    pub author: Option<Actor>,
    editor: Option<Actor>,
    pub milestone: Option<Named>,
    pub assignees: Nodes<Actor>,
    pub labels: Nodes<Named>,
    pub parent: Option<Link>,
    pub sub_issues: Nodes<Link>,
    pub blocked_by: Nodes<Link>,
    renamed: Nodes<Event>,
    reopened: Nodes<Event>,
}

#[derive(Clone, Deserialize)]
pub struct Named {
    #[serde(alias = "nameWithOwner", alias = "title")]
    pub name: String,
}

#[derive(Deserialize)]
pub struct Actor {
    #[serde(rename = "__typename")]
    kind: String,
    pub login: String,
}

#[derive(Deserialize)]
pub struct Nodes<T> {
    nodes: Vec<Option<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    created_at: String,
    actor: Option<Actor>,
}

impl<T> Nodes<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.nodes.iter().flatten()
    }
}

impl Link {
    pub fn is_open(&self) -> bool {
        self.state == "OPEN"
    }

    pub fn is_completed(&self) -> bool {
        !self.is_open() && !matches!(self.state_reason.as_deref(), Some("NOT_PLANNED" | "DUPLICATE"))
    }

    pub fn is_in(&self, repository: &Repository) -> bool {
        self.repository.name.eq_ignore_ascii_case(&repository.full_name)
    }
}

impl Issue {
    pub fn has_label(&self, label: &Label) -> bool {
        self.labels.iter().any(|own| own.name.to_lowercase() == label.as_str().to_lowercase())
    }

    pub fn reopened_at(&self) -> Option<String> {
        self.reopened.iter().last().map(|event| event.created_at.clone())
    }

    /// Whoever wrote it, or last changed its body or its title, without write access.
    pub async fn stranger(&self, remote: &mut Remote<'_>, repository: &Repository) -> Result<Option<String>> {
        let editor = self.last_edited_at.iter().map(|_| &self.editor);
        let renamer = self.renamed.iter().map(|event| &event.actor);
        for writer in [&self.author].into_iter().chain(editor).chain(renamer) {
            match writer {
                None => return Ok(Some("a deleted account".into())),
                // An app can have the name of a person, and may pass on anybody's text.
                Some(app) if app.kind != "User" => return Ok(Some(format!("{}[bot]", app.login))),
                Some(user) if !remote.can_write(repository, &user.login).await? => return Ok(Some(user.login.clone())),
                Some(_) => {}
            }
        }
        Ok(None)
    }
}

/// The open issues with the label, by number.
pub async fn labelled(remote: &mut Remote<'_>, repository: &Repository, label: &Label) -> Result<BTreeMap<u64, Issue>> {
    let mut issues = BTreeMap::new();
    let mut after = Value::Null;
    loop {
        let variables = json!({"label": label, "first": PAGE, "after": after});
        let mut page = remote.query(repository, &format!("{LIST}{FRAGMENTS}"), variables).await?["issues"].take();
        let info = page["pageInfo"].clone();
        let Nodes::<Issue> { nodes } = parse(page.take())?;
        issues.extend(nodes.into_iter().flatten().map(|issue| (issue.link.number, issue)));
        if info["hasNextPage"] != true {
            return Ok(issues);
        }
        if info["endCursor"] == after {
            return Err(failed("its pages of issues don't advance"));
        }
        after = info["endCursor"].clone();
    }
}

/// Leaves out those that were deleted, or moved to another repository.
pub async fn numbered(remote: &mut Remote<'_>, repository: &Repository, numbers: &[u64]) -> Result<Vec<Issue>> {
    let mut issues = Vec::new();
    for numbers in numbers.chunks(PAGE) {
        let each: String =
            numbers.iter().map(|number| format!("i{number}: issue(number: {number}) {{ ...Whole }} ")).collect();
        let query = format!(
            "query($owner: String!, $name: String!) {{ repository(owner: $owner, name: $name) {{ {each}}} }}{FRAGMENTS}"
        );
        let found: BTreeMap<String, Option<Issue>> = parse(remote.query(repository, &query, json!({})).await?)?;
        issues.extend(found.into_values().flatten().filter(|issue| issue.link.is_in(repository)));
    }
    Ok(issues)
}

fn parse<T: DeserializeOwned>(answer: Value) -> Result<T> {
    serde_json::from_value(answer).map_err(|cause| failed(format_args!("its answer can't be read: {cause}")))
}
