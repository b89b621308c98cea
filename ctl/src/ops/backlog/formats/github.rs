//! The array that `gh issue list --json` prints, with any fields that include the title.

use harness_import::spill::{Key, Map, Spool};
use harness_proto::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ContentIds, field_among, refuse_own_fields};
use crate::ops::backlog::draft::{Comment, Draft, Standing};
use crate::ops::backlog::json::for_each_record;
use crate::ops::backlog::plan::Plan;
use crate::ops::backlog::record::{Record, name_of, scalar};
use crate::ops::backlog::source::Source;
use crate::text::count;

/// Fields that no other format has.
const FIELDS: [&str; 19] = [
    "number",
    "url",
    "author",
    "assignees",
    "milestone",
    "closed",
    "closedAt",
    "closedByPullRequestsReferences",
    "createdAt",
    "stateReason",
    "isPinned",
    "issueType",
    "projectCards",
    "projectItems",
    "reactionGroups",
    "subIssues",
    "subIssuesSummary",
    "blockedBy",
    "blocking",
];

/// How an issue's id in GraphQL starts, now and before 2021.
const ID_PREFIXES: [&str; 2] = ["I_kw", "MDU6SXNzdWU"];

pub fn recognizes(issue: &Record) -> bool {
    // Task Master has dates of the same names, beside its `status`.
    if field_among(issue, &["status", "issue_type", "_type"]).is_some() {
        return false;
    }
    let field = |name| issue.0.get(name).unwrap_or(&Value::Null);
    field_among(issue, &FIELDS).is_some()
        || issue.0.contains_key("updatedAt")
        || matches!(issue.keyword("state").as_deref(), Some("open" | "closed"))
        || field("id").as_str().is_some_and(|id| ID_PREFIXES.iter().any(|prefix| id.starts_with(prefix)))
        || field("labels")[0].is_object()
        || field("parent").is_object()
        || field("comments")[0]["body"].is_string()
}

/// A link that only its other side names, since `gh` may have been asked for no more.
#[derive(Serialize, Deserialize)]
struct Mention {
    by: String,
    /// Otherwise that issue blocks this one.
    is_by_parent: bool,
    /// Of the same issue.
    previous: Option<u32>,
}

pub fn read(source: &Source, plan: &mut Plan) -> Result<()> {
    let (mut mentions, mut last_mentions) = (Spool::new()?, Map::<Option<u32>>::default());
    for_each_record(source, |raw| {
        let mut issue: Record = raw.parse()?;
        refuse_own_fields(&issue, &[], "GitHub")?;
        let Some(own) = Place::of(&issue) else { return Ok(true) };
        for (field, other_side, is_by_parent) in [("subIssues", "parent", true), ("blocking", "blockedBy", false)] {
            if !issue.0.contains_key(other_side) && (is_by_parent || standing(&issue) == Standing::Open) {
                for id in issue.records(field).filter_map(|other| own.id_of(&other)) {
                    let previous = last_mentions.update(Key::of(&id), |last| last.replace(mentions.count()))?;
                    mentions.push(&Mention { by: own.id(), is_by_parent, previous })?;
                }
            }
        }
        Ok(true)
    })?;

    let mut ids = ContentIds::default();
    for_each_record(source, |raw| {
        let issue: Record = raw.parse()?;
        let id = match Place::of(&issue) {
            Some(place) => place.id(),
            None => issue.peek("id").map_or_else(|| ids.of_record(&issue), Ok)?,
        };
        if issue.0.contains_key("pull_request") {
            plan.leave_out(id, "a pull request");
            return Ok(true);
        }
        let mut draft = convert(id, issue, plan)?;
        let mut next = last_mentions.get(Key::of(&draft.id))?.flatten();
        while let Some(index) = next {
            let (Mention { by, is_by_parent, previous }, _) = mentions.get(index)?;
            if is_by_parent {
                draft.parent = Some(by)
            } else {
                draft.after.push(by)
            }
            next = previous;
        }
        plan.add_draft(raw.line, draft).map(|()| true)
    })
}

/// The id of an issue of the repository that is imported or synced.
pub fn id_of(number: impl std::fmt::Display) -> String {
    format!("gh-{number}")
}

/// The id of an issue of another repository, named `owner/name`.
pub fn foreign_id_of(repository: &str, number: impl std::fmt::Display) -> String {
    format!("gh-{}-{number}", repository.replace('/', "-"))
}

fn convert(id: String, mut issue: Record, plan: &mut Plan) -> Result<Draft> {
    let mut draft = Draft {
        title: issue.title().map_err(|error| error.context("name `title` among the fields of --json"))?,
        body: issue.text("body").unwrap_or_default(),
        standing: standing(&issue),
        labels: issue.names("labels"),
        ..Draft::default()
    };
    let own = Place::of(&issue).unwrap_or_default();
    let open_blockers =
        issue.records("blockedBy").filter(|blocker| !matches!(standing(blocker), Standing::Done | Standing::Cancelled));
    draft.after = open_blockers.filter_map(|blocker| own.id_of(&blocker)).collect();
    draft.parent = issue.records("parent").find_map(|parent| own.id_of(&parent));

    let (comments, strangers): (Vec<_>, Vec<_>) = issue.records("comments").partition(|comment| {
        matches!(comment.keyword("authorAssociation").as_deref(), None | Some("owner" | "member" | "collaborator"))
    });
    if !strangers.is_empty() {
        plan.leave_out(&id, format_args!("{} from outside the project", count(strangers.len(), "comment")));
    }
    let comment = |mut comment: Record| {
        let author = comment.names("author").pop();
        Some(Comment { text: comment.text("body")?, author, at: comment.time("createdAt") })
    };
    draft.comments = comments.into_iter().filter_map(comment).collect();
    for name in ["author", "user", "assignee", "assignees", "milestone", "issueType"] {
        let names = issue.names(name);
        issue.0.insert(name.into(), names.into());
    }
    for name in ["subIssues", "blocking"] {
        let ids: Vec<_> = issue.records(name).filter_map(|other| own.id_of(&other)).collect();
        issue.0.insert(name.into(), ids.into());
    }
    Ok(Draft { id, rest: issue, ..draft })
}

fn standing(issue: &Record) -> Standing {
    let reason = issue.keyword("stateReason").or(issue.keyword("state_reason")).filter(|reason| reason != "reopened");
    let is_closed = match issue.keyword("state") {
        Some(state) if state == "open" || state == "closed" => state == "closed",
        Some(state) => return Standing::Parked(format!("its state, {state}, is neither open nor closed")),
        None if issue.0.contains_key("closed") => issue.is_set("closed"),
        None => reason.is_some() || issue.time("closedAt").is_some_and(|at| at.millis() > 0),
    };
    match reason.as_deref() {
        _ if !is_closed => Standing::Open,
        Some("not_planned" | "duplicate") => Standing::Cancelled,
        _ => Standing::Done,
    }
}

/// Where an issue is, as far as its fields tell.
#[derive(Default)]
struct Place {
    repository: Option<String>,
    number: String,
}

impl Place {
    fn of(issue: &Record) -> Option<Self> {
        let url = issue.peek("url").unwrap_or_default();
        let in_url = match url.rsplit('/').collect::<Vec<_>>()[..] {
            [number, "issues", name, owner, ..] => Some((format!("{owner}/{name}"), number.to_owned())),
            _ => None,
        };
        let (repository, number) = in_url.unzip();
        let named = issue.0.get("repository").and_then(|repo| scalar(&repo["nameWithOwner"]).or(name_of(repo)));
        Some(Self { repository: repository.or(named), number: issue.peek("number").or(number)? })
    }

    fn id(&self) -> String {
        id_of(&self.number)
    }

    /// The id of an issue that this one links to.
    fn id_of(&self, other: &Record) -> Option<String> {
        let other = Self::of(other)?;
        Some(match (&self.repository, &other.repository) {
            (Some(own), Some(theirs)) if own != theirs => foreign_id_of(theirs, &other.number),
            _ => other.id(),
        })
    }
}
