//! `source`: the state of the working files.

use clap::Args;
use harness_proto::ledger::evidence::{self, Build};
use harness_proto::{Name, Result};
use serde::Serialize;

use crate::cli::{Context, examples};
use crate::ops::build_inputs::Declared;
use crate::output::{Cell, Report, good, list, plain, short, strong, warning};

/// Show the exact state of the working files, as a run's receipt would record it. Needs no daemon
#[derive(Args)]
#[command(after_help = examples!("harnessctl source", "harnessctl source --profile test --json"))]
pub struct Source {
    /// Also measure this check's inputs and toolchains
    #[arg(long, value_name = "NAME")]
    profile: Option<Name>,
    #[command(flatten)]
    declared: Declared,
}

#[derive(Serialize)]
struct Measured {
    #[serde(flatten)]
    source: evidence::Source,
    #[serde(flatten)]
    build: Build,
}

impl Source {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let repo = cx.require_repo("`source`")?;
        let profile = self.profile.map(|name| repo.project.profile(&name)).transpose()?;
        let measured = Measured { build: self.declared.measure(cx, profile).await?, source: repo.source()? };
        cx.output.show(&measured, |Measured { source, build }| {
            let state = match (source.clean, source.beyond_tree) {
                (true, false) => good("as committed"),
                (true, true) => warning("as committed, but not all checked out"),
                (false, false) => warning("with uncommitted changes"),
                (false, true) => warning("with changes that it doesn't show, in a submodule or hidden from git"),
            };
            let fields = [
                ("commit", list(&source.commit)),
                ("repository", list(&source.repo)),
                ("state", plain(source.source_state_id)),
            ];
            Report::line([plain("tree"), strong(&source.tree), state]).fields(fields.into_iter().chain(declared(build)))
        })
    }
}

pub fn declared(build: &Build) -> impl Iterator<Item = (&'static str, Cell)> {
    let entry = |digest, what: &str| plain(format_args!("{} {what}", short(digest)));
    let inputs = build.inputs.iter().map(move |input| ("input", entry(input.content.digest, &input.path)));
    inputs.chain(build.toolchains.iter().map(move |tool| ("toolchain", entry(tool.digest, &tool.version))))
}
