//! Asks whether a set of files has passed its checks.

use std::collections::BTreeSet;

use harness_config::{Land, Project};
use harness_proto::api::{Gate, Passed};
use harness_proto::{Code, Error, Name, Result};

use crate::git::Repo;
use crate::ops::session::Session;

/// Judges `revision`, or the working files. With no `profiles`, it requires those that a landing would.
pub async fn check(session: &Session, profiles: Vec<Name>, revision: Option<&str>, publish: bool) -> Result<Passed> {
    let repo = session.require_repo("`gate`")?;
    let (files, commit) = repo.files(revision)?;
    let committed = revision.and(commit.as_deref()).map(|commit| repo.project_at(commit)).transpose()?;
    let own = match committed {
        Some(own) if own.is_some() || publish => own.unwrap_or_default(),
        _ => repo.project.clone(),
    };
    // A change must not choose the checks that judge it. It can only add more.
    let mut project = own.clone();
    let judge = judging_branch(repo, commit.as_deref(), &own)?;
    project.profiles.extend(judge.iter().flat_map(|(_, theirs)| theirs.profiles.clone()));
    let profiles = if profiles.is_empty() {
        project.land = judge.as_ref().map_or(own.land.clone(), |(_, theirs)| theirs.land.clone());
        project.landing_checks()
    } else {
        profiles
    };
    let checks = project.checks(&profiles)?;
    session.client.read(&Gate { files, commit, checks: checks.clone(), publish }).await.map_err(|error| {
        let is_redefined = |name: &&Name| own.profiles.get(*name).map(|own| &own.command.0) != checks.get(*name);
        let Some((name, (branch, _))) = error.details.missing.iter().find(is_redefined).zip(judge) else {
            return error;
        };
        let hint = format!(
            "These files define {name} otherwise than {branch} does, and a change is judged by the default branch. \
             From the repository's root, run `harnessctl run -- {}`.",
            shell_words::join(&checks[name])
        );
        error.code.error(&error.message, hint).with(|details| *details = error.details.clone())
    })
}

/// The default branch's name and project file, unless `commit` is on it already.
fn judging_branch(repo: &Repo, commit: Option<&str>, own: &Project) -> Result<Option<(String, Project)>> {
    let Some(default) = repo.default_branch()? else {
        // A clone that has fetched only some branches may lack the one that disagrees.
        return if repo.remotes()?.is_empty() {
            check_undisputed(repo, own).map(|()| None)
        } else {
            Err(unknown_default(repo)?)
        };
    };
    if commit.is_some_and(|commit| repo.is_ancestor(commit, &default.commit)) {
        return Ok(None);
    }
    let theirs = repo.project_at(&default.commit).map_err(|error| error.context(&default.name))?;
    // A branch that is only named like a default one may be long disused.
    if theirs.is_none() && !default.is_remote_head {
        check_undisputed(repo, own)?;
    }
    // What has landed was judged then, and only a person's approval lets it change the checks.
    let Land { remote, branch, .. } = theirs.as_ref().and_then(|theirs| theirs.land.clone()).unwrap_or_default();
    let (remote, branch) = (remote.as_str(), branch.as_str());
    let target = if remote == Land::THIS_CLONE {
        format!("refs/heads/{branch}")
    } else {
        format!("refs/remotes/{remote}/{branch}")
    };
    let has_landed = commit.is_some_and(|commit| repo.is_ancestor(commit, &target));
    Ok(theirs.filter(|_| !has_landed).map(|theirs| (default.name, theirs)))
}

/// With no default branch to go by, refuses unless every branch that could be it agrees on the checks.
fn check_undisputed(repo: &Repo, own: &Project) -> Result<()> {
    let commits: BTreeSet<_> = repo.all_branches()?.into_iter().map(|branch| branch.commit).collect();
    for commit in commits {
        for (name, theirs) in repo.project_at(&commit).unwrap_or_default().unwrap_or_default().profiles {
            if own.profiles.get(&name).is_none_or(|own| own.command.0 != theirs.command.0) {
                return Err(unknown_default(repo)?);
            }
        }
    }
    Ok(())
}

fn unknown_default(repo: &Repo) -> Result<Error> {
    let hint = repo.remotes()?.first().map_or("Name it with `git config init.defaultBranch NAME`.".into(), |remote| {
        format!("Run `git remote set-head {remote} --auto`, or fetch it, as with `git fetch {remote} main:refs/remotes/{remote}/main`.")
    });
    Ok(Code::NotFound.error("this clone doesn't show which branch is the default, whose checks judge a change", hint))
}
