//! A repository's set-up, and the proof that its guards block: each is run, as installed, on a file that is held.

use std::io::{Seek, Write};
use std::process::{Output, Stdio};
use std::time::Duration;

use clap::ValueEnum;
use harness_config::files::read_text;
use harness_config::hosts::{HookForm, Hooks};
use harness_proto::board::lease::{Acquire, Acquired, Finish, Hold, LeaseRef, Verdict};
use harness_proto::{Code, Error, RepoPath, Result, Scope, Span};
use tokio::process::Command;

use super::{Finding, hosts};
use crate::client::{Client, new_request_id};
use crate::git::{Repo, bare_repository};
use crate::ops::hook_calls::PROBE_AGENT;
use crate::ops::session::Session;
use crate::ops::setup::{
    Action, Change, Plan, Target, hook_command, is_left_to_manager, is_server_guarded, turns_hooks_off, was_bypassed,
};

const GUARD_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn examine(session: &Session, can_lease: bool) -> Vec<Finding> {
    let Some(repo) = &session.repo else { return vec![outside_worktrees()] };
    if !repo.enrolled {
        return vec![Finding::warning(
            "repository",
            "it is not enrolled, so nothing guards it",
            "Run `harnessctl setup`.",
        )];
    }
    let mut findings =
        vec![Finding::ok("repository", if repo.project.strict { "enrolled, and strict" } else { "enrolled" })];
    let mut installed = Vec::new();
    let mut has_host = false;
    for &host in Target::value_variants() {
        let differs = |action| {
            let mut plan = Plan::new(repo, action);
            host.plan(&mut plan, repo, action).map(|()| plan.changes().into_iter().next())
        };
        let name = host.to_string();
        let fix = format!("Run `harnessctl setup --host {host}`.");
        let finding = match differs(Action::Remove).and_then(|ours| ours.map(|_| differs(Action::Install)).transpose())
        {
            Ok(None) if host == Target::Git && was_bypassed(repo) => Finding::failed(
                &name,
                "its guards have gone: something has replaced the hooks, or moved core.hooksPath",
                fix,
            ),
            Ok(None) if host == Target::Git => Finding::warning(&name, "commits and pushes are not guarded", fix),
            Ok(None) => continue,
            Ok(Some(None)) => {
                installed.push(host);
                findings.push(Finding::ok(&name, "set up"));
                findings.extend(hosts::examine(repo, host));
                continue;
            }
            Ok(Some(Some(Change { file, action: "check-out", .. }))) => {
                Finding::failed(&name, format!("the sparse checkout leaves out {file}"), fix)
            }
            Ok(Some(Some(Change { file, .. }))) => {
                Finding::failed(&name, format!("{file} lacks part of the set-up"), fix)
            }
            Err(error) => Finding::of(&name, &error),
        };
        has_host |= host != Target::Git;
        findings.push(finding);
    }
    if !has_host && installed.iter().all(|host| *host == Target::Git) {
        findings.push(Finding::warning("hosts", "no agent's host is set up here", "Run `harnessctl setup`."));
    } else if which::which("harnessctl").is_err() {
        findings.push(Finding::failed(
            "hosts",
            "harnessctl is not on the PATH, where they look for it",
            "Put it there.",
        ));
    }
    if !installed.is_empty() && session.client.token.is_some() {
        let message = "they were not tried, as that takes two agents and a token is one";
        findings.push(Finding::warning("guards", message, "Run this with no token, on the node's machine."));
    } else if !installed.is_empty() && !can_lease {
        findings.push(Finding::failed("guards", "they can't be tried without a lease", "Put right what is above."));
    } else if !installed.is_empty() {
        findings.extend(
            test_guards(session, repo, &installed).await.unwrap_or_else(|error| vec![Finding::of("guards", &error)]),
        );
    }
    findings
}

fn outside_worktrees() -> Finding {
    let bare = std::env::current_dir().ok().and_then(|here| bare_repository(&here));
    match bare.as_deref().map(is_server_guarded) {
        None => Finding::ok("repository", "this folder is in none"),
        Some(Ok(true)) => Finding::ok("repository", "it is bare, and its guard of pushes is set up"),
        Some(Ok(false)) => {
            Finding::warning("repository", "it is bare, and pushes to it are not guarded", "Run `harnessctl setup`.")
        }
        Some(Err(error)) => Finding::of("repository", &error),
    }
}

async fn test_guards(session: &Session, repo: &Repo, hosts: &[Target]) -> Result<Vec<Finding>> {
    let path: RepoPath = format!(".harness/doctor-{}", new_request_id()).parse()?;
    let holder = Client { agent: "doctor".parse()?, ..session.client.clone() };
    let hold = Hold { repo: repo.known_id()?, paths: [Scope::File { file: path.clone() }].into(), ..Hold::default() };
    let lock = Acquire { hold, ttl_ms: Some(Span::seconds(60)), ..Acquire::default() };
    let fence = match holder.write(&lock, &new_request_id()).await {
        Ok(Acquired::Granted(lease)) => Some(lease.fence),
        // Somebody holds the whole folder, which serves as well.
        Err(error) if error.code != Code::Held => return Err(error),
        _ => None,
    };
    let mut findings = Vec::new();
    for host in hosts {
        let refusal = match host.hooks() {
            Some(hooks) => try_edit(session, repo, hooks, &path).await,
            None => try_commit(session, repo, &path).await,
        };
        let check = format!("{host} guard");
        findings.push(match refusal {
            Ok(text) if text.contains(&format!("{path} is held by")) => {
                Finding::ok(&check, "it refused a file that is held")
            }
            Ok(text) => Finding::failed(
                &check,
                format!("it did not refuse a file that is held. {:.300}", text.trim()),
                "See that it is switched on, and runs this harnessctl with this HARNESS_HOME.",
            ),
            Err(error) => Finding::of(&check, &error),
        });
    }
    if let Some(fence) = fence {
        holder.write(&Finish::new(LeaseRef::Fence(fence), Verdict::Release), &new_request_id()).await?;
    }
    Ok(findings)
}

/// Runs a host's hook on an edit of `path`, and returns what it says. Only a denial names the file.
async fn try_edit(session: &Session, repo: &Repo, hooks: &Hooks, path: &RepoPath) -> Result<String> {
    let file = hooks.file;
    let settings = read_text(&repo.root().join(file)).map_err(Error::internal)?;
    for name in [file].into_iter().chain(hooks.local_file).filter(|_| !matches!(hooks.form, HookForm::Plugin(_))) {
        if read_text(&repo.root().join(name)).map_or(Ok(false), |text| turns_hooks_off(&text))? {
            return Err(Error::invalid(format!("{name} turns all hooks off"), "Remove `disableAllHooks` from it."));
        }
    }
    let words = hook_command(&settings, hooks)?.ok_or_else(|| {
        let hint = format!("Make the `matcher` of its hook before tools {}.", hooks.matcher());
        Error::invalid(format!("{file} doesn't run it for every tool that edits"), hint)
    })?;
    // A repository can name any program, and `doctor` must be safe to run in one that you don't trust.
    if words[0] != "harnessctl" && std::env::current_exe().is_ok_and(|own| own != *words[0]) {
        let hint = format!("Make the command in {file} `harnessctl hook`.");
        return Err(Error::invalid(format!("it was not tried, as it runs {}", words[0]), hint));
    }
    let event = (hooks.sample_edit)(repo.root(), path.as_str());
    let mut stdin = tempfile::tempfile().map_err(Error::storage)?;
    stdin.write_all(event.to_string().as_bytes()).and_then(|()| stdin.rewind()).map_err(Error::storage)?;
    // `hook` first, so that no other word can be the command.
    let flags = &words[1..words.len() - 1];
    let output = run(session, repo, Command::new(&words[0]).arg("hook").args(flags).stdin(stdin)).await?;
    Ok(String::from_utf8_lossy(if output.stdout.is_empty() { &output.stderr } else { &output.stdout }).into())
}

/// Runs the pre-commit hook on an index of its own, so that nothing is staged.
async fn try_commit(session: &Session, repo: &Repo, path: &RepoPath) -> Result<String> {
    let scratch = tempfile::tempdir().map_err(Error::storage)?;
    let index = scratch.path().join("index");
    let git = async |args: &[&str]| {
        run(session, repo, Command::new("git").args(args).env("GIT_INDEX_FILE", &index).stdin(Stdio::null())).await
    };
    let empty_blob = git(&["hash-object", "--stdin"]).await?.stdout;
    let entry = format!("100644,{},{path}", String::from_utf8_lossy(&empty_blob).trim());
    git(&["read-tree", "HEAD"]).await?;
    git(&["update-index", "--add", "--cacheinfo", &entry]).await?;
    // A hook manager would also run the project's linters, and stash what others are working on.
    let output = if is_left_to_manager(repo)? {
        let mut guard = Command::new("harnessctl");
        run(session, repo, guard.args(["guard", "commit"]).env("GIT_INDEX_FILE", &index).stdin(Stdio::null())).await?
    } else {
        git(&["hook", "run", "pre-commit"]).await?
    };
    Ok(if output.status.success() { String::new() } else { String::from_utf8_lossy(&output.stderr).into() })
}

async fn run(session: &Session, repo: &Repo, command: &mut Command) -> Result<Output> {
    command.current_dir(repo.root()).env("HARNESS_AGENT", PROBE_AGENT).env_remove("HARNESS_FENCE").kill_on_drop(true);
    command.envs(session.client.home.chosen().map(|home| ("HARNESS_HOME", home)));
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("it can't be run: {cause}"), "Put harnessctl and git on the PATH.")
    };
    tokio::time::timeout(GUARD_TIMEOUT, command.output())
        .await
        .map_err(|late| unusable(&late))?
        .map_err(|cause| unusable(&cause))
}
