//! The daemon's log, on standard error, with credentials masked.

use std::backtrace::Backtrace;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use harness_config::LogFormat;
use harness_proto::Error;
use harness_proto::secrets::Masker;
use serde_json::Value;
use tracing_subscriber::EnvFilter;

/// openraft reports each missed heartbeat as an error, and a sleeping laptop is not one.
const DEFAULT_FILTER: &str = "warn,harness_daemon=info,harness_store=info,openraft=off";

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// tracing writes each event whole, so no credential is split between two writes.
struct Masked(LogFormat);

impl Write for Masked {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let masked = match self.0 {
            LogFormat::Text => Masker::default().mask(&String::from_utf8_lossy(event)),
            // String by string, since a mask over the whole line could take a quote with it.
            LogFormat::Json => format!("{}\n", mask(serde_json::from_slice(event)?)),
        };
        io::stderr().write_all(masked.as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

fn mask(value: Value) -> Value {
    match value {
        Value::String(text) => Masker::default().mask(&text).into(),
        Value::Array(values) => values.into_iter().map(mask).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, mask(value))).collect(),
        other => other,
    }
}

pub fn start(format: LogFormat) {
    let filter = EnvFilter::try_from_env("HARNESS_LOG").unwrap_or_else(|_| DEFAULT_FILTER.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(move || Masked(format));
    let logs = logs.with_target(false).log_internal_errors(false);
    match FORMAT.get_or_init(|| format) {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
    std::panic::set_hook(Box::new(|panic| tracing::error!(backtrace = %Backtrace::capture(), "{panic}")));
}

/// Says why the daemon can't go on.
pub fn fatal(error: &Error) {
    if FORMAT.get() == Some(&LogFormat::Json) {
        tracing::error!(code = %error.code, hint = error.hint, "{error}");
    } else {
        let _ = writeln!(io::stderr(), "error: {error}\nhint: {}", error.hint);
    }
}
