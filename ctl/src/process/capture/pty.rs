//! A pseudo-terminal for a command's output alone. The command reads the real terminal, and job control is its own.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, tcgetpgrp};
use rustix::fs::{Mode, fchmod};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::termios::{OptionalActions, OutputModes, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

/// Keeps the pseudo-terminal the size of the real one, and the real one in the modes that the command sets.
pub struct PtyMirror {
    terminal: File,
    group: Pid,
    modes: Termios,
}

impl PtyMirror {
    /// Our end, the command's end, and the mirror.
    pub fn open(terminal: &File, group: Pid) -> io::Result<(OwnedFd, OwnedFd, Self)> {
        let pty = nix::pty::openpty(None, None)?;
        [&pty.master, &pty.slave].into_iter().try_for_each(|end| fcntl_setfd(end, FdFlags::CLOEXEC))?;
        let mut modes = tcgetattr(terminal)?;
        // The real terminal turns newlines into what it needs.
        modes.output_modes.remove(OutputModes::OPOST);
        tcsetattr(&pty.slave, OptionalActions::Now, &modes)?;
        tcsetwinsize(&pty.slave, tcgetwinsize(terminal)?)?;
        // A pager opens its output's terminal to read keys, and turns to the real one if it can't.
        let _ = fchmod(&pty.slave, Mode::WUSR);
        let modes = tcgetattr(&pty.master)?;
        Ok((pty.master, pty.slave, Self { terminal: terminal.try_clone()?, group, modes }))
    }

    pub fn sync(&mut self, pty: &File) {
        if let (Ok(real), Ok(ours)) = (tcgetwinsize(&self.terminal), tcgetwinsize(pty))
            && (real.ws_row, real.ws_col) != (ours.ws_row, ours.ws_col)
            && tcsetwinsize(pty, real).is_ok()
        {
            let _ = killpg(self.group, Signal::SIGWINCH);
        }
        // curses sets the keyboard's modes through its output.
        if let (Ok(set), Ok(real)) = (tcgetattr(pty), tcgetattr(&self.terminal))
            && (set.local_modes, set.input_modes) != (self.modes.local_modes, self.modes.input_modes)
            && tcgetpgrp(&self.terminal) == Ok(self.group)
        {
            self.modes = set.clone();
            let mut modes = set;
            modes.output_modes = real.output_modes;
            let _ = tcsetattr(&self.terminal, OptionalActions::Now, &modes);
        }
    }
}
