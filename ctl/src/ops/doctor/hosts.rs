//! Whether a host that is set up does run our hooks.

use std::time::SystemTime;

use harness_proto::Span;

use super::Finding;
use crate::git::Repo;
use crate::ops::hook_calls;
use crate::ops::setup::{Action, Plan, Target};

pub fn examine(repo: &Repo, target: Target) -> Vec<Finding> {
    let (Target::Agent(host), Some(hooks)) = (target, target.hooks()) else { return Vec::new() };
    let title = host.description().title;
    let check = format!("{host} hook");
    let fix = host.description().after_setup;
    let changed = repo.root().join(hooks.file).metadata().and_then(|file| file.modified()).ok();
    let ago = |time: SystemTime| Span::seconds(time.elapsed().unwrap_or_default().as_secs().max(1));
    let mut findings = vec![match hook_calls::last(repo, host) {
        None => Finding::warning(&check, format!("installed, but {title} has never called it here"), fix),
        // A host may want a changed hook to be trusted again.
        Some(last) if Some(last) < changed => {
            let message =
                format!("installed, but {title} last called it {} ago, before {} changed", ago(last), hooks.file);
            Finding::warning(&check, message, fix)
        }
        Some(last) => Finding::ok(&check, format!("seen working: {title} last called it {} ago", ago(last))),
    }];

    let check = format!("{host} in subfolders");
    let is_in_subfolder = repo.relative(None).is_some_and(|folder| folder != ".");
    let message = format!("{title} runs no hook when it is started below the repository's root");
    let mut local = Plan::new(repo, Action::Install);
    if let Err(error) = target.plan_local(&mut local, repo, Action::Install) {
        findings.push(Finding::of(&check, &error));
    } else if !local.is_empty() {
        let finding = if is_in_subfolder { Finding::failed } else { Finding::warning };
        findings.push(finding(&check, message, format!("Run `harnessctl setup --host {host}`.")));
    } else if is_in_subfolder && !hooks.runs_in_subfolders {
        findings.push(Finding::failed(&check, message, format!("Start it in {}.", repo.root().display())));
    }
    findings
}
