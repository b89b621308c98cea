//! The processes of this machine, told apart from later ones with the same pid.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use harness_proto::board::lease::Process;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

#[derive(Default)]
pub struct Processes(System);

/// A process that has not ended.
pub struct Living {
    pub process: Process,
    pub name: String,
    pub parent: Option<u32>,
    pub is_stopped: bool,
}

impl Processes {
    pub fn with_pid(&mut self, pid: u32) -> Option<Living> {
        let id = Pid::from_u32(pid);
        let least = ProcessRefreshKind::nothing().without_tasks();
        self.0.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, least);
        let found = self.0.process(id)?;
        // On Linux a start time includes the boot time, which moves when the wall clock is set, so subtract it.
        let started =
            found.start_time().saturating_sub(if cfg!(target_os = "linux") { System::boot_time() } else { 0 });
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
        self.0.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let mut children = BTreeMap::<_, Vec<_>>::new();
        let mut next = Vec::new();
        for (pid, process) in self.0.processes() {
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

    pub fn find(&mut self, process: Process) -> Option<Living> {
        self.with_pid(process.pid).filter(|found| found.process == process)
    }
}
