//! Asks the node whether changes may land. Hooks, git guards and `done` all come here.

use std::collections::BTreeSet;

use harness_proto::api::ListLeases;
use harness_proto::board::guard::{GuardPoint, Inspect};
use harness_proto::board::lease::LeaseRef;
use harness_proto::{Class, Error, Fence, RepoPath, Result};

use crate::client::Client;
use crate::git::Repo;
use crate::ops::session::Session;

/// So that the longest paths still fit one request.
const PATHS_AT_ONCE: usize = 400;

/// Puts `ask` to the node for all of `paths`, or with none for its fence alone.
pub async fn inspect(client: &Client, ask: Inspect, paths: BTreeSet<RepoPath>) -> Result<()> {
    let paths = Vec::from_iter(paths);
    for some in paths.chunks(PATHS_AT_ONCE).chain(paths.is_empty().then_some(&[][..])) {
        client.read(&Inspect { paths: some.to_vec(), ..ask.clone() }).await?;
    }
    Ok(())
}

/// An edit, a commit or a push in an enrolled repository. Only a strict one is stopped by a node that can't tell.
pub async fn admit(session: &Session, repo: &Repo, landing: GuardPoint, paths: BTreeSet<RepoPath>) -> Result<()> {
    use harness_proto::Code::{Held, NotCovered, StaleFence};
    let (strict, fence) = (repo.project.strict, inherited_fence()?);
    let asked = async {
        let id = repo.known_id()?.ok_or_else(|| repo.identity().map_or_else(|error| error, |other| other.unknown()))?;
        inspect(&session.client, Inspect { landing, repo: Some(id), paths: Vec::new(), fence, strict }, paths).await
    };
    match asked.await {
        Err(doubt)
            if !matches!(doubt.code, Held | NotCovered | StaleFence) && doubt.details.rules.is_empty() && !strict =>
        {
            session.output.warn(format_args!("the leases were not checked: {doubt}"));
            Ok(())
        }
        Err(doubt) if doubt.code.class() == Class::CannotTell => Err(doubt.code.error(
            format!("this project is strict, and the leases can't be checked: {doubt}"),
            format!("{} `harnessctl doctor` finds the cause; `harnessctl up` starts a stopped daemon.", doubt.hint),
        )),
        verdict => verdict,
    }
}

/// Refuses to complete an item if the work on it changed files that another agent holds.
pub async fn hand_in(session: &Session, which: &LeaseRef) -> Result<()> {
    let Some(repo) = session.repo.clone() else { return Ok(()) };
    let own = session.client.read(&ListLeases { mine: true, cursor: None }).await?;
    let base = match own.leases.into_iter().find(|lease| which.names(lease)) {
        Some(lease) if lease.item.is_some() => lease.base,
        None if own.stale || own.next.is_some() => None,
        // Nothing is handed in, or the board is about to say why not.
        _ => return Ok(()),
    };
    let landing = GuardPoint::Done { worktree: repo.worktree_id() };
    // On another thread, so that renewals go on while git works.
    let found =
        tokio::task::spawn_blocking(move || Ok::<_, Error>((repo.changed_since(base.as_ref())?, repo.known_id()?)));
    let (paths, id) = found.await.map_err(Error::internal)??;
    if paths.is_empty() {
        return Ok(());
    }
    let ask = Inspect { landing, repo: id, paths: Vec::new(), fence: None, strict: true };
    inspect(&session.client, ask, paths).await.map_err(|error| error.context("the work has changed files"))
}

/// The item of the `run` that this process is under.
pub fn inherited_item() -> Option<harness_proto::ItemId> {
    std::env::var("HARNESS_ITEM").ok()?.parse().ok()
}

/// The lease of the `run` that this process is under.
pub fn inherited_fence() -> Result<Option<Fence>> {
    let typed = std::env::var("HARNESS_FENCE").ok().filter(|value| !value.is_empty());
    typed.map(|fence| fence.parse()).transpose().map_err(|error: Error| error.context("HARNESS_FENCE"))
}
