//! `harnessctl hook`: guards a host's edits, and tells its agent what it holds and what mail has come.
//!
//! To let a tool call pass it gives no decision, since "allow" would skip the user's own permission prompt.

mod context;
mod event;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use harness_config::hosts::EventKind;
use harness_proto::board::guard::GuardPoint;
use harness_proto::{Error, RepoPath, Result, Span, without_bom};
use serde_json::Value;
use tokio::time::timeout;

use self::event::Event;
use crate::flags::Globals;
use crate::git::Repo;
use crate::ops::agent_name::StartedBy;
use crate::ops::guard::{check_changes, check_stays_home};
use crate::ops::setup::guard_new_worktree;
use crate::ops::{agent_name, hook_calls};
use crate::output::{Report, print_json};

/// A host lets the edit through if its hook takes over 5 seconds, so these must end well before that.
const GUARD_TIMEOUT: Span = Span::seconds(2);
const CONTEXT_TIMEOUT: Span = Span::seconds(1);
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
        // The error's exit status, 2, blocks the tool call in every host.
        Err(cause) => {
            let hint = "Give it one hook event of an agent's host, as JSON on standard input.";
            return Err(Error::invalid(format!("can't read the hook event: {cause}"), hint));
        }
    };
    let here = own_folder.join(event.folder().unwrap_or("."));
    let repo = Repo::containing(&here).ok().flatten();
    // One name for all that follows, whichever repositories the edits are in.
    let caller = event.caller();
    let identity = agent_name::identify(globals.given_agent().unwrap_or_default().as_ref(), repo.as_ref(), caller)?;
    let repo = repo.filter(|repo| repo.enrolled);
    if let Some(repo) = repo.as_ref().filter(|_| identity.name.as_str() != hook_calls::PROBE_AGENT) {
        hook_calls::note(repo, event.host);
        // A host may make a worktree without running git's hooks. `doctor` reports a guard that couldn't be put there.
        let _ = guard_new_worktree(repo);
    }
    let globals =
        Globals { agent: Some(identity.name), timeout: globals.timeout.min(GUARD_TIMEOUT), ..globals.clone() };

    // A subagent that acts as its parent would keep the parent's mail from it.
    let takes_context = event.takes_context() && (!caller.is_subagent || identity.is_own_subagent);
    // Only an enrolled repository has reason to refuse an edit whose file can't be told.
    let edits = event.edits(&here).into_iter().filter(|edit| edit.is_ok() || repo.is_some()).collect::<Result<_>>();
    let answer = match async { guard(&globals, &here, edits?).await }.await {
        Err(refusal) => Some(event.denial(&Report::verbatim(&format!("{refusal}. {}", refusal.hint)).unstyled())),
        Ok(()) => added_context(&globals, repo.filter(|_| takes_context), &event).await,
    };
    answer.map_or(Ok(()), |answer| print_json(&answer).map(drop))
}

async fn guard(globals: &Globals, here: &Path, files: Vec<PathBuf>) -> Result<()> {
    check_stays_home(here, &files)?;
    let mut repos: Vec<(Repo, BTreeSet<RepoPath>)> = Vec::new();
    for file in files {
        let Some((repo, path)) = Repo::enrolled_around(here, &file)? else { continue };
        match repos.iter_mut().find(|(known, _)| known.root() == repo.root()) {
            Some((_, paths)) => drop(paths.insert(path)),
            None => repos.push((repo, [path].into())),
        }
    }
    let timeout = Span(globals.timeout.0 / repos.len().max(1) as u64);
    for (repo, paths) in repos {
        let session = Globals { timeout, ..globals.clone() }.session_in(Some(repo.clone()), StartedBy::Host)?;
        check_changes(&session, &repo, GuardPoint::Edit, paths).await?;
    }
    Ok(())
}

/// The leases and mail to tell the agent of. They are not worth holding it up for, so a failure gives none.
async fn added_context(globals: &Globals, repo: Option<Repo>, event: &Event) -> Option<Value> {
    let session =
        Globals { timeout: CONTEXT_TIMEOUT, ..globals.clone() }.session_in(Some(repo?), StartedBy::Host).ok()?;
    let text = match event.kind {
        Some(EventKind::SessionStart | EventKind::SubagentStart) => {
            context::at_start(&session, event.is_fresh_start()).await
        }
        _ => timeout(CONTEXT_TIMEOUT.duration(), context::mail(&session, None)).await.ok()?.ok()??,
    };
    Some(event.context(&text.unstyled()))
}
