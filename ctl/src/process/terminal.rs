//! Job control for a command in its own process group, so that it behaves as if it had been typed.

use std::fs::File;
use std::io::IsTerminal;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::sys::termios::{self, SetArg, Termios};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use super::group::Running;

/// Our controlling terminal, if there is one. Dropping this takes it back.
pub struct Terminal {
    device: Option<File>,
    borrower: Pid,
    /// The terminal's modes from before it was lent, since a command that is killed can't restore them.
    lent: Option<Termios>,
}

impl Terminal {
    /// In a pipeline another program may be using the terminal, so there it is lent only on demand.
    pub fn lend(borrower: Pid, foreground: bool) -> Self {
        let mut terminal = Self { device: File::open("/dev/tty").ok().filter(|_| foreground), borrower, lent: None };
        if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
            terminal.give();
        }
        terminal
    }

    /// The command was stopped. Either it wants the terminal, or the whole job is to be suspended.
    pub fn follow_stop(&mut self, signal: Signal, command: &Running) {
        // Whoever sent SIGSTOP will send SIGCONT, and with no terminal there is no job control.
        if signal == Signal::SIGSTOP || self.device.is_none() {
            return;
        }
        let wants_terminal = signal != Signal::SIGTSTP;
        if !(wants_terminal && self.give()) {
            let had_it = self.take_back();
            // The shell takes over here, until `fg` or `bg`. Renewals stop too.
            let _ = killpg(getpgrp(), Signal::SIGSTOP);
            if had_it || wants_terminal {
                self.give();
            }
        }
        command.signal(Signal::SIGCONT);
    }

    /// Gives the terminal to the command. This fails unless we are the foreground job.
    fn give(&mut self) -> bool {
        let Some(device) = self.device.as_ref().filter(|device| tcgetpgrp(device) == Ok(getpgrp())) else {
            return false;
        };
        self.lent = termios::tcgetattr(device).ok();
        tcsetpgrp(device, self.borrower).is_ok()
    }

    fn take_back(&mut self) -> bool {
        let Some((device, modes)) = self.device.as_ref().zip(self.lent.take()) else { return false };
        // We are in the background now, and would be stopped for this.
        let Ok(mask) = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK) else { return false };
        if tcgetpgrp(device) == Ok(self.borrower) && tcsetpgrp(device, getpgrp()).is_ok() {
            let _ = termios::tcsetattr(device, SetArg::TCSADRAIN, &modes);
        }
        let _ = mask.thread_set_mask();
        true
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}
