//! The one pull request from the target branch, kept through the `gh` program and GitHub's REST API.

use std::collections::BTreeMap;

use harness_proto::api::GetReport;
use harness_proto::board::landing::LandedItem;
use harness_proto::{CommitId, Result, Span, Timestamp};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::target::{Target, Tip};
use super::trailer::landings;
use crate::ops::ago;
use crate::ops::gh::Gh;
use crate::ops::session::Session;
use crate::text::count;

const PULLS: &str = "repos/{owner}/{repo}/pulls";
/// GitHub takes 65,536 characters.
const MAX_BODY_BYTES: usize = 60_000;

#[derive(Deserialize)]
pub struct PullRequest {
    number: u64,
    state: String,
    body: Option<String>,
    pub head: Head,
    pub merged_at: Option<Timestamp>,
    pub merge_commit_sha: Option<CommitId>,
}

#[derive(Deserialize)]
pub struct Head {
    pub sha: CommitId,
}

/// `None` too if the project has no `pull_request`.
pub async fn last_merged(target: &Target) -> Result<Option<PullRequest>> {
    Ok(list(target).await?.into_iter().filter(|pull| pull.merged_at.is_some()).max_by_key(|pull| pull.merged_at))
}

/// Opens the pull request, or brings its list up to date, if the branch has items that its base lacks.
pub async fn update(session: &Session, target: &Target, tip: &Tip) -> Result<()> {
    let (Some(base), Some(branch), Some(upstream)) = (&target.land.pull_request, &tip.branch, &tip.upstream) else {
        return Ok(());
    };
    let pulls = list(target).await?;
    let mut revisions = vec!["--ignore-missing", branch.as_str(), "--not", upstream.as_str()];
    revisions.extend(pulls.iter().filter(|pull| pull.merged_at.is_some()).map(|pull| pull.head.sha.as_str()));
    let marks = landings(&target.repo, &revisions).await?;
    if marks.is_empty() {
        return Ok(());
    }
    let report = session
        .client
        .read(&GetReport { repo: Some(target.queue.repo.clone()), since: ago(Span::days(90)), window: None })
        .await?;
    let known: BTreeMap<_, _> =
        report.landed.iter().map(|landed| ((landed.item.clone(), landed.fence), landed)).collect();
    let mut body = String::from(
        "Each item passed these checks as it landed. `harnessctl receipts show ID` gives a run's signed receipt.\n\n",
    );
    for (mark, landing) in &marks {
        let line = format!(
            "- {} {}{}\n",
            code(mark.0.as_str()),
            landing.commit,
            known.get(mark).map(|landed| proof(landed)).unwrap_or_default()
        );
        if body.len() + line.len() > MAX_BODY_BYTES {
            body.push_str("- The commits name the rest.\n");
            break;
        }
        body.push_str(&line);
    }
    let title = format!("Land {}", count(marks.len(), "item"));
    match pulls.iter().find(|pull| pull.state == "open") {
        Some(open) if open.body.as_deref() == Some(&body) => Ok(()),
        Some(open) => api::<Value>(
            target,
            "PATCH",
            &format!("{PULLS}/{}", open.number),
            Some(json!({"title": title, "body": body})),
        )
        .await
        .map(drop),
        None => {
            let pull = json!({"title": title, "body": body, "head": target.branch(), "base": base.as_str()});
            api::<Value>(target, "POST", PULLS, Some(pull)).await.map(drop)
        }
    }
}

/// Whether GitHub protects the target branch. `None` if it can't be asked.
pub async fn is_protected(target: &Target) -> Option<bool> {
    // A folder is no repository of GitHub's.
    let url = url_of(target).await.ok()?;
    (url.contains(':') && !url.starts_with("file:") || std::env::var_os("GH_REPO").is_some()).then_some(())?;
    let path = format!("repos/{{owner}}/{{repo}}/branches/{}", encode(target.branch()));
    api::<Value>(target, "GET", &path, None).await.ok()?["protected"].as_bool()
}

async fn list(target: &Target) -> Result<Vec<PullRequest>> {
    let Some(base) = &target.land.pull_request else { return Ok(Vec::new()) };
    let query = format!(
        "{PULLS}?state=all&per_page=20&head={{owner}}:{}&base={}",
        encode(target.branch()),
        encode(base.as_str())
    );
    api(target, "GET", &query, None).await
}

async fn url_of(target: &Target) -> Result<String> {
    target.repo.git(["config", &format!("remote.{}.url", target.land.remote.as_str())]).text().await
}

fn proof(landed: &LandedItem) -> String {
    let checks =
        landed.checks.iter().zip(&landed.evidence).map(|(check, run)| format!("{check} (receipt `{:.12}`)", run.hex()));
    let checks: Vec<_> = checks.collect();
    format!(
        " {}: {}",
        code(landed.title.as_str()),
        if checks.is_empty() { "no checks".into() } else { checks.join(", ") }
    )
}

/// As code, so that a title can't mention people, close issues or add markup.
fn code(text: &str) -> String {
    format!("`{:.200}`", text.replace('`', "'").replace(char::is_control, " "))
}

fn encode(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte);
    name.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

async fn api<T: DeserializeOwned>(target: &Target, method: &str, path: &str, body: Option<Value>) -> Result<T> {
    // With several remotes, `gh` would choose one by itself.
    let repo = if std::env::var_os("GH_REPO").is_none() { Some(url_of(target).await?) } else { None };
    Gh { folder: target.repo.root().into(), repo, host: None }.call(method, path, body.as_ref()).await?.parse()
}
