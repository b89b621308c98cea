//! The processes of this machine, told apart from later ones with the same pid.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use harness_proto::board::lease::Process;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

/// Marks the processes of an attempt, a check or `prepare`. It holds an id, a space and the node's home.
pub const ATTEMPT_VARIABLE: &str = "HARNESS_ATTEMPT";
const MAX_ANCESTORS: usize = 1024;

pub struct Processes {
    system: System,
    /// On Linux a start time includes the boot time as `system` first read it, which moves when the wall clock is set.
    boot_time: u64,
}

/// A process that has not ended.
pub struct Living {
    pub process: Process,
    pub name: String,
    pub parent: Option<u32>,
    pub is_stopped: bool,
}

impl Default for Processes {
    fn default() -> Self {
        Self { system: System::new(), boot_time: if cfg!(target_os = "linux") { System::boot_time() } else { 0 } }
    }
}

impl Processes {
    pub fn with_pid(&mut self, pid: u32) -> Option<Living> {
        let id = Pid::from_u32(pid);
        let least = ProcessRefreshKind::nothing().without_tasks();
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, least);
        let found = self.system.process(id)?;
        let started = found.start_time().saturating_sub(self.boot_time);
        (!matches!(found.status(), ProcessStatus::Zombie | ProcessStatus::Dead)).then(|| Living {
            process: Process { pid, started },
            name: found.name().to_string_lossy().into(),
            parent: found.parent().map(Pid::as_u32),
            is_stopped: matches!(found.status(), ProcessStatus::Stop | ProcessStatus::Tracing),
        })
    }

    /// The processes that `is_root` accepts, and all that descend from them.
    ///
    /// `is_root` gets a pid and that process's environment, which is read only `with_environment`.
    pub fn trees(&mut self, with_environment: bool, is_root: impl Fn(u32, &[OsString]) -> bool) -> BTreeSet<u32> {
        let environment = if with_environment { UpdateKind::Always } else { UpdateKind::Never };
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(environment);
        self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let mut children = BTreeMap::<_, Vec<_>>::new();
        let mut next = Vec::new();
        for (pid, process) in self.system.processes() {
            children.entry(process.parent()).or_default().push(*pid);
            next.extend(is_root(pid.as_u32(), process.environ()).then_some(*pid));
        }
        let mut found = BTreeSet::new();
        while let Some(pid) = next.pop() {
            next.extend(children.remove(&Some(pid)).into_iter().flatten());
            found.insert(pid.as_u32());
        }
        found
    }

    /// The values that a variable had when a process and each of its ancestors started. `None` if there is no such process.
    pub fn inherited_values(&mut self, pid: u32, variable: &str) -> Option<BTreeSet<String>> {
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        let mut values = BTreeSet::new();
        let mut next = Some(Pid::from_u32(pid));
        for _ in 0..MAX_ANCESTORS {
            let Some(id) = next else { return Some(values) };
            self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, wanted);
            // An ancestor may be another user's, which some systems hide.
            let Some(process) = self.system.process(id) else { return Some(values).filter(|_| id.as_u32() != pid) };
            let environment = process.environ().iter().filter_map(|pair| pair.to_str()?.split_once('='));
            values.extend(environment.filter(|(name, _)| *name == variable).map(|(_, value)| value.to_owned()));
            next = process.parent();
        }
        None
    }

    pub fn resident_bytes(&mut self, pid: u32) -> u64 {
        let id = Pid::from_u32(pid);
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, wanted);
        self.system.process(id).map_or(0, sysinfo::Process::memory)
    }

    pub fn find(&mut self, process: Process) -> Option<Living> {
        self.with_pid(process.pid).filter(|found| found.process == process)
    }
}
