use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use harness_proto::api::{BACKUP_PATH, Restored};
use harness_proto::{Code, Error, Result};
use http_body_util::BodyExt;
use serde::Serialize;

use crate::cli::examples;
use crate::launch;
use crate::output::{Report, dim, good, list, plain, strong};
use crate::session::Session;

/// Write the running node's key, boards and receipts to a file
#[derive(Args)]
#[command(after_help = examples!("harnessctl backup alpha.backup"))]
pub struct Backup {
    /// It holds the node's private key, so it is made readable only by you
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
    pub async fn execute(self, session: &Session) -> Result<()> {
        #[derive(Serialize)]
        struct Written {
            file: String,
            bytes: u64,
        }

        let failed = |cause: std::io::Error| {
            Error::invalid(format!("can't write {}: {cause}", self.file.display()), "Choose another place.")
        };
        let folder = self.file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        // An earlier backup is replaced only by a whole one.
        let mut draft = tempfile::NamedTempFile::new_in(folder).map_err(failed)?;
        let (mut body, mut bytes) = (session.client.post(BACKUP_PATH, Vec::new(), None).await?.into_body(), 0);
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|_| session.client.silent(None))?.into_data().unwrap_or_default();
            draft.write_all(&data).map_err(failed)?;
            bytes += data.len() as u64;
        }
        draft.as_file().sync_all().map_err(failed)?;
        draft.persist(&self.file).map_err(|cause| failed(cause.error))?;
        std::fs::File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;
        session.output.show(&Written { file: self.file.display().to_string(), bytes }, |written| {
            Report::line([
                good("wrote"),
                strong(&written.file),
                dim(format_args!("({bytes} bytes; it holds the node's private key)")),
            ])
        })
    }
}

impl Restore {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let home = &session.client.home;
        if launch::is_locked(home) {
            return Err(Code::AlreadyRunning.error(
                "harnessd is running in this home",
                "Stop it with `harnessctl down`, or restore into another --home.",
            ));
        }
        let restore = |sole_voter: &str| {
            let mut args: Vec<OsString> = vec![
                "--restore".into(),
                Path::new(".").join(&self.file).into(),
                "--sole-voter".into(),
                sole_voter.into(),
            ];
            args.extend(self.force.then(|| "--replace".into()));
            launch::harnessd::<Restored>(home, args)
        };
        let restored = match restore(if self.yes {
            "recover"
        } else if self.rejoin {
            "rejoin"
        } else {
            "ask"
        })
        .await
        {
            Ok(restored) => restored,
            Err(error) => {
                session.output.confirm(error)?;
                restore("recover").await?
            }
        };
        session.output.show(&restored, |restored| {
            Report::line([good("restored"), strong(&restored.node), plain("- start it with `harnessctl up`")])
                .fields([("starts afresh", list(&restored.recovered)), ("will rejoin", list(&restored.rejoining))])
        })
    }
}
