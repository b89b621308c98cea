//! `brain login`, with the person at the terminal.

use std::io::{BufRead, IsTerminal, Read};

use harness_brain::login::{Flow, User};
use harness_proto::{Error, Result};

use super::{Login, report};
use crate::cli::Context;
use crate::ops::brain;
use crate::output::{Output, Report, dim, plain, strong};

const MAX_PASTED_BYTES: u64 = 16 * 1024;

struct Terminal {
    output: Output,
    flow: Flow,
}

pub async fn execute(Login { name, paste, device }: Login, cx: &Context) -> Result<()> {
    let flow = match (paste, device) {
        (true, _) => Flow::Paste,
        (_, true) => Flow::Device,
        _ => Flow::Loopback,
    };
    let signed_in = brain::login(cx, &name, flow, &Terminal { output: cx.output, flow }).await?;
    cx.output.show(&signed_in, report::signed_in)
}

impl User for Terminal {
    fn visit(&self, page: &str, code: Option<&str>) {
        let mut report = Report::line([dim("To sign in, open")]).then([plain(page)]);
        if let Some(code) = code {
            report = report.then([dim("and enter"), strong(code)]);
        }
        if self.flow == Flow::Paste {
            report = report.then([dim("The browser ends at a page that doesn't load. Paste its address here:")]);
        }
        self.output.aside(&report);
        // The address is printed, so a browser that doesn't start is no failure.
        if self.flow == Flow::Loopback && !self.output.json && std::io::stderr().is_terminal() {
            let _ = open::that_detached(page);
        }
    }

    async fn pasted_line(&self) -> Result<String> {
        let (sender, line) = tokio::sync::oneshot::channel();
        // The runtime would wait at its end for a thread of its own that is still reading.
        std::thread::spawn(move || {
            let mut lines = std::io::stdin().lock().take(MAX_PASTED_BYTES).lines().map_while(Result::ok);
            sender.send(lines.find(|line| !line.trim().is_empty()).unwrap_or_default())
        });
        line.await.map_err(Error::internal)
    }
}
