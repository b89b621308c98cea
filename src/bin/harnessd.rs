fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    limit_heaps();
    harness_daemon::main()
}

/// glibc makes up to eight heaps for each core, and each keeps the most that its threads ever needed. Work moves
/// between threads, so most of a busy node's memory would be free space in one heap or another.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the C library has no other interface to this")]
fn limit_heaps() {
    let heaps = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    // SAFETY: the call takes two integers, and no other thread has started.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, heaps as libc::c_int) };
}
