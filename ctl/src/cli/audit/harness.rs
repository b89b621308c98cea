//! The commands that sign a harness, or make one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use harness_audit::scaffold::{self, Ejected, Files, HarnessName, Target, Template};
use harness_audit::witness;
use harness_config::hosts::AgentHost;
use harness_proto::Result;
use serde_json::{Value, json};

use super::Answer;
use super::flags::{Destination, Eject, Mint, Witness};
use crate::cli::Context;
use crate::git::Repo;
use crate::ops::audit::{signing_key, trusted_keys};
use crate::ops::setup;
use crate::output::{Report, dim, good, list, plain, strong, warning};
use crate::text::count;

pub fn witness(command: &Witness, cx: &Context) -> Result<Answer> {
    let home = &cx.client.home;
    let (verb, attested) = match command {
        Witness::Sign { folder, key } => {
            ("signed", witness::sign(&folder.inspect()?, &signing_key(home, key.as_deref())?)?)
        }
        Witness::Verify { folder, trust } => {
            let trusted = trusted_keys(home, trust)?;
            ("verified", witness::verify(&folder.inspect()?, &trusted)?)
        }
    };
    let report =
        Report::line([good(verb), strong(&attested.harness), dim(format_args!("({})", count(attested.files, "file")))]);
    let mut answer = Answer::new(&attested, report.fields([("key", plain(attested.public_key))]))?;
    answer.data[verb] = true.into();
    Ok(answer)
}

pub fn mint(flags: &Mint, cx: &Context) -> Result<Answer> {
    let name: HarnessName = flags.destination.name.parse()?;
    let template: Template = flags.template.trim_start_matches("vertical:").parse()?;
    let host = |name: &String| AgentHost::by_name_or_alias(&name.trim().to_ascii_lowercase());
    let hosts: BTreeSet<_> = flags.hosts.iter().map(host).collect::<Result<_>>()?;
    let files = scaffold::mint(&name, template, &hosts, |files| setup::plug_in(files, &hosts))?;
    let host = hosts.iter().map(AgentHost::to_string).collect::<Vec<_>>().join(",");
    let plan = json!({"action": "mint", "template": template, "host": host, "hosts": hosts});
    flags.destination.write_if_confirmed(&files, plan, Vec::from_iter(cx.repo.as_ref().map(Repo::root)))
}

pub fn eject(flags: &Eject, cx: &Context) -> Result<Answer> {
    let name = flags.destination.name.parse()?;
    let inspection = flags.source.inspect()?;
    let from: Vec<_> = flags.from.iter().map(|name| name.parse()).collect::<Result<_>>()?;
    let ejected = Ejected::from(&inspection, &name, &from)?;
    let source = Path::new(&ejected.source);
    let around = Repo::containing(source)?;
    let repositories = around.iter().map(Repo::root).chain([source]).chain(cx.repo.iter().map(Repo::root));
    let mut plan = json!(ejected);
    plan["action"] = "eject".into();
    let mut answer = flags.destination.write_if_confirmed(&ejected.files, plan, repositories.collect())?;
    answer.report = answer.report.fields([
        ("renamed in", list(&ejected.renamed)),
        ("old name still in", list(&ejected.still_mentioned_in)),
        ("left out", list(&ejected.left_out)),
    ]);
    answer.report = ejected.secrets_in.iter().fold(answer.report, |report, file| {
        report.then([warning("warning:"), plain(format_args!("{file} holds a credential"))])
    });
    Ok(answer)
}

impl Destination {
    /// By default the target is beside the first of `repositories`.
    fn write_if_confirmed(&self, files: &Files, mut plan: Value, repositories: Vec<&Path>) -> Result<Answer> {
        let beside = || repositories.first().map_or(PathBuf::from(&self.name), |root| root.with_file_name(&self.name));
        let target = Target::new(&self.target.clone().unwrap_or_else(beside), &repositories)?;
        if self.confirm {
            target.write(files)?;
        }
        let paths = files.paths();
        let place = target.path().to_string_lossy();
        let what = format!("{} to {place}", count(paths.len(), "file"));
        let summary = if self.confirm {
            good(format_args!("Wrote {what}."))
        } else {
            plain(format_args!("With --confirm, this would write {what}."))
        };
        let report = Report::default().quote(&paths.join("\n")).then([summary]);
        plan["name"] = json!(self.name);
        plan["target"] = json!(place);
        plan["files"] = json!(paths);
        plan["confirm"] = self.confirm.into();
        plan["willWrite"] = self.confirm.into();
        plan["dryRun"] = (!self.confirm).into();
        Answer::new(&plan, report)
    }
}
