//! GitHub as a round sees it: its rate limits are kept, and no call is made without the round's lease.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use harness_proto::{Code, Fence, Result, Span};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::ops::gh::{Answer, Gh, failed};
use crate::ops::leases;
use crate::ops::session::{Notice, Session};
use crate::text::brief;

const MAX_TRIES: u32 = 4;
/// A longer one ends the round.
const MAX_PAUSE_IN_ROUND: Duration = Duration::from_secs(65);
/// GitHub asks for a second between writes when there are many.
const WRITES_AT_ONCE: usize = 20;
const RENEW_READS_AFTER: Duration = Duration::from_secs(10);

pub struct Remote<'a> {
    session: &'a Session,
    gh: Gh,
    lease: Option<(Fence, Instant)>,
    writes: usize,
    writers: HashMap<String, bool>,
    quiet_until: Instant,
}

#[derive(Deserialize)]
pub struct Repository {
    /// It outlasts a new name or owner.
    pub node_id: String,
    pub full_name: String,
}

impl<'a> Remote<'a> {
    pub fn new(session: &'a Session, repo: Option<String>) -> Self {
        let named = repo.clone().or_else(|| std::env::var("GH_REPO").ok()).unwrap_or_default();
        let host = match named.trim_start_matches("https://").split('/').collect::<Vec<_>>()[..] {
            [host, _, _] => Some(host.to_owned()),
            _ => None,
        };
        let gh = Gh { folder: ".".into(), repo, host };
        Self { session, gh, lease: None, writes: 0, writers: HashMap::new(), quiet_until: Instant::now() }
    }

    pub async fn identify(&mut self) -> Result<Repository> {
        self.read("repos/{owner}/{repo}").await?.parse()
    }

    pub fn begin_round(&mut self, fence: Fence) {
        self.lease = Some((fence, Instant::now()));
        self.writes = 0;
        self.writers.clear();
    }

    pub fn end_round(&mut self) {
        self.lease = None;
    }

    pub fn pause(&self) -> Duration {
        self.quiet_until.saturating_duration_since(Instant::now())
    }

    pub async fn read(&mut self, path: &str) -> Result<Answer> {
        self.call("GET", path, None).await
    }

    pub async fn write(&mut self, method: &str, path: &str, body: Value) -> Result<Answer> {
        self.writes += 1;
        if self.writes > WRITES_AT_ONCE {
            sleep(Duration::from_secs(1)).await;
        }
        self.call(method, path, Some(&body)).await
    }

    /// The `repository` of a query's answer, in which an issue that isn't there is null.
    pub async fn query(&mut self, repository: &Repository, query: &str, mut variables: Value) -> Result<Value> {
        let (owner, name) = repository.full_name.split_once('/').unwrap_or_default();
        variables["owner"] = owner.into();
        variables["name"] = name.into();
        let call = json!({"query": query, "variables": variables});
        let mut answer: Value = self.call("POST", "graphql", Some(&call)).await?.parse()?;
        let is_absent_issue = |error: &&Value| {
            error["type"] == "NOT_FOUND" && error["path"].as_array().is_some_and(|path| path.len() == 2)
        };
        if let Some(error) = answer["errors"].as_array().into_iter().flatten().find(|error| !is_absent_issue(error)) {
            return Err(failed(format_args!("{:.300}", error["message"].as_str().unwrap_or("the query was refused"))));
        }
        let found = answer.pointer_mut("/data/repository").map(Value::take).filter(Value::is_object);
        found.ok_or_else(|| failed("its answer has no repository"))
    }

    /// Being a member of the organization, or a collaborator, doesn't mean this.
    pub async fn can_write(&mut self, repository: &Repository, login: &str) -> Result<bool> {
        if let Some(known) = self.writers.get(login) {
            return Ok(*known);
        }
        let is_login = login.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let path = format!("repos/{}/collaborators/{login}/permission", repository.full_name);
        let can_write = is_login
            && match self.read(&path).await? {
                // Only those who can write are told who else can.
                Answer { status: 403 | 404, .. } => false,
                answer => matches!(answer.parse::<Value>()?["permission"].as_str(), Some("admin" | "write")),
            };
        self.writers.insert(login.into(), can_write);
        Ok(can_write)
    }

    /// Whether a sync can have written a comment of this account's. Another node's may have another sign-in.
    pub async fn may_be_ours(&mut self, repository: &Repository, login: &str) -> Result<bool> {
        Ok(login.ends_with("[bot]")
            || self.can_write(repository, login).await?
            || self.read("user").await?.parse::<Value>()?["login"] == login)
    }

    async fn call(&mut self, method: &str, path: &str, body: Option<&Value>) -> Result<Answer> {
        let is_read = method == "GET" || path == "graphql";
        let mut tries = 0;
        loop {
            tries += 1;
            if let Some((fence, renewed)) = &mut self.lease
                && (!is_read || renewed.elapsed() > RENEW_READS_AFTER)
            {
                leases::confirm(&self.session.client, *fence).await?;
                *renewed = Instant::now();
            }
            let answer = self.gh.call(method, path, body).await?;
            match answer.rate_limit() {
                Some(pause) => self.wait_out(pause, tries).await?,
                // A write that ended like this may have been made, which the next round will see.
                None if is_read && answer.status >= 500 && tries < MAX_TRIES => {
                    sleep(Duration::from_millis(250) * tries).await;
                }
                None => return Ok(answer),
            }
        }
    }

    async fn wait_out(&mut self, pause: Duration, tries: u32) -> Result<()> {
        let message = format!("GitHub's rate limit allows no more calls for {}", brief(Span::from(pause)));
        if pause > MAX_PAUSE_IN_ROUND || tries == MAX_TRIES {
            self.quiet_until = Instant::now() + pause;
            return Err(Code::Overloaded.error(message, "Sync again then. It goes on from where it stopped."));
        }
        self.session.notify(Notice::Progress(&message));
        sleep(pause).await;
        Ok(())
    }
}
