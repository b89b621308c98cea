//! Audits the repositories that the node's settings name, at its start and then at intervals.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use harness_audit::Folder;
use harness_audit::history::Audit;
use harness_config::Project;
use harness_config::audit::Audit as AuditSettings;
use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::receipt::Receipt;
use harness_proto::policy::{Action, Need, Via};
use harness_proto::{Error, Name, RepoId, Result};
use tokio::time::sleep;

use crate::access::{AccessRequest, Policy, Principal};
use crate::cluster::{Spaces, authorize};
use crate::runtime::{blocking, descriptors, uncancellable};

pub async fn run(settings: AuditSettings, spaces: Arc<Spaces>, policy: Arc<Policy>) {
    // A new node may be about to join a space, and should not have made one of its own by then.
    if spaces.current().is_none() {
        let time_limit = sleep(settings.every.duration());
        tokio::select! {
            () = time_limit => {}
            () = joined(&spaces) => {}
        }
    }
    loop {
        for path in &settings.repos {
            if let Err(error) = record(&spaces, &policy, path.clone()).await {
                tracing::warn!("the audit of {} was not recorded: {}", path.display(), error.masked());
            }
        }
        sleep(settings.every.duration()).await;
    }
}

async fn joined(spaces: &Spaces) {
    while spaces.current().is_none_or(|space| space.me().is_err()) {
        sleep(std::time::Duration::from_secs(1)).await;
    }
}

async fn record(spaces: &Arc<Spaces>, policy: &Policy, path: PathBuf) -> Result<()> {
    let (audit, wanted) = blocking(move || take(&path)).await?;
    let (found, all) = (spaces.find(wanted.as_ref())?, spaces.clone());
    let space = match found {
        Some(space) => space,
        None => uncancellable(async move { all.first().await }).await?,
    };
    let me = space.me()?;
    let need = Need::on(Action::Audit, &audit.repo);
    let request = AccessRequest { principal: Principal::of(&me, None), via: Via::Socket, in_scope: true, need };
    authorize(policy, Some(&space), &request).recorded().await?;
    let receipt = Receipt::new(ReceiptKind::Audit, space.id, (me.id, me.name), audit.finished_at);
    space.ledger.record(Receipt { report: Some(audit.report()?), ..receipt }, None).await.map(drop)
}

/// Returns the repository's space too.
fn take(path: &Path) -> Result<(Audit, Option<Name>)> {
    let folder = Folder::open(path)?;
    let root = folder.root().to_owned();
    let project =
        Project::load(&root)?.ok_or_else(|| Error::invalid("it is not enrolled", "Run `harnessctl setup` there."))?;
    let id = project.repo.or_else(|| root_commit(&root));
    let repo = Audit::subject(&folder, id.map(|id| (id, &*root)));
    Ok((Audit::take(folder, repo)?, project.space))
}

fn root_commit(root: &Path) -> Option<RepoId> {
    if !root.join(".git").exists() || root.join(".git/shallow").exists() {
        return None;
    }
    Project::root_commit_queries().find_map(|query| {
        let output = descriptors::command("git").args(query).current_dir(root).stdin(Stdio::null()).output().ok()?;
        String::from_utf8(output.stdout).ok()?.lines().last()?.parse().ok()
    })
}
