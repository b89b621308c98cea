//! Checks changed files against other agents' leases, for the hook, the git hooks and `done`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness_proto::api::Changes;
use harness_proto::board::guard::{GuardPoint, Inspect};
use harness_proto::board::lease::Hold;
use harness_proto::{Class, Code, CommitId, Error, Fence, RepoPath, Result, Scope};

use crate::client::Client;
use crate::git::{self, Identity, Repo, Side, Update};
use crate::ops::landing::record::AttemptRecord;
use crate::ops::landing::target::OUR_REFS;
use crate::ops::last_known::{by_current_leases, by_last_known_leases};
use crate::ops::session::Session;

/// Few enough that even the longest paths fit one request.
const PATHS_AT_ONCE: usize = 400;

/// Asks the node about all the paths. With none, it checks only the fence.
async fn inspect(client: &Client, ask: &Inspect) -> Result<()> {
    let Inspect { landing, repo, paths, fence, strict } = ask;
    for some in paths.chunks(PATHS_AT_ONCE).chain(paths.is_empty().then_some(&[][..])) {
        let part = Inspect {
            landing: landing.clone(),
            repo: repo.clone(),
            paths: some.to_vec(),
            fence: *fence,
            strict: *strict,
        };
        client.read(&part).await?;
    }
    Ok(())
}

fn is_verdict(error: &Error) -> bool {
    matches!(error.code, Code::Held | Code::NotCovered | Code::StaleFence) || !error.details.rules.is_empty()
}

/// Checks an edit, a commit or a push, and in a submodule also against the leases on its folder.
pub async fn check_changes(
    session: &Session,
    repo: &Repo,
    landing: GuardPoint,
    paths: BTreeSet<RepoPath>,
) -> Result<()> {
    let mut inner = (repo.clone(), paths.clone());
    while let Some((mut outer, folder)) = inner.0.superproject() {
        let inside = inner
            .1
            .iter()
            .map(|path| RepoPath::of_file(format!("{folder}/{path}").as_bytes()))
            .collect::<Result<BTreeSet<_>>>()?;
        // A strict submodule asks for leases of its own.
        outer.project.strict = false;
        if outer.enrolled {
            check_in(session, &outer, landing.clone(), inside.clone()).await?;
        }
        inner = (outer, inside);
    }
    if repo.enrolled { check_in(session, repo, landing, paths).await } else { Ok(()) }
}

/// Refuses paths of a submodule while another agent holds its folder in the repository around it.
pub async fn check_superproject(session: &Session, hold: &Hold) -> Result<()> {
    let inner = session.repo.as_ref().filter(|_| !hold.paths.is_empty());
    let Some((outer, folder)) = inner.and_then(Repo::superproject) else { return Ok(()) };
    let inside = |scope: &Scope| match scope {
        Scope::File { file } => RepoPath::of_file(format!("{folder}/{file}").as_bytes()),
        Scope::Pattern(_) => Ok(folder.clone()),
    };
    let paths = hold.paths.iter().map(inside).collect::<Result<_>>()?;
    let ask = Inspect { landing: GuardPoint::Commit, repo: outer.known_id()?, paths, fence: None, strict: false };
    inspect(&session.client, &ask).await.or_else(|error| if error.code == Code::Held { Err(error) } else { Ok(()) })
}

/// Refuses an attempt's edit of a file in another worktree of its clone.
pub fn check_stays_home(here: &Path, files: &[PathBuf]) -> Result<()> {
    let Some((_, own)) = (!files.is_empty()).then(AttemptRecord::current).flatten() else { return Ok(()) };
    let elsewhere = |file| Some((file, own.worktree_around(here, file).filter(|root| !root.starts_with(own.root()))?));
    files.iter().map(PathBuf::as_path).find_map(elsewhere).map_or(Ok(()), |(file, root)| {
        let message = format!("{} is in {}, which is not this attempt's worktree", file.display(), root.display());
        Err(Code::Denied.error(message, format!("Edit that file under {}.", own.root().display())))
    })
}

/// The updates of a push that the leases bear on. Saved work harms nobody, and an attempt must not land its own.
pub fn guarded_updates(mut updates: Vec<Update>) -> Result<Vec<Update>> {
    updates.retain(|update| !update.name.starts_with(OUR_REFS));
    let Some((attempt, _)) = AttemptRecord::current() else { return Ok(updates) };
    if updates.iter().any(|update| update.name.strip_prefix("refs/heads/") == Some(&attempt.target)) {
        let hint = "Leave the work in the worktree and exit with 0. It is checked and landed for you.";
        return Err(Code::Denied.error(format!("an attempt can't push to {}", attempt.target), hint));
    }
    Ok(updates)
}

/// If the node can't tell, a strict project refuses, and any other goes by the last leases that the node knew.
async fn check_in(session: &Session, repo: &Repo, landing: GuardPoint, paths: BTreeSet<RepoPath>) -> Result<()> {
    let strict = repo.project.strict;
    let fence = inherited_fence()?;
    let id = repo
        .known_id()
        .and_then(|id| id.ok_or_else(|| repo.identity().map_or_else(|error| error, |other| other.unknown())));
    let ask = id.map(|id| Inspect { landing, repo: Some(id), paths: Vec::from_iter(paths), fence, strict });
    let answer = async { inspect(&session.client, ask.as_ref().map_err(Error::clone)?).await }.await;
    if answer.as_ref().is_err_and(|error| error.code == Code::Denied)
        && let Some(verdict) = ask.as_ref().ok().and_then(|ask| by_current_leases(&session.client, ask))
    {
        return verdict;
    }
    match answer {
        Err(silence) if !is_verdict(&silence) && !strict => {
            match ask.ok().and_then(|ask| by_last_known_leases(&session.client, &ask)) {
                Some(Ok(())) => session.warn(format_args!("{silence}, so this went by the last leases that it knew")),
                Some(Err(refusal)) if is_verdict(&refusal) => {
                    let hint = format!(
                        "{} This went by the last leases that the node knew: {silence}. {}",
                        refusal.hint, silence.hint
                    );
                    return Err(refusal
                        .code
                        .error(&refusal.message, hint)
                        .with(|details| *details = refusal.details.clone()));
                }
                _ => session.warn(format_args!("the leases were not checked: {silence}")),
            }
            Ok(())
        }
        Err(error) if error.code.class() == Class::CannotTell => Err(error.code.error(
            format!("this project is strict, and the leases can't be checked: {error}"),
            format!("{} `harnessctl doctor` finds the cause; `harnessctl up` starts a stopped daemon.", error.hint),
        )),
        verdict => verdict,
    }
}

/// Refuses to complete an item if the work since `base` changed files that another agent holds.
pub async fn check_done(client: &Client, repo: &Repo, base: Option<CommitId>) -> Result<()> {
    let Some(Changes { repo, worktree, paths }) = changes(repo, base).await? else { return Ok(()) };
    let ask = Inspect { landing: GuardPoint::Done { worktree }, repo, paths, fence: None, strict: true };
    inspect(client, &ask).await.map_err(|error| error.context("the work has changed files"))
}

/// What the work since `base` changed, if anything. It runs on another thread, so that renewals go on while git works.
pub async fn changes(repo: &Repo, base: Option<CommitId>) -> Result<Option<Changes>> {
    let repo = repo.clone();
    let found = tokio::task::spawn_blocking(move || {
        let paths = Vec::from_iter(repo.changed_since(base.as_ref())?);
        let changes = Changes { repo: repo.known_id()?, worktree: repo.worktree_id(), paths };
        Ok(Some(changes).filter(|changes| !changes.paths.is_empty()))
    });
    found.await.map_err(Error::internal)?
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

/// Checks a push on the server. This guard is installed on purpose, so it refuses whatever it can't check.
pub async fn check_receive(session: &Session, updates: &[Update]) -> Result<()> {
    if updates.is_empty() {
        return Ok(());
    }
    let project = git::receiving_project(updates)?;
    let git_dir = git::text(Command::new("git").args(["rev-parse", "--git-common-dir"]))?;
    let repo = match Identity::of(&project, git_dir.as_ref(), || Command::new("git"))? {
        Identity::Known(id) => Some(id),
        Identity::Unborn => None,
        shallow => return Err(shallow.unknown()),
    };
    // A push to a folder of the same machine also passes its sender's environment on.
    let fence = push_option("harness-fence")?.map_or_else(inherited_fence, |fence| Ok(Some(fence)))?;
    let pusher = push_option("harness-agent")?.or_else(|| std::env::var("HARNESS_AGENT").ok()?.parse().ok());
    let client = Client { space: session.client.space.clone().or(project.space), ..session.client.clone() };
    let paths = Vec::from_iter(git::changed_by(updates, Side::Receiver)?);
    let ask = Inspect { landing: GuardPoint::Receive { pusher }, repo, paths, fence, strict: true };
    let unnamed = fence.is_none() && ask.landing == GuardPoint::Receive { pusher: None };
    inspect(&client, &ask).await.map_err(|error| match error.details.fence {
        Some(fence) if unnamed => {
            let hint = format!("If that lease is yours, push with `-o harness-fence={fence}`. {}", error.hint);
            error.code.error(&error.message, hint).with(|details| *details = error.details.clone())
        }
        _ => error,
    })
}

fn push_option<T: std::str::FromStr<Err = Error>>(name: &str) -> Result<Option<T>> {
    let options = (0..).map_while(|number| std::env::var(format!("GIT_PUSH_OPTION_{number}")).ok());
    let value = options.filter_map(|option| Some(option.strip_prefix(name)?.strip_prefix('=')?.to_owned())).last();
    value.map(|value| value.parse().map_err(|error: Error| error.context(name))).transpose()
}
