//! The one place that prints: JSON or a report on standard output, and errors with their exit status.

mod report;

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use harness_proto::api::Failure;
use harness_proto::{Code, Error, Result};
pub use report::{Cell, Report, bad, brief, count, dim, good, list, more, plain, relative, strong, warning};
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a command's result.
    pub fn show<T: Serialize>(self, value: &T, describe: impl FnOnce(&T) -> Report) -> Result<()> {
        self.stream(value, describe).map(drop)
    }

    /// Prints one of a series of results, and says whether anybody is still reading.
    pub fn stream<T: Serialize>(self, value: &T, describe: impl FnOnce(&T) -> Report) -> Result<bool> {
        let text = if self.json {
            serde_json::to_string(value).map_err(Error::internal)? + "\n"
        } else {
            describe(value).render()
        };
        match anstream::stdout().lock().write_all(text.as_bytes()) {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
            Err(cause) => Err(Error::invalid(format!("can't write the output: {cause}"), "Check where it is sent.")),
        }
    }

    /// For people, beside the result.
    pub fn aside(self, report: &Report) {
        let _ = anstream::stderr().write_all(report.render().as_bytes());
    }

    pub fn warn(self, message: impl Display) {
        self.aside(&Report::line([warning("warning:"), plain(message)]));
    }

    pub fn warn_if_stale(self, stale: bool) {
        if stale && !self.json {
            self.warn("no quorum, so this is this node's own copy and may be out of date");
        }
    }

    /// Prints an error, and returns the exit status: `offset` plus its class.
    pub fn fail(self, error: &Error, offset: u8) -> u8 {
        let error = &error.clone().masked();
        if self.json {
            let _ = self.show(&Failure { error: error.clone() }, |_| Report::default());
        } else {
            self.aside(&Report::line([bad("error:"), plain(error)]).then([dim("hint:"), plain(&error.hint)]));
        }
        match error.code {
            // As a shell has it.
            Code::CommandNotFound if offset > 0 => 127,
            Code::CommandNotExecutable if offset > 0 => 126,
            code => offset + code.class() as u8,
        }
    }

    /// Puts a `confirmation-needed` to the person at the terminal. Any other error, or a no, stands.
    pub fn confirm(self, error: Error) -> Result<()> {
        if error.code != Code::ConfirmationNeeded || self.json || !std::io::stdin().is_terminal() {
            return Err(error);
        }
        self.warn(&error);
        eprint!("Type yes to go on: ");
        let mut answer = String::new();
        if std::io::stdin().read_line(&mut answer).is_ok() && answer.trim().eq_ignore_ascii_case("yes") {
            return Ok(());
        }
        Err(Code::ConfirmationNeeded.error("not confirmed, so nothing was changed", &error.hint))
    }
}
