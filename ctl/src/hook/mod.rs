//! `harnessctl hook`: guards a host's edits, and tells its agent what it holds and what mail has come.
//!
//! To let a tool call pass it gives no decision, since "allow" would skip the user's own permission prompt.

mod event;
mod news;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use harness_config::hosts::AgentHost;
use harness_proto::board::guard::GuardPoint;
use harness_proto::{Error, RepoPath, Result, Span, without_bom};
use serde_json::{Value, json};
use tokio::time::timeout;

use self::event::{Event, Moment};
use crate::cli::Globals;
use crate::git::Repo;
use crate::ops::agent_name::{StartedBy, default_agent};
use crate::ops::guard::admit;
use crate::ops::session::{Session, named_agent};
use crate::output::{Output, Report};

/// A host that tires of a hook lets the edit through, so all of this must end well within its 5 seconds.
const GUARD_TIMEOUT: Span = Span::seconds(2);
const NEWS_TIMEOUT: Span = Span::seconds(1);
/// An event holds the whole of a file that is being written.
const MAX_EVENT_BYTES: u64 = 64 << 20;

pub async fn execute(globals: &Globals) -> Result<()> {
    let mut bytes = Vec::new();
    let read = std::io::stdin().take(MAX_EVENT_BYTES).read_to_end(&mut bytes).map_err(serde_json::Error::io);
    // One invalid byte in the content of an edit must not make the event unreadable.
    let text = String::from_utf8_lossy(&bytes);
    let own_folder = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let event: Event = match read.and_then(|_| Event::parse(without_bom(&text))) {
        Ok(event) => event,
        Err(_) if !Repo::containing(&own_folder)?.is_some_and(|repo| repo.enrolled) => return Ok(()),
        // Its exit status, 2, blocks the tool call in every host.
        Err(cause) => {
            let hint = format!("Give it one {} hook event, as JSON on standard input.", AgentHost::titles_with_hooks());
            return Err(Error::invalid(format!("can't read the hook event: {cause}"), hint));
        }
    };
    let here = own_folder.join(event.cwd.as_deref().unwrap_or(".".as_ref()));
    let repo = Repo::containing(&here).ok().flatten();
    // One name for all that follows, whichever repositories the edits are in.
    let agent = named_agent(globals)
        .unwrap_or_default()
        .map_or_else(|| default_agent(repo.as_ref(), event.started_by()), Ok)?;
    let globals = Globals { agent: Some(agent), timeout: globals.timeout.min(GUARD_TIMEOUT), ..globals.clone() };

    let answer = match guard(&globals, &here, event.edits()).await {
        Err(refusal) => Some(json!({"hookSpecificOutput": {
            "hookEventName": event.moment,
            "permissionDecision": "deny",
            "permissionDecisionReason": Report::verbatim(&format!("{refusal}. {}", refusal.hint)).unstyled(),
        }})),
        Ok(()) => inform(&globals, repo.filter(|repo| repo.enrolled), &event).await,
    };
    answer.map_or(Ok(()), |answer| Output { json: true }.show(&answer, |_| Report::default()))
}

async fn guard(globals: &Globals, here: &Path, files: Vec<PathBuf>) -> Result<()> {
    let mut repos: Vec<(Repo, BTreeSet<RepoPath>)> = Vec::new();
    for file in files {
        let Some((repo, path)) = Repo::guarding(here, &file)? else { continue };
        match repos.iter_mut().find(|(known, _)| known.root() == repo.root()) {
            Some((_, paths)) => drop(paths.insert(path)),
            None => repos.push((repo, [path].into())),
        }
    }
    let timeout = Span(globals.timeout.0 / repos.len().max(1) as u64);
    for (repo, paths) in repos {
        let session = Session::within(Some(repo.clone()), &Globals { timeout, ..globals.clone() }, StartedBy::Host)?;
        admit(&session, &repo, GuardPoint::Edit, paths).await?;
    }
    Ok(())
}

/// News is never worth holding an agent up for, so a failure gives none.
async fn inform(globals: &Globals, repo: Option<Repo>, event: &Event) -> Option<Value> {
    if !event.takes_context() || event.stop_hook_active {
        return None;
    }
    let session =
        Session::within(Some(repo?), &Globals { timeout: NEWS_TIMEOUT, ..globals.clone() }, StartedBy::Host).ok()?;
    let text = match event.moment {
        Moment::SessionStart => news::at_start(&session, event.is_fresh_start()).await,
        _ => timeout(NEWS_TIMEOUT.duration(), news::mail(&session, None)).await.ok()?.ok()??,
    };
    Some(match event.moment {
        Moment::Stop => json!({"decision": "block", "reason": text.unstyled()}),
        moment => json!({"hookSpecificOutput": {"hookEventName": moment, "additionalContext": text.unstyled()}}),
    })
}
