//! The one place that prints: JSON or a report on standard output, and errors with their exit status.

mod board;
mod footer;
mod report;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anstream::AutoStream;
pub use board::{briefing, cost, item_state, logs};
pub use footer::Footer;
use harness_proto::api::Failure;
use harness_proto::{Code, Error, Result};
pub use report::{Cell, Report, bad, dim, good, list, more, plain, relative, short, strong, table_or, warning};
use serde::Serialize;

use crate::ops::degraded;
use crate::ops::session::Notice;
use crate::process::outlet::Stream;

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
        if self.json { print_json(value) } else { print(&describe(value).render()) }
    }

    /// Prints what an operation reports while it runs.
    pub fn notify(self, notice: Notice) {
        match notice {
            Notice::Warning(message) => self.warn(message),
            Notice::Progress(message) => self.aside(&Report::line([dim(message)])),
            Notice::Waiting(_) if self.json => {}
            Notice::Waiting(behind) => self.aside(&Report::line([dim(format_args!("waiting: {behind}"))])),
        }
    }

    /// Prints the answer of a command that only describes, when its service is absent. Any other error is returned.
    pub fn show_degraded(self, error: Error) -> Result<()> {
        self.show(&degraded::answer(error.clone())?, |_| Report::line([warning("degraded:"), plain(error)]))
    }

    /// Prints to standard error, so that a pipe gets only the result.
    pub fn aside(self, report: &Report) {
        let _ = write(Stream::Stderr, &report.render());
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
            let _ = print_json(&Failure { error: error.clone() });
        } else {
            self.aside(&Report::line([bad("error:"), plain(error)]).then([dim("hint:"), plain(&error.hint)]));
        }
        match error.code {
            // The statuses that a shell gives.
            Code::CommandNotFound if offset > 0 => 127,
            Code::CommandNotExecutable if offset > 0 => 126,
            code => offset + code.class() as u8,
        }
    }

    /// Asks the person at the terminal to confirm a `confirmation-needed` error. Any other error is returned.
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

/// Prints one line of JSON, and says whether anybody is still reading.
pub fn print_json(value: &impl Serialize) -> Result<bool> {
    print(&(serde_json::to_string(value).map_err(Error::internal)? + "\n"))
}

/// For data that is to be read back, from which no character may be stripped.
pub fn print_exactly(bytes: &[u8]) -> Result<bool> {
    is_still_read(std::io::stdout().lock().write_all(bytes))
}

fn print(text: &str) -> Result<bool> {
    is_still_read(write(Stream::Stdout, text))
}

fn is_still_read(written: std::io::Result<()>) -> Result<bool> {
    match written {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
        Err(cause) => Err(Error::invalid(format!("can't write the output: {cause}"), "Check where it is sent.")),
    }
}

fn write(stream: Stream, text: &str) -> io::Result<()> {
    let stream = footer::make_way(stream);
    let Some(outlet) = stream.outlet() else {
        return match stream {
            Stream::Stdout => anstream::stdout().lock().write_all(text.as_bytes()),
            Stream::Stderr => anstream::stderr().write_all(text.as_bytes()),
        };
    };
    let colours = match stream {
        Stream::Stdout => AutoStream::choice(&io::stdout()),
        Stream::Stderr => AutoStream::choice(&io::stderr()),
    };
    let mut styled = AutoStream::new(Vec::new(), colours);
    styled.write_all(text.as_bytes())?;
    outlet.print(&styled.into_inner());
    Ok(())
}
