//! GitHub's issues as its API documents them: GraphQL's cursors and errors, REST's pages, and both kinds of rate limit.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::github::{Endpoint, Request, Response};
use crate::support::{Ctl, Node, text};

/// `sync` is the account that `gh` is signed in as. `reader` belongs to the organization, and can only read.
const WRITERS: [&str; 2] = ["maintainer", "sync"];

pub struct GitHub {
    endpoint: Endpoint,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// By number, from 1.
    pub issues: Vec<Issue>,
    /// Each with its issue's number. A comment's id is its position.
    pub comments: Vec<(usize, &'static str, String)>,
    /// Each strikes the next call whose method and path start with its text.
    pub faults: Vec<(&'static str, Fault)>,
    pub calls: Vec<String>,
    /// A comment that is still being written.
    late: Option<(String, Value)>,
}

#[derive(Clone, Default)]
pub struct Issue {
    pub title: String,
    pub body: String,
    pub author: &'static str,
    pub editor: Option<&'static str>,
    pub renamer: Option<&'static str>,
    pub labels: Vec<&'static str>,
    /// `COMPLETED` or `NOT_PLANNED`.
    pub closed_as: Option<&'static str>,
    pub times_reopened: u32,
    pub parent: Option<usize>,
    pub blocked_by: Vec<usize>,
    pub is_deleted: bool,
}

pub enum Fault {
    /// The primary limit, which ends after this many seconds.
    Spent(u64),
    SecondaryLimit,
    BadGateway,
    Forbidden,
    /// There is no answer, and the call takes effect only after comments have next been listed.
    Late,
    /// The call takes effect, and then this runs in place of an answer.
    Unanswered(Box<dyn FnOnce() + Send>),
}

impl GitHub {
    pub fn new() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        Self { endpoint: Endpoint::serve(move |request| shared.lock().unwrap().receive(request)), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A maintainer's issue with the label `agent`, as `change` leaves it.
    pub fn open(&self, title: &str, change: impl FnOnce(&mut Issue)) {
        let mut issue = Issue { title: title.into(), author: "maintainer", labels: vec!["agent"], ..Issue::default() };
        change(&mut issue);
        self.state().issues.push(issue);
    }

    pub fn change(&self, number: usize, change: impl FnOnce(&mut Issue)) {
        change(&mut self.state().issues[number - 1]);
    }

    pub fn closed_as(&self, number: usize) -> Option<&'static str> {
        self.state().issues[number - 1].closed_as
    }

    /// Those that a sync has written.
    pub fn comments_on(&self, number: usize) -> Vec<String> {
        let state = self.state();
        state
            .comments
            .iter()
            .filter(|(on, by, _)| (*on, *by) == (number, "sync"))
            .map(|(.., text)| text.clone())
            .collect()
    }

    pub fn sync(&self, node: &Node, flags: &str) -> Ctl {
        self.endpoint.for_command(ctl!(node, "work sync github --label agent {flags}"))
    }
}

impl State {
    fn receive(&mut self, request: Request) -> Option<Response> {
        let call = format!(
            "{} {}",
            request.method,
            request.path.trim_start_matches("/repos/acme/shop").trim_start_matches('/')
        );
        let fault = self.faults.iter().position(|(start, _)| call.starts_with(start));
        self.calls.push(call.clone());
        let refusal = |status, headers, body| Some(Response { status, headers, body });
        match fault.map(|position| self.faults.remove(position).1) {
            None => {
                let answer = self.answer(&call, &request.body);
                if let Some((call, body)) = self.late.take_if(|_| call.contains("/comments?")) {
                    self.answer(&call, &body);
                }
                Some(answer)
            }
            Some(Fault::Late) => {
                self.late = Some((call, request.body));
                None
            }
            Some(Fault::Forbidden) => refusal(403, Vec::new(), json!({"message": "Commenting is disabled"})),
            Some(Fault::Spent(seconds)) => {
                let reset = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds;
                let headers = vec!["X-RateLimit-Remaining: 0".into(), format!("X-RateLimit-Reset: {reset}")];
                let error = json!({"type": "RATE_LIMITED", "message": "API rate limit exceeded for user ID 1."});
                if call == "POST graphql" {
                    refusal(200, headers, json!({"errors": [error]}))
                } else {
                    refusal(403, headers, error)
                }
            }
            Some(Fault::SecondaryLimit) => refusal(
                403,
                vec!["Retry-After: 1".into()],
                json!({"message": "You have exceeded a secondary rate limit."}),
            ),
            Some(Fault::BadGateway) => refusal(502, Vec::new(), json!({"message": "Server Error"})),
            Some(Fault::Unanswered(instead)) => {
                self.answer(&call, &request.body);
                instead();
                None
            }
        }
    }

    fn answer(&mut self, call: &str, body: &Value) -> Response {
        let number = |word: &str| word.parse::<usize>().unwrap();
        match call.split([' ', '/', '?', '&', '=']).collect::<Vec<_>>()[..] {
            ["GET", ""] => (200, json!({"node_id": "R_shop", "full_name": "acme/shop"})),
            ["GET", "user"] => (200, json!({"login": "sync"})),
            ["POST", "graphql"] => (200, self.query(&text(&body["query"]), &body["variables"])),
            ["GET", "collaborators", login, "permission"] => {
                (200, json!({"permission": if WRITERS.contains(&login) { "write" } else { "read" }}))
            }
            ["GET", "issues", issue, "comments", "per_page", size, "page", page] => {
                return self.comments_page(number(issue), number(size).min(100), number(page));
            }
            ["POST", "issues", issue, "comments"] => {
                self.comments.push((number(issue), "sync", text(&body["body"])));
                (201, json!({"id": self.comments.len() - 1}))
            }
            ["PATCH", "issues", "comments", id] => {
                self.comments[number(id)].2 = text(&body["body"]);
                (200, json!({"id": number(id)}))
            }
            ["PATCH", "issues", issue] if *body == json!({"state": "closed", "state_reason": "completed"}) => {
                self.issues[number(issue) - 1].closed_as = Some("COMPLETED");
                (200, json!({"number": number(issue)}))
            }
            _ => (404, json!({"message": format!("Not Found: {call}")})),
        }
        .into()
    }

    fn comments_page(&self, issue: usize, size: usize, page: usize) -> Response {
        let all = self.comments.iter().enumerate().filter(|(_, (on, ..))| *on == issue);
        let mut rest = all
            .map(|(id, (_, by, body))| json!({"id": id, "user": {"login": by}, "body": body}))
            .skip((page - 1) * size);
        let body = rest.by_ref().take(size).collect();
        let next =
            rest.next().map(|_| format!("Link: <http://api.github.localhost/next?page={}>; rel=\"next\"", page + 1));
        Response { status: 200, headers: Vec::from_iter(next), body }
    }

    fn query(&self, query: &str, variables: &Value) -> Value {
        if let Some(label) = variables["label"].as_str() {
            let first = variables["first"].as_u64().filter(|first| (1..=100).contains(first)).unwrap() as usize;
            let after = variables["after"].as_str().map_or(0, |cursor| cursor["cursor:".len()..].parse().unwrap());
            let is_listed = |issue: &Issue| issue.labels.contains(&label) && issue.closed_as.is_none();
            let mut rest = self.numbers(is_listed).filter(|number| *number > after);
            let page: Vec<_> = rest.by_ref().take(first).collect();
            let info = json!({"hasNextPage": rest.next().is_some(), "endCursor": page.last().map(|last| format!("cursor:{last}"))});
            let nodes: Value = page.iter().map(|number| self.whole(*number)).collect();
            return json!({"data": {"repository": {"issues": {"nodes": nodes, "pageInfo": info}}}});
        }
        let mut answer = json!({"data": {"repository": {}}});
        let mut errors = Vec::new();
        for (before, after) in query.split(": issue(number: ").zip(query.split(": issue(number: ").skip(1)) {
            let alias = before.rsplit(' ').next().unwrap();
            let number: usize = after.split(')').next().unwrap().parse().unwrap();
            let is_there = !self.issues[number - 1].is_deleted;
            answer["data"]["repository"][alias] = is_there.then(|| self.whole(number)).into();
            errors.extend((!is_there).then(|| json!({"type": "NOT_FOUND", "path": ["repository", alias], "message": "Could not resolve to an Issue."})));
        }
        if !errors.is_empty() {
            answer["errors"] = errors.into();
        }
        answer
    }

    fn numbers(&self, matches: impl Fn(&Issue) -> bool) -> impl Iterator<Item = usize> {
        (1..).zip(&self.issues).filter(move |(_, issue)| !issue.is_deleted && matches(issue)).map(|(number, _)| number)
    }

    fn link(&self, number: usize) -> Value {
        let closed_as = self.issues[number - 1].closed_as;
        json!({
            "number": number,
            "state": if closed_as.is_some() { "CLOSED" } else { "OPEN" },
            "stateReason": closed_as,
            "createdAt": "2026-01-01T00:00:00Z",
            "repository": {"nameWithOwner": "acme/shop"},
        })
    }

    fn whole(&self, number: usize) -> Value {
        let issue = &self.issues[number - 1];
        let actor = |login: &str| match login.strip_suffix("[bot]") {
            _ if login == "ghost" => Value::Null,
            Some(app) => json!({"__typename": "Bot", "login": app}),
            None => json!({"__typename": "User", "login": login}),
        };
        let nodes = |all: Vec<Value>| json!({"nodes": all});
        let later = format!("2026-02-0{}T00:00:00Z", issue.times_reopened + 1);
        let mut whole = json!({
            "title": issue.title,
            "body": issue.body,
            "url": format!("https://github.localhost/acme/shop/issues/{number}"),
            "author": actor(issue.author),
            "editor": issue.editor.map(actor),
            "lastEditedAt": issue.editor.map(|_| &later),
            "milestone": null,
            "assignees": {"nodes": []},
            "labels": nodes(issue.labels.iter().map(|name| json!({"name": name})).collect()),
            "parent": issue.parent.map(|parent| self.link(parent)),
            "subIssues": nodes(self.numbers(|other| other.parent == Some(number)).map(|sub| self.link(sub)).collect()),
            "blockedBy": nodes(issue.blocked_by.iter().map(|blocker| self.link(*blocker)).collect()),
            "renamed": nodes(issue.renamer.iter().map(|by| json!({"createdAt": later, "actor": actor(by)})).collect()),
            "reopened": nodes(Vec::from_iter((issue.times_reopened > 0).then(|| json!({"createdAt": later})))),
        });
        whole.as_object_mut().unwrap().append(self.link(number).as_object_mut().unwrap());
        whole
    }
}
