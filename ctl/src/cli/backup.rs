//! `backup` and `restore`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use harness_proto::api::{BACKUP_PATH, TakeBackup};
use harness_proto::{Code, Result};

use crate::cli::{Context, download, examples};
use crate::git::refuse_addable;
use crate::ops::node::{self, SoleVoter};
use crate::output::{Report, good, list, plain, strong, warning};

/// Write the running node's key, policy, settings, boards and receipts to a file
#[derive(Args)]
#[command(after_help = examples!("harnessctl backup alpha.backup"))]
pub struct Backup {
    /// It holds the node's private key, so it is made readable only by you, and can't be where git would add it
    file: PathBuf,
}

/// Put a backup into a home whose daemon is stopped
#[derive(Args)]
#[command(after_help = examples!("harnessctl restore alpha.backup && harnessctl up"))]
pub struct Restore {
    file: PathBuf,
    /// Confirm that the old node and all holders of leases are stopped, where it was the only voter
    #[arg(long)]
    yes: bool,
    /// It was the only voter, but the space has gained others since: ask them to take it back
    #[arg(long, conflicts_with = "yes")]
    rejoin: bool,
    /// Move aside the node that is in the home now
    #[arg(long)]
    force: bool,
}

impl Backup {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        // A shell may have pointed standard output at a file.
        refuse_addable(
            if self.file == *"-" { Path::new("/dev/stdout") } else { &self.file },
            "the node's private key",
        )?;
        let mut start = Vec::new();
        let _ = File::open(&self.file).and_then(|file| file.take(64).read_to_end(&mut start));
        if !start.is_empty() && !start.starts_with(br#"{"harnessdBackup""#) {
            let message = format!("{} exists, and is not a backup", self.file.display());
            return Err(Code::AlreadyExists.error(message, "Choose another name."));
        }
        download::save(cx, BACKUP_PATH, &TakeBackup {}, &self.file, "; it holds the node's private key").await
    }
}

impl Restore {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let restore = |sole_voter| node::restore(&cx.client.home, &self.file, sole_voter, self.force);
        let sole_voter = match (self.yes, self.rejoin) {
            (true, _) => SoleVoter::Recover,
            (_, true) => SoleVoter::Rejoin,
            _ => SoleVoter::Ask,
        };
        let restored = match restore(sole_voter).await {
            Ok(restored) => restored,
            Err(error) => {
                cx.output.confirm(error)?;
                restore(SoleVoter::Recover).await?
            }
        };
        cx.output.show(&restored, |restored| {
            Report::line([good("restored"), strong(&restored.node), plain("- start it with `harnessctl up`")]).fields([
                ("starts afresh", list(&restored.recovered)),
                ("will rejoin", list(&restored.rejoining)),
                ("put back", list(&restored.files)),
                ("set aside", list(&restored.set_aside)),
                ("warning", warning(restored.warning.as_deref().unwrap_or_default())),
            ])
        })
    }
}
