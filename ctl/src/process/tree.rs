//! Every process that descends from a command, in whatever group or session.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use harness_config::{Home, Processes};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpid};

/// Holds the id of each job that a process descends from, the outermost first.
const JOBS_VARIABLE: &str = "HARNESS_JOBS";
/// Linux gives orphans to the watchdog. Elsewhere they go to init, and only their environment tells whose they are.
pub const ADOPTS_ORPHANS: bool = cfg!(target_os = "linux");
/// A process that outlasts SIGKILL for this long is another user's, or is stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ProcessTree {
    pub job: String,
    /// The group that the command starts in.
    pub group: Pid,
    /// The command's parent, while that is alive.
    pub watchdog: Option<Pid>,
    /// A command may start this node's daemon, which is not its to take along.
    pub home: Home,
}

impl ProcessTree {
    /// The variable that marks the command's processes.
    pub fn marker(&self) -> (&'static str, String) {
        let outer = std::env::var(JOBS_VARIABLE).map(|outer| outer + " ").unwrap_or_default();
        (JOBS_VARIABLE, outer + &self.job)
    }

    /// Signals the group, and each process that has left it.
    pub fn signal(&self, signal: Signal) {
        // Listed first, since the group's processes may end at the signal and orphan the others.
        let members = self.members(&mut Processes::default());
        let _ = killpg(self.group, signal);
        let has_left = |pid: &Pid| nix::unistd::getpgid(Some(*pid)) != Ok(self.group);
        members.into_iter().filter(has_left).for_each(|pid| _ = kill(pid, signal));
    }

    /// Kills until nothing is left, since a process may fork while it is listed. Returns false if some can't be killed.
    pub fn kill(&self) -> bool {
        let started = Instant::now();
        let _ = killpg(self.group, Signal::SIGKILL);
        let mut processes = Processes::default();
        loop {
            let members = self.members(&mut processes);
            members.iter().for_each(|pid| _ = kill(*pid, Signal::SIGKILL));
            if members.is_empty() || started.elapsed() > KILL_TIMEOUT {
                return members.is_empty();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn members(&self, processes: &mut Processes) -> BTreeSet<Pid> {
        let is_marked = |variable: &OsString| {
            let jobs = variable.to_str().and_then(|text| text.strip_prefix(JOBS_VARIABLE)?.strip_prefix('='));
            jobs.is_some_and(|jobs| jobs.split(' ').any(|job| job == self.job))
        };
        let is_root = |pid: u32, environment: &[OsString]| {
            self.watchdog == Some(Pid::from_raw(pid as i32)) || environment.iter().any(is_marked)
        };
        let found = processes.trees(!ADOPTS_ORPHANS || self.watchdog.is_none(), is_root);
        let daemon = std::fs::read_to_string(self.home.pid_file()).ok().and_then(|pid| pid.trim().parse().ok());
        let is_member = |pid: &u32| {
            processes.with_pid(*pid).is_some_and(|living| Some(*pid) != daemon || living.name != "harnessd")
        };
        let pids = found.into_iter().filter(is_member).map(|pid| Pid::from_raw(pid as i32));
        pids.filter(|pid| Some(*pid) != self.watchdog && *pid != getpid()).collect()
    }
}
