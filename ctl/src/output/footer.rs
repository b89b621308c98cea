//! Lines at the bottom of a terminal that are drawn again and again, below all else that is printed.

use std::io::{IsTerminal, stderr, stdout};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::Report;
use crate::process::outlet::Stream;

static IS_OPEN: AtomicBool = AtomicBool::new(false);
static LINES_DRAWN: AtomicUsize = AtomicUsize::new(0);

/// Dropping this erases it.
pub struct Footer(());

impl Footer {
    /// `None` unless both streams go to a terminal that can move its cursor, and through the outlets.
    pub fn open() -> Option<Self> {
        let is_able = stdout().is_terminal()
            && stderr().is_terminal()
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        IS_OPEN.store(is_able && Stream::Stdout.outlet().is_some(), Relaxed);
        IS_OPEN.load(Relaxed).then_some(Self(()))
    }

    /// Lines that the screen has no room for are left out, from the end.
    pub fn draw(&self, report: &Report) {
        let rows = rustix::termios::tcgetwinsize(stdout()).map_or(0, |size| usize::from(size.ws_row));
        let text = report.render();
        let lines: Vec<_> = text.split_inclusive('\n').take(if rows == 0 { 23 } else { rows - 1 }).collect();
        // With wrapping off, a long line is cut and takes one row.
        print_control("\x1b[?7l");
        let _ = super::write(Stream::Stdout, &lines.concat());
        print_control("\x1b[?7h");
        LINES_DRAWN.store(lines.len(), Relaxed);
    }
}

impl Drop for Footer {
    fn drop(&mut self) {
        make_way(Stream::Stdout);
    }
}

/// Erases the footer, and gives the stream to print to. Two outlets would not keep the order.
pub(super) fn make_way(wanted: Stream) -> Stream {
    let drawn = LINES_DRAWN.swap(0, Relaxed);
    if drawn > 0 {
        print_control(&format!("\r\x1b[{drawn}A\x1b[J"));
    }
    if IS_OPEN.load(Relaxed) { Stream::Stdout } else { wanted }
}

fn print_control(codes: &str) {
    Stream::Stdout.outlet().iter().for_each(|outlet| outlet.print(codes.as_bytes()));
}
