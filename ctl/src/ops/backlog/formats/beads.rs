//! What `bd export` and `bd list --json` print. The items that are offered are those of `bd ready`, less parents.

use harness_import::spill::{Key, Map};
use harness_proto::{Result, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ContentIds, refuse_own_fields};
use crate::ops::backlog::draft::{Comment, Draft, Standing};
use crate::ops::backlog::json::for_each_record;
use crate::ops::backlog::plan::Plan;
use crate::ops::backlog::record::Record;
use crate::ops::backlog::source::Source;

/// Fields that beads has and we don't.
pub const FIELDS: [&str; 7] =
    ["_type", "status", "issue_type", "description", "dependencies", "created_at", "updated_at"];
/// Types that `bd ready` never lists. The first kind come in parked, and the second only if they can hold work back.
const NOT_OFFERED: [&str; 3] = ["gate", "merge_request", "molecule"];
const NOT_WORK: [&str; 4] = ["message", "agent", "role", "rig"];
/// Beads takes an issue to have failed if the reason for closing it has one of these.
const FAILURES: [&str; 11] = [
    "failed",
    "rejected",
    "wontfix",
    "won't fix",
    "canceled",
    "cancelled",
    "abandoned",
    "blocked",
    "error",
    "timeout",
    "aborted",
];
const SECTIONS: [(&str, &str); 5] = [
    ("description", ""),
    ("design", "Design"),
    ("acceptance_criteria", "Acceptance criteria"),
    ("notes", "Notes"),
    ("close_reason", "Closed because"),
];

/// What an issue's readiness can depend on in the others.
#[derive(Default)]
struct Others {
    facts: Map<Facts>,
    has_further_parents: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Facts {
    status: Status,
    /// How many records have this id. A merge can leave several, and beads goes by the last.
    records: u16,
    parent: Option<Key>,
    /// In milliseconds, since a time is stored as text.
    deferred_until: Option<u64>,
    has_open_child: bool,
    has_closed_child: bool,
    /// Some child names it only as a further parent.
    is_further_parent: bool,
    blocks_open_issue: bool,
    /// An open issue waits for its children.
    is_awaited: bool,
    /// By a link of its own. This is known only in a file where an issue has several parents.
    is_blocked: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Status {
    #[default]
    NotInFile,
    Open,
    Closed,
    Failed,
    /// Deleted, or else pinned or closed and no work: nothing waits for it.
    Inert,
}

struct Link {
    kind: String,
    target: String,
    metadata: Record,
}

pub fn read(source: &Source, plan: &mut Plan) -> Result<()> {
    let mut others = Others::default();
    for_each_record(source, |raw| others.learn(raw.parse()?).map(|()| true))?;
    if others.has_further_parents {
        for_each_record(source, |raw| others.learn_blocks(raw.parse()?).map(|()| true))?;
    }
    let mut ids = ContentIds::default();
    for_each_record(source, |raw| {
        let mut issue: Record = raw.parse()?;
        let id = issue.text("id");
        let facts = id.as_deref().filter(|_| is_issue(&issue)).map_or(Ok(Facts::default()), |id| others.pass(id))?;
        let is_superseded = facts.records > 0;
        match why_no_work(&issue, facts.can_hold_back())
            .or(is_superseded.then(|| "an earlier version of a later record".into()))
        {
            Some(why) => plan.leave_out(id.unwrap_or_else(|| format!("line {}", raw.line)), why),
            None => {
                let id = id.map_or_else(|| ids.of_record(&issue), Ok)?;
                plan.add_draft(raw.line, convert(id, issue, &others)?)?;
            }
        }
        Ok(true)
    })
}

fn is_issue(record: &Record) -> bool {
    record.keyword("_type").is_none_or(|kind| kind == "issue") && !record.0.contains_key("_schema")
}

fn why_no_work(issue: &Record, holds_back: bool) -> Option<String> {
    if !is_issue(issue) {
        return Some(format!("a {}, which is not an issue", issue.peek("_type").unwrap_or("header".into())));
    }
    if issue.keyword("status").is_some_and(|status| status == "tombstone") {
        return Some("it was deleted".into());
    }
    let kind = issue.keyword("issue_type").filter(|kind| !holds_back && NOT_WORK.contains(&kind.as_str()))?;
    Some(format!("its type, {kind}, is not work"))
}

fn convert(id: String, mut issue: Record, others: &Others) -> Result<Draft> {
    let comment = |mut comment: Record| {
        Some(Comment { text: comment.text("text")?, author: comment.text("author"), at: comment.time("created_at") })
    };
    let mut draft = Draft {
        title: issue.title()?,
        body: issue.sections(&SECTIONS),
        priority: issue.priority(),
        labels: issue.names("labels"),
        not_before: issue.time("defer_until"),
        comments: issue.records("comments").filter_map(comment).collect(),
        ..Draft::default()
    };
    let status = issue.keyword("status").unwrap_or("open".into());
    match status.as_str() {
        "closed" => draft.standing = Standing::Done,
        "open" | "blocked" => {}
        "deferred" if draft.not_before.is_some() => {}
        "in_progress" | "hooked" => {
            let by: String = issue.peek("assignee").iter().map(|who| format!(", with {who}")).collect();
            draft.park(format!("it is in progress in beads{by}"));
        }
        _ => draft.park(format!("it is {status} in beads")),
    }
    if let Some(kind) = issue.keyword("issue_type")
        && NOT_OFFERED.iter().chain(&NOT_WORK).any(|other| *other == kind)
    {
        draft.park(format!("its type in beads is {kind}, which is not for an agent to do"));
    }
    if let Some(flag) = ["ephemeral", "wisp", "pinned", "is_template"].iter().find(|flag| issue.is_set(flag)) {
        draft.park(format!("it has `{flag}` set in beads"));
    }
    if let Some(until) = issue.peek("defer_until").filter(|_| draft.not_before.is_none()) {
        draft.park(format!("it is deferred until {until:?}, which is not a time"));
    }

    let kept = others.apply(links(&mut issue), &mut draft)?;
    if status == "blocked" && !others.hold_back(&draft)? {
        draft.park("it is blocked in beads, by something that no dependency records");
    }
    let facts = others.of(&id)?;
    // Its children would close it here, and so perhaps its ancestors, and free what beads still holds back.
    if facts.has_closed_child && !facts.has_open_child && others.wait_for(facts)? {
        draft.park("its children are closed, but beads still has it open, and others wait for it");
    }
    if facts.is_further_parent {
        draft.park("it is a second parent of other issues, and an item has only one");
    }
    issue.0.retain(|name, _| !["_type", "dependency_count", "dependent_count", "comment_count"].contains(&&**name));
    issue.0.insert("dependencies".into(), kept.into());
    Ok(Draft { id, rest: issue, ..draft })
}

fn links(issue: &mut Record) -> Vec<Link> {
    let link = |value: Value| {
        let mut link = Record::from_value(if value.is_object() { value } else { serde_json::json!({"id": value}) })?;
        let metadata = match link.0.remove("metadata").unwrap_or_default() {
            Value::String(text) => serde_json::from_str(&text).ok(),
            value => Record::from_value(value),
        };
        Some(Link {
            kind: link.keyword("type").or(link.keyword("dependency_type")).unwrap_or("blocks".into()),
            target: link.text("depends_on_id").or(link.text("id"))?.trim().into(),
            metadata: metadata.unwrap_or_default(),
        })
    };
    let mut links: Vec<_> = issue.list("dependencies").into_iter().filter_map(link).collect();
    let parent = issue.text("parent").filter(|_| links.iter().all(|link| link.kind != "parent_child"));
    links.extend(parent.map(|target| Link { kind: "parent_child".into(), target, metadata: Record::default() }));
    links
}

impl Link {
    /// Gives `draft` what the link means, by its target's `facts`.
    /// Returns whether `after` or `parent` now says all of that.
    fn apply(self, facts: Facts, draft: &mut Draft) -> bool {
        let Self { kind, target, metadata } = self;
        if kind == "parent_child" {
            draft.not_before = draft.not_before.max(facts.deferred_until.map(Timestamp::from_millis));
        }
        match (kind.as_str(), facts.status) {
            // What waits for an issue's children does so whatever has become of the issue.
            (_, Status::Inert) if kind != "waits_for" => return false,
            ("parent_child", _) => return *draft.parent.get_or_insert(target.clone()) == target,
            // It holds nothing back, and its open children might make a cycle with it here.
            ("blocks", Status::Closed | Status::Failed) if facts.has_open_child => return false,
            ("blocks", _) | ("conditional_blocks", Status::Failed | Status::NotInFile) => {}
            ("conditional_blocks", _) => draft.hold_back(format!("it is to run only if {target} fails")),
            ("waits_for", Status::NotInFile) => {}
            ("waits_for", Status::Open) if metadata.is_set("also_blocks") => {}
            ("waits_for", status) => {
                let needs_one = metadata.keyword("gate").is_some_and(|gate| gate == "any_children");
                if !facts.has_open_child || (needs_one && facts.has_closed_child) {
                    return false;
                }
                // Otherwise it can wait for the target itself, which is done when its children are.
                if needs_one || status != Status::Open {
                    draft.hold_back(format!(
                        "it waits for {} children of {target}",
                        if needs_one { "any" } else { "all" }
                    ));
                    return false;
                }
            }
            _ => return false,
        }
        draft.after.push(target);
        kind == "blocks"
    }
}

impl Facts {
    /// A parent passes on what it waits for, and is held back by its children.
    fn can_hold_back(self) -> bool {
        self.status == Status::Open && (self.blocks_open_issue || self.parent.is_some() || self.has_open_child)
    }
}

impl Others {
    fn learn(&mut self, mut issue: Record) -> Result<()> {
        refuse_own_fields(&issue, &["body", "state"], "beads")?;
        if !is_issue(&issue) {
            return Ok(());
        }
        let reason = issue.peek("close_reason").unwrap_or_default().to_lowercase();
        let status = match issue.keyword("status").as_deref() {
            Some("tombstone" | "pinned") => Status::Inert,
            Some("closed") if why_no_work(&issue, false).is_some() => Status::Inert,
            Some("closed") if FAILURES.iter().any(|word| reason.contains(word)) => Status::Failed,
            Some("closed") => Status::Closed,
            _ => Status::Open,
        };
        let links = links(&mut issue);
        if let Some(id) = issue.peek("id") {
            self.facts.update(key(&id), |facts| {
                facts.status = status;
                facts.parent = links.iter().find(|link| link.kind == "parent_child").map(|link| key(&link.target));
                facts.deferred_until = issue.time("defer_until").map(Timestamp::millis);
                facts.records = facts.records.saturating_add(1);
            })?;
        }
        for link in links.iter().filter(|_| status == Status::Open) {
            match link.kind.as_str() {
                "blocks" => self.facts.update(key(&link.target), |facts| facts.blocks_open_issue = true)?,
                "waits_for" => self.facts.update(key(&link.target), |facts| facts.is_awaited = true)?,
                _ => {}
            }
        }
        for (nth, link) in links.iter().filter(|link| link.kind == "parent_child").enumerate() {
            self.has_further_parents |= nth > 0;
            self.facts.update(key(&link.target), |parent| {
                parent.has_open_child |= status == Status::Open;
                parent.has_closed_child |= matches!(status, Status::Closed | Status::Failed);
                parent.is_further_parent |= nth > 0 && status == Status::Open;
            })?;
        }
        Ok(())
    }

    fn learn_blocks(&mut self, mut issue: Record) -> Result<()> {
        let Some(id) = issue.peek("id").filter(|_| is_issue(&issue)) else { return Ok(()) };
        let (mut draft, mut links) = (Draft::default(), links(&mut issue));
        links.retain(|link| link.kind != "parent_child");
        self.apply(links, &mut draft)?;
        let is_blocked = self.hold_back(&draft)?;
        self.facts.update(key(&id), |facts| facts.is_blocked = is_blocked)
    }

    /// Gives `draft` what its links mean. Returns those that `after` and `parent` don't say all of.
    fn apply(&self, links: Vec<Link>, draft: &mut Draft) -> Result<Vec<Value>> {
        let mut kept = Vec::new();
        for link in links {
            let facts = self.of(&link.target)?;
            let is_further =
                link.kind == "parent_child" && draft.parent.as_ref().is_some_and(|own| *own != link.target);
            if is_further && self.open_line(Some(key(&link.target)))?.iter().any(|above| above.is_blocked) {
                draft.hold_back(format!("its second parent, {}, is blocked in beads", link.target));
            }
            let said = format!("{} {}", link.kind.replace('_', "-"), link.target);
            kept.extend((!link.apply(facts, draft)).then(|| said.into()));
        }
        Ok(kept)
    }

    /// Whether any of the links that were applied to `draft` keeps it waiting.
    fn hold_back(&self, draft: &Draft) -> Result<bool> {
        let is_open = |id: &str| Result::<_>::Ok(matches!(self.of(id)?.status, Status::Open | Status::NotInFile));
        draft.after.iter().try_fold(draft.parks_descendants, |is_held, id| Ok(is_held || is_open(id)?))
    }

    /// Whether an open issue waits for this one, or for one of its ancestors.
    fn wait_for(&self, facts: Facts) -> Result<bool> {
        let is_awaited = |above: &Facts| above.blocks_open_issue || above.is_awaited;
        Ok(facts.blocks_open_issue || self.open_line(facts.parent)?.iter().any(is_awaited))
    }

    /// An issue and its ancestors, as far as they are open.
    fn open_line(&self, mut next: Option<Key>) -> Result<Vec<Facts>> {
        // The file may have a ring of parents.
        const MAX_ANCESTORS: usize = 64;
        let mut line = Vec::new();
        while let Some(key) = next.filter(|_| line.len() < MAX_ANCESTORS)
            && let Some(facts) = self.facts.get(key)?.filter(|facts| facts.status == Status::Open)
        {
            line.push(facts);
            next = facts.parent;
        }
        Ok(line)
    }

    /// Call this once for each record, in order. `records` then counts the later ones.
    fn pass(&mut self, id: &str) -> Result<Facts> {
        self.facts.update(key(id), |facts| {
            facts.records = facts.records.saturating_sub(1);
            *facts
        })
    }

    fn of(&self, id: &str) -> Result<Facts> {
        Ok(self.facts.get(key(id))?.unwrap_or_default())
    }
}

fn key(id: &str) -> Key {
    Key::of(id.trim())
}
