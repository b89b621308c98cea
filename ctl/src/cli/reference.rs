//! What `harnessctl` tells shells, `man` and editors about itself. None of it needs a daemon or a repository.

use std::path::PathBuf;

use clap::{Subcommand, ValueEnum};
use clap_complete::Shell;
use harness_config::{Project, Settings};
use harness_proto::{Error, Result};
use serde_json::json;

use crate::cli::{Cli, examples};
use crate::output::{Output, Report, plain};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Commands {
    /// Print a shell's completions
    #[command(after_help = examples!("harnessctl completions bash > ~/.local/share/bash-completion/completions/harnessctl"))]
    Completions { shell: Shell },
    /// Write a man page for each command into a folder
    #[command(after_help = examples!("harnessctl man ~/.local/share/man/man1"))]
    Man { dir: PathBuf },
    /// Print the JSON Schema of a settings file, for an editor
    #[command(after_help = examples!("harnessctl schema project > project.schema.json"))]
    Schema { file: File },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum File {
    /// config.toml
    Node,
    /// .harness/project.toml
    Project,
}

impl Commands {
    pub fn execute(self, output: Output) -> Result<()> {
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::in_full(), "harnessctl", &mut script);
                let script = String::from_utf8_lossy(&script);
                output.show(&json!({"script": script}), |_| Report::verbatim(&script))
            }
            Self::Man { dir } => {
                let hint = "Give a folder of your own.";
                std::fs::create_dir_all(&dir)
                    .and_then(|()| clap_mangen::generate_to(Cli::in_full(), &dir))
                    .map_err(|cause| Error::invalid(format!("can't write to {}: {cause}", dir.display()), hint))?;
                output.show(&json!({"dir": dir}), |_| Report::line([plain("The pages are in"), plain(dir.display())]))
            }
            Self::Schema { file } => {
                let schema = match file {
                    File::Node => Settings::schema(),
                    File::Project => Project::schema(),
                };
                output.show(&schema, |schema| Report::verbatim(&format!("{:#}", schema.as_value())))
            }
        }
    }
}
