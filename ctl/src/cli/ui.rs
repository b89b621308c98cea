//! `ui`: has the daemon serve the dashboard, and opens it.

use clap::Args;
use harness_config::files::{Mode, write_atomic};
use harness_proto::api::OpenDashboard;
use harness_proto::{Result, Span};

use crate::cli::{Context, examples};
use crate::output::{Report, dim, plain, relative};

/// Open the dashboard: see what landed, review diffs, answer questions and pause the workers
///
/// Run it in your checkout, where diffs are read. The daemon serves the page on loopback. The link holds a token, which ends at --ttl or when the daemon stops.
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
    pub async fn execute(self, cx: &Context) -> Result<()> {
        // JSON has no form for a path that is not Unicode.
        let checkout = cx.repo.as_ref().and_then(|repo| repo.root().to_str()).map(Into::into);
        let ask = OpenDashboard { port: self.port, ttl_ms: self.ttl, read_only: self.read_only, checkout };
        let opened = cx.write(&ask).await?;
        cx.output.show(&opened, |opened| Report::line([plain(&opened.url)]))?;
        if cx.output.json {
            return Ok(());
        }
        let lasts =
            format!("Keep this link to yourself. It ends {}, or when harnessd stops.", relative(opened.expires_at));
        cx.output.aside(&Report::line([dim(lasts)]));
        if !self.no_open
            && let Err(cause) = browse(cx, &opened.url)
        {
            cx.warn(format_args!("no browser could be started ({cause}), so open the link yourself"));
        }
        Ok(())
    }
}

/// Opens the link through a private file, since any user can read a browser's arguments.
fn browse(cx: &Context, url: &str) -> std::io::Result<()> {
    let path = cx.client.home.dir().join("dashboard.html");
    // The link needs no escaping: it is an address, hexadecimal digits and an agent's name.
    let page =
        format!(r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}"><a href="{url}">harnessd</a>"#);
    write_atomic(&path, page, Mode::Private)?;
    open::that_detached(path)
}
