//! The wall clock and the randomness of the thread that runs a simulation.
//!
//! These take the place of libc's functions, so that every library follows the seed: ids, keys, election timeouts, the order
//! of hash maps and the branch that `select!` tries first. Other threads get the system's.
#![expect(unsafe_code, reason = "they are C functions")]

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::mem::transmute;
use std::sync::LazyLock;
use std::time::Duration;

type ReadClock = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;

/// libc's own, which needs no system call. tokio reads it so often that those took a tenth of a run.
static SYSTEM_CLOCK: LazyLock<ReadClock> = LazyLock::new(|| {
    // SAFETY: the name is a C string, and that of a function of this type. Null becomes `None`.
    let found =
        unsafe { transmute::<*mut c_void, Option<ReadClock>>(libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr())) };
    found.expect("libc is linked dynamically")
});

thread_local! {
    static SINCE_EPOCH: Cell<Option<Duration>> = const { Cell::new(None) };
    static RANDOM_STATE: Cell<Option<u64>> = const { Cell::new(None) };
}

pub fn set_wall_clock(since_epoch: Duration) {
    SINCE_EPOCH.set(Some(since_epoch));
}

/// Call this first on a new thread, before anything has seeded a generator of its own.
pub fn seed_randomness(seed: u64) {
    RANDOM_STATE.set(Some(seed));
}

/// # Safety
/// As for libc's: `time` must be valid for a write.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    let Some(now) = SINCE_EPOCH.get().filter(|_| clock == libc::CLOCK_REALTIME) else {
        // SAFETY: the caller's promise.
        return unsafe { SYSTEM_CLOCK(clock, time) };
    };
    // SAFETY: the caller's promise.
    unsafe { time.write(libc::timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() }) };
    0
}

/// # Safety
/// As for libc's: `buffer` must be valid for `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, flags: c_uint) -> isize {
    let Some(state) = RANDOM_STATE.get() else {
        // SAFETY: the caller's promise is all that the system call needs.
        return unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) as isize };
    };
    let mut dice = fastrand::Rng::with_seed(state);
    for offset in 0..length {
        // SAFETY: the caller's promise.
        unsafe { buffer.cast::<u8>().add(offset).write(dice.u8(..)) };
    }
    RANDOM_STATE.set(Some(dice.get_seed()));
    length as isize
}
