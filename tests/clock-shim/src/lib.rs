//! Moves the clocks of a process that preloads this, or makes it fail, so that the product needs no test hooks.
//!
//! `CLOCK_SHIM_FILE` holds two native `i64`s: milliseconds to add to the wall clock and to the
//! monotonic clock. `CLOCK_BOOTTIME` is left alone, as it is by a real sleep.
#![cfg(target_os = "linux")]

use std::ffi::{c_char, c_int, c_void};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

static OFFSETS: LazyLock<Option<File>> = LazyLock::new(|| File::open(std::env::var_os("CLOCK_SHIM_FILE")?).ok());

/// # Safety
/// As for libc's: `time` must be valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> libc::c_int {
    // SAFETY: the caller's promise about `time` is all that the system call needs.
    let status = unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) };
    let slot = [libc::CLOCK_REALTIME, libc::CLOCK_MONOTONIC].iter().position(|moved| *moved == clock);
    let mut millis = [0; 8];
    if let (0, Some(slot), Some(file)) = (status, slot, &*OFFSETS)
        && file.read_exact_at(&mut millis, 8 * slot as u64).is_ok()
    {
        // SAFETY: the system call has just written it.
        let time = unsafe { &mut *time };
        let nanos = time.tv_nsec + i64::from_ne_bytes(millis) * 1_000_000;
        time.tv_sec += nanos.div_euclid(1_000_000_000);
        time.tv_nsec = nanos.rem_euclid(1_000_000_000);
    }
    status as libc::c_int
}

/// Fails with EPERM, as under a sandbox, in a process that has `DENY_CONNECT` set.
///
/// # Safety
/// As for libc's: `address` must be valid for `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn connect(
    socket: libc::c_int,
    address: *const libc::sockaddr,
    length: libc::socklen_t,
) -> libc::c_int {
    if std::env::var_os("DENY_CONNECT").is_some() {
        // SAFETY: every thread has its own errno.
        unsafe { *libc::__errno_location() = libc::EPERM };
        return -1;
    }
    // SAFETY: the caller's promise is all that the system call needs.
    unsafe { libc::syscall(libc::SYS_connect, socket, address, length) as libc::c_int }
}

/// Kills a process that has `KILL_AFTER_WRITES` set, once it has made that many writes, syncs and deletions.
fn count_write() {
    static LEFT: LazyLock<Option<AtomicU64>> =
        LazyLock::new(|| std::env::var("KILL_AFTER_WRITES").ok()?.parse().ok().map(AtomicU64::new));
    if LEFT.as_ref().is_some_and(|left| left.fetch_sub(1, Ordering::Relaxed) == 1) {
        // SAFETY: it touches no memory.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

macro_rules! counted_calls {
    ($($name:ident($($argument:ident: $kind:ty),+) -> $result:ty = $number:ident;)+) => {$(
        /// # Safety
        /// As for libc's.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $kind),+) -> $result {
            // SAFETY: the caller's promises are all that the system call needs.
            let result = unsafe { libc::syscall(libc::$number, $($argument),+) };
            count_write();
            result as $result
        }
    )+};
}

counted_calls! {
    write(file: c_int, bytes: *const c_void, length: usize) -> isize = SYS_write;
    pwrite64(file: c_int, bytes: *const c_void, length: usize, offset: i64) -> isize = SYS_pwrite64;
    fsync(file: c_int) -> c_int = SYS_fsync;
    fdatasync(file: c_int) -> c_int = SYS_fdatasync;
    unlinkat(folder: c_int, path: *const c_char, flags: c_int) -> c_int = SYS_unlinkat;
}
