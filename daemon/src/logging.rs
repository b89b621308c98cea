//! The daemon's log, on standard error, with credentials masked.

use std::io::{self, IsTerminal, Write};

use harness_proto::secrets::Masker;
use tracing_subscriber::EnvFilter;

/// openraft reports each missed heartbeat as an error, and a sleeping laptop is not one.
const DEFAULT_FILTER: &str = "warn,harness_daemon=info,openraft=off";

/// tracing writes each event whole, so no credential is split between two writes.
struct Masked;

impl Write for Masked {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(Masker::default().mask(&String::from_utf8_lossy(event)).as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

pub fn start() {
    let filter = EnvFilter::try_from_env("HARNESS_LOG").unwrap_or_else(|_| DEFAULT_FILTER.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| Masked);
    logs.with_ansi(io::stderr().is_terminal()).with_target(false).log_internal_errors(false).init();
}
