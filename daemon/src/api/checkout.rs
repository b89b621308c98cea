//! What the dashboard needs from git. The daemon runs no git itself, so it asks `harnessctl` in the link's checkout.

use std::process::Stdio;

use harness_proto::api::{Branch, Diff, Failure, ShowBranch, ShowDiff, ShownBranch};
use harness_proto::{Code, Error, ItemId, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::timeout_at;

use super::Context;
use crate::runtime::{blocking, descriptors};

/// A browser takes seconds to lay out more.
const MAX_DIFF_BYTES: usize = 1 << 20;
/// These would point the command at another node, agent or repository than the link's.
const OVERRIDING: [&str; 7] =
    ["HARNESS_API", "HARNESS_AGENT", "HARNESS_SPACE", "GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE"];

static RUNNING: Semaphore = Semaphore::const_new(4);

/// The part of `report --json` that the board doesn't have.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    branch: Option<Branch>,
    needs_you: Vec<Need>,
}

#[derive(Deserialize)]
struct Need {
    kind: String,
    item: Option<ItemId>,
}

pub async fn diff(context: Context, ShowDiff { id }: ShowDiff) -> Result<Diff> {
    let mut diff: Diff = ask(&context, &["work", "diff", "--", id.as_str()]).await?.ok_or_else(|| {
        Code::NotFound.error(
            "this link was made outside a checkout, so it has no git to read diffs from",
            "Run `harnessctl ui` in a clone of the repository, and open that link.",
        )
    })?;
    diff.truncated |= diff.diff.len() > MAX_DIFF_BYTES;
    diff.diff.truncate(diff.diff.floor_char_boundary(MAX_DIFF_BYTES));
    Ok(diff)
}

pub async fn branch(context: Context, _: ShowBranch) -> Result<ShownBranch> {
    let Some(Report { branch, needs_you }) = ask(&context, &["report"]).await? else {
        return Ok(ShownBranch::default());
    };
    let dropped = needs_you.into_iter().filter(|need| need.kind == "dropped").filter_map(|need| need.item).collect();
    Ok(ShownBranch { branch, dropped })
}

/// Runs a command with the caller's own token. `None` if that has no checkout.
async fn ask<R: DeserializeOwned + Send + 'static>(context: &Context, words: &[&str]) -> Result<Option<R>> {
    let Some((bearer, token)) = &context.token else { return Ok(None) };
    let Some(checkout) = context.api.dashboards.checkout_of(token) else { return Ok(None) };
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name("harnessctl"));
    let program = beside.filter(|path| path.is_file()).unwrap_or_else(|| "harnessctl".into());
    let mut command = Command::from(descriptors::command(program));
    command.arg("--json").args(words).current_dir(&checkout).stdin(Stdio::null()).kill_on_drop(true);
    command.envs(context.api.home.chosen().map(|dir| ("HARNESS_HOME", dir))).env("HARNESS_TOKEN", bearer.reveal());
    for name in OVERRIDING {
        command.env_remove(name);
    }
    let run = async {
        let _turn = RUNNING.acquire().await;
        command.output().await
    };
    let output = timeout_at(context.caller.deadline, run).await.map_err(|_| {
        Code::Unreachable.error("git took too long", format!("Try `git fetch` in {}.", checkout.display()))
    })?;
    let unusable = move |cause: String| {
        Code::NotFound.error(
            format!("can't run harnessctl in {}: {}", checkout.display(), cause.trim_end()),
            "Install it beside harnessd, and run `harnessctl ui` again in a clone of the repository.",
        )
    };
    let output = output.map_err(|cause| unusable(cause.to_string()))?;
    blocking(move || {
        if output.status.success() {
            return serde_json::from_slice(&output.stdout).map(Some).map_err(Error::internal);
        }
        let said = serde_json::from_slice(&output.stdout).map(|Failure { error }| error);
        Err(said.unwrap_or_else(|_| unusable(String::from_utf8_lossy(&output.stderr).into())))
    })
    .await
}
