//! Measures what a run is declared to depend on besides its source: input files and toolchains.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use clap::Args;
use harness_config::Profile;
use harness_proto::ledger::evidence::{Build, Content, Input, Toolchain};
use harness_proto::{Digest, Error, Result};
use tokio::process::Command;

use crate::ops::session::Session;
use crate::process::capture::masker;

const MAX_DECLARED: usize = 64;
const MAX_VERSION_CHARS: usize = 400;
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

// The inputs and toolchains that a caller declares besides those of its profile.
#[derive(Args, Clone, Default)]
pub struct Declared {
    /// Record this file's digest, besides the check's inputs; repeat for several
    #[arg(long = "input", value_name = "FILE")]
    inputs: Vec<String>,
    /// Record what this prints and its program's digest, such as 'rustc --version'; repeat for several
    #[arg(long = "toolchain", value_name = "COMMAND")]
    toolchains: Vec<String>,
}

impl Declared {
    /// A profile's inputs are relative to the repository's root, and the caller's to the current folder.
    pub async fn measure(&self, session: &Session, profile: Option<&Profile>) -> Result<Build> {
        let here = std::env::current_dir().map_err(Error::internal)?;
        let root = session.repo.as_ref().map_or(&*here, |repo| repo.root());
        let (inputs, toolchains) =
            profile.map(|profile| (&profile.inputs[..], &profile.toolchains[..])).unwrap_or_default();
        Error::at_most(MAX_DECLARED, inputs.len() + self.inputs.len(), "inputs")?;
        Error::at_most(MAX_DECLARED, toolchains.len() + self.toolchains.len(), "toolchains")?;

        let mut build = Build::default();
        for path in inputs.iter().map(|input| root.join(input)).chain(self.inputs.iter().map(|input| here.join(input)))
        {
            let name = path.strip_prefix(root).unwrap_or(&path).display().to_string();
            let unreadable = |cause| {
                Error::invalid(format!("can't read the input {name}: {cause}"), "Declare only files that exist.")
            };
            build.inputs.push(Input { content: content_of(&path).map_err(unreadable)?, path: name });
        }
        for typed in &self.toolchains {
            let words = shell_words::split(typed).map_err(|cause| unusable(typed, cause))?;
            build.toolchains.push(toolchain(words, root).await?);
        }
        for command in toolchains {
            build.toolchains.push(toolchain(command.0.clone(), root).await?);
        }
        build.inputs.sort_by(|a, b| a.path.cmp(&b.path));
        build.toolchains.sort_by(|a, b| a.command.cmp(&b.command));
        build.inputs.dedup();
        build.toolchains.dedup();
        Ok(build)
    }
}

fn content_of(path: &Path) -> io::Result<Content> {
    let file = File::open(path)?;
    Ok(Content { bytes: file.metadata()?.len(), digest: Digest::of_reader(BufReader::with_capacity(64 << 10, file))? })
}

async fn toolchain(command: Vec<String>, root: &Path) -> Result<Toolchain> {
    let line = shell_words::join(&command);
    let (program, args) = command.split_first().ok_or_else(|| unusable(&line, "it is empty"))?;
    let program = which::which_in(program, std::env::var_os("PATH"), root).map_err(|cause| unusable(&line, cause))?;
    let ran = Command::new(&program).args(args).current_dir(root).stdin(Stdio::null()).kill_on_drop(true).output();
    let ran = tokio::time::timeout(VERSION_TIMEOUT, ran).await.map_err(|cause| unusable(&line, cause))?;
    let ran = ran.map_err(|cause| unusable(&line, cause))?;
    if !ran.status.success() {
        return Err(unusable(&line, ran.status));
    }
    let printed = masker().mask(&String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()));
    let digest = content_of(&program).map_err(|cause| unusable(&line, cause))?.digest;
    let command = masker().mask_words(&command);
    Ok(Toolchain { command, version: printed.trim().chars().take(MAX_VERSION_CHARS).collect(), digest })
}

fn unusable(line: &str, cause: impl std::fmt::Display) -> Error {
    Error::invalid(
        format!("can't run the toolchain `{line}`: {cause}"),
        "Declare a command that prints a version and exits 0.",
    )
}
