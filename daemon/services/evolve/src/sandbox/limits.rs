//! Limits on the memory and the processes of a command and all that it starts.
//!
//! They are measured from outside. An rlimit is for one process, counts address space that Node and Java only reserve,
//! and doesn't bind root's processes; a cgroup needs rights that most users lack.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use harness_config::Processes;
use nix::unistd::{Pid, getpgid};
use serde::{Deserialize, Serialize};

const POLL: Duration = Duration::from_millis(20);
/// Threads use up process ids too, but a runtime may start one for each core.
const THREADS_PER_PROCESS: u64 = 16;
/// The kernel counts all of a user's threads, so its limit leaves room for those that other programs start meanwhile.
const LEAST_SPARE_THREADS: u64 = 8192;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    pub memory_mb: u32,
    pub processes: u32,
}

#[derive(Clone, Copy)]
pub enum Excess {
    Memory { limit_mb: u32 },
    Processes { limit: u32 },
}

/// The limits of one command.
pub struct Watch {
    pub limits: Limits,
    /// Where bubblewrap writes the id of the sandbox's first process.
    pub info: Option<PathBuf>,
}

impl Limits {
    /// A value for RLIMIT_NPROC, which stops a flood of forks that would starve the measuring. `None` but on Linux.
    pub fn kernel_threads(self) -> Option<u64> {
        // The fourth field is RUNNING/ALL.
        let now: u64 = read("/proc/loadavg".as_ref()).split([' ', '/']).nth(4)?.parse().ok()?;
        let ours = read("/proc/self/limits".as_ref());
        let soft = ours.split_once("Max processes")?.1.split_whitespace().next()?.parse().unwrap_or(u64::MAX);
        Some(soft.min(now + LEAST_SPARE_THREADS.max(u64::from(self.processes) * THREADS_PER_PROCESS)))
    }
}

impl Watch {
    /// Ends once the command that leads the process group `leader` is over a limit.
    pub async fn excess(&self, leader: u32) -> Excess {
        let mut pause = POLL;
        let mut was_over = false;
        loop {
            tokio::time::sleep(pause).await;
            let clock = Instant::now();
            match self.measure(leader) {
                // Shared pages can be counted twice at the moment when a process forks or ends.
                Some(Excess::Memory { .. }) if !was_over => was_over = true,
                Some(excess) => return excess,
                None => was_over = false,
            }
            // A look through all of a busy machine's processes takes a while.
            pause = (clock.elapsed() * 10).clamp(POLL, 10 * POLL);
        }
    }

    fn measure(&self, leader: u32) -> Option<Excess> {
        let Limits { memory_mb, processes: limit } = self.limits;
        let members = self.in_namespace().unwrap_or_else(|| descendants(leader));
        if members.len() > limit as usize {
            return Some(Excess::Processes { limit });
        }
        let mut threads = 0;
        let mut used_kb = Vec::new();
        for member in &members {
            let status = read(&member.join("status"));
            threads += sum(&status, &["Threads"]).unwrap_or(0);
            used_kb.push(sum(&status, &["RssAnon", "RssShmem", "VmSwap"]).unwrap_or_else(|| resident_kb(member)));
        }
        if threads > u64::from(limit) * THREADS_PER_PROCESS {
            return Some(Excess::Processes { limit });
        }
        let limit_kb = u64::from(memory_mb) << 10;
        // Forks share pages, which only this slower figure counts once.
        let shares = members.iter().zip(&used_kb).map(|(member, whole)| {
            let rollup = read(&member.join("smaps_rollup"));
            sum(&rollup, &["Pss_Anon", "Pss_Shmem", "SwapPss"])
                .filter(|_| rollup.contains("Pss_Anon"))
                .unwrap_or(*whole)
        });
        let is_over = used_kb.iter().sum::<u64>() > limit_kb && shares.sum::<u64>() > limit_kb;
        is_over.then_some(Excess::Memory { limit_mb: memory_mb })
    }

    /// The processes' folders in the sandbox's own /proc, which is quick enough to list that a fork bomb can't outrun it.
    fn in_namespace(&self) -> Option<Vec<PathBuf>> {
        let info: serde_json::Value = serde_json::from_str(&read(self.info.as_ref()?)).ok()?;
        let proc = PathBuf::from(format!("/proc/{}/root/proc", info["child-pid"].as_u64()?));
        // Until the sandbox has changed its root, this is the machine's.
        if proc.join("1").metadata().ok()?.dev() == fs::metadata("/proc").ok()?.dev() {
            return None;
        }
        let folders = proc.read_dir().ok()?.flatten().map(|entry| entry.path()).filter(|path| pid_of(path).is_some());
        Some(folders.take(self.limits.processes as usize + 1).collect())
    }
}

/// Named by their folders under /proc, even where there is none. An orphan is still in the group.
fn descendants(leader: u32) -> Vec<PathBuf> {
    let group = Pid::from_raw(leader as i32);
    let found = Processes::default().trees(false, |pid, _| getpgid(Some(Pid::from_raw(pid as i32))) == Ok(group));
    found.into_iter().map(|pid| format!("/proc/{pid}").into()).collect()
}

/// On Linux a process that has no figures in its status has ended.
fn resident_kb(member: &Path) -> u64 {
    let pid = pid_of(member).filter(|_| !cfg!(target_os = "linux"));
    pid.map_or(0, |pid| Processes::default().resident_bytes(pid) >> 10)
}

fn pid_of(folder: &Path) -> Option<u32> {
    folder.file_name()?.to_str()?.parse().ok()
}

/// A process's name, which is in its status, need not be UTF-8.
fn read(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// The sum of the numbers on the lines with these names. `None` if there is no such line.
fn sum(text: &str, names: &[&str]) -> Option<u64> {
    let fields = text.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| names.contains(name));
    fields.filter_map(|(_, value)| value.split_whitespace().next()?.parse().ok()).reduce(u64::saturating_add)
}
