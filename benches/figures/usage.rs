//! What a process uses, as Linux tells it.

use std::fs;
use std::time::Duration;

/// `VmRSS` is what it has now, and `VmHWM` the most that it has had.
pub fn memory_mb(pid: u32, field: &str) -> f64 {
    try_memory_mb(pid, field).unwrap()
}

/// `None` for a process that has ended.
pub fn try_memory_mb(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

#[cfg(not(target_os = "linux"))]
pub fn cpu_time(_: u32) -> Duration {
    panic!("only Linux tells another process's CPU time")
}

#[cfg(target_os = "linux")]
pub fn cpu_time(pid: u32) -> Duration {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32)).unwrap();
    clock.now().unwrap().into()
}
