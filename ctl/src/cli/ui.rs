//! `ui`: has the daemon serve the dashboard, and opens it.

use std::io::Write;

use clap::Args;
use harness_proto::api::OpenDashboard;
use harness_proto::{Result, Span};

use crate::cli::examples;
use crate::ops::session::Session;
use crate::output::{Report, dim, plain, relative};

/// Open the dashboard: what finished with proof, what is stuck, and what needs you
///
/// The daemon serves it on loopback. The link holds a token, which ends at --ttl or when the daemon stops.
#[derive(Args)]
#[command(after_help = examples!(
    "harnessctl ui",
    "harnessctl ui --no-open --port 7422    then: ssh -L 7422:127.0.0.1:7422 this-machine"
))]
pub struct Ui {
    /// Only print the link
    #[arg(long)]
    no_open: bool,
    /// The TCP port [default: the one that it is on already, or any]
    #[arg(long)]
    port: Option<u16>,
    /// How long the link works
    #[arg(long, default_value = "12h", value_name = "DUR")]
    ttl: Span,
    /// A link that can change nothing
    #[arg(long)]
    read_only: bool,
}

impl Ui {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let opened =
            session.write(&OpenDashboard { port: self.port, ttl_ms: self.ttl, read_only: self.read_only }).await?;
        session.output.show(&opened, |opened| Report::line([plain(&opened.url)]))?;
        if session.output.json {
            return Ok(());
        }
        let lasts =
            format!("Keep this link to yourself. It ends {}, or when harnessd stops.", relative(opened.expires_at));
        session.output.aside(&Report::line([dim(lasts)]));
        if !self.no_open
            && let Err(cause) = browse(session, &opened.url)
        {
            session.output.warn(format_args!("no browser could be started ({cause}), so open the link yourself"));
        }
        Ok(())
    }
}

/// By way of a private file, since any user can read a browser's arguments.
fn browse(session: &Session, url: &str) -> std::io::Result<()> {
    let home = session.client.home.dir();
    let (mut file, path) = (tempfile::NamedTempFile::new_in(home)?, home.join("dashboard.html"));
    // An address, hexadecimal digits and an agent's name, none of which can hold a quote.
    write!(file, r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}"><a href="{url}">harnessd</a>"#)?;
    file.persist(&path)?;
    open::that_detached(path)
}
